"""How the layouts of an op's tiles follow from one another, and where they start."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeGuard

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.dtypes import UINT8
from tilewright_dialect.layouts.fragments import (
    WGMMA_ROWS,
    WarpGrid,
    coalesced,
)
from tilewright_dialect.layouts.register_layout import Layout, Shape
from tilewright_dialect.layouts.tensor_layout import AccumulatorCells
from tilewright_dialect.resources import MAX_ELEMENTS_PER_THREAD
from tilewright_dialect.targets import MAX_WARPS, WARP_SIZE, WARPGROUP_WARPS, Feature, Target
from tilewright_lowering.analysis.combining import result_layout
from tilewright_lowering.analysis.dependence import carried_groups, forward_slice
from tilewright_lowering.analysis.layouts import with_warps_outermost
from tilewright_lowering.analysis.memory.tensor_memory import suits_tensor_memory
from tilewright_lowering.analysis.memory.views import warps_at

Rule = Callable[[Layout], Layout | None]

_FEW_REGISTERS = 4
_WIDEST_COPIED = 64  # columns of a result that several warpgroups each compute whole


def _same(layout: Layout) -> Layout:
    return layout


def _unknown(layout: Layout) -> None:
    return None


@dataclass(frozen=True)
class Link:
    """Operand `index` of `user` goes into `result`. With `binding`, it must have the layout that `backward` gives."""

    user: ir.Operation
    index: int
    result: ir.Value
    forward: Rule = _same
    backward: Rule = _same
    binding: bool = True

    @property
    def operand(self) -> ir.Value:
        return self.user.operands[self.index]


def links_of(operation: ir.Operation) -> list[Link]:
    if len(operation.regions):
        groups = [group for group in carried_groups(operation) if types.is_tile(group[0][0].type)]
        return [Link(user, index, value) for values, operands in groups for user, index in operands for value in values]
    if isinstance(op := as_tile_op(operation), ops.Report) and op.tiles:
        first = op.tiles[0]
        return [Link(user, 0, first, _unknown if is_derived(first) else _same) for user in op.tile_users[1:]]
    if isinstance(op, ops.Jointly | ops.InlinePtx):
        return _joint_links(op)
    if op is None or not len(operation.results) or not types.is_tile(operation.result.type):
        return []
    result = operation.result
    match op:
        case ops.Elementwise():
            return [Link(operation, index, result) for index in range(len(operation.operands))]
        case ops.MatrixMultiply() if op.acc is not None:
            return [Link(operation, len(operation.operands) - 1, result, _unknown)]
        case ops.Atomic():
            return [
                Link(operation, at, result) for at, each in enumerate(operation.operands) if types.is_tile(each.type)
            ]
        case ops.Reduce():
            return [Link(operation, 0, result, lambda layout: layout.without(op.axis), _unknown, binding=False)]
        case ops.Cumsum():
            return [Link(operation, 0, result, lambda layout: with_warps_outermost(layout, op.axis))]
        case ops.Rearrangement() if not isinstance(op, ops.ConvertLayout):
            return [_rearrangement(op, index) for index in range(len(operation.operands))]
    return []


def _joint_links(op: ops.Jointly | ops.InlinePtx) -> list[Link]:
    """The op's tiles all take the layout of the first, from which those of the results follow."""
    user, first = op.operation, op.operation.operands[0]
    if not types.is_tile(first.type):
        return []
    if isinstance(op, ops.InlinePtx) and len(op.results) == 1:
        return [Link(user, index, user.result) for index in range(len(user.operands))]
    rule = _same if isinstance(op, ops.InlinePtx) else partial(result_layout, op)
    links = [Link(user, index, first, _unknown if is_derived(first) else _same) for index in range(1, len(op.sources))]
    return links + [
        Link(user, 0, each, rule, _unknown, binding=False) for each in op.results if types.is_tile(each.type)
    ]


def keeps_order(op: Op) -> TypeGuard[ops.AlongAxis]:
    """Whether `op` needs each warp to hold one unbroken run along its axis."""
    return isinstance(op, ops.Cumsum) or (isinstance(op, ops.Combining) and not op.commutative)


def _rearrangement(op: ops.Rearrangement, index: int) -> Link:
    old, new = types.shape_of(op.operation.operands[index].type), types.shape_of(op.result.type)
    ends = op.operation, index, op.result
    match op:
        case ops.Broadcast():
            kept = [axis if a == b else None for axis, (a, b) in enumerate(zip(old, new, strict=True))]
            return Link(*ends, _unknown, lambda layout: layout.with_axes(kept))
        case ops.Transpose():
            inverse = [op.order.index(axis) for axis in range(len(old))]
            return Link(*ends, lambda layout: layout.with_axes(op.order), lambda layout: layout.with_axes(inverse))
        case ops.Reshape():
            return Link(*ends, lambda a: a.reshaped(old, new), lambda b: b.reshaped(new, old), binding=False)
        case ops.Extract():
            return Link(*ends, lambda layout: _extracted(layout, op), _unknown, binding=False)
    return Link(*ends, lambda layout: _joined(layout, old, new), lambda layout: layout.narrowed(old), binding=False)


def _joined(layout: Layout, part: Shape, whole: Shape) -> Layout:
    """Threads that hold copies take a part each, or a large tile would grow with every join."""
    axis = next(axis for axis, extent in enumerate(part) if extent != whole[axis])
    factor, rest = divmod(whole[axis], part[axis])
    is_even = not rest and layout.cover[axis] == part[axis] and layout.register_count >= _FEW_REGISTERS
    return (is_even and layout.widened(axis, factor)) or layout.resized(whole)


def _extracted(layout: Layout, op: ops.Extract) -> Layout | None:
    for axis, step in enumerate(op.steps):
        if step > 1:
            if (thinner := layout.thinned(axis, step)) is None:
                return None
            layout = thinner
    shape = types.shape_of(op.result.type)
    layout = layout.resized(shape).with_axes([axis if extent > 1 else None for axis, extent in enumerate(shape)])
    return layout if layout.describes(shape) else None


def is_derived(value: ir.Value) -> bool:
    """Whether only the op that makes `value` may choose its layout."""
    op = defining_op(value)
    return isinstance(op, ops.MatrixMultiply | ops.AlongAxis) or (isinstance(op, ops.InlinePtx) and len(op.results) > 1)


def accumulator_layout(dot: ops.MatrixMultiply, target: Target, whole_rows: bool) -> Layout:
    (m, n, _), warps = dot.sizes, warps_at(dot.operation)
    if suits_tensor_memory(dot, target):
        return AccumulatorCells((m, n)).registers(warps)
    if target.has(Feature.WGMMA) and warps % WARPGROUP_WARPS == 0 and m % WGMMA_ROWS == 0:
        grid = WarpGrid.for_wgmma(m, n, warps)
        if whole_rows and grid.columns > 1 and n <= _WIDEST_COPIED and _is_reduced_and_multiplied(dot):
            grid = WarpGrid(grid.rows, 1, warps // grid.rows)  # which `tile-specialize-chains` leaves to one copy
        return grid.accumulator(m, n)
    return WarpGrid.for_mma_sync(m, n, warps, whole_rows).accumulator(m, n)


def _is_reduced_and_multiplied(dot: ops.MatrixMultiply) -> bool:
    """Split between warpgroups, its rows would then need several barriers."""
    derived = forward_slice([dot.result])
    makers = [defining_op(value) for value in derived]
    is_reduced = any(isinstance(op, ops.Reduce) and op.axis == 1 for op in makers)
    return is_reduced and any(isinstance(op, ops.Dot) and op.lhs in derived for op in makers)


def natural_layout(value: ir.Value, warps: int) -> Layout:
    shape = types.shape_of(value.type)
    inner = max((axis for axis, extent in enumerate(shape) if extent > 1), default=len(shape) - 1)
    return coalesced(shape, inner, types.dtype_of(value.type).itemsize, warps)


def default_warps(operations: list[Op]) -> int:
    """Enough warps to keep the largest tile to a fair share of each thread's registers."""
    results = [result for op in operations for result in op.operation.results if types.is_tile(result.type)]
    tiles = [(result, math.prod(types.shape_of(result.type))) for result in results]
    dots = [size for tile, size in tiles if isinstance(defining_op(tile), ops.MatrixMultiply)]
    # Two warpgroups that take a producer's registers hold a larger accumulator than four.
    largest, fair, most = (max(dots), 64, 192) if dots else (max((n for _, n in tiles), default=1), 32, 64)
    warps = 4 if largest <= 4 * WARP_SIZE * fair else 8 if largest <= 8 * WARP_SIZE * most else 16
    # An operand may be far larger than its dot's result, and any tile may be padded.
    values = [tile for tile, size in tiles if size > warps * WARP_SIZE * most]
    while warps < MAX_WARPS and any(natural_layout(v, warps).register_count > MAX_ELEMENTS_PER_THREAD for v in values):
        warps *= 2
    return warps


def may_lie_either_way(dot: ops.MatrixMultiply, target: Target) -> bool:
    """Whether K need not be the contiguous axis of the operands."""
    itemsize = (dtype := types.dtype_of(dot.lhs.type)).itemsize
    return itemsize == 2 or (
        itemsize == 1 and dtype != UINT8 and suits_tensor_memory(dot, target) and dot.sizes[1] % 16 == 0
    )
