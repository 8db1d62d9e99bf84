"""Tensors in global or shared memory, and their views."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from mlir import ir

from tilewright.language import static, values
from tilewright.language.promotion import as_number
from tilewright.language.trace import Region, Traced, describe, error
from tilewright.language.values import Value
from tilewright.runtime.arrays.dtypes import find_dtype
from tilewright_dialect import ops, types
from tilewright_dialect.ops.views import MAX_STEP

_LAST = (1 << 63) - 2


def _after(end: object) -> Value | int:
    """The next position. The largest int64 is past every tensor already, and stays."""
    if isinstance(end, Value):
        return values.binary(ops.Minimum, values.index(end, "the end of a slice"), _LAST) + 1
    return min(static.integer(end, "the end of a slice"), _LAST) + 1


class Tensor(Traced):
    """A kernel argument, a shared buffer, or a view of either. A view has its own bounds."""

    public = ("shape", "dtype", "ndim", "T", "permute", "reshape", "view")

    def __init__(self, handle: ir.Value, lender: Traced | None = None) -> None:
        """The tensor can be used only where `lender`, the ring slot that it lies in, can."""
        super().__init__(handle)
        type_ = handle.type
        self.dtype = types.dtype_of(type_)
        self.is_shared = types.is_shared(type_)
        self._extents = types.extents_of(type_)
        self._lender = lender

    def obstacle(self, also: Region | None = None) -> tuple[str, str] | None:
        return (self._lender is not None and self._lender.obstacle(also)) or super().obstacle(also)

    @property
    def ndim(self) -> int:
        return len(self._extents)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extents: Python ints where they are static, else int64 scalars."""
        return tuple(self.extent(axis) for axis in range(self.ndim))

    if TYPE_CHECKING:  # the front end answers `len` itself, since Python's own must give an int

        def __len__(self) -> int: ...

    def extent(self, axis: int) -> Any:
        known = self._extents[axis]
        return Value.of(ops.Dim.build(self.handle, axis=axis)) if known is None else known

    def permute(self, *axes: object) -> "Tensor":
        """A view whose axis i is axis `axes[i]` of this tensor."""
        order = static.axes(static.spread(axes), self.ndim)
        return self if order == tuple(range(self.ndim)) else self._view(ops.Permute.build(self.handle, order=order))

    @property
    def T(self) -> "Tensor":
        """A view with the axes reversed."""
        return self.permute(*reversed(range(self.ndim)))

    def reshape(self, *shape: object) -> "Tensor":
        """A view of the same elements in row-major order. Extents may be scalars, and one may be -1."""
        sizes: list[Any] = [
            size if isinstance(size, Value) else static.integer(size, "an extent", -1) for size in static.spread(shape)
        ]
        open_axes = [axis for axis, size in enumerate(sizes) if not isinstance(size, Value) and size == -1]
        most = types.MAX_RANK if self.is_shared else types.MAX_TENSOR_RANK
        if len(open_axes) > 1 or not 1 <= len(sizes) <= most:
            raise error(
                "cannot reshape this view",
                cause=f"the shape is {tuple(sizes)}",
                remedy=f"give 1 to {most} extents, of which at most one is -1",
            )
        for axis in open_axes:
            others: Any = math.prod(sizes[:axis] + sizes[axis + 1 :])
            divisor = values.binary(ops.Maximum, others, 1) if isinstance(others, Value) else max(others, 1)
            sizes[axis] = math.prod(self.shape) // divisor
        return self._view(ops.Regroup.build(self.handle, [values.index(size, "an extent").handle for size in sizes]))

    def view(self, dtype: object) -> "Tensor":
        """The same bytes as elements of another type. Where the widths differ, the last axis grows or shrinks."""
        if find_dtype(dtype) is None:
            raise error(
                "a tensor's view takes an element type",
                cause=f"it is given {describe(dtype)}",
                remedy="pass one such as tw.float32; for another shape, use t.reshape(*shape)",
            )
        if (wanted := static.dtype(dtype)) == self.dtype:
            return self
        return self._view(ops.Reinterpret.build(self.handle, type=ops.Reinterpret.type_for(self.handle.type, wanted)))

    def __getitem__(self, key: object) -> Any:
        """A view; or with an index or an index tile for every axis, those elements."""
        from tilewright.language.builtins import accesses, memory  # which are written in terms of this class

        items = self._subscripts(key)
        if any(isinstance(item, slice) for item in items):
            return self.subview(items)
        return memory.load(self, accesses.Paired(items))

    def subview(self, items: Sequence[object]) -> "Tensor":
        """`items` has a slice or a position for each axis. Here none counts from the end."""
        view, axis = self, 0
        for item in items:
            if isinstance(item, slice):
                view, axis = view._sliced(axis, item), axis + 1
            else:
                view = self._view(ops.Index.build(view.handle, values.index(item, "an index").handle, axis=axis))
        return view

    def _subscripts(self, key: object) -> list[object]:
        items = static.subscripts(key, self, self.ndim)
        is_view = any(isinstance(item, slice) for item in items)
        for item in items:
            if not (isinstance(item, slice | Value) or as_number(item) is not None):
                raise error(
                    "a tensor's index must be an integer scalar, an integer tile or a slice",
                    cause=f"it is {describe(item)}",
                    remedy="gather with a tile of indices, and add an axis to the loaded tile",
                )
            if is_view and isinstance(item, Value) and item.shape:
                raise error(
                    "an index tile between brackets needs an index for every other axis",
                    cause="a tile has static extents, and those of a slice are known only at run time",
                    remedy="gather rows with tw.load(t, (indices, 0), shape), and scatter them with tw.store",
                )
        return [self._from_the_end(axis, item) for axis, item in enumerate(items)]

    def _from_the_end(self, axis: int, item: object) -> object:
        """A constant below zero counts from the end. A scalar never does, so that -1 can mark "no index"."""
        if isinstance(item, slice):
            return slice(self._from_the_end(axis, item.start), self._from_the_end(axis, item.stop), item.step)
        number = as_number(item)
        return self.extent(axis) + number if isinstance(number, int) and number < 0 else item

    def _sliced(self, axis: int, part: slice) -> "Tensor":
        step = 1 if part.step is None else static.integer(part.step, "the step of a view", -MAX_STEP, MAX_STEP)
        if step != 1:
            bounds = [part.start, part.stop]
            if step < 0:
                bounds = [None if end is None else _after(end) for end in reversed(bounds)]
            return self._view(ops.Step.build(self._sliced(axis, slice(*bounds)).handle, axis=axis, step=step))
        if part.start is None and part.stop is None:
            return self
        ends = (0 if part.start is None else part.start, self.extent(axis) if part.stop is None else part.stop)
        start, stop = (values.index(end, "the end of a slice").handle for end in ends)
        return self._view(ops.Slice.build(self.handle, start, stop, axis=axis))

    def _view(self, handle: ir.Value) -> "Tensor":
        return Tensor(handle, self._lender)

    def __setitem__(self, key: object, value: object) -> None:
        from tilewright.language.builtins import accesses, memory

        items = self._subscripts(key)
        rank = max((item.ndim for item in items if isinstance(item, Value)), default=0)
        is_view = any(isinstance(item, slice) for item in items)
        if is_view or len(values.shape_of(values.operand(value, "the value"))) > rank:
            raise error(
                "only indexed elements of a tensor can be assigned to",
                cause=f"that takes an index or an index tile for each axis of {self!r}, and a value of their shape",
                remedy="write a tile with tw.store(t, coords, value)",
            )
        memory.store(self, accesses.Paired(items), value)

    def __deepcopy__(self, memo: object = None) -> NoReturn:
        raise error(
            "Python cannot copy a tensor",
            cause=f"it is given {self!r}",
            remedy="read it with tw.load, or fill a shared buffer with tw.copy",
        )

    __copy__ = __deepcopy__

    def __iter__(self) -> NoReturn:
        raise error(
            "a tensor cannot be iterated over or unpacked",
            cause=f"it is {self!r}",
            remedy="loop over range(len(t)), and take t[i]",
        )

    def __repr__(self) -> str:
        return types.phrase(self._extents, self.dtype, "shared buffer" if self.is_shared else "tensor")


class SingleElement(Tensor):
    """An argument of rank 0. In the IR it is a vector of one element."""

    def __init__(self, handle: ir.Value) -> None:
        super().__init__(handle)
        self._extents = ()

    def extent(self, axis: int) -> NoReturn:
        raise error("a tensor of rank 0 has no length", cause=f"it is {self!r}", remedy="read it with t[()]")

    def view(self, dtype: object) -> "Tensor":
        other = super().view(dtype)
        return SingleElement(other.handle) if other.dtype.itemsize == self.dtype.itemsize else other

    def __repr__(self) -> str:
        return f"a 0-D {self.dtype} tensor"


class ListOfTensors(Traced):
    """A `tw.TensorList`: slices of one vector, whose ends are the rows of a table."""

    public = ("dtype",)

    def __init__(self, span: Tensor, table: Tensor) -> None:
        super().__init__(span.handle)
        self.dtype, self._span, self._table = span.dtype, span, table

    @property
    def length(self) -> Value:
        return self._table.extent(0)

    def __getitem__(self, index: object) -> Tensor:
        """An index out of range gives an empty vector."""
        if as_number(index) is None and not (isinstance(index, Value) and not index.shape):
            raise error(
                "a tw.TensorList takes one integer scalar as its index",
                cause=f"it is given {describe(index)}",
                remedy="take one tensor, as in xs[i], and index or load that",
            )
        return self._span.subview([slice(self._table[index, 0], self._table[index, 1])])

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise error(
            "an item of a tw.TensorList cannot be replaced",
            cause="it is a tensor of the caller's",
            remedy="write to it with tw.store(xs[i], coords, value)",
        )

    def __iter__(self) -> NoReturn:
        raise error(
            "a tw.TensorList cannot be iterated over or unpacked",
            cause="its length is known only at run time",
            remedy="loop over range(len(xs)), and take xs[i]",
        )

    def __repr__(self) -> str:
        return f"a list of {self.dtype} tensors"
