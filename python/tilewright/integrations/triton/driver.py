"""A Triton driver whose GPU is the simulator. Triton compiles for it as for a real card of that target."""

import functools
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import ty_to_cpp

from tilewright.integrations import simulated_gpu
from tilewright.integrations.triton.launcher import Launcher
from tilewright.runtime.simulation import active

if TYPE_CHECKING:
    import torch


class _Ordinal(int):
    """Device 0. Triton keeps compiled kernels by device, so each target's differs from the others, and from a GPU's."""

    target: str

    def __hash__(self) -> int:
        return hash(self.target)


@functools.cache
def _ordinal(target: str) -> _Ordinal:
    ordinal = _Ordinal(0)
    ordinal.target = target
    return ordinal


@functools.lru_cache(maxsize=256)
def _registers_and_spills(cubin: bytes) -> tuple[int, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = (max(map(int, re.findall(rf"\b{field}:(\d+)", usage))) for field in ("REG", "STACK"))
    return registers, stack // 4


class _Utilities:
    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[None, None, int, int, int]:
        """There is no module, so Triton will not ask whichever driver is active later to unload one."""
        return None, None, *_registers_and_spills(cubin), simulated_gpu.current().max_threads_per_block

    def get_device_properties(self, device: int | None) -> dict[str, int]:
        gpu = simulated_gpu.current()
        return {
            "max_shared_mem": gpu.shared_memory_per_block_optin,
            "max_num_regs": gpu.regs_per_multiprocessor,
            "multiprocessor_count": gpu.multi_processor_count,
            "warpSize": gpu.warp_size,
            "sm_clock_rate": gpu.clock_rate,
            "mem_clock_rate": gpu.memory_clock_rate,
            "mem_bus_width": gpu.memory_bus_width,
        }

    def set_printf_fifo_size(self, size: int) -> None:
        """The simulator prints at once."""


class SimulatedDriver:
    """Has the methods of Triton's `CudaDriver`."""

    launcher_cls = Launcher
    utils = _Utilities()
    map_python_to_cpp_type = staticmethod(ty_to_cpp)

    def is_active(self) -> bool:
        return True

    def get_current_device(self) -> int:
        return _ordinal(simulated_gpu.current().name)

    def set_current_device(self, device: int) -> None:
        """There is only one."""

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return simulated_gpu.current().capability

    def get_current_target(self) -> GPUTarget:
        gpu = simulated_gpu.current()
        return GPUTarget("cuda", 10 * gpu.major + gpu.minor, gpu.warp_size)

    def get_active_torch_device(self) -> "torch.device":
        import torch

        return torch.device("cuda", 0) if simulated_gpu.stands_in_for_cuda else torch.device("cpu")

    def get_device_interface(self) -> ModuleType:
        import torch

        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no cache to flush."""

    def clear_cache(self, cache: None) -> None:
        """There is no cache to flush."""


class _ByThread:
    """The simulated driver in a thread that is simulating, and the real one in any other."""

    def __init__(self, real: object | None) -> None:
        self._real, self._simulated = real, SimulatedDriver()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulated if active() else self._real or triton.runtime.driver.default, name)


@contextmanager
def installed() -> Iterator[None]:
    drivers = triton.runtime.driver
    real = drivers._active  # reading `active` would look for a GPU
    drivers.set_active(_ByThread(real))
    try:
        yield
    finally:
        drivers.set_active(real)
