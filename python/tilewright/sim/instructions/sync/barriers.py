"""Named barriers, warp barriers and the cluster barrier."""

from dataclasses import dataclass, field

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.alu.warp import members_of
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import WARP, WIDTH, Lanes, lanes_of
from tilewright.sim.machine.state import Block, Cluster, Step, Wait, Warpgroup
from tilewright.sim.report import Site


@dataclass(eq=False)
class _Round:
    """One use of a barrier. `threads` is None when it waits for every thread of `groups` that has not exited."""

    groups: list[Warpgroup]
    threads: int | None
    site: Site
    clock: Array | None = None
    arrived: dict[Warpgroup, int] = field(default_factory=dict)
    votes: int = 0
    voters: int = 0
    is_over: bool = False

    def add(self, group: Warpgroup, lanes: Lanes, clock: Array) -> None:
        self.clock = clock if self.clock is None else np.maximum(clock, self.clock, out=clock)
        self.arrived[group] = self.arrived.get(group, 0) | lanes.bits

    def threads_arrived(self) -> int:
        """A warp counts as 32 threads, once all its remaining lanes are here."""
        return WARP * sum(
            not warp.whole_warps & group.live & ~bits
            for group, bits in self.arrived.items()
            for warp in lanes_of(bits).warps()
        )

    def settle(self) -> bool:
        if self.threads is None:
            self.is_over = not any(group.live & ~self.arrived.get(group, 0) for group in self.groups)
        else:
            self.is_over = self.threads_arrived() >= self.threads
        return self.is_over

    def describe(self) -> str:
        wanted = "all the threads" if self.threads is None else f"{self.threads} threads"
        return f"which needs {wanted} and has {self.threads_arrived()}"


class _NamedBarriers:
    def __init__(self, block: Block) -> None:
        self.rounds: dict[int, _Round] = {}
        block.on_exit.append(self.settle)

    def settle(self) -> None:
        self.rounds = {number: current for number, current in self.rounds.items() if not current.settle()}

    def arrive(
        self, group: Warpgroup, site: Site, lanes: Lanes, number: int, threads: int | None
    ) -> tuple[_Round, Lanes]:
        """Adds as many of the warps as the current round has room for."""
        if not 0 <= number < 16 or (threads is not None and (threads % WARP or not threads)):
            problem = f"it names barrier {number} with {threads} threads"
            group.fault("invalid", site, problem, "use 0 to 15 and a positive multiple of 32", lanes.first)
        if threads is not None and 0 <= threads - group.cluster.launch.threads < WARP:
            threads = None
        current = self.rounds.setdefault(number, _Round(group.block.groups, threads, site))
        if current.threads != threads:
            problem = f"barrier {number} is in use by {current.site}, {current.describe()}, with another thread count"
            group.fault("race", site, problem, "use one count, or another barrier", lanes.first)
        if current.arrived.get(group, 0) & lanes.bits:
            problem = f"it arrives at barrier {number} again before the round begun by {current.site} is over"
            group.fault("race", site, problem, "wait for that round, or use another barrier", lanes.first)
        if threads is not None:
            room = (threads - current.threads_arrived()) // WARP
            lanes = lanes_of(sum(warp.bits for warp in list(lanes.warps())[:room]))
        current.add(group, lanes, group.knowledge.release(lanes, group.cluster.tick()))
        if current.settle():
            del self.rounds[number]
        return current, lanes


@instruction("bar", "barrier")
def _barrier(ins: Decoder) -> Step:
    ins.flag("cta")
    action, site = ins.need("sync", "arrive", "red"), ins.site
    if ins.flag("aligned") or ins.name == "bar":
        ins.gather_warp()
    ins.ends_segment = True
    reduction = ins.need("popc", "and", "or") if action == "red" else None
    operands = ins.expect(3, 4) if reduction else ins.expect(1, 2) if action == "sync" else ins.expect(2)
    readers = [ins.read(operand, "u32") for operand in (operands[1:-1] if reduction else operands)]
    literals = [operand for operand in operands if isinstance(operand, int)] if not reduction else []
    if reduction:
        vote, write = ins.read(operands[-1], "pred"), ins.write(operands[0], ins.need("u32", "pred"))
        if (reduction == "popc") == ins.is_predicate(operands[0]):
            raise ins.error(".popc gives a .u32, and .and and .or give a .pred")

    def wait_for(group: Warpgroup, lanes: Lanes, current: _Round, number: int) -> None:
        def resume(group: Warpgroup) -> None:
            assert current.clock is not None
            group.knowledge.adopt(lanes, current.clock)
            if reduction == "popc":
                write(group, np.full(WIDTH, current.votes, np.uint32))
            elif reduction:
                write(
                    group, np.full(WIDTH, current.votes == current.voters if reduction == "and" else current.votes > 0)
                )

        if current.is_over and not reduction:
            return resume(group)
        wait = Wait(site, lambda: current.is_over, resume, lambda: f"barrier {number}, {current.describe()}")
        return group.suspend(lanes, wait)

    def step(group: Warpgroup) -> None:
        barriers = group.block.state(_NamedBarriers)
        is_literal = len(literals) == len(readers)
        parts = [(group.lanes, literals)] if is_literal else group.lanes.by_value(*(read(group) for read in readers))
        for rest, (number, *threads) in parts:
            while rest.bits:
                current, lanes = barriers.arrive(group, site, rest, number, threads[0] if threads else None)
                rest = lanes_of(rest.bits & ~lanes.bits)
                if reduction:
                    current.votes += int(np.count_nonzero(lanes.pick(vote(group))))
                    current.voters += lanes.count
                if action != "arrive":
                    wait_for(group, lanes, current, number)

    return step


@instruction("bar.warp.sync")
def _warp_barrier(ins: Decoder) -> Step:
    members = members_of(ins, ins.expect(1)[0])
    is_whole_warp = ins.operands[0] in (-1, 0xFFFFFFFF)

    def step(group: Warpgroup) -> None:
        knowledge, now, masks = group.knowledge, group.cluster.tick(), members(group)
        parts = list(group.lanes.warps())
        if not is_whole_warp:
            parts = [part for warp in parts for part, _ in warp.by_value(masks)]
        knowledge.views.replace([(part.bits, knowledge.release(part, now)) for part in parts])

    return step


class _ClusterBarrier:
    def __init__(self, cluster: Cluster) -> None:
        self.current: _Round | None = None
        self.unawaited: dict[Warpgroup, list[tuple[_Round, int]]] = {group: [] for group in cluster.groups}
        cluster.on_exit.append(self.settle)

    def settle(self) -> None:
        if self.current and self.current.settle():
            self.current = None


@instruction("barrier.cluster.arrive", "barrier.cluster.wait")
def _cluster_barrier(ins: Decoder) -> Step:
    ins.need_target(90)
    ins.expect(0)
    if ins.flag("aligned"):
        ins.gather_warp()
    is_relaxed, site = ins.take("release", "acquire", "relaxed") == "relaxed", ins.site

    def arrive(group: Warpgroup) -> None:
        cluster, knowledge, lanes = group.cluster, group.knowledge, group.lanes
        barrier = cluster.state(_ClusterBarrier)
        if any(bits & lanes.bits for _, bits in barrier.unawaited[group]):
            problem = "it arrives again with no barrier.cluster.wait in between"
            group.fault("invalid", site, problem, "wait after each arrival")
        current = barrier.current = barrier.current or _Round(cluster.groups, None, site)
        current.add(
            group, lanes, (knowledge.release_relaxed if is_relaxed else knowledge.release)(lanes, cluster.tick())
        )
        barrier.unawaited[group].append((current, lanes.bits))
        barrier.settle()

    def wait_for(group: Warpgroup, lanes: Lanes, current: _Round) -> None:
        def resume(group: Warpgroup) -> None:
            assert current.clock is not None
            group.knowledge.acquire(lanes, current.clock)

        group.suspend(
            lanes, Wait(site, lambda: current.is_over, resume, lambda: f"the cluster barrier, {current.describe()}")
        )

    def wait(group: Warpgroup) -> None:
        barrier = group.cluster.state(_ClusterBarrier)
        entries, here = barrier.unawaited[group], group.lanes.bits
        if here & ~sum(bits for _, bits in entries):
            problem = "it waits for the cluster barrier without having arrived at it"
            group.fault("deadlock", site, problem, "put barrier.cluster.arrive before the wait")
        barrier.unawaited[group] = [(current, bits & ~here) for current, bits in entries if bits & ~here]
        for current, bits in entries:
            if bits & here:
                wait_for(group, lanes_of(bits & here), current)

    ins.ends_segment = True
    return arrive if ins.name.endswith("arrive") else wait
