"""Byte-addressed storage, and the on-chip memories built on it."""

from typing import TYPE_CHECKING

import numpy as np

from tilewright.sim.hazards.clocks import BARRIER_INIT, ORDER
from tilewright.sim.hazards.footprints import ATOMIC, STORE, Access, AccessLog, Footprint
from tilewright.sim.lanes import WARP, WIDTH, Array, Lanes
from tilewright.sim.report import Site

if TYPE_CHECKING:
    from tilewright.sim.machine.state import Block

TMEM_LANES, TMEM_COLUMNS = 128, 512


class Memory:
    """Bytes that are read and written as pieces of one size at many offsets."""

    space = "local"

    def __init__(self, data: Array, log: AccessLog | None = None) -> None:
        self.data = data
        self.log = log or AccessLog()
        self._windows: dict[int, Array] = {}

    def read(self, starts: Array, size: int) -> Array:
        """A row of `size` bytes for each start."""
        rows: Array = self._window(size)[starts].view(np.uint8).reshape(len(starts), size)
        return rows

    def write(self, starts: Array, rows: Array) -> None:
        window = self._window(rows.shape[1])
        window[starts] = np.ascontiguousarray(rows).view(window.dtype)[:, 0]

    def place(self, offset: int) -> str:
        return f"byte {offset} of {self.space} memory"

    def accessed(self, footprint: Footprint, access: Access, lanes: Lanes) -> None:
        """Called for every logged access."""

    def retire(self, footprint: Footprint, access: Access, is_published: bool) -> None:
        """Called when an access leaves the log."""

    def _window(self, size: int) -> Array:
        window = self._windows.get(size)
        if window is None:
            window = self._windows[size] = byte_windows(self.data, size, 1)
        return window


def byte_windows(data: Array, size: int, step: int) -> Array:
    """A view whose item i is the `size` bytes from byte `i * step`, so that one index moves a whole piece."""
    return np.ndarray((max(data.nbytes - size, -step) // step + 1,), f"V{size}", data.data, strides=(step,))


class OnChipMemory(Memory):
    """Memory that starts out holding rubbish. It notes which instructions read some, for `uninitialized` to follow."""

    def __init__(self, block: "Block", size: int, log: AccessLog) -> None:
        super().__init__(block.cluster.filling(self.space, block.rank, size), log)
        self.block = block
        self.is_written = np.zeros(size, np.uint8)
        self._flags = Memory(self.is_written)

    def accessed(self, footprint: Footprint, access: Access, lanes: Lanes) -> None:
        if footprint.is_initialized or access.row in (ORDER, BARRIER_INIT):
            return
        if footprint.mode != STORE:
            self.note_read(footprint, access)
        if footprint.mode in (STORE, ATOMIC):
            self._flags.write(footprint.starts, np.ones((len(footprint.starts), footprint.size), np.uint8))
            footprint.is_initialized = True

    def note_read(self, footprint: Footprint, access: Access) -> None:
        flags = self._flags.read(footprint.starts, footprint.size)
        if flags.all():
            footprint.is_initialized = footprint.mode != STORE
        else:
            pieces, offsets = np.nonzero(flags == 0)
            reader = access.group.who(int(footprint.threads[pieces[0]]) % WIDTH, WARP)
            self.block.cluster.note_unwritten_read(access.site, reader, self, footprint.starts[pieces] + offsets)


class SharedMemory(OnChipMemory):
    space = "shared"

    def __init__(self, block: "Block", size: int, log: AccessLog) -> None:
        super().__init__(block, size, log)
        self.allocation_words: set[int] = set()  # those that hold the result of a `tcgen05.alloc`

    def place(self, offset: int) -> str:
        where = self.block.cluster.program.layout.name_shared(offset)
        return f"{where} in the shared memory of block {self.block.index}"

    def accessed(self, footprint: Footprint, access: Access, lanes: Lanes) -> None:
        super().accessed(footprint, access, lanes)
        if footprint.mode == STORE and access.row != BARRIER_INIT:
            if self.allocation_words:
                self.allocation_words = {word for word in self.allocation_words if not footprint.touches(word, 4)}
            for overlap in footprint.rivals:
                if overlap.other.size == 8 and (barrier := self.block.mbarriers.get(int(overlap.other.starts[0]))):
                    barrier.overwritten(footprint, access.site)


class TensorMemory(OnChipMemory):
    """Stored column by column, so that an accumulator is one run of bytes."""

    space = "tensor"

    def __init__(self, block: "Block", log: AccessLog) -> None:
        super().__init__(block, TMEM_LANES * TMEM_COLUMNS * 4, log)
        self.cells = self.data.view(np.uint32).reshape(TMEM_COLUMNS, TMEM_LANES)
        self.allocations: dict[int, tuple[int, Site]] = {}
        self.is_allocated = np.zeros(TMEM_COLUMNS, np.bool_)
        self.may_allocate = True

    def place(self, offset: int) -> str:
        column, lane = divmod(offset // 4, TMEM_LANES)
        return f"lane {lane}, column {column} of the tensor memory of block {self.block.index}"
