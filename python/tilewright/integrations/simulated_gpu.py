"""The GPU that a simulation presents to other frameworks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tilewright.runtime.imports import when_imported
from tilewright.runtime.simulation import DEFAULT_TARGET, active
from tilewright.sim.machine.configuration import SM_COUNT

stands_in_for_cuda = False  # whether torch's "cuda" device is the CPU just now


class NeedsGpuError(RuntimeError):
    """The program asked for something that only a real GPU has."""


@dataclass(frozen=True)
class Properties:
    """Named as in `torch.cuda.get_device_properties`. What the target does not fix is an H100's."""

    name: str
    major: int
    minor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    shared_memory_per_block: int = 48 << 10
    multi_processor_count: int = SM_COUNT
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 1 << 16
    warp_size: int = 32
    total_memory: int = 80 << 30
    L2_cache_size: int = 50 << 20
    clock_rate: int = 1_980_000  # kHz
    memory_clock_rate: int = 2_619_000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor


def current() -> Properties:
    target = simulation.target if (simulation := active()) else DEFAULT_TARGET
    shared = target.shared_bytes
    return Properties(f"NVIDIA {target.name} (simulated)", *target.capability, shared, shared + 1024)


@contextmanager
def as_cuda(on_allocation: Callable[[int], object] = lambda elements: None) -> Iterator[None]:
    """Makes it torch's "cuda" device, if torch is ever imported.

    `on_allocation` hears the size of each tensor that is about to be made from a shape, and may raise.
    """

    def replace_cuda() -> None:
        from tilewright.integrations.simulated_cuda import cuda_on_cpu

        replacements.enter_context(cuda_on_cpu(on_allocation))

    with ExitStack() as replacements, when_imported("torch", replace_cuda):
        yield
