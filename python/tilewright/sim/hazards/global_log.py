"""One batch's accesses to one global buffer."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tilewright.sim.batch import Array, PerCluster
from tilewright.sim.hazards.clocks import READ, WRITE
from tilewright.sim.hazards.footprints import (
    AS_PLAIN,
    GRID,
    Access,
    AccessLog,
    Footprint,
    Footprints,
)
from tilewright.sim.hazards.grid_races import History
from tilewright.sim.hazards.releases import Acquisitions
from tilewright.sim.hazards.visits import Visit
from tilewright.sim.lanes import Lanes


@dataclass(slots=True)
class _Entry:
    visit: Visit
    mode: int
    is_plain: bool
    access: Access


class GlobalLog:
    """Passes them to the buffer's history, and keeps a log for the checks inside a cluster once those are needed.

    Most clusters never touch a global byte twice unless both are reads, and so never pay for footprints.
    """

    def __init__(self, history: History, acquired: Acquisitions) -> None:
        self.log: AccessLog | None = None
        self._history, self._acquired = history, acquired
        self._entries: dict[Hashable, _Entry] = {}

    def add(
        self, starts: Array, size: int, mode: int, threads: Array, clusters: Array, access: Access, lanes: Lanes
    ) -> tuple[Visit, Footprint | None]:
        """The footprint, if there is one, is for the caller to record in `log`. It covers all of `clusters`."""
        pattern, bases = self._history.pattern_of(starts), np.empty(len(clusters), np.int64)
        bases[:] = starts[..., 0]
        if access.data is not None and len(clusters) > 1:
            rows = np.broadcast_to(access.data.array, (len(clusters), len(threads), size))
            access.data = PerCluster(rows.reshape(-1, size), 2)
        column = -1 if access.agents is None else int(access.agents[0])
        key = (access.site, pattern, bases.tobytes(), size, mode, int(threads[0]), lanes.bits, access.row, column)
        if (entry := self._entries.get(key)) is None:
            seen_as = mode if access.scope == GRID else AS_PLAIN.get(mode, mode)
            agents = threads if column < 0 else np.broadcast_to(column, len(threads))
            rank, row = access.group.rank, access.row
            visit = Visit(access.site, seen_as, size, pattern, bases, clusters, rank, threads, agents, row, 0)
            entry = _Entry(visit, mode, row in (READ, WRITE) and size <= 16, access)
        access.visit, entry.visit.time = entry.visit, access.time
        if self._history.add(entry.visit, access, lanes, self._acquired) and self.log is None:
            self.log = AccessLog(Footprints())
            for earlier in self._entries.values():
                self.log.latest[_footprint(self.log, earlier)] = earlier.access
        entry.access, self._entries[key] = access, entry
        return entry.visit, None if self.log is None else _footprint(self.log, entry)


def _footprint(log: AccessLog, entry: _Entry) -> Footprint:
    visit = entry.visit
    if (footprint := log.footprints.get(visit)) is None:
        threads = np.tile(visit.threads, len(visit.clusters))
        footprint = Footprint(visit.starts().ravel(), visit.size, threads, entry.mode, entry.is_plain)
        log.footprints.add(visit, footprint)
    return footprint
