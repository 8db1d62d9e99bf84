"""Shortens the fast path of a role that issues loads."""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.structure import Branch, Kernel, blocks_of, walk
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.memory.views import same
from tilewright_lowering.builders.rewriting import before, erase
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-merge-guards")
def merge_guards(kernel: Kernel, options: Options) -> None:
    """Put neighbouring TMA loads of one slot under one test, where each tests only that its tensor map exists.

    One thread then issues them in one go. A tensor without a map is nearly always empty, so little is lost when
    its neighbours take the slow path with it.
    """
    merged = []
    for block in [block for operation in walk(kernel.body) for block in blocks_of(operation)]:
        earlier = None
        for operation in statements(block):
            if (op := as_tile_op(operation)) and op.is_pure:
                continue
            slot = _slot_filled_by(operation)
            if earlier and slot is not None and same(slot, _slot_filled_by(earlier)):
                _merge(earlier, operation)
                merged.append(earlier)
            earlier = operation
    erase(merged)


def _tests_only_maps(condition: ir.Value) -> bool:
    op = defining_op(condition)
    return isinstance(op, ops.TmaUsable) or (isinstance(op, ops.And) and all(map(_tests_only_maps, (op.lhs, op.rhs))))


def _slot_filled_by(guard: ir.Operation) -> ir.Value | None:
    if guard.name != Branch.OP_NAME or not Branch(guard).slow_else or not _tests_only_maps(guard.operands[0]):
        return None
    last = as_tile_op(fast[-1]) if (fast := statements(Branch(guard).body)) else None
    return last.signal if isinstance(last, ops.TmaLoad) and isinstance(defining_op(last.signal), ops.Put) else None


def _merge(earlier: ir.Operation, later: ir.Operation) -> None:
    for source, target in zip(blocks_of(earlier), blocks_of(later), strict=True):
        first = target.operations[0].operation
        for operation in statements(source):
            operation.move_before(first)
    with before(later):
        later.operands[0] = ops.And.build(earlier.operands[0], later.operands[0])
    remarks.fallback(earlier.location, f"for {Branch(earlier).slow_else}")  # now, while it has a line of its own
