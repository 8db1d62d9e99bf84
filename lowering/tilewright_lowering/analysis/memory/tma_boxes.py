"""Whether TMA can move a shared buffer, and in which boxes."""

import itertools
import math
from collections.abc import Iterator

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, SharedLayout
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges

MAX_SIDE = 256
MAX_BOXES = 64


def box_starts(shape: Shape, box: Shape) -> list[Shape]:
    return list(itertools.product(*(range(0, extent, side) for extent, side in zip(shape, box, strict=True))))


def split_axis(shape: Shape, place: ViewInfo) -> int:
    """The axis of a multicast along which the blocks of a cluster take shares."""
    row = place.view_axis(place.buffer.layout.row_axis)
    return row if row is not None and shape[row] > 1 else place.axes.index(place.buffer.layout.inner)


def choose_box(op: ops.Transfer, ranges: IntegerRanges, shares: int = 1) -> Shape | None:
    """The largest box that tiles each of `shares` parts of the buffer and always starts suitably aligned."""
    place, shape = ViewInfo.of(op.buffer), types.shape_of(op.buffer.type)
    share = list(shape)
    share[axis := split_axis(shape, place)] //= shares
    if share[axis] * shares != shape[axis]:
        return None
    for box in _candidates(tuple(share), place):
        if math.prod(shape) // math.prod(box) <= MAX_BOXES and starts_aligned(
            op, ranges, box, place.buffer.layout.alignment
        ):
            return box
    return None


def _sides(extent: int) -> list[int]:
    return [side for side in range(min(extent, MAX_SIDE), 0, -1) if extent % side == 0]


def _candidates(shape: Shape, place: ViewInfo) -> Iterator[Shape]:
    layout = place.buffer.layout
    inner, row = place.axes.index(layout.inner), place.view_axis(layout.row_axis)
    for columns in _sides(shape[inner]):
        row_bytes = columns * layout.itemsize
        if row_bytes % CHUNK_BYTES == 0 and (row_bytes == layout.panel or not layout.panel):
            for rows in _sides(shape[row]) if row is not None and row_bytes == layout.pitch else [1]:
                yield tuple(columns if a == inner else rows if a == row else 1 for a in range(len(shape)))


def starts_aligned(op: ops.Transfer, ranges: IntegerRanges, box: Shape, alignment: int) -> bool:
    """Whether each box of the buffer starts on a multiple of `alignment`, whatever the run-time values."""
    place, shape = ViewInfo.of(op.buffer), types.shape_of(op.buffer.type)
    layout, start = place.buffer.layout, place.start(ranges)
    steps = [(axis, form.step) for axis, form in enumerate(start)]
    steps += [(axis, side) for axis, side, extent in zip(place.axes, box, shape, strict=True) if side < extent]
    first = layout.unswizzled([form.constant for form in start])
    return first % alignment == 0 and all(_keeps_alignment(layout, axis, step, alignment) for axis, step in steps)


def _keeps_alignment(layout: SharedLayout, axis: int, step: int, alignment: int) -> bool:
    distance = layout.unswizzled([step * (a == axis) for a in range(len(layout.shape))])
    return step % layout.period(axis) == 0 and distance % alignment == 0
