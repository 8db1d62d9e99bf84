"""`where`, whose first side is skipped by a warp that takes none of it."""

from functools import partial, reduce

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_lowering import remarks
from tilewright_lowering.patterns.arithmetic import for_each_element, in_words_if_small
from tilewright_lowering.patterns.context import ALL_LANES, Context, pattern

_LEAST_FOR_EACH_CONDITION = 16  # of a thread's elements, to repay the vote and the branch


@pattern(ops.Select)
def lower_select(op: ops.Select, ctx: Context) -> list[ir.Value]:
    e, kept = ctx.e, ctx.registers(op.if_false)
    conditions = list(dict.fromkeys(ctx.registers(op.condition)))
    select = partial(for_each_element, op, ctx, in_words_if_small(op, ctx, e.select))
    if not _updates_some_rows(op) or len(kept) < _LEAST_FOR_EACH_CONDITION * len(conditions):
        return select()
    remarks.applied(op.operation.location, "update skipped by each warp in which it changes no row")
    is_wanted = reduce(partial(e.binary, "or"), conditions)
    is_wanted = nvvm.vote_sync(e.i1, e.constant(ALL_LANES), is_wanted, nvvm.VoteSyncKind.any)
    # LLVM sinks the update into the branch.
    return e.either(is_wanted, select, lambda: kept, types=[each.type for each in kept])


def _updates_some_rows(op: ops.Select) -> bool:
    """Whether it is `where(rows, f(x), x)`, and nothing else needs `f(x)`."""
    update = defining_op(op.if_true)
    is_update = isinstance(update, ops.Elementwise) and op.if_false in list(update.operation.operands)
    return is_update and len(list(op.if_true.uses)) == 1 and isinstance(defining_op(op.condition), ops.Broadcast)
