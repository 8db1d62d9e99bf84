"""Builds views in their flattened form, and whole-buffer accesses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import BOOL, INT32, INT64, DType
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.ops.memory import gathers_of
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.scalars import Scalar


def _with(items: tuple[Scalar, ...], index: int, item: Scalar) -> tuple[Scalar, ...]:
    return (*items[:index], item, *items[index + 1 :])


@dataclass(frozen=True)
class SubviewBuilder:
    """A subview in the making. Its methods build scalar arithmetic at the insertion point."""

    base: ir.Value
    origin: tuple[Scalar, ...]
    axes: tuple[int, ...]
    sizes: tuple[Scalar, ...]

    @staticmethod
    def of(view: ir.Value) -> "SubviewBuilder":
        if isinstance(op := defining_op(view), ops.Subview):
            return SubviewBuilder(op.source, tuple(map(Scalar, op.origin)), op.axes, tuple(map(Scalar, op.sizes)))
        axes = tuple(range(types.rank_of(view.type)))
        if isinstance(op, ops.Regroup):
            sizes = tuple(Scalar(size).at_least(0) for size in op.sizes)
        else:
            sizes = tuple(scalars.extent(view, axis) for axis in axes)
        return SubviewBuilder(view, (Scalar(0),) * len(axes), axes, sizes)

    def moved(self, axis: int, distance: Scalar, size: Scalar) -> "SubviewBuilder":
        """Trusts that the result lies inside this subview."""
        along = self.axes[axis]
        origin = _with(self.origin, along, self.origin[along] + distance)
        return replace(self, origin=origin, sizes=_with(self.sizes, axis, size))

    def sliced(self, axis: int, start: Scalar, stop: Scalar) -> "SubviewBuilder":
        start = start.at_least(0).at_most(self.sizes[axis])
        return self.moved(axis, start, stop.at_least(start).at_most(self.sizes[axis]) - start)

    def indexed(self, axis: int, position: Scalar) -> "SubviewBuilder":
        is_inside = (position >= 0) & (position < self.sizes[axis])
        rest = self.moved(axis, position, position).permuted([a for a in range(len(self.axes)) if a != axis])
        return replace(rest, sizes=_with(rest.sizes, 0, is_inside.choose(rest.sizes[0], 0)))

    def permuted(self, order: Sequence[int]) -> "SubviewBuilder":
        return replace(self, axes=tuple(self.axes[a] for a in order), sizes=tuple(self.sizes[a] for a in order))

    def part(self, starts: Sequence[Scalar | ir.Value | int], shape: Shape) -> "SubviewBuilder":
        """Trusts that the result lies inside this subview."""
        part = self
        for axis, (start, extent) in enumerate(zip(starts, shape, strict=True)):
            part = part.moved(axis, Scalar(start), Scalar(extent))
        return part

    def build(self, extents: Sequence[int | None]) -> ir.Value:
        unit = types.unit_axis_of(self.base.type)
        type_ = types.view_type(self.base.type, extents, self.axes.index(unit) if unit in self.axes else None)
        return ops.Subview.build(self.base, scalars.values(self.origin + self.sizes), type=type_, axes=self.axes)


def new_buffer(layout: SharedLayout, dtype: DType, label: str, per_warp: bool = False) -> ir.Value:
    type_ = types.shared_type(layout.shape, dtype)
    arrangement = {"inner": layout.inner, "panel": layout.panel, "pace": layout.pace}
    return ops.Shared.build(type=type_, label=label, per_warp=per_warp, **arrangement)


def store_whole(value: ir.Value, buffer: ir.Value) -> None:
    ops.Store.create(value, buffer, scalars.zeros(types.rank_of(buffer.type)))


def load_at(view: ir.Value, coords: Sequence[Scalar | ir.Value | int], type_: ir.Type) -> ir.Value:
    return ops.Load.build(view, ops.Constant.of(0, types.dtype_of(type_)), scalars.values(coords), type=type_)


def load_whole(buffer: ir.Value, type_: ir.Type) -> ir.Value:
    return load_at(buffer, scalars.zeros(types.rank_of(buffer.type)), type_)


def fills_with_zero(load: ops.Load) -> bool:
    fill = defining_op(load.fill)
    return isinstance(fill, ops.Constant) and str(fill.number) in ("0", "0.0")  # not -0.0


def refilled(tile: ir.Value, load: ops.Load) -> ir.Value:
    """`tile`, which a copy has brought in for `load`, with the load's fill where the copy has put zeros."""
    if fills_with_zero(load):
        return tile
    (view, gathers), shape = gathers_of(load.source), load.access_shape()
    fill = ops.Splat.build(load.fill, type=tile.type)
    for axis, (size, start, extent) in enumerate(zip(SubviewBuilder.of(view).sizes, load.coords, shape, strict=True)):
        if axis in gathers:
            line = types.tile_type((extent,), INT64)
            places, low, high = ops.Cast.build(gathers[axis].indices, type=line), Scalar(0).value, size.value
        else:  # counted from the tile's start, which fits 32 bits
            line, first = types.tile_type((extent,), INT32), Scalar(start).at_least(-extent).at_most(size)
            ends = ((Scalar(0) - first).at_least(0), (size - first).at_most(extent))
            low, high = (ops.Cast.build(end.value, type=types.scalar_type(INT32)) for end in ends)
            places = ops.Arange.build(type=line)
        inside = ops.And.build(
            ops.Compare.build(places, ops.Splat.build(low, type=line), predicate="ge"),
            ops.Compare.build(places, ops.Splat.build(high, type=line), predicate="lt"),
        )
        column = [extent if other == axis else 1 for other in range(len(shape))]
        inside = ops.Reshape.build(inside, type=types.tile_type(column, BOOL))
        inside = ops.Broadcast.build(inside, type=types.tile_type(shape, BOOL, types.layout_of(tile.type)))
        tile = ops.Select.build(inside, tile, fill)
    return tile


def fresh_gathers(view: ir.Value) -> ir.Value:
    """The same view through gathers of its own, since each access wants its indices in its own layout."""
    view, gathers = gathers_of(view)
    for axis, gather in sorted(gathers.items()):
        view = ops.Gather.build(view, gather.indices, axis=axis)
    return view
