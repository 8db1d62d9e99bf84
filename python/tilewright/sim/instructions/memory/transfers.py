"""How a bulk copy completes: on an mbarrier when it writes shared memory, in a bulk group when it writes global."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilewright.sim.batch import Array, PerCluster
from tilewright.sim.hazards.clocks import BULK_READ, BULK_WRITE, NEVER
from tilewright.sim.hazards.footprints import ATOMIC, GRID, LOAD, STORE, Access
from tilewright.sim.instructions.memory.atomics import apply
from tilewright.sim.instructions.sync.commit_groups import CommitGroups, Deferred
from tilewright.sim.instructions.sync.mbarriers import use
from tilewright.sim.lanes import ALL, Lanes
from tilewright.sim.machine.addressing import Target, commit, touch
from tilewright.sim.machine.mbarrier import MBarrier
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.state import Block, Signal, Warpgroup
from tilewright.sim.report import Site

BULK_SPACES = ("global", "shared::cta", "shared::cluster")
ON_MBARRIER = "mbarrier::complete_tx::bytes"


class Region:
    """Equal pieces of one memory, in the order in which a copy moves them."""

    def __init__(self, memory: Memory, starts: Array, size: int, align: int = 16) -> None:
        self.memory, self.size, self.align, self._starts = memory, size, align, PerCluster(starts, 1)

    @property
    def starts(self) -> Array:
        return self._starts.array

    def read(self) -> Array:
        return self.memory.read(self.starts, self.size)


class BulkGroups:
    def __init__(self, group: Warpgroup) -> None:
        self.read_groups, self.write_groups = CommitGroups(), CommitGroups()
        self.reads, self.writes = Deferred(), Deferred()
        self._group = group
        group.on_exit.append(self._finish)

    def commit(self) -> None:
        self.read_groups.commit(self._group)
        self.write_groups.commit(self._group)

    def wait(self, newest: int, only_reads: bool) -> None:
        self._complete(self.read_groups, newest, BULK_READ, self.reads)
        if not only_reads:
            self._complete(self.write_groups, newest, BULK_WRITE, self.writes)

    def _complete(self, groups: CommitGroups, newest: int, row: int, effects: Deferred) -> None:
        for bits, time in groups.wait(self._group, newest, row):
            effects.perform(bits, time)

    def _finish(self) -> None:
        if not self._group.live:
            self.reads.perform(ALL, NEVER)
            self.writes.perform(ALL, NEVER)


@dataclass(frozen=True)
class Transfer:
    """One thread's execution of a bulk copy. `reduction` is the operation and type of a `cp.reduce`."""

    group: Warpgroup
    site: Site
    lane: Lanes
    reduction: tuple[str, str] | None = None
    is_async: bool = True

    def to_shared(
        self, source: Region | None, fetch: Callable[[], Array], deliveries: list[tuple[Region, Block, int]]
    ) -> None:
        """Starts a copy into each region, which then signals the mbarrier at the block and offset beside it."""
        for region, block, offset in sorted(deliveries, key=lambda delivery: delivery[1] is not self.group.block):
            barrier = use(self.group, self.site, self.lane, block, offset)
            self._deliver(source, fetch, region, barrier)
            source = None

    def to_global(self, source: Region, arrange: Callable[[Array], Array], destination: Region | None) -> None:
        group, now = self.group, self.group.cluster.tick()
        bulk = group.state(BulkGroups)
        self._log(source, LOAD, BULK_READ, now)
        if destination is not None:
            self._log(destination, ATOMIC if self.reduction else STORE, BULK_WRITE, now)
            held: list[PerCluster] = []
            bulk.reads.add(self.lane, now, lambda lanes: held.append(PerCluster(source.read(), 2)))
            bulk.writes.add(self.lane, now, lambda lanes: self._write(destination, arrange(held[0].array)))

    def _deliver(self, source: Region | None, fetch: Callable[[], Array], region: Region, barrier: MBarrier) -> None:
        group, cluster, agents = self.group, self.group.cluster, np.array([barrier.column])
        accesses = [self._log(region, ATOMIC if self.reduction else STORE, barrier.row, NEVER, agents)]
        if source is not None:
            accesses.append(self._log(source, LOAD, barrier.row, NEVER, agents))
        clock = group.knowledge.release_async(self.lane, cluster.tick())

        def land() -> None:
            self._write(region, fetch())
            for access in accesses:
                access.complete(cluster.tick())
            barrier.gather(clock, group.block)
            barrier.expect(self.site, -len(region.starts) * region.size)

        cluster.signals.append(Signal(self.site, barrier, land))

    def _log(self, region: Region, mode: int, row: int, time: int, agents: Array | None = None) -> Access:
        access = Access(self.site, self.group, row, time, is_async=self.is_async, agents=agents)
        access.scope = GRID if mode == ATOMIC else None
        touch(self.group, Target(self.lane, region.memory, region.starts), region.size, mode, access, region.align)
        return access

    def _write(self, region: Region, data: Array) -> None:
        group, memory, starts, size = self.group, region.memory, region.starts, region.size
        rows = np.ascontiguousarray(data).reshape(-1, starts.shape[-1], size)
        rows = rows if len(rows) > 1 else rows[0]
        if not self.reduction:
            commit(group, self.site, memory, starts, rows)
        elif memory.space == "global":  # the clusters of a batch may add to one place, so they take turns
            shape = (len(group.cluster.numbers), starts.shape[-1])
            for at, added in zip(np.broadcast_to(starts, shape), np.broadcast_to(rows, (*shape, size)), strict=True):
                commit(group, self.site, memory, at, apply(*self.reduction, True, memory.read(at, size), added))
        else:
            memory.write(starts, apply(*self.reduction, True, region.read(), rows))
        group.cluster.made_progress()
