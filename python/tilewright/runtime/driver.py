"""Every call to the CUDA driver. Importing this is slow, and so is left until a GPU is needed."""

import array
import contextlib
import ctypes
import functools
import itertools
import operator
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from cuda.bindings import driver as cu

from tilewright.runtime.driver_errors import FORKED, NO_DRIVER, Failure, remedy_for
from tilewright.runtime.launch.abi import (
    LARGE_TENSOR_BIT,
    LARGE_TENSOR_BYTES,
    MAP_BYTES,
    MapRequest,
    map_element,
    map_swizzle,
)
from tilewright.runtime.launch.grids import ResidentGrid
from tilewright.runtime.launch.torch_internals import started_cuda_before_fork
from tilewright.runtime.options import Triple
from tilewright_dialect.dtypes import DType
from tilewright_lowering.interface import Compiled

T = TypeVar("T")

_MapBytes = ctypes.c_uint8 * MAP_BYTES
_MOST_ADDRESSES = 256
_SUCCESS = cu.CUresult.CUDA_SUCCESS
_LAUNCH_VERSION = 12000  # of the CUDA whose `cuLaunchKernelEx` we ask for
_IN_ANOTHER_CONTEXT = {
    int(getattr(cu.CUresult, f"CUDA_ERROR_{name}"))
    for name in ("INVALID_HANDLE", "INVALID_CONTEXT", "CONTEXT_IS_DESTROYED")
}
_UNKNOWN = object()


def _checked(call: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = call(*arguments)
    if status != _SUCCESS:
        raise _failure(call.__name__, status)
    return results[0] if results else None


def _explained(call: str, status: cu.CUresult) -> Failure:
    reason = cu.cuGetErrorString(status)[1] or b"unknown error"
    return Failure(f"{call} failed with {status.name}: {reason.decode()}", remedy_for(status.name))


def _failure(call: str, status: cu.CUresult) -> RuntimeError:
    return RuntimeError(str(_explained(call, status)))


@functools.cache
def _start() -> tuple[int, Failure | None]:
    """The process that started the driver, and why that failed."""
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError:  # the bindings could not load libcuda
        return os.getpid(), NO_DRIVER
    return os.getpid(), None if status == _SUCCESS else _explained("cuInit", status)


def start_failure() -> Failure | None:
    """Why this process can use no GPU; None if the driver has started.

    A driver that was started before a fork may crash in the child, even in `cuInit`, so there it is not asked.
    """
    if started_cuda_before_fork():
        return FORKED
    process, failure = _start()
    return failure or (None if process == os.getpid() else FORKED)


@functools.cache
def device_count() -> int:
    return 0 if start_failure() else _checked(cu.cuDeviceGetCount)


def version() -> tuple[int, int] | None:
    """The latest CUDA that the driver supports; None if there is no driver."""
    try:
        number = _checked(cu.cuDriverGetVersion)
    except RuntimeError:
        return None
    return number // 1000, number % 1000 // 10


def device_of(address: int) -> int:
    if failure := start_failure():
        raise BufferError(str(failure))
    status, ordinal = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    if status != _SUCCESS:
        raise BufferError(f"the driver knows no memory at {address:#x}")
    return int(ordinal)


def _within(context: cu.CUcontext, action: Callable[..., T], *arguments: object) -> T:
    """Calls `action` in `context`, and leaves the thread's own as it was."""
    status, current = cu.cuCtxGetCurrent()
    if status == _SUCCESS and int(current) == int(context):
        return action(*arguments)
    _checked(cu.cuCtxPushCurrent, context)
    try:
        return action(*arguments)
    finally:
        cu.cuCtxPopCurrent()


class Device:
    """One GPU. Work goes to its primary context, as torch's does, unless its stream is in a green one."""

    def __init__(self, ordinal: int) -> None:
        if (failure := start_failure()) or ordinal >= device_count():
            cause = failure or f"the driver sees {device_count()}. Check CUDA_VISIBLE_DEVICES"
            raise RuntimeError(f"there is no GPU {ordinal}: {cause}")
        self.ordinal = ordinal
        self.handle = _checked(cu.cuDeviceGet, ordinal)
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(cu.cuDeviceGetAttribute, attribute, self.handle)

    @functools.cached_property
    def name(self) -> str:
        return _checked(cu.cuDeviceGetName, 256, self.handle).partition(b"\0")[0].decode(errors="replace").strip()

    @functools.cached_property
    def l2_bytes(self) -> int:
        return self._attribute("L2_CACHE_SIZE")

    @functools.cached_property
    def clock_hertz(self) -> int:
        return 1000 * self._attribute("CLOCK_RATE")

    @functools.cached_property
    def memory_bandwidth(self) -> int:
        """Bytes a second. The bus moves data on both edges of its clock."""
        return 2 * 1000 * self._attribute("MEMORY_CLOCK_RATE") * self._attribute("GLOBAL_MEMORY_BUS_WIDTH") // 8

    @functools.cached_property
    def primary(self) -> cu.CUcontext:
        return _checked(cu.cuDevicePrimaryCtxRetain, self.handle)

    def within(self, action: Callable[..., T], *arguments: object) -> T:
        """Calls `action` in the primary context."""
        return _within(self.primary, action, *arguments)

    def context_of(self, stream: int) -> cu.CUcontext:
        """The stream's context if that is a green one of this GPU, and otherwise `primary`.

        A default stream's is the current one. Any other kind of context is passed over, since work there would not be
        ordered with torch's. Nothing is remembered: the driver uses the handles of destroyed contexts again.
        """
        status, context = cu.cuStreamGetCtx(stream)
        if status != _SUCCESS or int(context) == int(self.primary):
            return self.primary
        status, green = cu.cuStreamGetGreenCtx(stream)
        if status != _SUCCESS or not int(green):
            return self.primary
        return context if int(_within(context, _checked, cu.cuCtxGetDevice)) == int(self.handle) else self.primary

    def sm_count_in(self, context: cu.CUcontext) -> int:
        """A green context has only some of the SMs."""
        if context is self.primary:
            return self.sm_count
        resource = _checked(cu.cuCtxGetDevResource, context, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
        return resource.sm.smCount  # `sm` points into `resource`, and does not keep it alive


device = functools.cache(Device)


class Queue:
    """A stream. `copy`, `clear`, `record` and the five functions below act in the current context: see `within`."""

    def __init__(self, on: Device, stream: int) -> None:
        self._stream, self._context = cu.CUstream(stream), on.context_of(stream)

    def within(self, action: Callable[..., T], *arguments: object) -> T:
        """Calls `action` in the stream's context."""
        return _within(self._context, action, *arguments)

    def is_capturing(self) -> bool:
        status = self.within(_checked, cu.cuStreamIsCapturing, self._stream)
        return status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE

    def copy(self, destination: int, source: int, size: int) -> None:
        _checked(cu.cuMemcpyDtoDAsync, destination, source, size, self._stream)

    def clear(self, address: int, size: int) -> None:
        _checked(cu.cuMemsetD8Async, address, 0, size, self._stream)

    def record(self, event: cu.CUevent) -> None:
        _checked(cu.cuEventRecord, event, self._stream)

    def _mark(self, owner: contextlib.ExitStack) -> cu.CUevent:
        """An event, which `owner` destroys, for the end of what is here now."""
        reached = self.within(owner.enter_context, event(timed=False))
        self.within(self.record, reached)
        return reached

    def follow(self, other: "Queue") -> None:
        """Makes later work here wait for what `other` holds now."""
        with contextlib.ExitStack() as owner:  # the driver keeps a destroyed event for as long as it is needed
            self.within(_checked, cu.cuStreamWaitEvent, self._stream, other._mark(owner), 0)

    def waiter(self) -> Callable[[], None]:
        """A function, to be called once and from any thread, that sleeps until what is here now has ended."""
        with contextlib.ExitStack() as stack:
            reached, owner = self._mark(stack), stack.pop_all()

        def wait() -> None:
            with owner:
                _checked(cu.cuEventSynchronize, reached)

        return functools.partial(self.within, wait)


def synchronize() -> None:
    _checked(cu.cuCtxSynchronize)


def download(destination: int, source: int, size: int) -> None:
    _checked(cu.cuMemcpyDtoH, destination, source, size)


@contextlib.contextmanager
def memory(size: int) -> Iterator[int]:
    status, address = cu.cuMemAlloc(size)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the GPU has no room for {size >> 20} MiB more; free some, as with torch.cuda.empty_cache()")
    if status != _SUCCESS:
        raise _failure("cuMemAlloc", status)
    try:
        yield int(address)
    finally:
        cu.cuMemFree(address)


@contextlib.contextmanager
def event(*, timed: bool) -> Iterator[cu.CUevent]:
    untimed = int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING) | int(cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
    made = _checked(cu.cuEventCreate, 0 if timed else untimed)
    try:
        yield made
    finally:
        cu.cuEventDestroy(made)


def microseconds_between(start: cu.CUevent, end: cu.CUevent) -> float:
    """Waits for `end`."""
    _checked(cu.cuEventSynchronize, end)
    return 1000 * _checked(cu.cuEventElapsedTime, start, end)


def map_bytes(encoded: cu.CUtensorMap, spanned_bytes: int) -> bytes:
    """A `CUtensorMap` as a kernel takes it. `spanned_bytes` run from the tensor's first element to its last."""
    data = _MapBytes.from_address(encoded.getPtr())
    if spanned_bytes < LARGE_TENSOR_BYTES:
        data[LARGE_TENSOR_BIT // 8] &= ~(1 << LARGE_TENSOR_BIT % 8)
    return bytes(data)


@functools.lru_cache(maxsize=256)
def _map_settings(
    dtype: DType, typed: bool, box: tuple[int, ...], swizzle: int, on_lines: bool
) -> tuple[tuple[object, ...], ...]:
    """The arguments of `cuTensorMapEncodeTiled` that come before the tensor's own, and those that come after.

    Rows that are not `on_lines` of the L2 cache load up to a sixth faster if it fetches only what they touch.
    """
    return (getattr(cu.CUtensorMapDataType, map_element(dtype, typed)), len(box)), (
        [cu.cuuint32_t(side) for side in reversed(box)],
        [cu.cuuint32_t(1)] * len(box),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, map_swizzle(swizzle)),
        getattr(cu.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{256 if on_lines else 128}B"),
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )


@functools.lru_cache(maxsize=256)
def map_encoder(request: MapRequest) -> Callable[[int], bytes | None]:
    """The function from an address to the encoded map, or to None if the driver will not make it."""
    tensor, dtype = request.array, request.array.dtype
    size, context = dtype.itemsize, device(tensor.device).primary
    spanned = (sum(map(operator.mul, tensor.shape, tensor.strides)) - sum(tensor.strides) + 1) * size
    # The driver lists axes innermost first, leaves out the first stride, and wants a list of them even for one axis.
    strides = [stride * size for stride in reversed(tensor.strides[:-1])] or [0]
    head, settings = _map_settings(dtype, request.typed, request.box, request.swizzle, strides[0] % 128 == 0)
    tail = list(map(cu.cuuint64_t, reversed(tensor.shape))), list(map(cu.cuuint64_t, strides)), *settings

    def encode(address: int) -> bytes | None:
        status, encoded = _within(context, cu.cuTensorMapEncodeTiled, *head, address, *tail)
        if status == _SUCCESS:
            return map_bytes(encoded, spanned)
        refusal = f"the driver makes no tensor map for {tensor} ({status.name}), so the kernel takes its slow path"
        warnings.warn(refusal, RuntimeWarning, stacklevel=1)
        return None

    return _Maps(encode).__getitem__


class _Maps(dict[int, bytes | None]):
    """A tensor's maps by address. One is made for each new shape, for which `functools.lru_cache` is too slow."""

    def __init__(self, encode: Callable[[int], bytes | None]) -> None:
        self._encode = encode

    def __missing__(self, address: int) -> bytes | None:
        if len(self) >= _MOST_ADDRESSES:
            self.clear()
        self[address] = encoded = self._encode(address)
        return encoded


def tensor_map(request: MapRequest, address: int) -> bytes | None:
    return map_encoder(request)(address)


class ParameterBlock:
    """The values of a launch's parameters, and the array of pointers to them that the driver takes."""

    def __init__(self, items: Sequence[bytes]) -> None:
        self.values = array.array("B", b"".join(items))
        self._pointers = array.array(
            "Q", [*itertools.accumulate(map(len, items), initial=self.values.buffer_info()[0])]
        )
        self.address = self._pointers.buffer_info()[0]


class Function:
    """A kernel loaded on one device. It stays loaded, since launches and captured graphs may outlive every handle."""

    def __init__(self, on: Device, compiled: Compiled, image: bytes) -> None:
        """`image` is a cubin, or PTX with a null at its end."""
        self.device, self._compiled = on, compiled
        self._is_clustered = compiled.cluster != (1, 1, 1)
        self._anywhere, self._in_primary = on.within(self._load, image)

    def _load(self, image: bytes) -> tuple[int, int]:
        library = _checked(cu.cuLibraryLoadData, image, [], [], 0, [], [], 0)
        kernel = _checked(cu.cuLibraryGetKernel, library, self._compiled.entry.encode())
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(cu.cuKernelSetAttribute, limit, self._compiled.shared_bytes, kernel, self.device.handle)
        return int(kernel), int(_checked(cu.cuKernelGetFunction, kernel))

    def handle_in(self, context: cu.CUcontext) -> int:
        """The context-free `CUkernel` runs wherever its stream is, even on a GPU that does not hold the tensors.

        So it serves only contexts that are known to be this GPU's. On another GPU, the primary's handle is refused.
        """
        return self._in_primary if context is self.device.primary else self._anywhere

    def _configuration(self, grid: Triple, is_probe: bool = False) -> cu.CUlaunchConfig:
        compiled, attributes = self._compiled, []
        if self._is_clustered:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster = attribute.value.clusterDim
            cluster.x, cluster.y, cluster.z = compiled.cluster
        if compiled.pdl:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
        if compiled.cooperative and not is_probe:
            attributes.append(attribute := cu.CUlaunchAttribute())
            attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        configuration = cu.CUlaunchConfig()
        configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = grid
        configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = compiled.threads, 1, 1
        configuration.sharedMemBytes = compiled.shared_bytes
        if attributes:
            configuration.attrs = attributes
        configuration.numAttrs = len(attributes)
        return configuration

    @functools.cached_property
    def resident_clusters(self) -> int:
        """How many clusters the whole device can run at once. Without clusters, each block is one."""
        return self._resident_clusters_in(self.device.primary)

    def _resident_clusters_in(self, context: cu.CUcontext) -> int:
        compiled, handle, sm_count = self._compiled, self.handle_in(context), self.device.sm_count_in(context)
        if self._is_clustered:
            x, y, z = compiled.cluster
            probe = self._configuration((x * sm_count, y, z), is_probe=True)
            return max(_within(context, _checked, cu.cuOccupancyMaxActiveClusters, handle, probe), 1)
        query = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return max(_within(context, _checked, query, handle, compiled.threads, compiled.shared_bytes), 1) * sm_count

    def resident_grid_in(self, context: cu.CUcontext) -> Triple:
        x, y, z = self._compiled.cluster
        return x * self._resident_clusters_in(context), y, z

    def new_launch(self, parameters: Sequence[bytes]) -> "Launch":
        return Launch(self, self._configuration((0, 0, 0)), parameters)


@functools.cache
def _bare_launch() -> Callable[..., int]:
    """`cuLaunchKernelEx` as a C function. The bindings' own converts each argument anew, and wraps the status."""
    address = _checked(cu.cuGetProcAddress, b"cuLaunchKernelEx", _LAUNCH_VERSION, 0)
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


class Launch(ParameterBlock):
    """All that the driver reads during a launch. One thread at a time may change its `values` and submit it again."""

    def __init__(self, function: Function, configuration: cu.CUlaunchConfig, parameters: Sequence[bytes]) -> None:
        super().__init__(parameters)
        self._device, self._function, self._configuration = function.device, function, configuration
        self.extents, self.stream, self._is_resident = (0, 0, 0), 0, False
        self.grid: object = _UNKNOWN  # what the caller made the extents from
        pointers = configuration.getPtr(), function.handle_in(self._device.primary), self.address
        # Gives the driver's status. Outside the function's GPU that is a refusal, and nothing is launched.
        self.try_submit = functools.partial(_bare_launch(), *map(ctypes.c_void_p.from_param, pointers), None)

    def aim(self, extents: Triple, stream: int, grid: object = _UNKNOWN) -> None:
        configuration, self.grid, self._is_resident = self._configuration, grid, type(extents) is ResidentGrid
        if extents != self.extents:
            configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = self.extents = extents
        if stream != self.stream:
            configuration.hStream, self.stream = cu.CUstream(stream), stream
        if self._is_resident:
            self._fit_to(self._device.context_of(stream))

    def _fit_to(self, context: cu.CUcontext) -> None:
        """Sizes a resident grid for a context other than the primary. The next launch is then aimed anew."""
        if context is not self._device.primary:
            self.aim(self._function.resident_grid_in(context), self.stream)

    def submit(self) -> None:
        context = self._device.context_of(self.stream)
        if self._is_resident:
            self._fit_to(context)
        handle = self._function.handle_in(context)
        (status,) = _within(context, cu.cuLaunchKernelEx, self._configuration, handle, self.address, 0)
        if status == cu.CUresult.CUDA_ERROR_INVALID_HANDLE:
            stream, ordinal = self.stream, self._device.ordinal
            raise ValueError(
                f"stream={stream:#x} is no stream of GPU {ordinal}, where the kernel runs; pass one that is"
            )
        if status != _SUCCESS:
            raise _failure("cuLaunchKernelEx", status)

    def recover(self, status: int) -> None:
        """For when `try_submit` has failed."""
        if status not in _IN_ANOTHER_CONTEXT:
            raise _failure("cuLaunchKernelEx", cu.CUresult(status))
        self.submit()

    def run(self, extents: Triple, stream: int) -> None:
        if 0 not in extents:
            self.aim(extents, stream)
            self.submit()
