"""Arguments as a kernel's entry takes them. Every launcher packs them by the one table that `entry_layout` gives."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tilewright.runtime.arrays.arguments import ALIGNMENT, Array, Scalar
from tilewright.runtime.arrays.dtypes import numpy_dtype
from tilewright_dialect.dtypes import FLOAT32, DType
from tilewright_lowering.interface import LARGEST_EXTENT, MAP_BYTES, STRIDE_LIMIT, Compiled, TensorMap

NO_MAP = bytes(MAP_BYTES)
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
        and not array.members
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


class Field(NamedTuple):
    """One `.param` of a kernel's entry."""

    kind: Literal["map", "scalar", "address", "extent", "stride", "usable"]
    parameter: int = 0  # the position of the argument that it comes from
    number: int = 0  # that of a tensor map, or the axis of an extent or a stride


def entry_layout(compiled: Compiled) -> list[Field]:
    """In the order that `Compiled` defines. "usable" has a bit for each argument, clear if it lacks a map."""
    fields = [Field("map", wanted.parameter, number) for number, wanted in enumerate(compiled.tensor_maps)]
    for position, parameter in enumerate(compiled.parameters):
        fields.append(Field("address" if parameter.rank else "scalar", position))
        fields += [Field("extent", position, axis) for axis in range(parameter.rank)]
        fields += [Field("stride", position, axis) for axis in range(parameter.rank)]
    return [*fields, Field("usable")] if compiled.tensor_maps else fields


def entry_names(compiled: Compiled) -> list[str]:
    """What a report calls each item of `entry_arguments`."""

    def name(field: Field) -> str:
        if field.kind == "usable":
            return "for the usable tensor maps"
        detail = {"map": " (tensor map {})", "extent": " (extent {})", "stride": " (stride {})"}.get(field.kind, "")
        return f"'{compiled.parameters[field.parameter].name}'{detail.format(field.number)}"

    return [name(field) for field in entry_layout(compiled)]


def entry_arguments(
    compiled: Compiled,
    arguments: Sequence[Array | Scalar],
    make_map: Callable[[MapRequest, int], object],
    pointer: Callable[[Array], object],
) -> list[Any]:
    """One item for each `.param`. `make_map` is also given the address, and answers None if it can make no map."""
    items: list[Any] = []
    usable = all_usable(len(arguments))
    for kind, position, index in entry_layout(compiled):
        parameter, argument = compiled.parameters[position], arguments[position]
        if kind == "usable":
            items.append(_uint64(usable))
        elif isinstance(argument, Scalar):
            items.append(scalar_packer(parameter.dtype)(argument.number))
        elif kind == "address":
            items.append(pointer(argument))
        elif kind == "extent":
            items.append(_int64(argument.shape[index]))
        elif kind == "stride":
            items.append(_int64(argument.launch_strides(parameter.unit_axis)[index]))
        else:
            request = map_request(compiled.tensor_maps[index], argument)
            if (made := make_map(request, argument.address) if request else None) is None:
                usable &= ~(1 << position)
            items.append(NO_MAP if made is None else made)
    return items
