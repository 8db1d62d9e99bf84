"""Puts the operands of a dot where a matrix unit can read them."""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.layouts.fragments import MMA_DEPTH_BYTES
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, PATTERN_ROWS, SharedLayout
from tilewright_dialect.structure import definer, is_within, loops_around
from tilewright_dialect.targets import Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.tensor_memory import suits_tensor_memory
from tilewright_lowering.analysis.memory.views import ViewInfo, warps_at
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import after, before
from tilewright_lowering.builders.subviews import load_whole, new_buffer
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.transforms.layouts.layout_rules import may_lie_either_way, natural_layout


def in_new_buffer(value: ir.Value, dot: ops.MatrixMultiply, depth_axis: int, span: int = 0) -> ir.Value:
    """A tile is stored where it is made, so that a loop does not store it again and again.

    Given the `span` of a descriptor across K, the buffer may lie either way, and lies as the threads' vectors do.
    """
    shape, dtype = types.shape_of(value.type), types.dtype_of(value.type)
    _report(value, dot)
    if types.is_shared(value.type):
        value = load_whole(value, types.tile_type(shape, dtype, natural_layout(value, warps_at(dot.operation))))
    pieces = pieces_of(value)  # joining them in registers could take a trip through shared memory too
    computed = [piece for piece, _ in pieces if not is_zero(piece)]
    last = computed[0] if len(computed) == 1 else value
    layout = SharedLayout.widest(shape, dtype.itemsize, depth_axis)
    across = SharedLayout.widest(shape, dtype.itemsize, 1 - depth_axis, dtype.itemsize * span)
    if span and across.swizzle and (held := types.layout_of(last.type)):
        has_vectors_across = held.run_along(across.inner) * dtype.itemsize >= CHUNK_BYTES
        layout = across if has_vectors_across and held.run_along(depth_axis) == 1 else layout
    with before(dot.operation) if isinstance(last.owner, ir.Block) else after(last.owner.operation):
        buffer = new_buffer(layout, dtype, "operand")
        for piece, starts in pieces:
            stored = piece if piece in computed else ops.Splat.build(ops.Constant.of(0, dtype), type=piece.type)
            ops.Store.create(stored, buffer, scalars.values(starts))
    return buffer


def _report(value: ir.Value, dot: ops.MatrixMultiply) -> None:
    """Once outside a loop it costs little."""
    loop = next(iter(loops_around(dot.operation)), None)
    if loop is None or (types.is_tile(value.type) and not is_within(definer(value), loop)):
        return
    if types.is_shared(value.type):
        why, remedy = "no descriptor can address it", "load it whole, and for 8 or 32 bits with K contiguous"
    else:
        why = "it is computed, reshaped or padded in registers"
        remedy = "load it in the type and shape that the dot takes, or make it the left operand of 64 rows or more"
    summary = f"an operand is stored to shared memory in each iteration, because {why}"
    remarks.slow_path(dot.operation.location, summary, cost="a barrier, and a wait for the last MMA", remedy=remedy)


def pieces_of(value: ir.Value, starts: Shape = (0, 0)) -> list[tuple[ir.Value, Shape]]:
    """The tiles that were joined to make `value`, and where each starts."""
    if not isinstance(op := defining_op(value), ops.Concat):
        return [(value, starts)]
    length = types.shape_of(op.source.type)[op.axis]
    later = tuple(start + length * (axis == op.axis) for axis, start in enumerate(starts))
    return pieces_of(op.source, starts) + pieces_of(op.rest, later)


def described(dot: ops.MatrixMultiply, index: int, span: int, ranges: IntegerRanges, target: Target) -> ir.Value:
    """Operand `index` as a view that descriptors of `span` rows or columns can address."""
    value, depth_axis = dot.operation.operands[index], 1 - index
    span_across = span if may_lie_either_way(dot, target) else 0
    # No other compiler gives `tcgen05` an unswizzled operand, so there is nothing to check that form against.
    least = 2 * CHUNK_BYTES if suits_tensor_memory(dot, target) else CHUNK_BYTES
    is_ready = types.is_shared(value.type) and _fit_descriptor(value, depth_axis, span_across, least, ranges)
    return value if is_ready else in_new_buffer(value, dot, depth_axis, span_across)


def _fit_descriptor(view: ir.Value, depth_axis: int, span: int, least_panel: int, ranges: IntegerRanges) -> bool:
    """May narrow the buffer's panels to that end. With no `span`, K must be contiguous."""
    place = ViewInfo.of(view)
    if not all(place.covers(ranges, types.shape_of(view.type))):
        return False
    buffer, start = place.buffer, place.start(ranges)
    layout = buffer.layout
    if layout.panel < least_panel or set(place.axes) != {layout.inner, layout.row_axis}:
        return False
    along = start[layout.inner] * layout.itemsize
    if layout.row_axis is None or start[layout.row_axis].factor % PATTERN_ROWS:
        return False
    if place.inner == depth_axis:
        return along.factor % MMA_DEPTH_BYTES == 0
    limit = math.gcd(layout.panel, along.factor, layout.itemsize * span)
    narrowed = SharedLayout.widest(layout.shape, layout.itemsize, layout.inner, limit)
    if not span or narrowed.panel < least_panel:
        return False
    buffer.panel = narrowed.panel
    return True
