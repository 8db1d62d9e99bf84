"""Views of tensors and shared buffers. A view has its own bounds, at which loads fill and stores clip."""

import math

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, INTS, MARK
from tilewright_dialect.definition import Attribute, Op, Result, defining_op, operand, variadic
from tilewright_dialect.dtypes import BOOL, INT64, DType
from tilewright_dialect.effects import NO_ACCESS
from tilewright_dialect.kinds import FLAG, GLOBAL, INDEX, MEMORY, TILE
from tilewright_dialect.ops.arithmetic import Constant
from tilewright_dialect.ops.shape import check_order

MAX_STEP = 1 << 31


def _static(value: ir.Value) -> int | None:
    return int(op.number) if isinstance(op := defining_op(value), Constant) else None


class Dim(Op, name="dim"):
    """The extent of `source` along `axis`."""

    source = operand(MEMORY, NO_ACCESS)
    axis = Attribute(INT)
    result = Result(INDEX)

    def infer(self) -> ir.Type:
        self.check_axis(self.axis, types.rank_of(self.source.type))
        return types.scalar_type(INT64)


class View(Op):
    """A static extent in a view's type is the size of the tile that it stands for; its bounds may still be less."""

    source = operand(MEMORY, NO_ACCESS)
    result = Result(MEMORY)

    def verify(self) -> None:
        if isinstance(defining_op(self.source), Gather) and not isinstance(self, Gather):
            raise self.error(
                "a gathered view can only be accessed or gathered again",
                cause=f"{self.name} is applied to the result of tile.gather",
                remedy="take the view first, then gather from it",
            )

    def _type(self, axes: tuple[int, ...], changed: dict[int, int | None] | None = None) -> ir.Type:
        """The type of a view with these axes of `source`, some with other extents."""
        extents = dict(enumerate(types.extents_of(self.source.type))) | (changed or {})
        unit = types.unit_axis_of(self.source.type)
        return types.view_type(self.source.type, [extents[a] for a in axes], axes.index(unit) if unit in axes else None)

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(types.rank_of(self.source.type)))


class Index(View, name="index"):
    """`source` at `position` along `axis`, without that axis. A position out of range gives an empty view."""

    position = operand(INDEX)
    axis = Attribute(INT)

    def infer(self) -> ir.Type:
        self.check_axis(self.axis, len(self._axes))
        if len(self._axes) == 1:
            raise self.error(
                "indexing leaves no axis",
                cause="a view has at least one",
                remedy="read one element with tw.load(t, (i,)) and write one with tw.store(t, (i,), x)",
            )
        return self._type(tuple(axis for axis in self._axes if axis != self.axis))


class Slice(View, name="slice"):
    """`source` from `start` up to `stop` along `axis`. Both are clamped to its bounds, and neither wraps.

    The extent is static where the source's is, and both ends are constants.
    """

    start = operand(INDEX)
    stop = operand(INDEX)
    axis = Attribute(INT)

    def infer(self) -> ir.Type:
        self.check_axis(self.axis, len(self._axes))
        extent, start, stop = types.extents_of(self.source.type)[self.axis], _static(self.start), _static(self.stop)
        if extent is None or start is None or stop is None:
            return self._type(self._axes, {self.axis: None})
        return self._type(self._axes, {self.axis: max(min(stop, extent) - max(start, 0), 0)})


class Permute(View, name="permute"):
    """Axis i of the result is axis `order[i]` of `source`."""

    order = Attribute(INTS)

    def infer(self) -> ir.Type:
        check_order(self, self.order, len(self._axes))
        return self._type(self.order)


class Remap(View):
    """A view that is no rectangle of its source: it has strides of its own, which the kernel computes."""


class Step(Remap, name="step"):
    """Every `step`-th element of `source` along `axis`: from the first on, or with a negative step from the last."""

    axis = Attribute(INT)
    step = Attribute(INT)

    def infer(self) -> ir.Type:
        self.check_axis(self.axis, len(self._axes))
        if not 0 < abs(self.step) <= MAX_STEP:
            raise self.error(
                f"a view cannot have a step of {self.step}",
                cause=f"steps run from 1 to {MAX_STEP}, in either direction",
                remedy="choose one of those",
            )
        source, unit = self.source.type, types.unit_axis_of(self.source.type)
        extents = [n if types.is_shared(source) else None for n in types.extents_of(source)]
        if extent := extents[self.axis]:
            extents[self.axis] = len(range(0, extent, abs(self.step)))
        return types.view_type(source, extents, None if unit == self.axis else unit)


class Reinterpret(Remap, name="reinterpret"):
    """The bytes of `source` as elements of the result's type.

    Where the widths differ, the last axis grows or shrinks, and a part of an element at its end is left out.
    """

    @staticmethod
    def type_for(source: ir.Type, dtype: DType) -> ir.Type:
        return types.global_type([None] * types.rank_of(source), dtype, types.unit_axis_of(source))

    def infer(self) -> ir.Type | None:
        new = self.result.type
        return self.type_for(self.source.type, types.dtype_of(new)) if types.is_memory(new) else None

    def verify(self) -> None:
        super().verify()
        old, new, view = types.dtype_of(self.source.type), types.dtype_of(self.result.type), self.source
        while isinstance(op := defining_op(view), View) and not isinstance(op, Regroup):
            view = op.source
        if not types.is_global(view.type):
            cause, remedy = "it is in shared memory", "load a tile, and use its .bitcast(dtype)"
        elif isinstance(op, Regroup):
            cause, remedy = "it has been reshaped", "take the view as the other type first, and reshape that"
        elif new == BOOL:
            cause, remedy = "a byte may be neither 0 nor 1", "view it as uint8, and compare with 0"
        elif old.itemsize != new.itemsize and types.unit_axis_of(self.source.type) != self._axes[-1]:
            cause, remedy = "the widths differ, and its last axis is not contiguous", "permute that axis to the end"
        else:
            return
        raise self.error(f"cannot view this tensor as {new}", cause=cause, remedy=remedy)


class Regroup(Remap, name="regroup"):
    """The elements of `source` in row-major order under the extents `sizes`. Those past its last are out of range.

    Any strides are legal. Where NumPy would need a copy for the same reshape, each access divides for each element.
    """

    sizes = variadic(INDEX)

    def infer(self) -> ir.Type:
        old, new = types.extents_of(self.source.type), [_static(size) for size in self.sizes]
        known_old, known_new = [n for n in old if n is not None], [n for n in new if n is not None]
        all_known = len(known_old) == len(old) and len(known_new) == len(new)
        if any(n < 0 for n in known_new) or (all_known and math.prod(known_old) != math.prod(known_new)):
            raise self.error(
                "cannot reshape this view",
                cause=f"{types.describe(self.source.type)} does not give {tuple(new)}",
                remedy="choose a shape with as many elements",
            )
        return types.view_type(self.source.type, new, None)


class HasStrides(Op, name="has_strides"):
    """Whether strides can describe the regrouped view `source`, and all its elements lie inside its own source.

    With `aligned`, its last stride must also be 1, and its address and other strides multiples of 16 bytes.
    """

    internal = True
    source = operand(GLOBAL, NO_ACCESS)
    aligned = Attribute(MARK, False)
    result = Result(FLAG)

    def infer(self) -> ir.Type:
        return types.scalar_type(BOOL)


class Gather(View, name="gather"):
    """Element i along `axis` is element `indices[i]` of `source`, or out of range.

    An access to the result takes the whole axis: coordinate 0, and as many elements as there are indices.
    Indices with as many axes as `source` gather element-wise: each element of the accessed tile has its own.
    """

    indices = operand(TILE)
    axis = Attribute(INT)

    def infer(self) -> ir.Type:
        self.check_axis(self.axis, len(self._axes))
        indices = self.indices.type
        if types.rank_of(indices) not in (1, len(self._axes)) or not types.dtype_of(indices).is_integer:
            raise self.error(
                "indices must be an integer tile with one axis, or with those of the view",
                cause=f"they are {types.describe(self.indices.type)}",
                remedy="pass one such tile for each axis that is gathered; together they form an outer product",
            )
        return self._type(self._axes, {self.axis: types.shape_of(indices)[self.spanned.index(self.axis)]})

    @property
    def is_elementwise(self) -> bool:
        return types.rank_of(self.indices.type) > 1

    @property
    def spanned(self) -> tuple[int, ...]:
        """The axes of the accessed tile that the indices have."""
        return self._axes if self.is_elementwise else (self.axis,)


class Subview(View, name="subview"):
    """Any chain of `index`, `slice` and `permute` as one rectangle that lies inside `source`, or is empty.

    `bounds` holds its origin on each axis of `source`, then its extent on each of `axes`.
    """

    internal = True
    bounds = variadic(INDEX)
    axes = Attribute(INTS)

    @property
    def origin(self) -> list[ir.Value]:
        return self.bounds[: len(self._axes)]

    @property
    def sizes(self) -> list[ir.Value]:
        return self.bounds[len(self._axes) :]

    def verify(self) -> None:
        super().verify()
        axes, old, new = self.axes, self.source.type, self.result.type
        if not (
            len(self.sizes) == len(set(axes) & set(self._axes)) == len(axes) == types.rank_of(new)
            and (types.dtype_of(old), types.is_shared(old)) == (types.dtype_of(new), types.is_shared(new))
        ):
            raise self.error(
                "the subview does not match its source",
                cause=f"{len(self.bounds)} bounds and axes {axes} do not turn {old} into {new}",
                remedy="give an origin for every axis of the source, and an extent for every axis kept",
            )
