"""What a traced function has in place of JAX's arrays: NumPy arrays over address space that nothing touches.

NumPy then works out every view, and a view's address says which array it is of.
"""

import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.arrays.dtypes import dtype_name, numpy_dtype

_REMEDY = "compute that with JAX outside the function, and pass it in"


@dataclass(eq=False)
class Storage:
    """One buffer of XLA's. None has rank 0, as no tensor has."""

    shape: tuple[int, ...]
    dtype: np.dtype
    pages: np.ndarray
    contents: Callable[[], Any] | None  # gives the JAX array that it starts as
    is_argument: bool


class View(NamedTuple):
    storage: Storage
    offset: int  # in bytes
    array: Array


class Placeholder(np.ndarray):
    """It has a shape, a dtype and views, and no values."""

    memory: "Memory"

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Placeholder):
            self.memory = source.memory

    def new_empty(self, shape: Sequence[int] | int, dtype: object = None) -> "Placeholder":
        return self.memory.allocate(shape, self._dtype(dtype))

    def new_zeros(self, shape: Sequence[int] | int, dtype: object = None) -> "Placeholder":
        return self.memory.allocate(shape, self._dtype(dtype), jnp.zeros)

    def expand(self, shape: Sequence[int]) -> "Placeholder":
        placeholder = np.broadcast_to(self.view(np.ndarray), shape).view(Placeholder)
        placeholder.memory = self.memory
        return placeholder

    def _dtype(self, given: Any) -> np.dtype:
        return self.dtype if given is None else numpy_dtype(dtype_name(given) or str(jnp.dtype(given)))

    def __array_function__(self, function: Any, *args: object) -> NoReturn:
        self._refuse()

    def __getitem__(self, key: Any) -> "Placeholder":
        """An index for every axis gives a view of rank 0, where NumPy would give a number."""
        items = key if isinstance(key, tuple) else (key,)
        return super().__getitem__(items if any(item is ... for item in items) else (*items, ...))  # type: ignore[return-value]

    def __repr__(self) -> str:
        return f"<traced array of {self.dtype}, {self.shape}>"

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"{self!r} has no values on the host; {_REMEDY}")

    __str__ = __repr__
    __array_ufunc__ = __setitem__ = __bool__ = __int__ = __float__ = __index__ = item = tolist = fill = _refuse


class Memory:
    def __init__(self) -> None:
        self.storages: list[Storage] = []

    def holding(self, argument: Any) -> Placeholder:
        return self.allocate(argument.shape, argument.dtype, lambda shape, _: argument.reshape(shape), is_argument=True)

    def allocate(
        self,
        shape: Sequence[int] | int,
        dtype: np.dtype,
        make: Callable[..., Any] | None = None,
        is_argument: bool = False,
    ) -> Placeholder:
        extents = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        size, stored = math.prod(extents) * dtype.itemsize, extents or (1,)
        pages = np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE), np.uint8)
        kept = dtype
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:  # scratch may have a 64-bit type that JAX has turned off
            stored, kept = (size,), np.dtype(np.uint8)
        self.storages.append(Storage(stored, kept, pages, make and (lambda: make(stored, kept)), is_argument))
        placeholder = pages[:size].view(dtype).reshape(extents).view(Placeholder)
        placeholder.memory = self
        return placeholder

    def view_of(self, what: str, value: object) -> View:
        if isinstance(value, Placeholder):
            array = describe_array(what, value if value.ndim else value[None])
            array = array if value.ndim else array._replace(shape=(), strides=())
            for storage in self.storages:
                if 0 <= (offset := array.address - storage.pages.ctypes.data) < len(storage.pages):
                    return View(storage, offset, array)
        kind = "a copy" if isinstance(value, Placeholder) else f"a {type(value).__name__}"
        raise TypeError(f"{what} is {kind}, and no view of an argument or of a .new_empty(); {_REMEDY}")
