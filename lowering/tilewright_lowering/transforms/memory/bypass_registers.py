"""Register bypass: keeps a loaded tile in shared memory when nothing computes on it.

before: x = load(a); dot(x, y)
after:  copy(a, buffer); dot(buffer, y)
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.structure import Kernel, ancestors, with_nested
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.memory.clusters import spans_cluster
from tilewright_lowering.analysis.memory.views import (
    ViewInfo,
    label_for,
    name_of,
    root_of,
    same,
    slot_of,
    tile_ops,
)
from tilewright_lowering.analysis.resources.budget import spare_bytes
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import before, erase, remove_dead_code
from tilewright_lowering.builders.subviews import SubviewBuilder, fills_with_zero
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle

_SMALLEST_BULK_TILE = 1024

Use = tuple[Op, int, bool]  # the user, its operand, and whether the tile reaches it transposed


@kernel_pass("tile-bypass-registers")
def bypass_registers(kernel: Kernel, options: Options) -> None:
    """Give dots, and global stores on targets with bulk copies, a shared buffer in place of a loaded tile."""
    ranges, spare, replaced = IntegerRanges(), spare_bytes(kernel, options.target), []
    unbuffered = _unbuffered_operands(kernel)
    for load in tile_ops(kernel.body):
        if not isinstance(load, ops.Load) or load.ordered or not types.is_tile(load.result.type):
            continue
        shape, uses = load.access_shape(), _uses(load.result)
        size = types.dtype_of(load.result.type).bytes_of(shape)
        takers = [use for use in uses if use and _takes_buffer(use, load, size, options.target)]
        has_dot = any(isinstance(user, ops.AnyDot) for user, _, _ in takers)
        may_buffer = not any(isinstance(user, ops.Dot) and index in unbuffered for user, index, _ in takers)
        if not takers or not (has_dot or len(takers) == len(uses)):
            continue
        if has_dot and not may_buffer and types.is_global(load.source.type):
            continue
        with before(load.operation):
            if types.is_shared(load.source.type):
                if spans_cluster(load.source) or not all(ViewInfo.of(load.source).covers(ranges, shape, load.coords)):
                    continue
                takers = [use for use in takers if _is_unchanged(load, use[0].operation)]
                view = SubviewBuilder.of(load.source).part(load.coords, shape).build(shape)
            else:
                where, what = load.operation.location, f"tile of {name_of(root_of(load.source))}"
                if obstacle := _obstacle(load, len(takers) < len(uses), 0 if has_dot else size - spare):
                    obstacle.remark(where, f"{what} passes through registers")
                    continue
                remarks.applied(where, f"{what} copied straight to shared memory, bypassing registers")
                spare -= size
                type_ = types.shared_type(shape, types.dtype_of(load.result.type))
                view = ops.Shared.build(type=type_, label=label_for(load.source))
                ops.Copy.create(load.source, view, load.coords, evict=load.evict)
        for user, index, is_transposed in takers:
            with before(user.operation):
                if isinstance(user, ops.Store):
                    ops.StoreBuffer.create(view, user.target, user.coords)
                    replaced.append(user.operation)
                else:
                    turned = SubviewBuilder.of(view).permuted((1, 0)).build(shape[::-1]) if is_transposed else view
                    user.operation.operands[index] = turned
    erase(replaced)
    remove_dead_code(kernel.operation)


def _obstacle(load: ops.Load, has_other_uses: bool, missing_bytes: int) -> Obstacle | None:
    if has_other_uses:
        return Obstacle("more than dots and stores use it", "give the dot a tile that nothing computes on")
    if ViewInfo.of(load.source).is_elementwise:
        return Obstacle("each element has an index or a mask of its own", "gather or mask whole rows")
    if not fills_with_zero(load):
        return Obstacle("a copy can only fill with zeros", "leave the fill at zero")
    if missing_bytes > 0:
        return Obstacle(f"shared memory is {missing_bytes} bytes short", "move a smaller tile at a time")
    return None


def _unbuffered_operands(kernel: Kernel) -> tuple[int, ...]:
    """Those of a dot for which there is no room to load a whole tile into a buffer."""
    if Economy.SLICED_DOTS.is_made_in(kernel):
        return 0, 1
    return (0,) if Economy.LHS_IN_REGISTERS.is_made_in(kernel) else ()


def _uses(value: ir.Value, is_transposed: bool = False) -> list[Use | None]:
    found: list[Use | None] = []
    for use in value.uses:
        user = as_tile_op(use.owner)
        if isinstance(user, ops.Transpose) and user.order == (1, 0):
            found += _uses(user.result, not is_transposed)
        else:
            found.append((user, use.operand_number, is_transposed) if user else None)
    return found


def _takes_buffer(use: Use, load: ops.Load, size: int, target: Target) -> bool:
    user, index, is_transposed = use
    if isinstance(user, ops.AnyDot):
        return index < 2
    if not isinstance(user, ops.Store) or user.ordered or not types.is_global(user.target.type) or is_transposed:
        return False
    places = [ViewInfo.of(view) for view in (user.target, load.source) if types.is_global(view.type)]
    inner = places[0].inner
    return (
        target.has(Feature.TMA)
        and size >= _SMALLEST_BULK_TILE
        and inner is not None
        and load.access_shape()[inner] * types.dtype_of(load.result.type).itemsize % VECTOR_BYTES == 0
        and all(p.is_aligned and not p.is_regrouped and p.inner == inner and len(p.gathers) < 2 for p in places)
        and all(inner not in place.gathers for place in places)
    )


def _is_unchanged(load: ops.Load, user: ir.Operation) -> bool:
    """Whether the shared memory that `load` read still holds the same when `user` runs."""
    block = statements(load.operation.block)
    last = next(operation for operation in (user, *ancestors(user)) if operation.block == load.operation.block)
    root, slot = root_of(load.source), slot_of(load.source)
    for statement in block[block.index(load.operation) : block.index(last) + 1]:
        for op in filter(None, map(as_tile_op, with_nested(statement))):
            if isinstance(op, ops.Rendezvous) or (isinstance(op, ops.Release) and same(op.slot, slot)):
                return False
            if any(use.effect.writes and root_of(use.view) == root for use in op.memory_uses()):
                return False
    return True
