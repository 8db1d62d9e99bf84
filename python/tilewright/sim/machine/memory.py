"""Byte-addressed storage, and the on-chip memories built on it."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from tilewright.sim.batch import EVERY, Array, Cache, Mutable
from tilewright.sim.hazards.clocks import BARRIER_INIT, ORDER
from tilewright.sim.hazards.footprints import ATOMIC, STORE, Access, AccessLog, Footprint
from tilewright.sim.hazards.uninitialized import UnwrittenRead
from tilewright.sim.lanes import WARP, WIDTH
from tilewright.sim.ptx.layout import Layout
from tilewright.sim.report import Site

TMEM_LANES, TMEM_COLUMNS = 128, 512
_VECTOR = 16  # the widest access of a thread, in bytes


class Memory:
    """Bytes that move as pieces of one size at many offsets. Each cluster of a batch may have its own."""

    space = ""
    rank: int | None = None

    def __init__(self, data: Array) -> None:
        self.size: int = data.shape[-1]
        self.allocation_words: set[int] = set()
        self._data, self._windows = Mutable(data, 1), Cache[int, Array]()

    @property
    def data(self) -> Array:
        return self._data.array

    def read(self, starts: Array, size: int, members: slice = EVERY) -> Array:
        """A row of `size` bytes for each start, in a batch for each of its `members`."""
        data = self._data.array
        if data.ndim == 1:
            pieces = self._window(size)[starts]
        elif _VECTOR % size == 0:  # such pieces are aligned
            pieces = data[members].view(f"V{size}").take(starts // size, axis=1)
        else:
            pieces = self._window(size)[members, starts]
        return np.ascontiguousarray(pieces).view(np.uint8).reshape(*pieces.shape, size)

    def write(self, starts: Array, rows: Array) -> None:
        window = self._window(rows.shape[-1])
        pieces = np.ascontiguousarray(rows).view(window.dtype)[..., 0]
        if window.ndim == 1:
            window[starts] = pieces
        else:
            window[:, starts] = pieces

    def place(self, offset: int) -> str:
        return f"byte {offset} of {self.space} memory"

    def _window(self, size: int) -> Array:
        """A view whose item i is the `size` bytes from byte i, so that one index moves a whole piece."""
        window = self._windows.get(size)
        if window is None:
            data = self._data.array
            shape = (*data.shape[:-1], max(data.shape[-1] - size + 1, 0))
            window = self._windows[size] = np.ndarray(shape, f"V{size}", data.data, strides=(*data.strides[:-1], 1))
        return window


class Owner(Protocol):
    """The block that a memory belongs to."""

    rank: int

    @property
    def index(self) -> tuple[int, int, int]: ...

    @property
    def unwritten_reads(self) -> dict[Site, UnwrittenRead]: ...

    def rubbish(self, space: str, size: int) -> Array: ...


class UnclearedMemory(Memory):
    """Memory that starts out holding rubbish. It notes which instructions read some, for `uninitialized` to follow."""

    rank: int

    def __init__(self, owner: Owner, size: int) -> None:
        super().__init__(owner.rubbish(self.space, size + -size % _VECTOR))
        self.size, self.owner, self.rank = size, owner, owner.rank
        self._is_written = Memory(np.zeros(size, np.uint8))

    def accessed(self, footprint: Footprint, access: Access) -> bool:
        """Returns whether all of the footprint has now been written."""
        if footprint.mode != STORE and self.check_written(footprint, access):
            return True
        if writes := footprint.mode in (STORE, ATOMIC):
            self._is_written.write(footprint.starts, np.ones((len(footprint.starts), footprint.size), np.uint8))
        return writes

    def check_written(self, footprint: Footprint, access: Access) -> bool:
        """Whether every byte that an access reads has been written. Those that have not are noted."""
        flags = self._is_written.read(footprint.starts, footprint.size)
        if flags.all():
            return True
        pieces, offsets = np.nonzero(flags == 0)
        offsets, reads = offsets + footprint.starts[pieces], self.owner.unwritten_reads
        if access.site not in reads:
            reader = access.group.who(int(footprint.threads[pieces[0]]) % WIDTH, WARP)
            reads[access.site] = UnwrittenRead(reader, self.place(int(offsets[0])))
        masks, key = reads[access.site].masks, (self.space, self.rank)
        if key not in masks:
            masks[key] = np.zeros(self.size, np.bool_)
        masks[key][offsets] = True
        return False


class LocalMemory(UnclearedMemory):
    """The frames of a warpgroup's threads, end to end."""

    space = "local"

    def __init__(self, owner: Owner, frame_size: int) -> None:
        super().__init__(owner, WIDTH * frame_size)

    def place(self, offset: int) -> str:
        return f"byte {offset % (self.size // WIDTH)} of a thread's local memory"


class OnChipMemory(UnclearedMemory):
    """What the threads of a block share, and so may race on."""

    def __init__(self, owner: Owner, size: int, log: AccessLog) -> None:
        super().__init__(owner, size)
        self.log = log
        self._initialized: set[Footprint] = set()

    def logged(self, footprint: Footprint, access: Access) -> None:
        is_data = access.row not in (ORDER, BARRIER_INIT)
        if is_data and footprint not in self._initialized and self.accessed(footprint, access):
            self._initialized.add(footprint)


class SharedMemory(OnChipMemory):
    space = "shared"

    def __init__(self, owner: Owner, size: int, log: AccessLog, layout: Layout) -> None:
        super().__init__(owner, size, log)
        self.on_overwrite: dict[int, Callable[[Footprint, Site], None]] = {}  # by the offset of each live mbarrier
        self._layout = layout

    def place(self, offset: int) -> str:
        return f"{self._layout.name_shared(offset)} in the shared memory of block {self.owner.index}"

    def logged(self, footprint: Footprint, access: Access) -> None:
        super().logged(footprint, access)
        if footprint.mode == STORE and access.row != BARRIER_INIT:
            if self.allocation_words:
                self.allocation_words = {word for word in self.allocation_words if not footprint.touches(word, 4)}
            for overlap in footprint.rivals if self.on_overwrite else ():
                if overlap.other.size == 8 and (notify := self.on_overwrite.get(int(overlap.other.starts[0]))):
                    notify(footprint, access.site)


class TensorMemory(OnChipMemory):
    """Stored column by column, so that an accumulator is one run of bytes."""

    space = "tensor"

    def __init__(self, owner: Owner, log: AccessLog) -> None:
        super().__init__(owner, TMEM_LANES * TMEM_COLUMNS * 4, log)
        self.allocations: dict[int, tuple[int, Site]] = {}
        self.is_allocated = np.zeros(TMEM_COLUMNS, np.bool_)
        self.may_allocate = True

    @property
    def cells(self) -> Array:
        """By column, then lane."""
        return self.data.view(np.uint32).reshape(*self.data.shape[:-1], TMEM_COLUMNS, TMEM_LANES)

    def place(self, offset: int) -> str:
        column, lane = divmod(offset // 4, TMEM_LANES)
        return f"lane {lane}, column {column} of the tensor memory of block {self.owner.index}"
