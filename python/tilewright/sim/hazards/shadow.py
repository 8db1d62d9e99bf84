"""Shadow memory for one global buffer: which cluster has accessed each part of it, and how.

It only says whether an access meets an earlier one that it conflicts with. Few do, and those are then looked into.
"""

import mmap
import sys
from typing import NamedTuple

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards.footprints import CONFLICTS

_SEVERAL = -1  # other cells hold a cluster's number plus one, or zero
_CELL = np.dtype(np.int32)
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_SMALL = 1 << 18  # cells that cost less to clear than to map


class Meeting(NamedTuple):
    own: bool  # the same cluster may have made a conflicting access
    foreign: bool  # another cluster may have


class Shadow:
    """A cell for every `granule` bytes, which must divide the start and the size of every access."""

    def __init__(self, size: int, granule: int) -> None:
        self.granule = granule
        self._count, self._shift = -(-size // granule), granule.bit_length() - 1
        self._planes: dict[int, Array] = {}  # by mode

    def meet(self, starts: Array, size: int, mode: int, clusters: Array) -> Meeting:
        """`starts` has a row for each of `clusters`, here and in `mark`."""
        own = foreign = False
        for rival in CONFLICTS[mode]:
            if rival in self._planes:
                found = self._window(rival, size)[starts >> self._shift].view(_CELL)
                if found.any():
                    is_own = found == clusters[:, None] + 1
                    own = own or bool(is_own.any() or (found == _SEVERAL).any())
                    foreign = foreign or bool(np.count_nonzero(found) > np.count_nonzero(is_own))
        return Meeting(own, foreign)

    def mark(self, starts: Array, size: int, mode: int, clusters: Array) -> bool:
        """Returns whether two of these clusters may share a byte."""
        if mode not in self._planes:
            self._planes[mode] = _untouched_zeros(self._count)
        window, cells = self._window(mode, size), np.ascontiguousarray(starts >> self._shift)
        found, names = window[cells].view(_CELL), clusters[:, None] + 1
        marks = np.empty_like(found)
        marks[:] = names
        if is_revisited := found.any():
            marks[(found != 0) & (found != names)] = _SEVERAL
        window[cells] = marks.view(window.dtype)
        if len(clusters) == 1:
            return False
        if (is_overwritten := window[cells].view(_CELL) != marks).any():
            each_cell = (cells[..., None] + np.arange(size >> self._shift)).reshape(marks.shape)
            self._planes[mode][each_cell[is_overwritten]] = _SEVERAL
            return True
        return bool(is_revisited)

    def _window(self, mode: int, size: int) -> Array:
        """A view whose item i is the cells of `size` bytes from cell i on."""
        plane, span = self._planes[mode], size >> self._shift
        if span == 1:
            return plane
        return np.ndarray((len(plane) - span + 1,), f"V{span * _CELL.itemsize}", plane.data, strides=(_CELL.itemsize,))


def _untouched_zeros(count: int) -> Array:
    """Zeros that take memory only where they are written, however vast the buffer's strides."""
    if count <= _SMALL or sys.platform == "win32":
        return np.zeros(count, _CELL)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | _NO_RESERVE
    return np.frombuffer(mmap.mmap(-1, count * _CELL.itemsize, flags=flags), _CELL)
