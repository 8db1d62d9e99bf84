"""Ops that combine elements along an axis."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, one_of
from tilewright_dialect.definition import Attribute, Op, Result, operand, optional
from tilewright_dialect.kinds import TILE, VALUE


class AlongAxis(Op):
    source = operand(TILE)
    axis = Attribute(INT)

    def _check_source(self, adds: bool) -> None:
        self.check_axis(self.axis, types.rank_of(self.source.type))
        dtype = types.dtype_of(self.source.type)
        if dtype.is_fp8 or (adds and dtype.kind == "bool"):
            raise self.error(
                f"{self.name} is not defined on {dtype}",
                cause="the type has no such arithmetic",
                remedy=f"convert first, as in x.to(tw.{'float32' if dtype.is_float else 'int32'})",
            )


class Reduce(AlongAxis, name="reduce"):
    """Combines the elements along `axis` and drops it; a tile of one axis gives a scalar.

    The order is fixed by the layout, so every run gives the same bits. `max` and `min` propagate NaN.
    """

    kind = Attribute(one_of("sum", "max", "min"))
    result = Result(VALUE)

    def infer(self) -> ir.Type:
        self._check_source(adds=self.kind == "sum")
        shape = types.shape_of(self.source.type)
        return types.tile_type(shape[: self.axis] + shape[self.axis + 1 :], types.dtype_of(self.source.type))


class WarpReduce(AlongAxis, name="warp_reduce"):
    """Each warp combines its own elements along `axis`, which keeps one element for every warp along it."""

    internal = True
    kind = Attribute(one_of("sum", "max", "min"))
    result = Result(TILE)

    def infer(self) -> ir.Type:
        self._check_source(adds=self.kind == "sum")
        if (layout := types.layout_of(self.source.type)) is None:
            raise self.error("the tile has no layout", remedy="run --tile-assign-layouts first")
        shape = list(types.shape_of(self.source.type))
        shape[self.axis] = layout.warps_along(self.axis)
        return types.tile_type(shape, types.dtype_of(self.source.type))


class Cumsum(AlongAxis, name="cumsum"):
    """The inclusive running sum along `axis`.

    Where warps share the axis, a pass supplies `warp_totals`: every warp's own sum, in each thread's registers.
    """

    warp_totals = optional(TILE)
    result = Result(TILE)

    def infer(self) -> ir.Type:
        self._check_source(adds=True)
        return self.source.type
