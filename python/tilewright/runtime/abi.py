"""Arguments as a kernel's entry takes them. `tilewright_lowering.interface.Compiled` defines the order."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilewright._dtypes import numpy_dtype
from tilewright.runtime.arrays import ALIGNMENT, Array, Scalar
from tilewright_dialect.dtypes import FLOAT32, DType
from tilewright_lowering.interface import Compiled, TensorMap

MAP_BYTES = 128
NO_MAP = bytes(MAP_BYTES)
LARGEST_EXTENT = (1 << 31) - 1024
STRIDE_LIMIT = 1 << 40
# Some drivers set this bit of a map for a tensor that spans fewer bytes than this, and Blackwell's TMA then faults now
# and again. Hopper ignores the bit, so it is cleared for every such tensor, whatever the driver and the GPU.
LARGE_TENSOR_BIT, LARGE_TENSOR_BYTES = 85, 128 << 10
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
_MAP_TYPES = {"int32": "INT32", "int64": "UINT64", "float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "FLOAT32"}
_int64, _uint64, _float32 = (struct.Struct(code).pack for code in ("<q", "<Q", "<f"))


class MapRequest(NamedTuple):
    """A tensor map, but for its address. `array` has its axes in the map's order, outermost first."""

    array: Array
    box: tuple[int, ...]
    swizzle: int
    typed: bool


def map_request(wanted: TensorMap, array: Array) -> MapRequest | None:
    """None if TMA cannot address `array`."""
    size = array.dtype.itemsize
    shape = tuple([array.shape[axis] for axis in wanted.order])
    outer = [array.strides[axis] if array.shape[axis] > 1 else ALIGNMENT // size for axis in wanted.order[:-1]]
    addressable = (
        1 <= min(shape) <= max(shape) <= LARGEST_EXTENT
        and all(0 <= stride * size < STRIDE_LIMIT and stride * size % ALIGNMENT == 0 for stride in outer)
        and array.address % ALIGNMENT == 0
    )
    ordered = Array(shape, (*outer, 1), array.dtype_name, 0, array.device, array.writable)
    return MapRequest(ordered, wanted.box, wanted.swizzle, wanted.typed) if addressable else None


def map_element(dtype: DType, typed: bool) -> str:
    """The driver's name for a map's element type."""
    return f"CU_TENSOR_MAP_DATA_TYPE_{(typed and _MAP_TYPES.get(dtype.name)) or f'UINT{8 * dtype.itemsize}'}"


def map_swizzle(swizzle: int) -> str:
    return f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"


def _float32_bytes(number: float) -> bytes:
    return _float32(math.copysign(math.inf, number) if abs(number) >= _FLOAT32_OVERFLOW else number)


def _narrow_float_bytes(dtype: DType, number: float) -> bytes:
    import ml_dtypes
    import numpy as np

    narrow = numpy_dtype(dtype.name)
    if dtype.is_fp8:
        largest = float(ml_dtypes.finfo(narrow).max)
        number = max(min(number, largest), -largest)
    with np.errstate(over="ignore"):
        return np.array(float(number)).astype(narrow).tobytes()


def scalar_packer(dtype: DType) -> Callable[[Any], bytes]:
    if not dtype.is_float:
        return functools.partial(int.to_bytes, length=dtype.itemsize, byteorder="little", signed=dtype.kind == "int")
    return _float32_bytes if dtype == FLOAT32 else functools.partial(_narrow_float_bytes, dtype)


def pointer_bytes(array: Array) -> bytes:
    return _uint64(array.address)


def all_usable(parameters: int) -> int:
    return (1 << min(parameters, 64)) - 1


def entry_names(compiled: Compiled) -> list[str]:
    """What a report calls each item of `entry_arguments`."""
    parameters, maps = compiled.parameters, compiled.tensor_maps
    names = [f"'{parameters[each.parameter].name}' (tensor map {number})" for number, each in enumerate(maps)]
    for parameter in parameters:
        numbers = range(2 * parameter.rank) if parameter.rank else ()
        names += [f"'{parameter.name}'", *(f"'{parameter.name}' (size or stride {number})" for number in numbers)]
    return names + ["for the usable tensor maps"] * bool(maps)


def entry_arguments(
    compiled: Compiled,
    arguments: Sequence[Array | Scalar],
    make_map: Callable[[MapRequest, int], object],
    pointer: Callable[[Array], object],
) -> list[Any]:
    """One item for each `.param`. `make_map` is also given the address, and answers None if it can make no map."""
    items: list[Any] = []
    usable = all_usable(len(arguments))
    for wanted in compiled.tensor_maps:
        array = arguments[wanted.parameter]
        assert isinstance(array, Array)
        made = make_map(request, array.address) if (request := map_request(wanted, array)) else None
        if made is None:
            usable &= ~(1 << wanted.parameter)
        items.append(NO_MAP if made is None else made)
    for parameter, argument in zip(compiled.parameters, arguments, strict=True):
        if isinstance(argument, Scalar):
            items.append(scalar_packer(parameter.dtype)(argument.number))
        else:
            items += [pointer(argument), *map(_int64, argument.shape + argument.launch_strides(parameter.unit_axis))]
    if compiled.tensor_maps:
        items.append(_uint64(usable))
    return items
