"""Which loads of a loop can be prefetched, and how one is rerouted through a shared buffer."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import Branch, Loop, blocks_of
from tilewright_lowering.analysis.dependence import Slice, backward_slice, statements, terminator
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of
from tilewright_lowering.builders.subviews import fills_with_zero, load_whole, refilled
from tilewright_lowering.remarks import Obstacle


@dataclass
class Prefetchable:
    """A loop's loads that can run early, and why each of the others cannot."""

    loads: list[ops.Load] = field(default_factory=list)
    refused: list[tuple[ops.Load, Obstacle]] = field(default_factory=list)


def prefetchable(loop: Loop, scope: ir.Operation, written: set[ir.Value]) -> Prefetchable:
    """Takes it that all a load needs within `scope` is computed a second time."""
    found, needed = Prefetchable(), set[ir.Value]()
    for load in _direct_loads(loop.body):
        needs = needs_of([load], loop, scope)
        if obstacle := obstacle_to_prefetching(load, needs, written):
            found.refused.append((load, obstacle))
        else:
            found.loads.append(load)
            needed |= needs.values
    # One that gives another's address is needed early, and runs with that one's prefetch.
    found.loads = [load for load in found.loads if load.result not in needed]
    return found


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
        elif isinstance(op := as_tile_op(operation), ops.Load):
            is_data = types.is_tile(op.result.type) or _is_scale(op)
            if is_data and types.is_global(op.source.type):
                yield op


def _is_scale(load: ops.Load) -> bool:
    """Other scalars mostly steer the loop, and are needed before any slot."""
    return types.dtype_of(load.result.type) == FLOAT32 and fills_with_zero(load)


def obstacle_to_prefetching(load: ops.Load, needs: Slice, written: set[ir.Value]) -> Obstacle | None:
    if ViewInfo.of(load.source).is_elementwise:
        return Obstacle("each element has an index or a mask of its own", "gather or mask whole rows")
    if ViewInfo.of(load.source).is_regrouped and not fills_with_zero(load):
        return Obstacle("a copy from a reshaped view can only fill with zeros", "leave the fill at zero")
    needed = filter(None, map(as_tile_op, needs.operations))
    found = filter(None, (_obstacle_to_repeating(op, written) for op in needed))
    return min(found, key=lambda obstacle: obstacle.cause, default=None)  # the same one in every run


def _obstacle_to_repeating(op: Op, written: set[ir.Value]) -> Obstacle | None:
    # Other warps would add in another order, and might then decide otherwise.
    if isinstance(op, ops.AlongAxis | ops.MatrixMultiply):
        return _depends_on("a reduction or scan" if isinstance(op, ops.AlongAxis) else "a dot", op)
    if op.ordered:
        return _depends_on("a step that must keep its place", op)
    for use in op.memory_uses():
        if types.is_shared(use.view.type):
            return _depends_on("a read of shared memory", op)
        if (root := root_of(use.view)) in written:
            return Obstacle(f"{name_of(root)} may be written in the meantime", "write to another tensor")
    return None


def _depends_on(what: str, op: Op) -> Obstacle:
    return Obstacle(
        f"where or whether it loads depends on {what}, at {line_of(op.operation.location)}",
        "compute its coordinates and conditions from counters, and from tensors that the kernel only reads",
    )


def buffer_type(load: ops.Load, *leading: int) -> ir.Type:
    return types.shared_type((*leading, *load.access_shape()), types.dtype_of(load.result.type))


def read_from(load: ops.Load, view: ir.Value) -> None:
    load.result.replace_all_uses_with(refilled(load_whole(view, load.result.type), load))


def copy_instead(load: ops.Load, view: ir.Value) -> ir.Operation:
    return ops.Copy.create(load.source, view, load.coords, evict=load.evict).operation
