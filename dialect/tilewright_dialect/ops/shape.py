"""Ops that make tiles and rearrange their elements."""

import math
from collections.abc import Sequence

import numpy as np
from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, INTS
from tilewright_dialect.definition import Attribute, Op, Result, operand
from tilewright_dialect.kinds import SCALAR, TILE, VALUE
from tilewright_dialect.layouts.register_layout import Table


class Splat(Op, name="splat"):
    """A tile with `source` in every element."""

    source = operand(SCALAR)
    result = Result(TILE)

    def verify(self) -> None:
        check_same_dtype(self, self.source, self.result)


class Arange(Op, name="arange"):
    """The integers from 0, along one axis."""

    result = Result(TILE)

    def verify(self) -> None:
        if types.rank_of(self.result.type) != 1 or not types.dtype_of(self.result.type).is_integer:
            raise self.error(
                "arange gives integers along one axis",
                cause=f"the result is {types.describe(self.result.type)}",
                remedy="make a one-dimensional integer tile, then reshape or cast it",
            )


def check_same_dtype(op: Op, first: ir.Value, second: ir.Value) -> None:
    if types.dtype_of(first.type) != types.dtype_of(second.type):
        raise op.error(
            f"{op.name} does not convert between element types",
            cause=f"it is given {types.describe(first.type)} and {types.describe(second.type)}",
            remedy=f"convert the value with .to(tw.{types.dtype_of(second.type)}), or use matching types",
        )


def check_order(op: Op, order: tuple[int, ...], rank: int) -> None:
    if sorted(order) != list(range(rank)):
        raise op.error(
            f"{order} is not an order of the axes", cause=f"the rank is {rank}", remedy="name every axis once"
        )


class Rearrangement(Op):
    """Each element of the result is one of an operand's."""

    source = operand(TILE)
    result = Result(TILE)

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        """Where the result's elements at `coordinates` (axes first) lie in operand `index`, if they lie inside it."""
        raise NotImplementedError

    def _refuse_shapes(self, remedy: str) -> Exception:
        shapes = types.shape_of(self.source.type), types.shape_of(self.result.type)
        verb = self.name.removeprefix("tile.")
        return self.error(f"cannot {verb} this tile", cause="shape {} does not give {}".format(*shapes), remedy=remedy)


def _per_axis(values: Sequence[int]) -> Table:
    return np.array(values, dtype=np.int64).reshape(-1, 1, 1)


class Broadcast(Rearrangement, name="broadcast"):
    """Repeats `source` along its axes of extent 1. The rank stays."""

    def verify(self) -> None:
        check_same_dtype(self, self.source, self.result)
        old, new = types.shape_of(self.source.type), types.shape_of(self.result.type)
        if len(old) != len(new) or any(a not in (1, b) for a, b in zip(old, new, strict=True)):
            raise self._refuse_shapes("keep the rank, and widen only axes of extent 1")

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        return coordinates * (_per_axis(types.shape_of(self.source.type)) > 1)


class Reshape(Rearrangement, name="reshape"):
    """The same elements in row-major order under another shape. A tile of one element may become a scalar."""

    result = Result(VALUE)

    def verify(self) -> None:
        check_same_dtype(self, self.source, self.result)
        if math.prod(types.shape_of(self.source.type)) != math.prod(types.shape_of(self.result.type)):
            raise self._refuse_shapes("choose a shape with as many elements")

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        if not len(coordinates):
            return np.zeros((types.rank_of(self.source.type), *coordinates.shape[1:]), dtype=np.int64)
        flat = np.ravel_multi_index(tuple(coordinates), types.shape_of(self.result.type), mode="clip")
        return np.array(np.unravel_index(flat, types.shape_of(self.source.type)))


class Transpose(Rearrangement, name="transpose"):
    """Axis i of the result is axis `order[i]` of `source`."""

    order = Attribute(INTS)

    def infer(self) -> ir.Type:
        shape = types.shape_of(self.source.type)
        check_order(self, self.order, len(shape))
        return types.tile_type([shape[axis] for axis in self.order], types.dtype_of(self.source.type))

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        return coordinates[np.argsort(self.order)]


class Extract(Rearrangement, name="extract"):
    """A static slice: element i of the result is element `starts + i * steps` of `source`. Steps may be negative."""

    starts = Attribute(INTS)
    steps = Attribute(INTS)

    def verify(self) -> None:
        check_same_dtype(self, self.source, self.result)
        old, new = types.shape_of(self.source.type), types.shape_of(self.result.type)
        if not len(old) == len(new) == len(self.starts) == len(self.steps) or not all(
            step and 0 <= start < extent and 0 <= start + (count - 1) * step < extent
            for extent, count, start, step in zip(old, new, self.starts, self.steps, strict=True)
        ):
            raise self._refuse_shapes("give a start and a non-zero step for every axis, and stay inside the tile")

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        return _per_axis(self.starts) + coordinates * _per_axis(self.steps)


class Concat(Rearrangement, name="concat"):
    """`source`, then `rest`, along `axis`."""

    rest = operand(TILE)
    axis = Attribute(INT)

    def infer(self) -> ir.Type:
        first, second, axis = types.shape_of(self.source.type), types.shape_of(self.rest.type), self.axis
        self.check_axis(axis, len(first))
        check_same_dtype(self, self.rest, self.source)
        if len(first) != len(second) or first[:axis] + first[axis + 1 :] != second[:axis] + second[axis + 1 :]:
            raise self.error(
                f"cannot join these tiles along axis {axis}",
                cause=f"their shapes are {first} and {second}",
                remedy="make every other extent equal",
            )
        shape = (*first[:axis], first[axis] + second[axis], *first[axis + 1 :])
        return types.tile_type(shape, types.dtype_of(self.source.type))

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        shifted = coordinates.copy()
        shifted[self.axis] -= index * types.shape_of(self.source.type)[self.axis]
        return shifted


class ConvertLayout(Rearrangement, name="convert_layout"):
    """The same tile in the result's layout."""

    internal = True

    def infer(self) -> ir.Type:
        return self.source.type

    def source_coordinates(self, coordinates: Table, index: int) -> Table:
        return coordinates


class WarpPart(Op, name="warp_part"):
    """Each warp's own elements of a subtile of `source`, as a tile of that one warp.

    The subtile starts at `starts` for the role's first warp, and lies as far from that for another warp as the layout
    of `source` puts it.
    """

    internal = True
    source = operand(TILE)
    starts = Attribute(INTS)
    result = Result(TILE)

    def verify(self) -> None:
        check_same_dtype(self, self.source, self.result)
        if self.registers() is None:
            raise self.error(
                "the part is not held by one warp",
                cause=f"{self.result.type} at {self.starts} is no run of the registers of {self.source.type}",
                remedy="give the result the source's lanes, and only registers that the source has",
            )

    def registers(self) -> list[int] | None:
        """The register of `source` behind each of the result's."""
        whole, part = types.layout_of(self.source.type), types.layout_of(self.result.type)
        if not whole or not part or part.warps or part.lanes != whole.lanes or len(self.starts) != part.rank:
            return None
        wanted = [tuple(a + b for a, b in zip(self.starts, at, strict=True)) for at in part.offsets]
        return [whole.register_at[at] for at in wanted] if all(at in whole.register_at for at in wanted) else None
