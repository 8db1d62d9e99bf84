"""Checks a call's arrays before anything is written, and allocates more of their kind."""

import functools
import itertools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import array_of
from tilewright.runtime.arrays import Array
from tilewright.runtime.calls import label
from tilewright.runtime.devices import Destination, destination
from tilewright_dialect.targets import Feature, targets_with

FLOATS = ("bfloat16", "float16", "float32")
FP8 = ("float8_e4m3fn", "float8_e5m2")
SIGNED = ("int32", "int64", "int16", "int8")
INDICES = (*SIGNED, "uint32", "uint8")
FLOAT32, INT32 = ("float32",), ("int32",)
MAX_INT32 = (1 << 31) - 1


class Arguments:
    """The arrays of one call. An extent given by name takes its size from the first array that has it."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.sizes: dict[str | int, int] = {}

    def check(self, name: str, value: object, dtypes: Sequence[str], *shape: str | int) -> Array:
        """With no `shape`, any will do."""
        what = label(name)
        array = self.arrays[what] = array_of(what, value, dtypes)
        if not shape:
            return array
        sizes, fits = self.sizes.copy(), len(shape) == len(array.shape)
        for extent, size in zip(shape, array.shape, strict=False):
            fits &= size == (sizes.setdefault(extent, size) if isinstance(extent, str) else extent)
        if not fits:
            wanted = ", ".join(f"{each} = {self.sizes[each]}" if each in self.sizes else str(each) for each in shape)
            raise ValueError(f"{what} has shape {array.shape}; pass one of shape [{wanted}]")
        self.sizes = sizes
        return array

    def optional(self, name: str, value: object, dtypes: Sequence[str], *shape: str | int) -> None:
        if value is not None:
            self.check(name, value, dtypes, *shape)

    def dtype_of(self, name: str) -> str:
        return self.arrays[label(name)].dtype_name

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
    import ml_dtypes
    import numpy as np

    return np.empty(shape, getattr(ml_dtypes, dtype, dtype))


def column_major(like: Any, rows: int, columns: int, multiple: int, dtype: str = "float32") -> Any:
    """A matrix whose columns are contiguous, and start a multiple of `multiple` elements apart."""
    return empty(like, (columns, tw.cdiv(rows, multiple) * multiple), dtype).T[:rows]


def with_early_start(kernel: tw.Kernel, where: Destination) -> tw.Kernel:
    """The kernel, free to start while the one before it is finishing if the GPU allows that."""
    return _dependent(kernel) if where.target.has(Feature.DEPENDENT_LAUNCH) else kernel


@functools.cache
def _dependent(kernel: tw.Kernel) -> tw.Kernel:
    return kernel.options(pdl=True)
