"""Where each register of a tile lies in the view that is accessed, and whether that is inside the view."""

import math
from dataclasses import replace
from typing import NamedTuple

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.layouts.register_layout import Layout, Shape
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.patterns.addressing import Memory
from tilewright_lowering.patterns.context import Context, Threads
from tilewright_lowering.patterns.conversions import cast
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import (
    Int,
    Number,
    bounds,
    clamped,
    factor_of,
    less,
    narrow,
    within,
    within_by_words,
)

_LEAST, _MOST = INT64.int_range
_BEYOND_ANY_ELEMENT = 1 << 62


class Elements:
    """The coordinates in the view of each register of an access."""

    def __init__(self, op: ops.TileAccess, layout: Layout, team: Threads, ctx: Context) -> None:
        self.e, self.layout, self.shape = ctx.e, layout, op.access_shape()
        self.origin = layout.thread_origin(team.lane, team.warp)
        self.start = [ctx.integer(coord) for coord in op.coords]
        self.first = [start + origin for start, origin in zip(self.start, self.origin, strict=True)]
        gathers = ViewInfo.of(op.tensor).gathers
        self.indices = {axis: self._indices(op, gather, ctx) for axis, gather in gathers.items()}
        self.elementwise = [axis for axis, gather in gathers.items() if gather.is_elementwise]

    def _indices(self, op: ops.TileAccess, gather: ops.Gather, ctx: Context) -> dict[Shape, Number]:
        layout, dtype = ctx.layout(gather.indices), types.dtype_of(gather.indices.type)
        if layout != self.layout.with_axes(gather.spanned):
            raise op.error("the indices are not in the layout of the access", remedy="run --tile-assign-layouts first")
        low, high = INT64.int_range if dtype.bits == 64 else dtype.int_range
        values = [
            Int(self.e, cast(self.e, index, dtype, INT64), 64, low, high) for index in ctx.registers(gather.indices)
        ]
        return dict(zip(layout.offsets, values, strict=True))

    def coord(self, axis: int, offset: int) -> Number:
        return self.indices[axis][offset,] if axis in self.indices else self.first[axis] + offset

    def coords(self, register: int) -> list[Number]:
        offsets = self.layout.offsets[register]
        return [
            self.indices[axis][offsets] if axis in self.elementwise else self.coord(axis, offset)
            for axis, offset in enumerate(offsets)
        ]

    def is_real_along(self, axis: int, offset: int) -> Flag:
        return self.layout.cover[axis] <= self.shape[axis] or less(self.origin[axis] + offset, self.shape[axis])

    def is_real(self, register: int) -> Flag:
        """False for the layout's padding."""
        return self.e.all(*(self.is_real_along(*each) for each in enumerate(self.layout.offsets[register])))


class Span(NamedTuple):
    """The elements of a tile from `low` up to `high` along one axis. Counted from its start, both fit 32 bits."""

    low: Number
    high: Number

    @staticmethod
    def inside(size: Number, start: Number, extent: int) -> "Span":
        """Of `extent` elements from `start`, those that lie from 0 up to `size`. No step of this can wrap."""
        low = narrow(clamped(start, -extent, 0)) * -1
        if bounds(start)[1] + extent <= bounds(size)[0]:
            return Span(low, extent)
        room = clamped(size, _LEAST, _BEYOND_ANY_ELEMENT) - clamped(start, -extent, _MOST)
        high = narrow(clamped(room, 0, extent))
        factor = math.gcd(factor_of(size), factor_of(start), extent, _BEYOND_ANY_ELEMENT)
        return Span(low, replace(high, factor=factor) if isinstance(high, Int) else high)

    def holds(self, e: Emitter, origin: Number, offset: int, count: int) -> Flag:
        """Whether it has `count` elements from `origin + offset`. Only `offset` differs between a thread's tests."""
        return e.all(less(self.low - origin, offset + 1), less(offset + count - 1, self.high - origin))


class Window:
    """The part of a tile that is inside its view, found once so that each register's test is one 32-bit comparison.

    With `is_interior`, the caller has found all of it to be inside, but for what is gathered.
    """

    def __init__(self, elements: Elements, view: Memory, is_interior: bool = False) -> None:
        self.elements, self.view, self.is_interior = elements, view, is_interior
        self.spans = {
            axis: Span(0, extent) if is_interior else Span.inside(size, start, extent)
            for axis, (size, start, extent) in enumerate(zip(view.sizes, elements.start, elements.shape, strict=True))
            if (extent > 1 or is_interior) and axis not in elements.indices
        }

    def holds_along(self, axis: int, offset: int, count: int = 1) -> Flag:
        """Whether `count` neighbours are all inside, from `offset` past the thread's first element."""
        e, elements = self.view.e, self.elements
        if axis in elements.elementwise:  # `holds` tests the index, for which it takes the whole register
            return elements.is_real_along(axis, offset)
        if axis not in self.spans:
            test = within_by_words if axis in elements.indices else within
            is_inside = test(elements.coord(axis, offset), self.view.sizes[axis])
            return e.all(elements.is_real_along(axis, offset), is_inside)
        return self.spans[axis].holds(e, elements.origin[axis], offset, count)

    def holds_row(self, register: int, inner: int) -> Flag:
        """Whether the register is inside on every axis but `inner`."""
        offsets = enumerate(self.elements.layout.offsets[register])
        return self.view.e.all(*(self.holds_along(axis, offset) for axis, offset in offsets if axis != inner))

    def holds(self, register: int, inner: int, count: int) -> Flag:
        elements, offsets = self.elements, self.elements.layout.offsets[register]
        indexed = [within_by_words(elements.indices[a][offsets], self.view.sizes[a]) for a in elements.elementwise]
        return self.view.e.all(
            self.holds_row(register, inner), self.holds_along(inner, offsets[inner], count), *indexed
        )
