"""Keeps LLVM and `ptxas` from moving the arithmetic that was scheduled around an asynchronous MMA."""

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.structure import Loop, definer, with_nested
from tilewright_lowering.analysis.dependence import carried_groups, statements
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit import inline_ptx

_MOST_PENDING = 7  # groups; a wait that allows so many costs nothing


def wait_for_mmas(wait: ops.Wait, ctx: Context) -> None:
    """What stands between the last MMA and its wait is meant to run under it."""
    block = statements(wait.operation.block)
    mmas = [each for each in block[: block.index(wait.operation)] if each.name == ops.Wgmma.name]
    if len(mmas) > 1 and finish_earlier_work(wait.operation, ctx, since=mmas[-1]):
        inline_ptx.scheduling_barrier(ctx.e)
    nvvm.wgmma_wait_group_sync_aligned(wait.pending)


def vouch_for_carried_results(body: ir.Block, ctx: Context) -> None:
    """Begins an iteration with an idle wait, if it reads the last one's finished MMA while a new one is in flight.

    `ptxas` forgets a wait at the back edge, and unless it sees another, it waits for the new MMA too.
    """
    carried = [each for each in body.arguments if types.is_tile(each.type) and not ctx.in_flight.may_be_running(each)]
    has_started, read = False, set[ir.Value]()
    for operation in statements(body) if carried and ctx.in_flight.mmas else ():
        if isinstance(op := as_tile_op(operation), ops.Wait) and op.until == "mma":
            break
        if has_started and operation.name not in (ops.Wgmma.name, Loop.OP_NAME):
            read |= {value for value in carried if _uses_any(operation, {value})}
        has_started |= bool(ctx.in_flight.left_running_by(operation))
    if any(_comes_from_an_mma(value, set()) for value in read):
        nvvm.wgmma_wait_group_sync_aligned(_MOST_PENDING)


def _comes_from_an_mma(value: ir.Value, seen: set[ir.Value]) -> bool:
    seen.add(value)
    if not len((source := definer(value)).regions):
        return source.name == ops.Wgmma.name
    feeds = (user.operands[index] for values, uses in carried_groups(source) if value in values for user, index in uses)
    return any(_comes_from_an_mma(each, seen) for each in feeds if each not in seen)


def finish_earlier_work(limit: ir.Operation, ctx: Context, since: ir.Operation | None = None) -> bool:
    """Pins what has been computed from earlier MMAs, so that it is done and their registers are free by `limit`.

    Gives whether there was any. LLVM would sink it towards its next use, and keep every MMA alive until then.
    """
    block = statements(limit.block)
    position, first = block.index(limit), block.index(since) if since else 0
    earlier, derived, pinned = set(block[: position + 1]), set[ir.Value](), []
    for index, operation in enumerate(block[:position]):
        if operation.name == ops.Wgmma.name:
            derived.add(operation.result)
        elif len(operation.results) == 1 and _uses_any(operation, derived):
            derived.add(value := operation.result)
            is_live = any(use.owner.operation not in earlier for use in value.uses)
            if index >= first and is_live and _is_computed_in_words(value, ctx):
                pinned.append(value)
    for value in pinned:
        ctx.lowered[value] = inline_ptx.pinned(ctx.e, ctx.registers(value))
    return bool(pinned)


def _uses_any(operation: ir.Operation, values: set[ir.Value]) -> bool:
    return any(operand in values for nested in with_nested(operation) for operand in nested.operands)


def _is_computed_in_words(value: ir.Value, ctx: Context) -> bool:
    is_own = not ctx.in_flight.may_be_running(value) and not isinstance(defining_op(value), ops.Broadcast)
    return is_own and types.is_tile(value.type) and types.dtype_of(value.type).bits == 32
