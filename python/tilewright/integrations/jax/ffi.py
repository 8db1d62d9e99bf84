"""A handler for XLA's foreign function interface, through ctypes. The structures are those of `xla/ffi/api/c_api.h`.

JAX's own callbacks are simpler, but name a Python object, and so cannot be exported.
"""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax

_VERSION = 0, 3
_METADATA, _COMMAND_BUFFER_COMPATIBLE, _INTERNAL_ERROR = 1, 1, 13


def _struct(**fields: Any) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


def _sized(**fields: Any) -> Any:
    return _struct(struct_size=c_size_t, extension=c_void_p, **fields)


_Version = _sized(major=c_int, minor=c_int)
_Metadata = _struct(struct_size=c_size_t, version=_Version, traits=c_uint32)
_Extension = _struct(struct_size=c_size_t, kind=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Error, _Stream = _sized(message=c_char_p, code=c_int), _sized(context=c_void_p, stream=c_void_p)
_Api = _sized(
    version=_Version,
    internal=c_void_p,
    make_error=CFUNCTYPE(c_void_p, POINTER(_Error)),
    unused=c_void_p * 3,
    get_stream=CFUNCTYPE(c_void_p, POINTER(_Stream)),
)
_Buffers = _sized(count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_sized(dtype=c_int, data=c_void_p))))
_Span = _struct(start=c_void_p, length=c_size_t)
_Attributes = _sized(count=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(_Span)))
_Frame = _sized(
    api=POINTER(_Api), context=c_void_p, stage=c_int, inputs=_Buffers, outputs=_Buffers, attributes=_Attributes
)


class Execution:
    """One call of a handler, all of whose attributes are strings."""

    def __init__(self, frame: Any) -> None:
        self._frame, sides = frame, (frame.inputs, frame.outputs)
        self.addresses = tuple(side.items[n].contents.data or 0 for side in sides for n in range(side.count))

    def attribute(self, number: int) -> bytes:
        """They are in the order of their names."""
        span = self._frame.attributes.items[number].contents
        return ctypes.string_at(span.start, span.length)

    @property
    def stream(self) -> int:
        asked = _Stream(ctypes.sizeof(_Stream), context=self._frame.context)
        if self._frame.api.contents.get_stream(asked):
            raise RuntimeError("XLA has no GPU stream for this call; run it on the platform that it was traced for")
        return asked.stream or 0


_handlers: list[object] = []  # XLA holds only their addresses


def register(name: str, run: Callable[[Execution], None]) -> None:
    """XLA may record what `run` launches in a command buffer, and replay that in place of calling it."""

    def handle(pointer: Any) -> int | None:
        frame = pointer.contents
        if frame.extension and (extension := _Extension.from_address(frame.extension)).kind == _METADATA:
            metadata = extension.metadata.contents
            (metadata.version.major, metadata.version.minor), metadata.traits = _VERSION, _COMMAND_BUFFER_COMPATIBLE
            return None
        try:
            run(Execution(frame))
        except BaseException as error:  # which ctypes would only print
            message = f"{type(error).__name__}: {error}".encode(errors="replace")
            return frame.api.contents.make_error(_Error(ctypes.sizeof(_Error), message=message, code=_INTERNAL_ERROR))
        return None

    _handlers.append(handler := CFUNCTYPE(c_void_p, POINTER(_Frame))(handle))
    for platform in "cpu", "CUDA":
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform)
