"""Synchronisation through memory: strong loads, stores and atomics, with their release and acquire semantics."""

import numpy as np

from tilewright.sim.addressing import Target
from tilewright.sim.clocks import join
from tilewright.sim.decoder import SCOPES, Decoder
from tilewright.sim.global_memory import Buffer
from tilewright.sim.lanes import Array, Lanes
from tilewright.sim.machine import Cluster, Wait, Warpgroup
from tilewright.sim.memory import Memory
from tilewright.sim.report import Site

_POLLS_BEFORE_YIELDING = 3


def _released(cluster: Cluster) -> dict[Memory, dict[int | None, Array]]:
    """The clocks released at each address. A release at several addresses at once is filed under None."""
    return {}


def _observed(group: Warpgroup) -> dict[Lanes, tuple[Array | None, int]]:
    """What relaxed reads have seen, which a later fence acquires."""
    return {}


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
        cluster, knowledge = group.cluster, group.knowledge
        if not (self.releases or knowledge.has_fenced(lanes)):
            return
        clock = (knowledge.release if self.releases else knowledge.release_relaxed)(lanes, cluster.tick())
        flags, key = cluster.state(_released).setdefault(memory, {}), _single_address(starts)
        flags[key] = np.maximum(clock, flags.get(key, 0))
        if isinstance(memory, Buffer) and self.reaches_grid:
            cluster.published = np.maximum(cluster.published, clock)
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
        earlier, others = group.state(_observed).get(lanes, (None, 0))
        clocks += [] if earlier is None else [earlier]
        group.state(_observed)[lanes] = join(clocks) if clocks else None, publishers | others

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


def acquire_observed(group: Warpgroup) -> None:
    """The acquiring half of a memory fence."""
    observed = group.state(_observed)
    for lanes in [lanes for lanes in observed if not lanes.bits & ~group.lanes.bits]:
        _acquire(group, lanes, *observed.pop(lanes))


def _acquire(group: Warpgroup, lanes: Lanes, clock: Array | None, publishers: int) -> None:
    if clock is not None:
        group.knowledge.acquire(lanes, clock)
    if publishers:
        key = tuple(lanes.pick(group.threads).tolist()), publishers
        group.cluster.acquisitions.setdefault(key, group.cluster.tick())


def _single_address(starts: Array) -> int | None:
    return int(starts[0]) if (starts == starts[0]).all() else None
