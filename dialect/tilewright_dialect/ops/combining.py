"""Ops that take several tiles along an axis together: reductions and scans with a combiner, and sorts."""

from collections.abc import Sequence

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INTS, MARK, SYMBOL
from tilewright_dialect.definition import Attribute, Op, Result, Results, as_tile_op, operand, several
from tilewright_dialect.kinds import TILE, VALUE
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.locations import error_at
from tilewright_dialect.ops.arithmetic import Constant, Elementwise
from tilewright_dialect.ops.assembly import InlinePtx
from tilewright_dialect.ops.reduction import AlongAxis
from tilewright_dialect.ops.shape import check_same_dtype
from tilewright_dialect.structure import Branch, Combiner, ancestors

MAX_TILES, MAX_SCALARS = 8, 8


class Jointly(AlongAxis):
    """`source` and the first of `rest` are tiles of one shape, one for each result and of its element type."""

    rest = several(VALUE, 2 * MAX_TILES + MAX_SCALARS - 1)
    results = Results(VALUE, MAX_TILES)

    @property
    def sources(self) -> list[ir.Value]:
        return [self.source, *self.rest][: len(self.results)]

    def result_shape(self, shape: Shape) -> Shape:
        return shape

    def verify(self) -> None:
        shape = types.shape_of(self.source.type)
        self.check_axis(self.axis, len(shape))
        if [types.shape_of(source.type) for source in self.sources] != [shape] * len(self.results):
            raise self.error(
                f"{self.name} takes a tile for each result, all of one shape",
                cause=f"it has {len(self.results)} results, for {_listed([each.type for each in self.sources])}",
                remedy="broadcast the tiles to one shape",
            )
        wanted = self.result_shape(shape)
        for source, result in zip(self.sources, self.results, strict=True):
            check_same_dtype(self, source, result)
            if types.shape_of(result.type) != wanted:
                raise self.error(
                    f"a result of {self.name} has the wrong shape",
                    cause=f"it is {types.describe(result.type)}",
                    remedy=f"give it shape {wanted}",
                )

    def _with_extent(self, shape: Shape, *extent: int) -> Shape:
        return (*shape[: self.axis], *extent, *shape[self.axis + 1 :])


def _listed(types_: Sequence[ir.Type]) -> str:
    return f"({', '.join(map(str, types_))})"


class Combining(Jointly):
    """`combiner` must be associative. Runs meet in their order along the axis, unless it is marked `commutative`.

    The scalars that end `rest` are passed on to it.
    """

    combiner = Attribute(SYMBOL)
    commutative = Attribute(MARK, False)
    reverse = Attribute(MARK, False)  # the run that is further along the axis counts as the earlier

    @property
    def scalars(self) -> list[ir.Value]:
        return [value for value in self.rest if types.is_scalar(value.type)]

    @property
    def warp_totals(self) -> list[ir.Value]:
        return [value for value in self.rest[len(self.results) - 1 :] if types.is_tile(value.type)]

    @property
    def function(self) -> Combiner:
        *_, module = ancestors(self.operation)
        if found := next((each for each in Combiner.all_in(module) if each.name == self.combiner), None):
            return found
        raise self.error(f"there is no combiner @{self.combiner}", remedy="add a func.func marked tile.combiner")

    def verify(self) -> None:
        super().verify()
        elements = [types.scalar_type(types.dtype_of(source.type)) for source in self.sources]
        wanted = ir.FunctionType.get([*elements, *elements, *(scalar.type for scalar in self.scalars)], elements)
        if (actual := ir.TypeAttr(self.function.operation.attributes["function_type"]).value) != wanted:
            raise self.error("the combiner has the wrong type", cause=f"it is {actual}", remedy=f"make it {wanted}")
        if len(self.warp_totals) not in (0, len(self.results) * isinstance(self, ScanWith)):
            raise self.error(f"{self.name} has too many tiles", remedy="pass one for each result")


class ReduceWith(Combining, name="reduce_with"):
    """Combines the elements along `axis` and drops it; tiles of one axis give scalars."""

    def result_shape(self, shape: Shape) -> Shape:
        return self._with_extent(shape)


class WarpReduceWith(Combining, name="warp_reduce_with"):
    """Each warp combines its own elements along `axis`, which keeps one element for every warp that has any."""

    internal = True

    def result_shape(self, shape: Shape) -> Shape:
        if (layout := types.layout_of(self.source.type)) is None:
            raise self.error("the tile has no layout", remedy="run --tile-assign-layouts first")
        return self._with_extent(shape, layout.warps_within(self.axis, shape[self.axis]))


class ScanWith(Combining, name="scan_with"):
    """The inclusive scan along `axis`, from its far end if `reverse`.

    Where warps share the axis, a pass adds a tile of every warp's total for each source, in each thread's registers.
    """


def check_allowed_in_combiner(operation: ir.Operation) -> None:
    op = as_tile_op(operation)
    is_allowed = isinstance(op, Constant | Elementwise | InlinePtx) or operation.name in _COMBINER_CONTROL
    if not is_allowed or not all(types.is_scalar(result.type) for result in operation.results):
        what = getattr(op, "noun", operation.name) if op else "a loop"
        raise error_at(
            operation.location,
            "a combiner may only compute on scalars",
            cause=f"it runs in each thread on elements of its own, and holds {what}",
            remedy="do this before or after the reduction or scan; unroll a loop with tw.static_range",
        )


_COMBINER_CONTROL = (Branch.OP_NAME, "scf.yield", "func.return")


class Keyed(Jointly):
    """The tiles hold unsigned integers. They are the words of one key, the most significant first."""

    def verify(self) -> None:
        super().verify()
        if len(self.rest) >= len(self.results) or any(types.dtype_of(v.type).kind != "uint" for v in self.sources):
            raise self.error(
                f"{self.name} takes a tile of unsigned integers for each result",
                cause=f"it is given {_listed([value.type for value in self.operation.operands])}",
                remedy="map other types to unsigned integers that have the same order",
            )


class Sort(Keyed, name="sort"):
    """The keys in ascending order along `axis`. Results that are shorter along it have only the least."""

    @property
    def count(self) -> int:
        return types.shape_of(self.results[0].type)[self.axis]

    def result_shape(self, shape: Shape) -> Shape:
        is_ranked = types.rank_of(self.results[0].type) == len(shape)
        return self._with_extent(shape, min(self.count, shape[self.axis])) if is_ranked else shape


class CompareExchange(Keyed, name="compare_exchange"):
    """Steps of a sorting network, within each warp.

    For each of `distances` in turn, a power of two, the keys at every two positions that differ in that bit alone are
    put in ascending order.
    """

    internal = True
    distances = Attribute(INTS)


class Relabel(Op, name="relabel"):
    """The registers of `source`, each in its own thread, read as a tile of the result's shape and layout."""

    internal = True
    source = operand(TILE)
    result = Result(TILE)

    def verify(self) -> None:
        check_same_dtype(self, self.source, self.result)
        old, new = types.layout_of(self.source.type), types.layout_of(self.result.type)
        if not old or not new or old.register_count != new.register_count:
            raise self.error(
                "a relabelled tile keeps its registers",
                cause=f"this turns {self.source.type} into {self.result.type}",
                remedy="give both a layout, with as many registers",
            )
