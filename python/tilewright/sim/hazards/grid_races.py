"""Races in global memory between clusters.

Clusters run one after another, and a finished one leaves only a mark per byte: who last wrote it and who last read it.
Two clusters are ordered if the first published the access by a release and the second has acquired from it.
"""

import mmap
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilewright.sim.hazards.clocks import READ
from tilewright.sim.hazards.footprints import ATOMIC, CONFLICTS, STORE, Access, Footprint
from tilewright.sim.hazards.ordering import describe
from tilewright.sim.lanes import Array, Lanes
from tilewright.sim.machine.memory import byte_windows
from tilewright.sim.report import Site, two_sided

if TYPE_CHECKING:
    from tilewright.sim.machine.global_memory import Buffer

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


@dataclass(frozen=True)
class _Mark:
    cluster: int
    site: Site
    mode: int
    is_published: bool
    block: tuple[int, int, int]


class History:
    """What earlier clusters did to one buffer."""

    def __init__(self, buffer: "Buffer") -> None:
        self.publishers = 0  # a bit for each cluster that an acquire on this buffer synchronises with
        self._buffer = buffer
        self._numbers: dict[_Mark, int] = {}
        self._marks: list[_Mark] = []
        self._last: dict[bool, Array] = {}  # by whether it is of writes

    def add(self, footprint: Footprint, access: Access, is_published: bool) -> None:
        group = access.group
        if group.cluster.is_last or group.cluster.is_replay:
            return
        mark = _Mark(group.cluster.number, access.site, footprint.mode, is_published, group.block.index)
        if mark not in self._numbers:
            self._marks.append(mark)
            self._numbers[mark] = len(self._marks)
        writes = footprint.mode in (STORE, ATOMIC)
        if writes not in self._last:
            self._last[writes] = _untouched_zeros(len(self._buffer.data))
        window = byte_windows(self._last[writes], 4 * footprint.size, 4)
        window[footprint.starts] = np.full(footprint.size, self._numbers[mark], np.int32).view(window.dtype)

    def check(self, footprint: Footprint, access: Access, lanes: Lanes) -> None:
        for writes, last in self._last.items():
            if not writes and footprint.mode not in (STORE, ATOMIC):
                continue
            numbers = byte_windows(last, 4 * footprint.size, 4)[footprint.starts].view(np.int32)
            if numbers.any():
                for number in np.unique(numbers[numbers > 0]).tolist():
                    pieces = np.flatnonzero((numbers == number).reshape(-1, footprint.size).any(axis=1))
                    self._judge(self._marks[number - 1], footprint, access, lanes, pieces)

    def _judge(self, mark: _Mark, footprint: Footprint, access: Access, lanes: Lanes, pieces: Array) -> None:
        group = access.group
        cluster = group.cluster
        if mark.cluster == cluster.number or mark.mode not in CONFLICTS[footprint.mode]:
            return
        if mark.site is access.site and access.data is not None:
            stored = self._buffer.read(footprint.starts[pieces], footprint.size)
            if np.array_equal(stored, access.data[pieces]):
                return
        if mark.is_published:
            threads, floor = footprint.threads[pieces], group.knowledge.views.floor(lanes.bits)
            for (acquirers, publishers), time in cluster.acquisitions.items():
                if publishers >> mark.cluster & 1:
                    columns = np.array(acquirers)
                    if floor[READ, columns].max() >= time or np.isin(threads, columns).all():
                        return
        piece = int(pieces[0])
        message = two_sided(
            f"two blocks make conflicting accesses, at {self._buffer.place(int(footprint.starts[piece]))}",
            f"{'written' if mark.mode in (STORE, ATOMIC) else 'read'} by {mark.site}, in block {mark.block}",
            describe(footprint, access, piece),
            "blocks are unordered: give each its own elements, use atomics, or release in one and acquire in the other",
        )
        cluster.findings.hazard("race", message, mark.site, access.site)


def _untouched_zeros(count: int) -> Array:
    """Zeros that take memory only where they are written, however vast the buffer's strides."""
    if sys.platform == "win32":
        return np.zeros(count, np.int32)
    return np.frombuffer(mmap.mmap(-1, 4 * count, flags=mmap.MAP_PRIVATE | mmap.MAP_ANON | _NO_RESERVE), np.int32)
