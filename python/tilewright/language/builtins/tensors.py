"""Tensors in global or shared memory, and their views."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from mlir import ir

from tilewright.language import static, values
from tilewright.language.promotion import as_number
from tilewright.language.trace import Region, Traced, describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types


class Tensor(Traced):
    """A kernel argument, a shared buffer, or a view of either. A view has its own bounds."""

    public = ("shape", "dtype", "ndim", "T", "permute", "reshape")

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
        if len(open_axes) > 1 or not 1 <= len(sizes) <= types.MAX_RANK:
            raise error(
                "cannot reshape this view",
                cause=f"the shape is {tuple(sizes)}",
                remedy=f"give 1 to {types.MAX_RANK} extents, of which at most one is -1",
            )
        for axis in open_axes:
            others: Any = math.prod(sizes[:axis] + sizes[axis + 1 :])
            divisor = values.binary(ops.Maximum, others, 1) if isinstance(others, Value) else max(others, 1)
            sizes[axis] = math.prod(self.shape) // divisor
        return self._view(ops.Regroup.build(self.handle, [values.index(size, "an extent").handle for size in sizes]))

    def __getitem__(self, key: object) -> Any:
        """A view; or with an index for every axis, that element."""
        from tilewright.language.builtins import memory  # which is written in terms of this class

        items = self._subscripts(key)
        return self.subview(items) if any(isinstance(item, slice) for item in items) else memory.load(self, items)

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
        for item in items:
            if not (
                isinstance(item, slice) or as_number(item) is not None or (isinstance(item, Value) and not item.shape)
            ):
                raise error(
                    "a tensor's index must be an integer scalar or a slice",
                    cause=f"it is {describe(item)}",
                    remedy="gather with tw.load(t, (indices, ...), shape), and add an axis to the loaded tile",
                )
        return [self._from_the_end(axis, item) for axis, item in enumerate(items)]

    def _from_the_end(self, axis: int, item: object) -> object:
        """A constant below zero counts from the end. A scalar never does, so that -1 can mark "no index"."""
        if isinstance(item, slice):
            return slice(self._from_the_end(axis, item.start), self._from_the_end(axis, item.stop), item.step)
        number = as_number(item)
        return self.extent(axis) + number if isinstance(number, int) and number < 0 else item

    def _sliced(self, axis: int, part: slice) -> "Tensor":
        if part.step is not None and as_number(part.step) != 1:
            raise error(
                "a view's slice cannot have a step",
                cause=f"the step is {describe(part.step)}",
                remedy="slice the loaded tile, gather with tw.arange(n) * step, or pass a strided array",
            )
        if part.start is None and part.stop is None:
            return self
        ends = (0 if part.start is None else part.start, self.extent(axis) if part.stop is None else part.stop)
        start, stop = (values.index(end, "the end of a slice").handle for end in ends)
        return self._view(ops.Slice.build(self.handle, start, stop, axis=axis))

    def _view(self, handle: ir.Value) -> "Tensor":
        return Tensor(handle, self._lender)

    def __setitem__(self, key: object, value: object) -> None:
        from tilewright.language.builtins import memory

        items = self._subscripts(key)
        if any(isinstance(item, slice) for item in items) or values.shape_of(values.operand(value, "the value")):
            raise error(
                "only one element of a tensor can be assigned to",
                cause=f"that takes a scalar, and an index for each axis of {self!r}",
                remedy="write a tile with tw.store(t, coords, value)",
            )
        memory.store(self, items, value)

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
