"""Every call to the CUDA driver. Importing this is slow, and so is left until a GPU is needed."""

import array
import contextlib
import ctypes
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from cuda.bindings import driver as cu

from tilewright.runtime.abi import MAP_BYTES, MapRequest, map_element, map_swizzle
from tilewright.runtime.options import Triple
from tilewright_lowering.interface import Compiled

T = TypeVar("T")

_SUCCESS = cu.CUresult.CUDA_SUCCESS
_LAUNCH_VERSION = 12000  # of the CUDA whose `cuLaunchKernelEx` we ask for
_IN_ANOTHER_CONTEXT = {
    int(getattr(cu.CUresult, f"CUDA_ERROR_{name}"))
    for name in ("INVALID_HANDLE", "INVALID_CONTEXT", "CONTEXT_IS_DESTROYED")
}
_UNKNOWN = object()

_AFTER_A_FAULT = "A fault may be that of an earlier launch; run the kernels under tw.simulate() to find it"
_FOR_AN_OLD_DRIVER = "The driver may be older than the code; `tilewright doctor` gives the versions"
_REMEDIES = {
    "OUT_OF_MEMORY": "Free some of the GPU's memory, as with torch.cuda.empty_cache()",
    "ASSERT": "An assertion failed in an earlier launch, whose message is on standard error; restart the process",
    "NOT_INITIALIZED": "A forked process cannot use its parent's GPU; start it with multiprocessing's 'spawn'",
    "UNSUPPORTED_PTX_VERSION": _FOR_AN_OLD_DRIVER,
    "INVALID_IMAGE": _FOR_AN_OLD_DRIVER,
}


def _checked(call: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = call(*arguments)
    if status != _SUCCESS:
        raise _failure(call.__name__, status)
    return results[0] if results else None


def _failure(call: str, status: Any) -> RuntimeError:
    reason = cu.cuGetErrorString(status)[1] or b"unknown error"
    remedy = _REMEDIES.get(status.name.removeprefix("CUDA_ERROR_"), _AFTER_A_FAULT)
    return RuntimeError(f"{call} failed with {status.name}: {reason.decode()}. {remedy}")


@functools.cache
def device_count() -> int:
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError:  # there is no driver library
        return 0
    return _checked(cu.cuDeviceGetCount) if status == _SUCCESS else 0


def version() -> tuple[int, int] | None:
    """The latest CUDA that the driver supports; None if there is no driver."""
    try:
        number = _checked(cu.cuDriverGetVersion)
    except RuntimeError:
        return None
    return number // 1000, number % 1000 // 10


def device_of(address: int) -> int:
    if device_count():
        status, ordinal = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
        if status == _SUCCESS:
            return int(ordinal)
    raise BufferError(f"the driver knows no memory at {address:#x}")


class Device:
    """One GPU. Kernels live in its primary context, as torch's do."""

    def __init__(self, ordinal: int) -> None:
        if ordinal >= device_count():
            raise RuntimeError(
                f"there is no GPU {ordinal} with a CUDA 13 driver; "
                "run `tilewright doctor` to see what is missing, or use tw.simulate() to run on the CPU"
            )
        self.ordinal = ordinal
        self._handle = _checked(cu.cuDeviceGet, ordinal)
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _checked(cu.cuDeviceGetAttribute, attribute, self._handle)

    @functools.cached_property
    def name(self) -> str:
        return _checked(cu.cuDeviceGetName, 256, self._handle).partition(b"\0")[0].decode(errors="replace").strip()

    @functools.cached_property
    def l2_bytes(self) -> int:
        return self._attribute("L2_CACHE_SIZE")

    @functools.cached_property
    def _context(self) -> Any:
        return _checked(cu.cuDevicePrimaryCtxRetain, self._handle)

    def within(self, action: Callable[..., T], *arguments: object) -> T:
        """Calls `action` in this device's context, and leaves the thread's own as it was."""
        status, current = cu.cuCtxGetCurrent()
        if status == _SUCCESS and int(current) == int(self._context):
            return action(*arguments)
        _checked(cu.cuCtxPushCurrent, self._context)
        try:
            return action(*arguments)
        finally:
            cu.cuCtxPopCurrent()


device = functools.cache(Device)


class Queue:
    """A stream. This and the four functions below act in the current context, so they belong in `Device.within`."""

    def __init__(self, stream: int) -> None:
        self._stream = cu.CUstream(stream)

    def is_capturing(self) -> bool:
        return _checked(cu.cuStreamIsCapturing, self._stream) != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE

    def copy(self, destination: int, source: int, size: int) -> None:
        _checked(cu.cuMemcpyDtoDAsync, destination, source, size, self._stream)

    def clear(self, address: int, size: int) -> None:
        _checked(cu.cuMemsetD8Async, address, 0, size, self._stream)

    def record(self, event: Any) -> None:
        _checked(cu.cuEventRecord, event, self._stream)

    def follow(self, other: "Queue") -> None:
        """Makes later work here wait for what `other` holds now."""
        with event(timed=False) as reached:  # the driver keeps a destroyed event for as long as it is needed
            other.record(reached)
            _checked(cu.cuStreamWaitEvent, self._stream, reached, 0)

    def waiter(self) -> Callable[[], None]:
        """A function, to be called once, that sleeps until what is here now has ended."""
        with contextlib.ExitStack() as stack:
            self.record(reached := stack.enter_context(event(timed=False)))
            owner = stack.pop_all()

        def wait() -> None:
            with owner:
                _checked(cu.cuEventSynchronize, reached)

        return wait


def synchronize() -> None:
    _checked(cu.cuCtxSynchronize)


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
def event(*, timed: bool) -> Iterator[Any]:
    untimed = int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING) | int(cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
    made = _checked(cu.cuEventCreate, 0 if timed else untimed)
    try:
        yield made
    finally:
        cu.cuEventDestroy(made)


def microseconds_between(start: Any, end: Any) -> float:
    """Waits for `end`."""
    _checked(cu.cuEventSynchronize, end)
    return 1000 * _checked(cu.cuEventElapsedTime, start, end)


@functools.lru_cache(maxsize=256)
def map_encoder(request: MapRequest) -> Callable[[int], bytes | None]:
    """The function from an address to the encoded map, or to None if the driver will not make it."""
    tensor, size = request.array, request.array.dtype.itemsize
    head = getattr(cu.CUtensorMapDataType, map_element(tensor.dtype, request.typed)), len(tensor.shape)
    # The driver lists axes innermost first, leaves out the first stride, and wants a list of them even for one axis.
    strides = [stride * size for stride in reversed(tensor.strides[:-1])] or [0]
    tail = (
        [cu.cuuint64_t(extent) for extent in reversed(tensor.shape)],
        [cu.cuuint64_t(stride) for stride in strides],
        [cu.cuuint32_t(side) for side in reversed(request.box)],
        [cu.cuuint32_t(1)] * len(tensor.shape),
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, map_swizzle(request.swizzle)),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )

    @functools.lru_cache(maxsize=256)
    def encode(address: int) -> bytes | None:
        status, encoded = device(tensor.device).within(cu.cuTensorMapEncodeTiled, *head, address, *tail)
        if status == _SUCCESS:
            return ctypes.string_at(encoded.getPtr(), MAP_BYTES)
        refusal = f"the driver makes no tensor map for {tensor} ({status.name}), so the kernel takes its slow path"
        warnings.warn(refusal, RuntimeWarning, stacklevel=1)
        return None

    return encode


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

    def __init__(self, on: Device, compiled: Compiled, cubin: bytes) -> None:
        self._device, self._compiled = on, compiled
        self._handle = on.within(self._load, cubin)
        self._is_clustered = compiled.cluster != (1, 1, 1)

    def _load(self, cubin: bytes) -> Any:
        module = _checked(cu.cuModuleLoadData, cubin)
        function = _checked(cu.cuModuleGetFunction, module, self._compiled.entry.encode())
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(cu.cuFuncSetAttribute, function, limit, self._compiled.shared_bytes)
        return function

    def _configuration(self, grid: Triple) -> Any:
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
        """How many clusters the device can run at once. Without clusters, each block is one."""
        compiled, within = self._compiled, self._device.within
        if self._is_clustered:
            x, y, z = compiled.cluster
            probe = self._configuration((x * self._device.sm_count, y, z))
            return max(within(_checked, cu.cuOccupancyMaxActiveClusters, self._handle, probe), 1)
        query = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        per_sm = within(_checked, query, self._handle, compiled.threads, compiled.shared_bytes)
        return max(per_sm, 1) * self._device.sm_count

    def new_launch(self, parameters: Sequence[bytes]) -> "Launch":
        return Launch(self._device, self._handle, self._configuration((0, 0, 0)), parameters)


@functools.cache
def _bare_launch() -> Callable[..., int]:
    """`cuLaunchKernelEx` as a C function. The bindings' own converts each argument anew, and wraps the status."""
    address = _checked(cu.cuGetProcAddress, b"cuLaunchKernelEx", _LAUNCH_VERSION, 0)
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


class Launch(ParameterBlock):
    """All that the driver reads during a launch. One thread at a time may change its `values` and submit it again."""

    def __init__(self, on: Device, function: Any, configuration: Any, parameters: Sequence[bytes]) -> None:
        super().__init__(parameters)
        self._device, self._function, self._configuration = on, function, configuration
        self._extents, self.stream = (0, 0, 0), 0
        self.grid: object = _UNKNOWN  # what the caller made the extents from
        pointers = configuration.getPtr(), int(function), self.address
        # Gives the driver's status. Outside the function's context that is a refusal, and nothing is launched.
        self.try_submit = functools.partial(_bare_launch(), *map(ctypes.c_void_p.from_param, pointers), None)

    def aim(self, extents: Triple, stream: int, grid: object = _UNKNOWN) -> None:
        configuration, self.grid = self._configuration, grid
        if extents != self._extents:
            configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = self._extents = extents
        if stream != self.stream:
            configuration.hStream, self.stream = cu.CUstream(stream), stream

    def submit(self) -> None:
        (status,) = self._device.within(cu.cuLaunchKernelEx, self._configuration, self._function, self.address, 0)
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
