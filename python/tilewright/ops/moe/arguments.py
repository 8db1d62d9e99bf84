"""Checks a call's arrays before anything is written, and allocates more of their kind."""

import functools
import itertools
import math
import operator
import sys
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Shapes
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.dtypes import numpy_dtype
from tilewright.runtime.devices import Destination, destination
from tilewright_dialect.targets import Feature, targets_with

FLOATS = ("bfloat16", "float16", "float32")
SIGNED = ("int32", "int64", "int16", "int8")
INDICES = (*SIGNED, "uint32", "uint8")
FLOAT32, INT32 = ("float32",), ("int32",)
MAX_INT32 = (1 << 31) - 1


class Arguments(Shapes):
    """The arrays of one call."""

    def destination(self, needs_fp8: bool = False) -> Destination:
        """Where the call runs, which must be where all its arrays are."""
        where = destination(self.arrays)
        if needs_fp8 and not where.target.has(Feature.FP8):
            raise TypeError(f"{where.target.name} has no FP8; use a 16-bit type, or one of {targets_with(Feature.FP8)}")
        return where


def integer(name: str, value: Any, least: int = 1, most: int = MAX_INT32) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"argument '{name}' is a {type(value).__name__}; pass an integer")
    if not least <= (number := operator.index(value)) <= most:
        raise ValueError(f"argument '{name}' is {number}; pass a number from {least} to {most}")
    return number


def with_scales(name: str, value: Any) -> tuple[Any, Any]:
    """Data and scales from a pair, or from an array that has no scales."""
    if not isinstance(value, tuple | list):
        return value, None
    if len(value) != 2:
        raise TypeError(f"argument '{name}' has {len(value)} items; pass an array, or the pair (data, scales)")
    return value[0], value[1]


def as_rows(value: Any) -> Any:
    """A matrix with the same last axis. It is a copy where the strides allow no view."""
    return value if value.ndim == 2 else value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


def as_output_rows(name: str, value: Any, array: Array) -> Any:
    axes = [axis for axis in range(len(array.shape) - 1) if array.is_stepped(axis)]
    if any(array.strides[a] != array.strides[b] * array.shape[b] for a, b in itertools.pairwise(axes)):
        raise ValueError(f"argument '{name}' has strides {array.strides}; pass one whose rows are evenly spaced")
    return as_rows(value)


def empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """An uninitialised array from the library and on the device of `like`."""
    if hasattr(like, "new_empty"):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
    import numpy as np

    return np.empty(shape, numpy_dtype(dtype))


def column_major(like: Any, shape: tuple[int, ...], multiple: int, dtype: str = "float32") -> Any:
    """A matrix, or a batch of them, whose columns are contiguous and start a multiple of `multiple` elements apart."""
    *batch, rows, columns = shape
    return empty(like, (*batch, columns, tw.cdiv(rows, multiple) * multiple), dtype).mT[..., :rows, :]


def with_early_start(kernel: tw.Kernel, where: Destination) -> tw.Kernel:
    """The kernel, free to start while the one before it is finishing if the GPU allows that."""
    return _dependent(kernel) if where.target.has(Feature.DEPENDENT_LAUNCH) else kernel


@functools.cache
def _dependent(kernel: tw.Kernel) -> tw.Kernel:
    return kernel.options(pdl=True)
