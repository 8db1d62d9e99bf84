"""Every instruction family. Importing one registers its handlers with the decoder."""

# ruff: noqa: F401
from tilewright.sim.instructions import control
from tilewright.sim.instructions.alu import bits, compare, convert, floating, integer, move, warp
from tilewright.sim.instructions.memory import (
    async_copy,
    atomics,
    bulk_copy,
    hints,
    launch_control,
    load_store,
    map_editing,
    matrix_move,
    tensor_copy,
)
from tilewright.sim.instructions.mma import mma_sync, tcgen05_memory, tcgen05_mma, tcgen05_queue, wgmma, wmma
from tilewright.sim.instructions.sync import barriers, fences, mbarriers, register_counts
