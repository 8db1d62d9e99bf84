"""Arrays of other libraries, through DLPack and `__cuda_array_interface__`, and those protocols' rules for streams."""

import contextlib
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilewright.runtime import devices
from tilewright.runtime.arrays import dlpack
from tilewright.runtime.arrays.arguments import CPU, Array, row_major
from tilewright_dialect.dtypes import DTYPES

_FOR_JAX = "tilewright.integrations.jax.function"
_LEGACY_STREAM = 1  # both protocols' name for the driver's stream 0
_NO_ORDERING = -1  # in DLPack, where None stands for the legacy stream
_TYPESTRS = {
    f"{order}{dtype.kind[0]}{dtype.itemsize}": name
    for name, dtype in DTYPES.items()
    for order in "<|="
    if name != "bfloat16" and not dtype.is_fp8
}

_keeper = ThreadPoolExecutor(1, thread_name_prefix="tilewright")  # its thread starts with its first task


def describe(name: str, value: Any) -> Array:
    if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise TypeError(f"{name} is being traced by JAX, and has no memory; launch inside @{_FOR_JAX}")
    try:
        array = _read(value)
    except Exception as failure:  # the other library's code may raise anything
        raise TypeError(
            f"{name} is a {type(value).__name__} that does not share its memory ({type(failure).__name__}: {failure}); "
            "pass a dense array that is on one GPU"
        ) from failure
    # JAX's arrays are immutable, and its DLPack capsules do not say so.
    return array._replace(writable=False) if _is_jax(value) else array


def _is_jax(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def _read(value: Any) -> Array:
    """The interface is preferred, since reading it touches no stream. It cannot name bfloat16 or FP8."""
    if not hasattr(value, "__dlpack__"):
        return _from_interface(value.__cuda_array_interface__, None)
    device = dlpack.device_of(value)
    if device != CPU and (interface := _interface(value)).get("typestr") in _TYPESTRS:
        return _from_interface(interface, device)
    return dlpack.read(_export_unordered(value, device), device)


def _export_unordered(value: dlpack.Exporter, device: int) -> object:
    """Making the legacy stream wait would break the capture of a CUDA graph. JAX takes -1 for a stream's handle."""
    if device != CPU and not _is_jax(value):
        with contextlib.suppress(RuntimeError, ValueError):  # so do the libraries that wrap it
            return dlpack.export(value, _NO_ORDERING)
    return dlpack.export(value, None)


def _interface(value: Any) -> Mapping[str, Any]:
    try:
        return value.__cuda_array_interface__
    except Exception:  # JAX raises several kinds, for the dtypes that have no `typestr`
        return {}


def _from_interface(interface: Mapping[str, Any], device: int | None) -> Array:
    from tilewright.runtime import driver

    (address, is_read_only), typestr = interface["data"], interface["typestr"]
    address, shape = operator.index(address or 0), tuple(map(operator.index, interface["shape"]))
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    if interface.get("stream") is not None and operator.index(interface["stream"]) <= 0:
        raise BufferError(f"its stream is {interface['stream']}, which the protocol forbids")
    strides = row_major(shape)
    if interface.get("strides") is not None and typestr in _TYPESTRS:
        size = DTYPES[_TYPESTRS[typestr]].itemsize
        if any(stride % size for stride, extent in zip(interface["strides"], shape, strict=True) if extent > 1):
            raise BufferError("its strides are not whole elements")
        strides = tuple(operator.index(stride) // size for stride in interface["strides"])
    if min(shape, default=0) < 0:
        raise BufferError(f"its shape is {shape}")
    if device is None:
        device = driver.device_of(address) if address else devices.current_device()
    return Array(shape, strides, _TYPESTRS.get(typestr, typestr), address, device, not is_read_only)


@contextlib.contextmanager
def ordered(values: Sequence[Any], device: int, stream: int) -> Iterator[None]:
    """Work queued on `stream` inside this follows the work that made `values`.

    Where an array names its stream, later work there follows in turn. Any other is kept alive until the work has ended,
    since its library would be free to use its memory again.
    """
    from tilewright.runtime import driver

    gpu, handle = driver.device(device), stream or _LEGACY_STREAM
    ours = driver.Queue(gpu, stream)
    if ours.is_capturing():  # a graph cannot wait for work outside it
        yield
        return
    named = [(value, _interface(value).get("stream")) for value in values]
    theirs = [driver.Queue(gpu, each) for each in {int(each) for _, each in named if each is not None} - {handle}]
    unnamed = [value for value, each in named if each is None]
    kept = [dlpack.export(value, handle) if hasattr(value, "__dlpack__") else value for value in unnamed]
    for queue in theirs:
        ours.follow(queue)
    yield
    for queue in theirs:
        queue.follow(ours)
    if kept:
        wait = ours.waiter()
        _keeper.submit(lambda alive: wait(), kept)
