"""Moves the elements of a tile between threads through a scratch buffer, whole or in pieces.

A store drops the elements that fall outside its buffer, and a load gives zeros for them. So a piece is moved by storing
and loading the whole tile at the piece's negated origin, and the result is the bitwise or of all the loads. Most
registers lie wholly inside or outside a piece, so their tests and their ors fold away.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import DTYPES, INT64
from tilewright_dialect.layouts.register_layout import Layout, Shape
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.resources import round_up
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.shared_access import best_layout
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.subviews import SubviewBuilder, load_at, load_whole, new_buffer, store_whole

_LABEL = "scratch"


@dataclass(frozen=True)
class Scratch:
    """Builds at the insertion point. No buffer is larger than `limit` bytes."""

    target: Target
    limit: int

    def converted(self, value: ir.Value, type_: ir.Type) -> ir.Value:
        shape = types.shape_of(type_) or (1,)
        buffer, loaded = self._buffer(type_, [(value.type, True), (type_, False)]), []
        for origin in _origins(buffer, [range(extent) for extent in shape]):
            _store(value, buffer, _negated(origin))
            loaded.append(load_at(buffer, _negated(origin), type_))
        return _merged(loaded)

    def concatenated(self, op: ops.Concat) -> ir.Value:
        type_, length = op.result.type, types.shape_of(op.source.type)[op.axis]
        buffer, loaded = self._buffer(type_, [(type_, False)]), []
        for origin in _origins(buffer, [range(extent) for extent in types.shape_of(type_)]):
            _store(op.source, buffer, _negated(origin))
            _store(op.rest, buffer, [length * (axis == op.axis) - at for axis, at in enumerate(origin)])
            loaded.append(load_at(buffer, _negated(origin), type_))
        return _merged(loaded)

    def extracted(self, op: ops.Extract) -> ir.Value:
        counts = types.shape_of(op.result.type)
        buffer, loaded = self._buffer(op.source.type, [(op.source.type, True)]), []
        taken = [range(at, at + n * step, step) for at, n, step in zip(op.starts, counts, op.steps, strict=True)]
        for origin in _origins(buffer, taken):
            _store(op.source, buffer, _negated(origin))
            view, starts = buffer, [start - at for start, at in zip(op.starts, origin, strict=True)]
            for axis, step in enumerate(op.steps):
                if step != 1:
                    layout = assigned_layout(op.result).with_axes([axis])
                    view = ops.Gather.build(view, _progression(starts[axis], step, counts[axis], layout), axis=axis)
                    starts[axis] = 0
            loaded.append(load_at(view, starts, op.result.type))
        return _merged(loaded)

    def reshaped(self, op: ops.Reshape) -> ir.Value:
        """The rows of the two shapes need not end together, so a piece is stored with a margin on either side."""
        old, new, dtype = types.shape_of(op.source.type), types.shape_of(op.result.type), types.dtype_of(op.result.type)
        if math.prod(old) <= (room := self.limit // dtype.itemsize):
            buffer = new_buffer(SharedLayout(old, dtype.itemsize, len(old) - 1), dtype, _LABEL)
            store_whole(op.source, buffer)
            return load_whole(ops.Regroup.build(buffer, scalars.values(new or (1,))), op.result.type)
        buffer, loaded = new_buffer(SharedLayout((room,), dtype.itemsize, 0), dtype, _LABEL), []
        stored = list(_runs(old, room // 4))
        for run in _runs(new, room // 2):
            parts = [part for part in stored if part.start < run.stop and run.start < part.stop]
            for part in parts:
                _store(op.source, part.view(buffer, parts[0].start), _negated(part.origin))
            loaded.append(load_at(run.view(buffer, parts[0].start), _negated(run.origin), op.result.type))
        return _merged(loaded)

    def _buffer(self, like: ir.Type, tiles: list[tuple[ir.Type, bool]]) -> ir.Value:
        """For a piece of `like`, arranged to suit these (tile, writes) accesses."""
        shape, dtype = types.shape_of(like) or (1,), types.dtype_of(like)
        accesses = [(layout, writes) for type_, writes in tiles if (layout := types.layout_of(type_))]
        piece = _piece_shape(shape, [layout for layout, _ in accesses], self.limit // dtype.itemsize)
        if piece != shape:
            accesses = [(layout.resized(piece), writes) for layout, writes in accesses]
        return new_buffer(best_layout(piece, dtype.itemsize, accesses, self.target), dtype, _LABEL)


def _piece_shape(shape: Shape, layouts: list[Layout], room: int) -> Shape:
    """Halves `shape` until it has at most `room` elements: between registers if it can, else between threads."""
    spans = [
        math.lcm(*(d.stride * d.size for layout in layouts for d in layout.lanes + layout.warps if d.axis == axis))
        for axis in range(len(shape))
    ]
    piece = list(shape)
    while math.prod(piece) > room:
        axis = max(range(len(piece)), key=lambda a: piece[a] / spans[a])
        if piece[axis] > spans[axis]:
            piece[axis] = round_up(-(-piece[axis] // 2), spans[axis])
        else:
            axis = piece.index(max(piece))
            piece[axis] = 1 << (piece[axis] - 1).bit_length() - 1
    return tuple(piece)


def _origins(buffer: ir.Value, wanted: list[range]) -> Iterator[Shape]:
    """Of the pieces, each as large as `buffer`, that hold an element at the `wanted` coordinates."""
    extents = zip(wanted, types.shape_of(buffer.type), strict=True)
    return itertools.product(*(sorted({at - at % extent for at in along}) for along, extent in extents))


def _negated(origin: Shape) -> list[int]:
    return [-at for at in origin]


def _store(value: ir.Value, view: ir.Value, coords: Sequence[int]) -> None:
    """Unless all of `value` falls outside."""
    extents = zip(coords, types.shape_of(value.type) or (1,), types.shape_of(view.type), strict=True)
    if all(-extent < at < room for at, extent, room in extents):
        ops.Store.create(value, view, scalars.values(coords))


def _merged(loaded: list[ir.Value]) -> ir.Value:
    type_ = loaded[0].type
    if len(loaded) == 1 or not (dtype := types.dtype_of(type_)).is_float:
        return reduce(lambda a, b: ops.Or.build(a, b, type=type_), loaded)
    bits = types.with_dtype(type_, DTYPES[f"uint{dtype.bits}"])
    return ops.Bitcast.build(_merged([ops.Bitcast.build(each, type=bits) for each in loaded]), type=type_)


def _progression(start: int, step: int, count: int, layout: Layout) -> ir.Value:
    type_ = types.tile_type((count,), INT64, layout)
    first, stride = (ops.Splat.build(value, type=type_) for value in scalars.values([start, step]))
    return ops.Add.build(first, ops.Mul.build(stride, ops.Arange.build(type=type_)))


class _Run(NamedTuple):
    """A subtile of a tile whose elements follow one another in row-major order, from number `start`."""

    origin: Shape
    shape: Shape
    start: int

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)

    def view(self, buffer: ir.Value, first: int) -> ir.Value:
        """Its place in a flat buffer that begins with element number `first`."""
        length = (self.stop - self.start,)
        flat = SubviewBuilder.of(buffer).part([self.start - first], length).build(length)
        return ops.Regroup.build(flat, scalars.values(self.shape))


def _runs(shape: Shape, room: int) -> Iterator[_Run]:
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= room)
    row, start = shape[axis + 1 :], 0
    for *outer, at in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], room // math.prod(row))):
        rows = min(room // math.prod(row), shape[axis] - at)
        yield (run := _Run((*outer, at, *[0] * len(row)), (*[1] * axis, rows, *row), start))
        start = run.stop
