"""Which loads of a loop can be prefetched, and how one is rerouted through a shared buffer."""

from collections.abc import Iterator

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.structure import Branch, Loop, blocks_of
from tilewright_lowering.analysis.dependence import Slice, backward_slice, statements, terminator
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of
from tilewright_lowering.builders.subviews import fills_with_zero, load_whole, refilled


def prefetchable(loop: Loop, scope: ir.Operation, written: set[ir.Value]) -> list[ops.Load]:
    """The loop's loads that can run early, given that all they need within `scope` is computed a second time."""
    slices = [(load, needs_of([load], loop, scope)) for load in _direct_loads(loop.body)]
    movable = [(load, needs) for load, needs in slices if _can_repeat(needs, written)]
    return [
        load
        for load, _ in movable
        if not any(load.result in needs.values for _, needs in movable)  # it gives an address, so it is needed early
    ]


def needs_of(loads: list[ops.Load], loop: Loop, scope: ir.Operation) -> Slice:
    """What the loads depend on within `scope`, in this iteration of the loop and in earlier ones."""
    updates = dict(zip(list(loop.body.arguments)[1:], terminator(loop.body).operands, strict=True))
    wanted: list[ir.Value] = []
    while True:
        needs = backward_slice([load.operation for load in loads], scope, results=wanted)
        wanted = [update for carried, update in updates.items() if carried in needs.values]
        if needs.values.issuperset(wanted):
            return needs


def _direct_loads(block: ir.Block) -> Iterator[ops.Load]:
    for operation in statements(block):
        if operation.name == Branch.OP_NAME:
            for nested in blocks_of(operation):
                yield from _direct_loads(nested)
        elif isinstance(op := as_tile_op(operation), ops.Load) and (types.is_tile(op.result.type) or _is_scale(op)):
            knows_its_edges = fills_with_zero(op) or not ViewInfo.of(op.source).is_regrouped
            if types.is_global(op.source.type) and knows_its_edges:
                yield op


def _is_scale(load: ops.Load) -> bool:
    """Other scalars mostly steer the loop, and are needed before any slot."""
    return types.dtype_of(load.result.type) == FLOAT32 and fills_with_zero(load)


def _can_repeat(needs: Slice, written: set[ir.Value]) -> bool:
    for op in filter(None, map(as_tile_op, needs.operations)):
        # Other warps would add in another order, and might then decide otherwise.
        if isinstance(op, ops.AlongAxis | ops.MatrixMultiply) or op.ordered:
            return False
        if any(root_of(use.view) in written or types.is_shared(use.view.type) for use in op.memory_uses()):
            return False
    return True


def buffer_type(load: ops.Load, *leading: int) -> ir.Type:
    return types.shared_type((*leading, *load.access_shape()), types.dtype_of(load.result.type))


def read_from(load: ops.Load, view: ir.Value) -> None:
    load.result.replace_all_uses_with(refilled(load_whole(view, load.result.type), load))


def copy_instead(load: ops.Load, view: ir.Value) -> ir.Operation:
    return ops.Copy.create(load.source, view, load.coords).operation
