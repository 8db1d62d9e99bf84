"""Arguments as a kernel's entry takes them. `tilewright_lowering.interface.Compiled` defines the order."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tilewright.runtime.arrays import ALIGNMENT, Array, Scalar
from tilewright_dialect.dtypes import FLOAT32, DType
from tilewright_lowering.interface import Compiled, TensorMap

M = TypeVar("M")
P = TypeVar("P")

MAP_BYTES = 128
_LARGEST_EXTENT = (1 << 31) - 1024
_STRIDE_LIMIT = 1 << 40
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
_int64 = struct.Struct("<q").pack


class MapRequest(NamedTuple):
    """A tensor map to make. `array` has its axes in the map's order, outermost first."""

    array: Array
    box: tuple[int, ...]
    swizzle: int
    typed: bool


@functools.lru_cache(maxsize=1024)
def _map_request(wanted: TensorMap, array: Array) -> MapRequest | None:
    """None if TMA cannot address `array`."""
    size = array.dtype.itemsize
    shape = tuple(array.shape[axis] for axis in wanted.order)
    outer = [array.strides[axis] if array.shape[axis] > 1 else ALIGNMENT // size for axis in wanted.order[:-1]]
    addressable = (
        all(1 <= extent <= _LARGEST_EXTENT for extent in shape)
        and all(0 <= stride * size < _STRIDE_LIMIT and stride * size % ALIGNMENT == 0 for stride in outer)
        and array.address % ALIGNMENT == 0
    )
    ordered = array._replace(shape=shape, strides=(*outer, 1))
    return MapRequest(ordered, wanted.box, wanted.swizzle, wanted.typed) if addressable else None


def scalar_bytes(number: float, dtype: DType) -> bytes:
    if not dtype.is_float:
        return int(number).to_bytes(dtype.itemsize, "little", signed=dtype.kind == "int")
    if dtype == FLOAT32:
        return struct.pack("<f", math.copysign(math.inf, number) if abs(number) >= _FLOAT32_OVERFLOW else number)
    import ml_dtypes
    import numpy as np

    narrow = np.dtype(getattr(ml_dtypes, dtype.name, dtype.name))
    if dtype.is_fp8:
        largest = float(ml_dtypes.finfo(narrow).max)
        number = float(np.clip(number, -largest, largest))
    with np.errstate(over="ignore"):
        return np.array(number).astype(narrow).tobytes()


def entry_arguments(
    compiled: Compiled,
    arguments: Sequence[Array | Scalar],
    make_map: Callable[[MapRequest], M | None],
    pointer: Callable[[Array], P],
) -> list[M | P | bytes]:
    """One item for each `.param`. `make_map` may answer None for a map that it cannot make."""
    items: list[M | P | bytes] = []
    usable = (1 << min(len(arguments), 64)) - 1
    for wanted in compiled.tensor_maps:
        array = arguments[wanted.parameter]
        assert isinstance(array, Array)
        made = make_map(request) if (request := _map_request(wanted, array)) else None
        if made is None:
            usable &= ~(1 << wanted.parameter)
        items.append(bytes(MAP_BYTES) if made is None else made)
    for parameter, argument in zip(compiled.parameters, arguments, strict=True):
        if isinstance(argument, Scalar):
            items.append(scalar_bytes(argument.number, parameter.dtype))
        else:
            sizes = (*argument.shape, *argument.launch_strides(parameter.unit_axis))
            items += [pointer(argument), *map(_int64, sizes)]
    if compiled.tensor_maps:
        items.append(usable.to_bytes(8, "little"))
    return items
