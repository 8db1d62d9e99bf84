"""Reads DLPack's capsules. They are never marked as consumed, so each frees its tensor when it is dropped."""

import ctypes
from typing import Protocol

from tilewright.runtime.arrays.arguments import CPU, Array, row_major

_ON_THE_CPU, _ON_A_GPU = (1, 3), (2, 13)  # plain and pinned memory; plain and managed memory
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {
    (6, 8): "bool",
    (10, 8): "float8_e4m3fn",
    (12, 8): "float8_e5m2",
    (14, 8): "float8_e8m0fnu",
    (17, 4): "float4_e2m1fn",
}
_READ_ONLY, _IS_COPIED = 1, 2


class Exporter(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __dlpack__(self, *, stream: int | None, max_version: tuple[int, int] = ..., copy: bool = ...) -> object: ...


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_of(value: Exporter) -> int:
    kind, ordinal = value.__dlpack_device__()
    if kind not in (*_ON_THE_CPU, *_ON_A_GPU):
        raise BufferError(f"its DLPack device type is {int(kind)}, which is neither the CPU nor an NVIDIA GPU")
    return int(ordinal) if kind in _ON_A_GPU else CPU


def export(value: Exporter, stream: int | None) -> object:
    """The capsule. Its producer makes `stream` wait until the data is ready."""
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:  # it predates those keywords
        return value.__dlpack__(stream=stream)


def read(capsule: object, device: int) -> Array:
    if _name(capsule) == b"dltensor_versioned":
        versioned = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
        if versioned.major != 1:
            raise BufferError(f"it uses DLPack {versioned.major}, and not DLPack 1")
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_pointer(capsule, b"dltensor")), 0
    if flags & _IS_COPIED:
        raise BufferError("it exports a copy of itself")
    kind = _KINDS.get(tensor.code, f"number {tensor.code} of DLPack with bits ")
    dtype = _NAMED.get((tensor.code, tensor.bits), f"{kind}{tensor.bits}") + f"x{tensor.lanes}" * (tensor.lanes != 1)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major(shape)
    return Array(shape, strides, dtype, tensor.data + tensor.byte_offset, device, not flags & _READ_ONLY)
