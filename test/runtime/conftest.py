"""A stand-in for the driver, with two GPUs, which notes each launch and runs none."""

import ctypes
import functools
import re
import struct
from types import SimpleNamespace

import pytest
from cuda.bindings import driver as cu

from tilewright.runtime import assembler, devices, driver

OK = cu.CUresult.CUDA_SUCCESS
ATTRIBUTES = {"MAJOR": 9, "MINOR": 0, "COUNT": 132, "OPTIN": 232448, "SIZE": 1024}


class FakeDriver:
    """The primary context of GPU n is the number n + 1. GPU 0 also has a `PRIVATE` one, and a `GREEN` one of 16 SMs.

    A library, and its function in the primary context, is a number from 1 in `modules`. Its context-free kernel is that
    number plus `ANYWHERE`.
    """

    GREEN, PRIVATE, ANYWHERE = 9, 10, 1 << 20

    def __init__(self):
        self.contexts, self.launches, self.maps = [0], [], []
        self.modules = []  # the context and the PTX of each
        self.stream_contexts = {}  # any other stream is in the current context
        self.configurations = {}  # by address
        self.waits = []  # the stream that waits, the one that it waits for, and the launches so far
        self.launch_status = self.map_status = OK
        self.card, self.attributes, self.capture = b"Stand-in", dict(ATTRIBUTES), 0
        self.memory, self.clock = {}, 0.0  # its memory is the host's, and its clock is in microseconds
        self.run = lambda launch: 1.0  # does what a launch would, and says how long that took

    def __getattr__(self, name):
        answers = {
            "cuInit": lambda flags: (OK,),
            "cuDeviceGetCount": lambda: (OK, 2),
            "cuDeviceGet": lambda ordinal: (OK, ordinal),
            "cuDeviceGetAttribute": lambda attribute, device: (OK, self.attributes[attribute.name.split("_")[-1]]),
            "cuDevicePrimaryCtxRetain": lambda device: (OK, device + 1),
            "cuCtxGetCurrent": lambda: (OK, self.contexts[-1]),
            "cuCtxPushCurrent": lambda context: (self.contexts.append(context) or OK,),
            "cuCtxPopCurrent": lambda: (OK, self.contexts.pop()),
            "cuCtxGetDevice": lambda: (OK, self.gpu_of(self.contexts[-1])),
            "cuStreamGetGreenCtx": lambda stream: (OK, int(self.cuStreamGetCtx(stream)[1] == self.GREEN)),
            "cuCtxGetDevResource": lambda context, kind: (OK, SimpleNamespace(sm=SimpleNamespace(smCount=16))),
            "cuLibraryLoadData": lambda ptx, *options: (
                OK,
                self.modules.append((self.contexts[-1], ptx.decode())) or len(self.modules),
            ),
            "cuLibraryGetKernel": lambda library, name: (OK, library + self.ANYWHERE),
            "cuKernelGetFunction": lambda kernel: (OK, kernel - self.ANYWHERE),
            "cuKernelSetAttribute": lambda attribute, value, kernel, device: (OK,),
            "cuOccupancyMaxActiveBlocksPerMultiprocessor": lambda function, threads, shared: (OK, 3),
            "cuOccupancyMaxActiveClusters": lambda function, configuration: (OK, 60),
            "cuGetErrorString": lambda status: (OK, b"as the driver puts it"),
            "cuDeviceGetName": lambda length, device: (OK, self.card + b"\0   "),
            "cuCtxSynchronize": lambda: (OK,),
            "cuStreamIsCapturing": lambda stream: (OK, cu.CUstreamCaptureStatus(self.capture)),
            "cuMemFree": lambda address: (self.memory.pop(address) and OK,),
            "cuMemcpyDtoDAsync": lambda to, source, size, stream: (ctypes.memmove(to, source, size) and OK,),
            "cuMemsetD8Async": lambda to, byte, size, stream: (ctypes.memset(to, byte, size) and OK,),
            "cuEventCreate": lambda flags: (OK, SimpleNamespace()),
            "cuEventRecord": lambda event, stream: (vars(event).update(time=self.clock, stream=int(stream)) or OK,),
            "cuStreamWaitEvent": lambda stream, event, flags: (
                self.waits.append((int(stream), event.stream, len(self.launches))) or OK,
            ),
            "cuPointerGetAttribute": lambda attribute, address: (OK, 1),
            "cuEventSynchronize": lambda event: (OK,),
            "cuEventElapsedTime": lambda start, end: (OK, (end.time - start.time) / 1000),
            "cuEventDestroy": lambda event: (OK,),
        }
        return answers.get(name) or getattr(cu, name)

    def gpu_of(self, context):
        return 0 if context in (self.GREEN, self.PRIVATE) else context - 1

    def cuStreamGetCtx(self, stream):
        context = self.stream_contexts.get(int(stream), self.contexts[-1])
        return OK if context else cu.CUresult.CUDA_ERROR_INVALID_CONTEXT, context

    def CUlaunchConfig(self):
        configuration = cu.CUlaunchConfig()
        self.configurations[configuration.getPtr()] = configuration
        return configuration

    def cuGetProcAddress(self, name, version, flags):
        def launch(configuration, *rest):
            return int(self.cuLaunchKernelEx(self.configurations[configuration], *rest)[0])

        assert name == b"cuLaunchKernelEx"
        self.entry = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(launch)
        return OK, ctypes.cast(self.entry, ctypes.c_void_p).value

    def cuMemAlloc(self, size):
        buffer = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(buffer)] = buffer
        return OK, ctypes.addressof(buffer)

    def cuTensorMapEncodeTiled(self, dtype, rank, address, extents, strides, box, *rest):
        self.maps.append((address, *([int(n) for n in numbers] for numbers in (extents, strides, box))))
        encoded, summary = cu.CUtensorMap(), [int(n) for n in (*extents, *strides, *box)]
        ctypes.memmove(encoded.getPtr(), struct.pack("<16Q", address, *summary, *[0] * (15 - len(summary))), 128)
        return self.map_status, encoded

    def cuLaunchKernelEx(self, configuration, function, parameters, extra):
        context, ptx = self.modules[function % self.ANYWHERE - 1]
        _, running_in = self.cuStreamGetCtx(configuration.hStream)
        if function < self.ANYWHERE and self.gpu_of(context) != self.gpu_of(running_in):
            return (cu.CUresult.CUDA_ERROR_INVALID_HANDLE,)
        declared = re.findall(r"^\s*\.param .*?\.[a-z](\d+) .*_param_\d+(?:\[(\d+)\])?", ptx, re.MULTILINE)
        sizes = [int(bits) // 8 * int(count or 1) for bits, count in declared]
        pointers = (ctypes.c_void_p * len(sizes)).from_address(parameters)
        self.launches.append(
            SimpleNamespace(
                grid=(configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ),
                stream=int(configuration.hStream),
                attributes={attribute.id.name: attribute.value for attribute in configuration.attrs},
                ptx=ptx,
                places=(context - 1, self.gpu_of(running_in)),
                context=running_in,
                values=[ctypes.string_at(*pair) for pair in zip(pointers, sizes, strict=True)],
            )
        )
        self.clock += self.run(self.launches[-1])
        return (self.launch_status,)


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(driver, "cu", fake := FakeDriver())
    cached = [(driver, name) for name in ("_start", "device_count", "device", "map_encoder", "_bare_launch")]
    for module, name in *cached, (devices, "_gpu"):
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
    monkeypatch.setattr(devices, "stream_source", lambda: lambda device: 0x100 + device)
    monkeypatch.setattr(assembler, "assemble", lambda ptx, *_, **__: assembler.Assembly(ptx.encode(), 0, 0))
    return fake


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """An empty disk cache, turned on."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TILEWRIGHT_CACHE_MIB")
    return tmp_path / "cache"


@pytest.fixture
def on_gpu():
    """Makes a tensor pass for one on the stand-in's first GPU, whose launches then take the fast path."""
    import torch

    class OnGpu(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        is_cuda = True

        def get_device(self):
            return 0

    def disguised(tensor):
        tensor.__class__ = OnGpu  # `as_subclass` would make a view of it
        return tensor

    return disguised
