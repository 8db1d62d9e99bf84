"""Runs one cluster, or one batch, until it ends or can go no further.

The schedule is hostile: a warpgroup runs far ahead of the others, and asynchronous work lands only once nothing else
can move. Other seeds cut turns short and land some work early.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.sim.batch import Diverged, PerCluster, agree, agreed
from tilewright.sim.lanes import WARP, WIDTH, Lanes, lanes_of
from tilewright.sim.machine.state import Cluster, Segment, Signal, Step, Warpgroup
from tilewright.sim.report import Halt, Site

_FRUITLESS_RETRIES = 256  # how often every waiter may time out, with nothing changing, before it is a deadlock
_LONGEST_TURN = 2000  # segments
_TURNS = (1, 4, 16, 64, _LONGEST_TURN)


def advance(cluster: Cluster, after_turn: Callable[[], None]) -> bool:
    """Returns True when every thread has exited, and False when some poll memory and nothing else can move."""
    random, is_varied = cluster.random, cluster.launch.seed != 0
    retries, changes = 0, cluster.changes
    if cluster.interrupted:
        (group, segment, first), cluster.interrupted = cluster.interrupted, None
        _execute(group, segment, first)
    while True:
        runnable = [group for group in cluster.groups if _wake(group)]
        if runnable:
            _run(random.choice(runnable), random.choice(_TURNS) if is_varied else _LONGEST_TURN)
            after_turn()
            if is_varied and cluster.signals and random.random() < 0.1:
                _land(cluster, random.choice(cluster.signals))
        elif cluster.signals:
            wanted = {wait.barrier for group in cluster.groups for wait, _, _ in group.suspended}
            candidates = [signal for signal in cluster.signals if signal.barrier in wanted] or cluster.signals
            _land(cluster, random.choice(candidates) if is_varied else candidates[0])
        elif not any(group.live for group in cluster.groups):
            return True
        elif not sum(_join_warp_barriers(group) or _join_shuffles(group) for group in cluster.groups):
            if any(wait.is_poll for group in cluster.groups for wait, _, _ in group.suspended):
                return False
            retries, changes = retries + 1 if changes == cluster.changes else 0, cluster.changes
            if retries > _FRUITLESS_RETRIES or not time_out(cluster):
                report_stuck([cluster], "no thread can make progress")


def wake(cluster: Cluster) -> bool:
    """Ends every wait that is over, and says whether there was one."""
    return sum(_wake(group) for group in cluster.groups) > 0


def require_agreement(group: Warpgroup, lanes: Lanes, slots: list[int]) -> None:
    """Raises `Diverged` unless these registers hold the same values, in these lanes, in every cluster of the batch."""
    registers = group.registers
    for slot in slots:
        if (values := registers[slot]).ndim > 1:
            if agree(values):
                registers[slot] = values[0].copy()
            else:
                agreed(lanes.pick(values))


def time_out(cluster: Cluster) -> bool:
    """Fails every wait that is allowed to fail, and says whether there was one."""
    return sum(_wake(group, timing_out=True) for group in cluster.groups) > 0


def report_stuck(clusters: list[Cluster], headline: str) -> None:
    lines, sites = [headline], list[Site]()
    for group in (group for cluster in clusters[:2] for group in cluster.groups):
        segments = group.cluster.wave.segments
        places = [(wait.site, bits, f"waits for {wait.describe()}") for wait, bits, _ in group.suspended]
        places += [
            (segments[at].sites[0], bits, "waits for the other lanes that must execute it")
            for at, bits in group.gathering.items()
        ]
        places += [(segments[at].sites[0], bits, "is running") for at, bits in group.ready.items()]
        for site, bits, state in sorted(places, key=lambda place: place[1]):
            lines.append(f"  {_name(group, bits)} of block {group.block.index}, at {site}: {state}")
            sites.append(site)
    clusters[0].findings.hazard("deadlock", "\n".join(lines), *dict.fromkeys(sites))
    raise Halt


def _name(group: Warpgroup, bits: int) -> str:
    lanes = lanes_of(bits)
    warps = [str((group.number * WIDTH + warp.first) // WARP) for warp in lanes.warps()]
    if lanes.count == 1:
        return f"warp {warps[0]} lane {lanes.first % WARP}"
    part = "" if bits == lanes.whole_warps & group.live else f"{lanes.count} lanes of "
    return f"{part}warp{'s' * (len(warps) > 1)} {', '.join(warps)}"


def _wake(group: Warpgroup, timing_out: bool = False) -> bool:
    for entry in list(group.suspended):
        wait, bits, segment = entry
        if wait.may_time_out if timing_out else wait.is_over():
            group.suspended.remove(entry)
            group.run_masked(wait.resume, lanes_of(bits), wait.site.writes)
            group.jump(bits, segment)
    return bool(group.ready)


def _land(cluster: Cluster, signal: Signal) -> None:
    if signal.queue is not None:
        signal = next(earlier for earlier in cluster.signals if earlier.queue == signal.queue)
    signal.barrier.receive(signal)


def _run(group: Warpgroup, turn: int) -> None:
    cluster, ready, gathering = group.cluster, group.ready, group.gathering
    segments = cluster.wave.segments
    while ready and turn:
        turn -= 1
        at = min(ready)
        bits, segment = ready[at], segments[at]
        if group.register_watch:
            group.register_watch(segment)
        if segment.gate and bits != group.live:
            arrived = bits | gathering.get(at, 0)
            if cluster.is_batch:
                require_agreement(group, lanes_of(arrived), segment.gate_inputs)
            bits = segment.gate(group, arrived)
            gathering.pop(at, None)
            if bits != arrived:
                gathering[at] = arrived & ~bits
        del ready[at]
        if bits:
            cluster.steps += len(segment.steps)
            group.lanes, group.falling_through, group.next_segment = lanes_of(bits), bits, segment.next
            _execute(group, segment)


def _execute(group: Warpgroup, segment: Segment, first: int = 0) -> None:
    """Runs a segment from its step `first`, in the lanes that the group has chosen."""
    is_converged, ready = group.lanes.bits == group.live, group.ready
    run: Step = segment.run
    if first or group.cluster.is_batch:
        run = partial(_run_in_batch, segment, first, is_converged)
    if is_converged:
        run(group)
    else:
        group.run_masked(run, group.lanes, segment.outputs)
    if group.falling_through:
        ready[segment.next] = ready.get(segment.next, 0) | group.falling_through
    if group.suspended and len(ready) == 1:
        _wake(group)


def _run_in_batch(segment: Segment, first: int, is_converged: bool, group: Warpgroup) -> None:
    """A batch's registers are large, so each is dropped after its last use unless other lanes may still need it."""
    registers, blank = group.registers, group.cluster.program.initial_registers
    steps, dying = segment.steps, segment.dying
    for position in range(first, len(steps)):
        try:
            steps[position](group)
        except Diverged:
            group.cluster.interrupted = group, segment, position
            raise
        if is_converged:
            for slot in dying[position]:
                registers[slot] = blank[slot]


def _join_warp_barriers(group: Warpgroup) -> bool:
    """Lets the lanes of a warp meet at different `bar.warp.sync` instructions, as they may from sm_70 on."""
    segments = group.cluster.wave.segments
    waiting = {at: bits for at, bits in group.gathering.items() if segments[at].sites[0].opcode == "bar.warp.sync"}
    free = _meeting(group, waiting)
    for warp in lanes_of(sum(free.values())).warps():
        group.knowledge.adopt(warp, group.knowledge.release(warp, group.cluster.tick()))
    for at, bits in free.items():
        group.jump(bits, segments[at].next)
    return bool(free)


def _join_shuffles(group: Warpgroup) -> bool:
    """The same for shuffles of one mode, where each lane offers the operand of its own instruction."""
    segments = group.cluster.wave.segments
    for opcode in dict.fromkeys(segments[at].sites[0].opcode for at in group.gathering if segments[at].offer):
        free = _meeting(
            group, {at: bits for at, bits in group.gathering.items() if segments[at].sites[0].opcode == opcode}
        )
        values = sum(offer(group) * lanes_of(bits).mask for at, bits in free.items() if (offer := segments[at].offer))
        for at, bits in free.items():
            group.exchanged[segments[at].sites[0]] = bits, PerCluster(np.asarray(values), 1)
            group.jump(bits, at)
    return bool(group.ready)


def _meeting(group: Warpgroup, waiting: dict[int, int]) -> dict[int, int]:
    """Frees the lanes, by segment, that could go on if all of these were waiting at one instruction."""
    everyone, free = sum(waiting.values()), {}
    for at, bits in waiting.items():
        if (gate := group.cluster.wave.segments[at].gate) and (passing := bits & gate(group, everyone)):
            free[at] = passing
            if rest := group.gathering.pop(at) & ~passing:
                group.gathering[at] = rest
    return free
