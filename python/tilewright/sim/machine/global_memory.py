"""Global memory: the caller's arrays, in place, at addresses far enough apart to tell whose bounds were crossed."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.sim.batch import Array, Shared
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.windows import BUFFER_BITS, FIRST_BUFFER
from tilewright.sim.report import SimulationError

_MAX_SPAN = 1 << 40
_HOST_MARGIN = 1 << 32  # how far outside a buffer at a host address an access is still blamed on it
_NULL_PAGE = 1 << 16


def host_address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


@dataclass
class Extent:
    """Which bytes of a buffer one array owns: runs of `run` bytes, repeated along `axes` (stride, count)."""

    name: str
    origin: int
    low: int
    high: int
    run: int
    axes: list[tuple[int, int]]
    is_writable: bool

    @classmethod
    def of(cls, name: str, array: Array, buffer_start: int) -> "Extent":
        low, high = (bound - buffer_start for bound in _bounds(array))
        run = reach = array.itemsize
        axes: list[tuple[int, int]] = []
        for stride, count in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
            if stride <= run and not axes:
                run += stride * (count - 1)
            elif stride >= reach:
                axes.insert(0, (stride, count))
            else:  # interleaved axes: settle for the whole span
                run, axes = high - low, []
                break
            reach += stride * (count - 1)
        return cls(name, host_address(array) - buffer_start, low, high, run, axes, array.flags.writeable)

    def holds(self, starts: Array, size: int) -> Array:
        rest = starts - self.low
        inside: Array = (rest >= 0) & (starts + size <= self.high)
        for stride, count in self.axes:
            inside &= rest < stride * count
            rest = rest % stride
        return inside & (rest + size <= self.run)


class Buffer(Memory, Shared):
    """One stretch of host memory, shared by all the arguments that overlap in it."""

    space = "global"

    def __init__(self, number: int, arrays: list[tuple[str, Array]], stays: bool) -> None:
        """One that `stays` has the address that it has on the host."""
        self.start = min(_bounds(array)[0] for _, array in arrays)
        size = max(_bounds(array)[1] for _, array in arrays) - self.start
        if size > _MAX_SPAN:
            raise SimulationError(f"{arrays[0][0]} spans {size} bytes, over the limit of 2**40; use smaller strides")
        interface = {"data": (self.start, False), "shape": (size,), "typestr": "|u1", "version": 3}
        owner = SimpleNamespace(__array_interface__=interface, keeps_alive=arrays)
        super().__init__(np.asarray(owner) if size else np.zeros(0, np.uint8))
        if stays:
            self.address = self.start
            self.window = max(self.start - _HOST_MARGIN, _NULL_PAGE), self.start + size + _HOST_MARGIN
        else:  # mid-window, so that a negative offset still points at its owner; aligned as on the host
            self.address = (number << BUFFER_BITS) + (1 << BUFFER_BITS - 1) + self.start % 16
            self.window = number << BUFFER_BITS, number + 1 << BUFFER_BITS
        self.extents = [Extent.of(name, array, self.start) for name, array in arrays]
        self.is_writable = any(extent.is_writable for extent in self.extents)
        self._is_dense = any(not e.axes and e.high - e.low == size and e.is_writable for e in self.extents)

    def outside(self, starts: Array, size: int, writes: bool) -> int | None:
        """The first piece that no array lets this access touch, if there is one, counting through all the rows."""
        starts = starts.ravel()
        if self._is_dense and starts.min() >= 0 and starts.max() + size <= self.size:
            return None
        inside = np.zeros(len(starts), np.bool_)
        for extent in self.extents:
            if extent.is_writable or not writes:
                inside |= extent.holds(starts, size)
        return None if inside.all() else int(inside.argmin())

    def explain_outside(self, offset: int, size: int) -> str:
        if any(extent.holds(np.array([offset]), size)[0] for extent in self.extents):
            return f"{self.place(offset)}, which is read-only"
        extent = self._nearest(offset)
        if extent.low <= offset and offset + size <= extent.high:
            return f"{self.place(offset)}, in a gap between the elements of that view"
        return f"{self.place(offset)}, which ends at byte {extent.high - extent.origin}"

    def place(self, offset: int) -> str:
        extent = self._nearest(offset)
        return f"byte {offset - extent.origin} of {extent.name}"

    def _nearest(self, offset: int) -> Extent:
        piece = np.array([offset])
        return min(self.extents, key=lambda e: (not e.holds(piece, 1)[0], max(e.low - offset, offset - e.high)))


class GlobalMemory:
    """Gives every array of a launch a device address. Those named in `staying` keep their host addresses."""

    def __init__(self, arrays: list[tuple[str, Array]], staying: Collection[str] = ()) -> None:
        overlapping: list[list[tuple[str, Array]]] = []
        reach = -1
        for name, array in sorted((entry for entry in arrays if entry[1].size), key=lambda entry: _bounds(entry[1])):
            low, high = _bounds(array)
            if low >= reach:
                overlapping.append([])
            overlapping[-1].append((name, array))
            reach = max(reach, high)
        overlapping += [[entry] for entry in arrays if not entry[1].size]
        order = {name: position for position, (name, _) in enumerate(arrays)}
        overlapping.sort(key=lambda entries: min(order[name] for name, _ in entries))
        self.buffers = {
            number: Buffer(number, entries, entries[0][0] in staying)
            for number, entries in enumerate(overlapping, FIRST_BUFFER)
        }
        self.addresses = {e.name: buffer.address + e.origin for buffer in self.buffers.values() for e in buffer.extents}
        self._divide_addresses()

    def buffer_at(self, address: int) -> Buffer | None:
        return self._owners[bisect_right(self._edges, address)]

    def is_one_window(self, low: int, high: int) -> bool:
        return bisect_right(self._edges, low) == bisect_right(self._edges, high)

    def windows_of(self, addresses: Array) -> Array:
        """Numbers that are equal where addresses point at the same buffer."""
        return np.searchsorted(self._edge_array, addresses, side="right")

    def _divide_addresses(self) -> None:
        """Cuts the addresses into windows, each with one buffer or none. Close neighbours halve the gap."""
        self._edges: list[int] = []
        self._owners: list[Buffer | None] = [None]
        end = 0
        for buffer in sorted(self.buffers.values(), key=lambda each: each.address):
            low, high = buffer.window
            if self._edges and low < self._edges[-1]:
                self._edges[-1] = low = (end + buffer.address + 1) // 2
            self._edges += low, high
            self._owners += buffer, None
            end = buffer.address + buffer.size
        self._edge_array = np.array(self._edges, np.int64)


def _bounds(array: Array) -> tuple[int, int]:
    return byte_bounds(array) if array.size else (host_address(array), host_address(array))
