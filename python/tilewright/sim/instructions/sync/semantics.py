"""Synchronisation through memory: strong loads, stores and atomics, with their release and acquire semantics."""

from typing import NamedTuple

from tilewright.sim.batch import Array, Shared
from tilewright.sim.hazards.clocks import ORDER, join
from tilewright.sim.hazards.footprints import BLOCK, CLUSTER, GRID
from tilewright.sim.instructions.decoder import SCOPES, Decoder
from tilewright.sim.lanes import Lanes, lanes_of
from tilewright.sim.machine.addressing import Target
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.state import Cluster, Warpgroup


def scope_named(name: str | None) -> int:
    return {"cta": BLOCK, "cluster": CLUSTER}.get(name or "", GRID)


def _flags(cluster: Cluster) -> dict[tuple[Memory, int | None], dict[int, Array]]:
    """The clock released at each word, by memory and by who may acquire it: one block, or with None any of them."""
    return {}


class _Observation(NamedTuple):
    """What some strong reads have seen, by the scope that it takes to acquire it."""

    block: Array | None = None
    cluster: Array | None = None
    grid: int = 0  # the releases of other clusters
    time: int = 0


class _Fences:
    """A cluster's memory fences, and the relaxed reads that await one.

    A fence serves its own thread's flags. Sequentially consistent ones are also ordered among themselves, so they
    serve the flags of every thread that a barrier links them to.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.observed: dict[tuple[Warpgroup, Lanes], _Observation] = {}
        self.sequential: dict[tuple[Warpgroup, Lanes, int], tuple[Array, int]] = {}  # the int is the scope
        self.fenced: dict[tuple[Warpgroup, int], int] = {}  # by scope, the lanes that have made a fence of any kind

    def preceding(self, group: Warpgroup, lanes: Lanes) -> list[tuple[Array, int]]:
        """What a relaxed write by these lanes releases, each with its scope."""
        knowledge = group.knowledge
        known = knowledge.views.floor(lanes.bits)[ORDER]
        found = [
            (clock, scope)
            for (other, fencers, scope), (clock, time) in self.sequential.items()
            if known[fencers.pick(other.threads)].min() >= time
        ]
        if scopes := [scope for scope in (BLOCK, CLUSTER, GRID) if self.fenced.get((group, scope), 0) & lanes.bits]:
            found.append((knowledge.release_relaxed(lanes, group.cluster.tick()), max(scopes)))
        return found


class Semantics(Shared):
    """The memory-ordering modifiers of one instruction."""

    def __init__(self, ins: Decoder, default: str) -> None:
        ins.flag("mmio")
        order = ins.take("weak", "volatile", "relaxed", "acquire", "release", "acq_rel") or default
        self.is_strong = order != "weak"
        self.acquires, self.releases = order in ("acquire", "acq_rel"), order in ("release", "acq_rel")
        self._scope = scope_named(ins.take(*SCOPES))
        self.scope = self._scope if self.is_strong else None

    def after_write(self, group: Warpgroup, target: Target, size: int, is_update: bool) -> None:
        cluster, (lanes, memory, _) = group.cluster, target
        if not _may_be_a_flag(cluster, memory):
            return
        if self.releases:
            released = [(group.knowledge.release(lanes, cluster.tick()), GRID)]
        else:
            released = cluster.state(_Fences).preceding(group, lanes)

        def reaching(scope: int) -> Array | None:
            return _joined(*(clock for clock, reach in released if min(reach, self._scope) >= scope))

        words = _words(target, size)
        for audience, scope in _audiences(group):
            if (clock := reaching(scope)) is not None:
                _add_to_flags(cluster.state(_flags).setdefault((memory, audience), {}), words, clock)
        if isinstance(memory, Buffer) and self._scope == GRID:
            grid, carried = cluster.launch.releases, 0
            if (clock := reaching(GRID)) is not None:
                carried = grid.add(cluster.number, clock) | cluster.acquisitions.known_in(clock)
            grid.write_flags(words, cluster.number, carried, is_update)

    def after_read(self, group: Warpgroup, target: Target, size: int) -> None:
        cluster, (lanes, memory, _) = group.cluster, target
        if not _may_be_a_flag(cluster, memory):
            return
        words, clocks, releases = _words(target, size), {}, 0
        for audience, scope in _audiences(group):
            if scope <= self._scope and (flags := cluster.state(_flags).get((memory, audience))):
                clocks[scope] = _joined(*map(flags.get, words))
        if isinstance(memory, Buffer) and self._scope == GRID:
            releases = cluster.launch.releases.read_flags(words)
        if self.acquires:
            _acquire(group, lanes, _Observation(clocks.get(BLOCK), clocks.get(CLUSTER), releases), self._scope)
        elif clocks or releases:
            observed = cluster.state(_Fences).observed
            earlier = observed.get((group, lanes), _Observation())
            block, wider = _joined(earlier.block, clocks.get(BLOCK)), _joined(earlier.cluster, clocks.get(CLUSTER))
            observed[group, lanes] = _Observation(block, wider, earlier.grid | releases, cluster.tick())


def acquire_at_fence(group: Warpgroup, is_sequential: bool, scope: int) -> None:
    for (reader, readers), seen in group.cluster.state(_Fences).observed.items():
        bits = readers.bits & group.lanes.bits if reader is group else 0
        for owners, view in group.knowledge.views.restricted(group.lanes.bits) if is_sequential else ():
            bits |= owners if view[ORDER, readers.pick(reader.threads)].max() >= seen.time else 0
        if bits:
            _acquire(group, lanes_of(bits), seen, scope)


def release_at_fence(group: Warpgroup, is_sequential: bool, scope: int) -> None:
    fences, lanes, now = group.cluster.state(_Fences), group.lanes, group.cluster.tick()
    group.knowledge.memory_fence(lanes, now)
    fences.fenced[group, scope] = fences.fenced.get((group, scope), 0) | lanes.bits
    if is_sequential:
        fences.sequential[group, lanes, scope] = group.knowledge.release(lanes, now), now


def _acquire(group: Warpgroup, lanes: Lanes, seen: _Observation, scope: int) -> None:
    if (clock := _joined(seen.block, seen.cluster if scope >= CLUSTER else None)) is not None:
        group.knowledge.acquire(lanes, clock)
    if seen.grid and scope == GRID:
        group.cluster.acquisitions.add(lanes.pick(group.threads), seen.grid, group.cluster.tick())


def _may_be_a_flag(cluster: Cluster, memory: Memory) -> bool:
    """A kernel that ignores all that it finds in global memory by strong reads learns nothing from them."""
    return cluster.wave.is_checked and (cluster.program.synchronises_clusters or not isinstance(memory, Buffer))


def _audiences(group: Warpgroup) -> list[tuple[int | None, int]]:
    """The keys of `_flags` that concern a warpgroup, each with the scope that it takes."""
    return [(group.rank, BLOCK), (None, CLUSTER)] if len(group.cluster.blocks) > 1 else [(group.rank, BLOCK)]


def _words(target: Target, size: int) -> list[int]:
    base = target.memory.address if isinstance(target.memory, Buffer) else 0
    return [(base + start + byte) >> 2 for start in set(target.starts.tolist()) for byte in range(0, size, 4)]


def _add_to_flags(flags: dict[int, Array], words: list[int], clock: Array) -> None:
    """Words that held one clock go on sharing one."""
    held = {word: flags.get(word, clock) for word in words}
    joined = {key: join([old, clock]) for key, old in {id(old): old for old in held.values()}.items()}
    flags.update((word, joined[id(old)]) for word, old in held.items())


def _joined(*clocks: Array | None) -> Array | None:
    distinct = {id(clock): clock for clock in clocks if clock is not None}
    return join(distinct.values()) if distinct else None
