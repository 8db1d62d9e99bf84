"""Races in global memory between clusters.

Every access is kept, and shadow memory says which few meet another cluster's. Two such accesses are ordered if a
release that covers the first has been acquired by the thread that makes the second, or by one that it follows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tilewright.sim.batch import Array, Shared, agree
from tilewright.sim.hazards.clocks import FENCED_GLOBAL, READ
from tilewright.sim.hazards.footprints import ATOMIC, CONFLICTS, STORE, Access, overlapping_pieces
from tilewright.sim.hazards.ordering import describe, fenced_global_row
from tilewright.sim.hazards.releases import Acquisitions, Releases
from tilewright.sim.hazards.shadow import Shadow
from tilewright.sim.hazards.visits import Pattern, Visit, Visits
from tilewright.sim.lanes import Lanes
from tilewright.sim.report import Site, two_sided

_UNORDERED = (
    "blocks are unordered: give each its own elements, use atomics, or release in one and acquire in the other, "
    "as tw.arrive, tw.signal and tw.wait do"
)
_UNFENCED = (
    "fence.proxy.async.global between them, in the first block before it releases or in the second after it acquires"
)


class Buffer(Protocol):
    size: int

    def place(self, offset: int) -> str: ...

    def read(self, starts: Array, size: int) -> Array: ...


class Grid(Protocol):
    """What the clusters of a launch have in common."""

    releases: Releases

    def block_index(self, cluster: int, rank: int) -> tuple[int, int, int]: ...


class History(Shared):
    """What all clusters have done to one buffer."""

    def __init__(self, buffer: Buffer, grid: Grid) -> None:
        self._buffer, self._grid = buffer, grid
        self._patterns: dict[tuple[bytes, int], Pattern] = {}
        self._visits: dict[tuple[Site, int], Visits] = {}  # by instruction and mode
        self._shadow: Shadow | None = None  # reads cannot conflict until something writes, which most buffers never see

    def pattern_of(self, starts: Array) -> Pattern:
        offsets = starts - starts[..., :1]
        if offsets.ndim > 1 and agree(offsets):
            offsets = offsets[0]
        key = offsets.tobytes(), offsets.shape[-1]
        if key not in self._patterns:
            self._patterns[key] = Pattern(np.frombuffer(key[0], np.int64).reshape(offsets.shape))
        return self._patterns[key]

    def add(self, visit: Visit, access: Access, lanes: Lanes, acquired: Acquisitions) -> bool:
        """Checks an access against those of other clusters. Returns whether it may conflict with one of its own."""
        meets_own = False
        if self._shadow or visit.mode in (STORE, ATOMIC):
            shadow, starts = self._shadow_for(visit), visit.starts()
            meets_own, meets_foreign = shadow.meet(starts, visit.size, visit.mode, visit.clusters)
            inquiry = _Inquiry(self._buffer, self._grid, visit, access, lanes, acquired)
            if shadow.mark(starts, visit.size, visit.mode, visit.clusters) and visit.mode == STORE:
                inquiry.within_batch()
            for (site, mode), visits in self._visits.items() if meets_foreign else ():
                if mode in CONFLICTS[visit.mode]:
                    inquiry.against(site, visits)
        if not visit.is_listed:
            if (key := (visit.site, visit.mode)) not in self._visits:
                self._visits[key] = Visits()
            self._visits[key].all.append(visit)
            visit.is_listed = True
        return meets_own

    def _shadow_for(self, visit: Visit) -> Shadow:
        """It is as coarse as the accesses allow, and is made again when a finer one comes."""
        if self._shadow is None or visit.granule() < self._shadow.granule:
            earlier = [each for visits in self._visits.values() for each in visits.all]
            self._shadow = Shadow(self._buffer.size, min(each.granule() for each in (visit, *earlier)))
            for each in earlier:
                self._shadow.mark(each.starts(), each.size, each.mode, each.clusters)
        return self._shadow


class _Pieces(NamedTuple):
    """Some pieces of a visit, sorted by start."""

    starts: Array
    members: Array  # the position of each one's cluster in the batch
    pieces: Array  # and its own in that cluster

    @classmethod
    def of(cls, visit: Visit, chosen: Array | None = None) -> "_Pieces":
        starts = visit.starts().ravel()
        order = np.argsort(starts, kind="stable")
        order = order if chosen is None else order[chosen[order]]
        return cls(starts[order], *np.divmod(order, len(visit.threads)))

    def thinned(self) -> "_Pieces":
        """Nothing orders the clusters of a batch, so of those at one address the first and the last speak for all."""
        if not self.members.any():
            return self
        changes = self.starts[1:] != self.starts[:-1]
        kept = np.r_[True, changes] | np.r_[changes, True]
        return _Pieces(*(column[kept] for column in self))


@dataclass(slots=True)
class _Inquiry:
    """An access that may meet another cluster's, examined piece by piece."""

    buffer: Buffer
    grid: Grid
    visit: Visit
    access: Access
    lanes: Lanes
    acquired: Acquisitions

    def within_batch(self) -> None:
        visit, data, mine = self.visit, self.access.data, _Pieces.of(self.visit)
        clash = (np.diff(mine.starts) < visit.size) & (mine.members[1:] != mine.members[:-1])
        if data is not None:
            rows = data.array[mine.members * len(visit.threads) + mine.pieces]
            clash &= (rows[1:] != rows[:-1]).any(axis=1)
        if clash.any():
            at = int(clash.argmax())
            self._report("race", visit, mine, at, mine, at + 1)

    def against(self, site: Site, visits: Visits) -> None:
        visit, data, chosen = self.visit, self.access.data, None
        if self.access.group.findings.is_certain("race", site, visit.site):
            return
        if site is visit.site and data is not None:  # blocks may store equal bytes with one instruction
            chosen = (self.buffer.read(visit.starts().ravel(), visit.size) != data.array).any(axis=1)
            if not chosen.any():
                return
        mine = _Pieces.of(visit, chosen).thinned()
        for position in visits.overlapping(*visit.bounds()):
            old = visits.all[position]
            if len(old.clusters) == len(visit.clusters) == 1 and old.clusters[0] == visit.clusters[0]:
                continue
            theirs = _Pieces.of(old).thinned()
            first, second = overlapping_pieces(theirs.starts, old.size, mine.starts, visit.size)
            is_foreign = old.clusters[theirs.members[first]] != visit.clusters[mine.members[second]]
            if is_foreign.any() and not self._judge(old, theirs, first[is_foreign], mine, second[is_foreign]):
                return
            # A store that covers every byte of an access stands in for it from then on.
            offsets = theirs.starts[first] - mine.starts[second]
            covered = first[(offsets >= 0) & (offsets + old.size <= visit.size)]
            if visit.mode == STORE and old is not visit and len(np.unique(covered)) == len(theirs.starts):
                visits.erase(position)

    def _judge(self, old: Visit, theirs: _Pieces, first: Array, mine: _Pieces, second: Array) -> bool:
        """Whether all these pairs of pieces are synchronised."""
        agents, threads = old.agents[theirs.pieces[first]], self.visit.threads[mine.pieces[second]]

        def ordered(old_row: int, new_row: int) -> Array:
            known = np.zeros(len(agents), np.bool_)
            for mask, releases in self.acquired.known_by(self.access.group.knowledge, self.lanes, threads, new_row):
                known |= mask & self.grid.releases.cover(releases, int(old.clusters[0]), old_row, agents, old.time)
            return known

        if not (is_ordered := ordered(old.row, READ)).all():
            at = int(is_ordered.argmin())
            self._report("race", old, theirs, int(first[at]), mine, int(second[at]))
            return False
        if self.access.is_async and (fenced := fenced_global_row(old.row)) != old.row:
            is_fenced = ordered(fenced, READ) | ordered(old.row, FENCED_GLOBAL)
            if not is_fenced.all():
                at = int(is_fenced.argmin())
                self._report("proxy", old, theirs, int(first[at]), mine, int(second[at]))
        return True

    def _report(self, kind: str, old: Visit, theirs: _Pieces, first: int, mine: _Pieces, second: int) -> None:
        visit, access = self.visit, self.access
        place = self.buffer.place(int(max(theirs.starts[first], mine.starts[second])))
        block = self.grid.block_index(int(old.clusters[theirs.members[first]]), old.rank)
        what = "conflicting accesses" if kind == "race" else "generic and async accesses with no proxy fence"
        message = two_sided(
            f"two blocks make {what}, at {place}",
            f"{'written' if old.mode in (STORE, ATOMIC) else 'read'} by {old.site}, in block {block}",
            describe(access, visit.mode, int(visit.threads[mine.pieces[second]]), int(mine.members[second])),
            _UNORDERED if kind == "race" else _UNFENCED,
        )
        access.group.findings.hazard(kind, message, old.site, visit.site)
