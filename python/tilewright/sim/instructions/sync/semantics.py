"""Synchronisation through memory: strong loads, stores and atomics, with their release and acquire semantics."""

from typing import NamedTuple

from tilewright.sim.batch import Array, Shared
from tilewright.sim.hazards.clocks import ORDER, join
from tilewright.sim.instructions.decoder import SCOPES, Decoder
from tilewright.sim.lanes import Lanes, lanes_of
from tilewright.sim.machine.addressing import Target
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.state import Cluster, Warpgroup


def _released(cluster: Cluster) -> dict[Memory, dict[int | None, Array]]:
    """The clocks released at each address. A release at several addresses at once is filed under None."""
    return {}


class _Observation(NamedTuple):
    """What some relaxed reads have seen, which a later fence acquires."""

    clock: Array | None
    releases: int  # those of other clusters
    time: int


class _Fences:
    """A cluster's memory fences, and the relaxed reads that await one.

    A fence serves its own thread's flags. Sequentially consistent ones are also ordered among themselves, so they
    serve the flags of every thread that a barrier links them to.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.observed: dict[tuple[Warpgroup, Lanes], _Observation] = {}
        self.sequential: dict[tuple[Warpgroup, Lanes, bool], tuple[Array, int]] = {}  # the bool: it reaches the grid
        self.reached_grid = dict.fromkeys(cluster.groups, 0)  # the lanes that have made such a fence of any kind

    def preceding(self, group: Warpgroup, lanes: Lanes) -> list[tuple[Array, bool]]:
        """What a relaxed write by these lanes releases, each with whether it reaches the grid."""
        knowledge = group.knowledge
        known = knowledge.views.floor(lanes.bits)[ORDER]
        found = [
            (clock, reaches_grid)
            for (other, fencers, reaches_grid), (clock, time) in self.sequential.items()
            if known[fencers.pick(other.threads)].min() >= time
        ]
        if knowledge.has_fenced(lanes):
            found.append(
                (knowledge.release_relaxed(lanes, group.cluster.tick()), bool(self.reached_grid[group] & lanes.bits))
            )
        return found


class Semantics(Shared):
    """The memory-ordering modifiers of one instruction."""

    def __init__(self, ins: Decoder, default: str) -> None:
        ins.flag("mmio")
        order = ins.take("weak", "volatile", "relaxed", "acquire", "release", "acq_rel") or default
        self.is_strong = order != "weak"
        self.acquires, self.releases = order in ("acquire", "acq_rel"), order in ("release", "acq_rel")
        self.reaches_grid = ins.take(*SCOPES) not in ("cta", "cluster")

    def after_write(self, group: Warpgroup, target: Target, size: int, is_update: bool) -> None:
        lanes, memory, starts = target
        cluster = group.cluster
        if not _may_be_a_flag(cluster, memory):
            return
        if self.releases:
            released = [(group.knowledge.release(lanes, cluster.tick()), True)]
        else:
            released = cluster.state(_Fences).preceding(group, lanes)
        if released:
            flags, key = cluster.state(_released).setdefault(memory, {}), _single_address(starts)
            flags[key] = join([flags.get(key, cluster.zero), *(clock for clock, _ in released)])
        if isinstance(memory, Buffer) and self.reaches_grid:
            grid, carried = cluster.launch.releases, 0
            if public := [clock for clock, reaches_grid in released if reaches_grid]:
                clock = join(public)
                carried = grid.add(cluster.number, clock) | cluster.acquisitions.known_in(clock)
            grid.write_flags(_words(memory, starts, size), cluster.number, carried, is_update)

    def after_read(self, group: Warpgroup, target: Target, size: int) -> None:
        lanes, memory, starts = target
        cluster, releases = group.cluster, 0
        if not _may_be_a_flag(cluster, memory):
            return
        flags = cluster.state(_released).get(memory, {})
        clocks = [flags[key] for key in (None, *set(starts.tolist())) if key in flags] if flags else []
        if isinstance(memory, Buffer) and self.reaches_grid:
            releases = cluster.launch.releases.read_flags(_words(memory, starts, size))
        if not (clocks or releases):
            return
        if self.acquires:
            return _acquire(group, lanes, join(clocks) if clocks else None, releases)
        observed = cluster.state(_Fences).observed
        earlier, others, _ = observed.get((group, lanes), (None, 0, 0))
        clocks += [] if earlier is None else [earlier]
        observed[group, lanes] = _Observation(join(clocks) if clocks else None, releases | others, cluster.tick())


def _may_be_a_flag(cluster: Cluster, memory: Memory) -> bool:
    """A kernel that ignores all that it finds in global memory by strong reads learns nothing from them."""
    return cluster.wave.is_checked and (cluster.program.synchronises_clusters or not isinstance(memory, Buffer))


def _words(buffer: Buffer, starts: Array, size: int) -> list[int]:
    return [(buffer.address + start + byte) >> 2 for start in set(starts.tolist()) for byte in range(0, size, 4)]


def acquire_at_fence(group: Warpgroup, is_sequential: bool, reaches_grid: bool) -> None:
    fences: _Fences = group.cluster.state(_Fences)
    for (reader, readers), (clock, releases, time) in fences.observed.items():
        bits = readers.bits & group.lanes.bits if reader is group else 0
        for owners, view in group.knowledge.views.restricted(group.lanes.bits) if is_sequential else ():
            bits |= owners if view[ORDER, readers.pick(reader.threads)].max() >= time else 0
        if bits:
            _acquire(group, lanes_of(bits), clock, releases if reaches_grid else 0)


def release_at_fence(group: Warpgroup, is_sequential: bool, reaches_grid: bool) -> None:
    fences: _Fences = group.cluster.state(_Fences)
    lanes, now = group.lanes, group.cluster.tick()
    group.knowledge.memory_fence(lanes, now)
    fences.reached_grid[group] |= lanes.bits if reaches_grid else 0
    if is_sequential:
        fences.sequential[group, lanes, reaches_grid] = group.knowledge.release(lanes, now), now


def _acquire(group: Warpgroup, lanes: Lanes, clock: Array | None, releases: int) -> None:
    if clock is not None:
        group.knowledge.acquire(lanes, clock)
    if releases:
        group.cluster.acquisitions.add(lanes.pick(group.threads), releases, group.cluster.tick())


def _single_address(starts: Array) -> int | None:
    return int(starts[0]) if (starts == starts[0]).all() else None
