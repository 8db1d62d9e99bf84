"""Finds which accesses to one memory touch the same bytes.

Loops repeat a few address patterns, so the unit of bookkeeping is the pattern and not the byte. A footprint is
compared with the others once, bit-exactly, when it first appears. After that an access costs one look at each of its
rivals' latest use.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tilewright.sim.batch import Array, PerCluster, Shared
from tilewright.sim.hazards.parties import Actor
from tilewright.sim.hazards.visits import Visit
from tilewright.sim.report import Site

LOAD, STORE, ATOMIC_LOAD, ATOMIC = range(4)
CONFLICTS = {
    LOAD: (STORE, ATOMIC),
    STORE: (LOAD, STORE, ATOMIC_LOAD, ATOMIC),
    ATOMIC_LOAD: (STORE,),
    ATOMIC: (LOAD, STORE),
}
AS_PLAIN = {ATOMIC: STORE, ATOMIC_LOAD: LOAD}  # what a strong access is to threads outside its scope
BLOCK, CLUSTER, GRID = range(3)  # scopes
_PAGE_BITS = 11
_PAGE = 1 << _PAGE_BITS
_FIRST_CAPACITY = 1 << 17
_MANY_RIVALS = 32


@dataclass(eq=False, slots=True)
class Access:
    """One execution of an instruction on one footprint. It is complete where `clock[row, agents] >= time`."""

    site: Site
    group: Actor
    row: int
    time: int
    is_async: bool = False  # in the async proxy
    is_collective: bool = False  # made by its warp or warpgroup as a whole
    agents: Array | None = None  # the footprint's threads, unless given
    data: PerCluster | None = None  # the bytes of a generic store, a row per piece
    pipeline: Hashable = None  # tcgen05 operations with equal values here run in order
    is_followed: bool = False  # by a tcgen05 operation that runs in order after it
    cleared_by: Array | None = None  # the last clock seen to cover it, and in which row
    cleared_row: int = -1
    scope: int | None = None  # of a strong access
    visit: Visit | None = None  # its record, if it is to global memory

    def complete(self, time: int) -> None:
        """Sets the time of an access that has only now landed."""
        self.time = time
        if self.visit:
            self.visit.time = time


class Footprint(Shared):
    """Pieces of `size` bytes at `starts`, each accessed by the matching one of `threads`."""

    __slots__ = ("is_plain", "mode", "overlaps_itself", "pages", "rivals", "size", "starts", "threads")

    def __init__(self, starts: Array, size: int, threads: Array, mode: int, is_plain: bool = False) -> None:
        self.starts, self.size, self.threads, self.mode = starts, size, threads, mode
        self.is_plain = is_plain  # a generic access that is complete at once, with pieces aligned to their size
        self.rivals: list[Overlap] = []
        self.pages: dict[int, int] = {}
        self.overlaps_itself = False

    def touches(self, start: int, size: int) -> bool:
        return bool(((self.starts < start + size) & (self.starts + self.size > start)).any())

    def map_pages(self) -> None:
        """Fills `pages` with a bit for every byte touched."""
        starts = np.sort(self.starts)
        gaps = starts[1:] - starts[:-1]
        self.overlaps_itself = bool((gaps < self.size).any())
        breaks = np.flatnonzero(gaps > self.size)
        lows = [int(starts[0]), *starts[breaks + 1].tolist()]
        highs = [*(starts[breaks] + self.size).tolist(), int(starts[-1]) + self.size]
        pages = self.pages
        for low, high in zip(lows, highs, strict=True):
            while low < high:
                page, offset = low >> _PAGE_BITS, low & (_PAGE - 1)
                length = min(high - low, _PAGE - offset)
                pages[page] = pages.get(page, 0) | ((1 << length) - 1) << offset
                low += length


class Overlap(Shared):
    """How a footprint meets a conflicting one, `other`."""

    __slots__ = ("_pieces", "erases", "is_private", "other")

    def __init__(self, mine: Footprint, other: Footprint) -> None:
        self.other = other
        # A store that covers every byte of an access stands in for it from then on.
        self.erases = mine.mode == STORE and all(
            not bits & ~mine.pages.get(page, 0) for page, bits in other.pages.items()
        )
        self.is_private = False  # known once `pieces` has run: threads only ever meet their own accesses
        self._pieces: tuple[Array, Array] | None = None

    def pieces(self, mine: Footprint) -> tuple[Array, Array]:
        """The indices (into the other footprint, into this one) of every two pieces that share a byte."""
        if self._pieces is None:
            other = self.other
            old, new = self._pieces = overlapping_pieces(other.starts, other.size, mine.starts, mine.size)
            self.is_private = bool((other.threads[old] == mine.threads[new]).all())
        return self._pieces


def overlapping_pieces(first: Array, first_size: int, second: Array, second_size: int) -> tuple[Array, Array]:
    """The indices, into two arrays of starts, of every two pieces that share a byte."""
    order = np.argsort(first, kind="stable")
    starts = first[order]
    low = np.searchsorted(starts, second - first_size, side="right")
    counts = np.searchsorted(starts, second + second_size, side="left") - low
    repeated = np.repeat(np.arange(len(counts)), counts)
    return order[np.arange(len(repeated)) + np.repeat(low - (np.cumsum(counts) - counts), counts)], repeated


class _Index:
    """Footprints by the pages that they touch and their mode."""

    def __init__(self) -> None:
        self.members: list[Footprint] = []
        self._users: dict[tuple[int, int], list[tuple[int, Footprint]]] = {}
        self._used: dict[tuple[int, int], int] = {}

    def add(self, footprint: Footprint) -> None:
        self.members.append(footprint)
        for page, bits in footprint.pages.items():
            key = (page, footprint.mode)
            self._used[key] = self._used.get(key, 0) | bits
            self._users.setdefault(key, []).append((bits, footprint))

    def rivals_of(self, footprint: Footprint) -> dict[Footprint, None]:
        rivals: dict[Footprint, None] = {}
        for page, bits in footprint.pages.items() if self.members else ():
            for mode in CONFLICTS[footprint.mode]:
                if bits & self._used.get((page, mode), 0):
                    rivals.update((other, None) for theirs, other in self._users[page, mode] if theirs & bits)
        return rivals


class _Family(_Index):
    """Footprints that agree on which thread owns each element, so that no two of them can race.

    Tables that each thread indexes by its data make ever-new footprints, all overlapping. Kept here, they are never
    compared with one another.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size
        self._owners: dict[int, int] = {}

    def admits(self, footprint: Footprint) -> bool:
        if not footprint.is_plain or footprint.size != self._size:
            return False
        threads = footprint.threads.tolist()
        return list(map(self._owners.setdefault, footprint.starts.tolist(), threads)) == threads


class Footprints(Shared):
    """The footprints seen in one memory, each linked to its rivals. Several blocks' logs may use them."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, Footprint] = {}
        self.get = self.by_key.get
        self._weight, self._capacity = 0, _FIRST_CAPACITY
        self._is_written = False
        self._index, self._family = _Index(), _Family(0)

    @property
    def is_full(self) -> bool:
        return self._weight > self._capacity

    def add(self, key: Hashable, footprint: Footprint) -> Footprint:
        if not self._is_written and footprint.mode in (STORE, ATOMIC):
            # Reads cannot conflict until something writes.
            self._is_written = True
            for earlier in self.by_key.values():
                self._link(earlier)
        self.by_key[key] = footprint
        self._weight += 8
        if self._is_written:
            self._link(footprint)
        return footprint

    def leave_room(self) -> None:
        self._capacity = max(_FIRST_CAPACITY, 4 * self._weight)

    def _link(self, footprint: Footprint) -> None:
        if not footprint.pages:
            footprint.map_pages()
        rivals = self._index.rivals_of(footprint)
        if self._family.admits(footprint):
            self._family.add(footprint)
        else:
            rivals |= self._family.rivals_of(footprint)
            self._index.add(footprint)
            if len(rivals) > _MANY_RIVALS and footprint.is_plain:
                for member in self._family.members:
                    self._index.add(member)
                self._family = _Family(footprint.size)
        for other in rivals:
            footprint.rivals.append(Overlap(footprint, other))
            other.rivals.append(Overlap(other, footprint))
        if footprint.mode == STORE:
            footprint.rivals.append(Overlap(footprint, footprint))
        self._weight += len(rivals)


class AccessLog:
    """The latest access through each footprint of one memory."""

    def __init__(self, footprints: Footprints) -> None:
        self.footprints = footprints
        self.latest: dict[Footprint, Access] = {}

    def compact(self) -> None:
        """Drops the footprints that have no access, so that ever-new addresses cost linear time."""
        old, latest = self.footprints, self.latest
        self.footprints, self.latest = Footprints(), {}
        for key, footprint in old.by_key.items():
            if access := latest.get(footprint):
                fresh = Footprint(
                    footprint.starts, footprint.size, footprint.threads, footprint.mode, footprint.is_plain
                )
                fresh.pages, fresh.overlaps_itself = footprint.pages, footprint.overlaps_itself
                self.latest[self.footprints.add(key, fresh)] = access
        self.footprints.leave_room()
