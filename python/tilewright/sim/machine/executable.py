"""What the machine needs to know of a kernel, apart from its code."""

from dataclasses import dataclass

from tilewright.sim.batch import Array, Shared
from tilewright.sim.ptx.layout import Layout, Symbol
from tilewright.sim.ptx.syntax import Function


@dataclass(eq=False)
class Executable(Shared):
    kernel: Function
    target: str
    sm: int
    layout: Layout
    parameters: list[Symbol]
    initial_registers: list[Array]
    uses_tensor_memory: bool
    uses_async_proxy: bool
    cancels_clusters: bool
    synchronises_clusters: bool  # it reads flags in global memory, so that one cluster can learn of another
    is_batchable: bool
    loop_state: list[int]  # the registers that decide what its loops do, and whether they end

    @property
    def frame_size(self) -> int:
        """The bytes of local memory that a thread has."""
        return -(-self.layout.sizes["local"] // 16) * 16
