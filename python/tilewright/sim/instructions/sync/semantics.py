"""Synchronisation through memory: strong loads, stores and atomics, with their release and acquire semantics."""

from typing import NamedTuple

from tilewright.sim.hazards.clocks import ORDER, join
from tilewright.sim.instructions.decoder import SCOPES, Decoder
from tilewright.sim.lanes import Array, Lanes, lanes_of
from tilewright.sim.machine.addressing import Target
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.state import Cluster, Wait, Warpgroup
from tilewright.sim.report import Site

_POLLS_BEFORE_YIELDING = 3


def _released(cluster: Cluster) -> dict[Memory, dict[int | None, Array]]:
    """The clocks released at each address. A release at several addresses at once is filed under None."""
    return {}


class _Observation(NamedTuple):
    """What some relaxed reads have seen, which a later fence acquires."""

    clock: Array | None
    publishers: int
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


def _polls(group: Warpgroup) -> dict[Site, tuple[bytes, int]]:
    return {}


class Semantics:
    """The memory-ordering modifiers of one instruction."""

    def __init__(self, ins: Decoder, default: str) -> None:
        ins.flag("mmio")
        order = ins.take("weak", "volatile", "relaxed", "acquire", "release", "acq_rel") or default
        self.is_strong = order != "weak"
        self.acquires, self.releases = order in ("acquire", "acq_rel"), order in ("release", "acq_rel")
        self.reaches_grid = ins.take(*SCOPES) not in ("cta", "cluster")
        self.site = ins.site

    def after_write(self, group: Warpgroup, target: Target) -> None:
        lanes, memory, starts = target
        cluster = group.cluster
        if self.releases:
            released = [(group.knowledge.release(lanes, cluster.tick()), True)]
        elif not (released := cluster.state(_Fences).preceding(group, lanes)):
            return
        flags, key = cluster.state(_released).setdefault(memory, {}), _single_address(starts)
        flags[key] = join([flags.get(key, cluster.zero), *(clock for clock, _ in released)])
        public = [clock for clock, reaches_grid in released if reaches_grid]
        if public and isinstance(memory, Buffer) and self.reaches_grid:
            cluster.published = join([cluster.published, *public])
            memory.history.publishers |= 1 << cluster.number
            for _, publishers in cluster.acquisitions:
                memory.history.publishers |= publishers

    def after_read(self, group: Warpgroup, target: Target) -> None:
        lanes, memory, starts = target
        flags = group.cluster.state(_released).get(memory, {})
        clocks = [flags[key] for key in (None, *set(starts.tolist())) if key in flags] if flags else []
        publishers = memory.history.publishers if isinstance(memory, Buffer) and self.reaches_grid else 0
        if not (clocks or publishers):
            return
        if self.acquires:
            return _acquire(group, lanes, join(clocks) if clocks else None, publishers)
        observed = group.cluster.state(_Fences).observed
        earlier, others, _ = observed.get((group, lanes), (None, 0, 0))
        clocks += [] if earlier is None else [earlier]
        observed[group, lanes] = _Observation(
            join(clocks) if clocks else None, publishers | others, group.cluster.tick()
        )

    def yield_if_polling(self, group: Warpgroup, targets: list[Target], rows: Array) -> None:
        """Lanes that keep reading the same values are spinning: lets everything else run until memory changes."""
        polls, launch = group.state(_polls), group.cluster.launch
        seen = targets[0].starts.tobytes() + rows.tobytes()
        previous, repeats = polls.get(self.site, (b"", 0))
        polls[self.site] = seen, repeats + 1 if seen == previous else 0
        if seen == previous and repeats >= _POLLS_BEFORE_YIELDING:
            changes, place = launch.changes, f"a new value at {targets[0].memory.place(int(targets[0].starts[0]))}"
            wait = Wait(self.site, lambda: launch.changes != changes, lambda group: None, lambda: place)
            wait.may_time_out = wait.is_poll = True
            group.suspend(group.lanes, wait)


def acquire_at_fence(group: Warpgroup, is_sequential: bool, reaches_grid: bool) -> None:
    fences: _Fences = group.cluster.state(_Fences)
    for (reader, readers), (clock, publishers, time) in fences.observed.items():
        bits = readers.bits & group.lanes.bits if reader is group else 0
        for owners, view in group.knowledge.views.restricted(group.lanes.bits) if is_sequential else ():
            bits |= owners if view[ORDER, readers.pick(reader.threads)].max() >= time else 0
        if bits:
            _acquire(group, lanes_of(bits), clock, publishers if reaches_grid else 0)


def release_at_fence(group: Warpgroup, is_sequential: bool, reaches_grid: bool) -> None:
    fences: _Fences = group.cluster.state(_Fences)
    lanes, now = group.lanes, group.cluster.tick()
    group.knowledge.memory_fence(lanes, now)
    fences.reached_grid[group] |= lanes.bits if reaches_grid else 0
    if is_sequential:
        fences.sequential[group, lanes, reaches_grid] = group.knowledge.release(lanes, now), now


def _acquire(group: Warpgroup, lanes: Lanes, clock: Array | None, publishers: int) -> None:
    if clock is not None:
        group.knowledge.acquire(lanes, clock)
    if publishers:
        key = tuple(lanes.pick(group.threads).tolist()), publishers
        group.cluster.acquisitions.setdefault(key, group.cluster.tick())


def _single_address(starts: Array) -> int | None:
    return int(starts[0]) if (starts == starts[0]).all() else None
