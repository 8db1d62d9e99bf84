"""Views of a call's arrays, and new arrays of their kind."""

import itertools
import math
import sys
from typing import Any

import tilewright as tw
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.dtypes import numpy_dtype
from tilewright.runtime.launch.replay import allocated
from tilewright.runtime.simulation import active


def as_rows(value: tw.ArrayLike) -> tw.ArrayLike:
    """A matrix with the same last axis. It is a copy where the strides allow no view."""
    return value if value.ndim == 2 else value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def as_output_rows(name: str, value: tw.ArrayLike, array: Array) -> tw.ArrayLike:
    axes = [axis for axis in range(len(array.shape) - 1) if array.is_stepped(axis)]
    if any(array.strides[a] != array.strides[b] * array.shape[b] for a, b in itertools.pairwise(axes)):
        raise ValueError(f"argument '{name}' has strides {array.strides}; pass one whose rows are evenly spaced")
    return as_rows(value)


def can_allocate(like: tw.ArrayLike) -> bool:
    """Whether `empty` can serve it. Only torch's and XLA's allocators reach a GPU."""
    return hasattr(like, "new_empty") or active() is not None


def empty(like: tw.ArrayLike, shape: tuple[int, ...], dtype: str) -> tw.ArrayLike:
    """An uninitialised array from the library and on the device of `like`."""
    if hasattr(like, "new_empty"):
        return allocated(like.new_empty(shape, dtype=getattr(sys.modules.get("torch"), dtype, dtype)))
    import numpy as np

    return np.empty(shape, numpy_dtype(dtype))


def expanded(value: Any, shape: tuple[int, ...]) -> tw.ArrayLike:
    """A view that repeats the axes of one element."""
    if hasattr(value, "expand"):
        return value.expand(shape)
    import numpy as np

    return np.broadcast_to(value, shape)


def column_major(like: tw.ArrayLike, shape: tuple[int, ...], multiple: int, dtype: str = "float32") -> tw.ArrayLike:
    """A matrix, or a batch of them, whose columns are contiguous and start a multiple of `multiple` elements apart."""
    *batch, rows, columns = shape
    return empty(like, (*batch, columns, tw.cdiv(rows, multiple) * multiple), dtype).mT[..., :rows, :]
