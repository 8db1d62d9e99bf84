"""The `mbarrier.*` instructions."""

from collections.abc import Callable, Iterator

import numpy as np

from tilewright.sim.hazards.clocks import BARRIER_INIT, ORDER
from tilewright.sim.hazards.footprints import LOAD, STORE, Access
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import WIDTH, Lanes
from tilewright.sim.machine.addressing import Target, locate, touch
from tilewright.sim.machine.mbarrier import MAX_COUNT, MBarrier, mbarrier_at
from tilewright.sim.machine.memory import SharedMemory
from tilewright.sim.machine.state import Block, Reader, Step, Wait, Warpgroup
from tilewright.sim.ptx.syntax import Operand
from tilewright.sim.report import Site, two_sided

_SPACES = ("shared", "shared::cta", "shared::cluster")


def place_of(group: Warpgroup, site: Site, space: str | None, address: int, lanes: Lanes) -> tuple[Block, int]:
    memory, origin = locate(group, site, space, address, lanes)
    if not isinstance(memory, SharedMemory):
        problem = f"the address {address:#x} is not in shared memory"
        group.fault("bounds", site, problem, "pass the address of a .shared variable", lanes.first)
    return group.cluster.blocks[memory.rank], address - origin


def _log(group: Warpgroup, site: Site, lanes: Lanes, block: Block, offset: int, mode: int = LOAD) -> None:
    """Uses of an mbarrier count as reads of its bytes, so that they are checked against its init and inval."""
    target = Target(lanes, block.shared, np.array([offset]).repeat(lanes.count))
    row = BARRIER_INIT if mode == STORE else ORDER
    touch(group, target, 8, mode, Access(site, group, row, group.cluster.tick()))


def use(group: Warpgroup, site: Site, lanes: Lanes, block: Block, offset: int) -> MBarrier:
    """The live mbarrier at a place, for lanes that are about to signal it."""
    _log(group, site, lanes, block, offset)
    barrier = mbarrier_at(block, offset)
    if barrier is None:
        problem = f"no mbarrier.init of {block.shared.place(offset)} comes before it"
        group.fault("race", site, problem, "initialise it, then synchronise", lanes.first)
    if barrier.overwriter:
        first, second = f"written by {barrier.overwriter}", f"used by {site}, {group.who(lanes.first)}"
        message = two_sided(
            f"{barrier} is overwritten while it is live", first, second, "a separate place for the data"
        )
        group.cluster.findings.hazard("race", message, barrier.overwriter, site)
    return barrier


def _each_place(
    ins: Decoder, operand: Operand, *values: Reader
) -> Callable[[Warpgroup], Iterator[tuple[Lanes, Block, int, list[int]]]]:
    """Splits the running lanes by the mbarrier they name and the values they pass."""
    (address, space), site = ins.address(operand, ins.take(*_SPACES)), ins.site
    ins.need("b64")

    def each(group: Warpgroup) -> Iterator[tuple[Lanes, Block, int, list[int]]]:
        for lanes, (where, *rest) in group.lanes.by_value(address(group), *(read(group) for read in values)):
            yield lanes, *place_of(group, site, space, where, lanes), rest

    return each


@instruction("mbarrier.init")
def _init(ins: Decoder) -> Step:
    where, count = ins.expect(2)
    each, site = _each_place(ins, where, ins.read(count, "u32")), ins.site

    def step(group: Warpgroup) -> None:
        for lanes, block, offset, (expected,) in each(group):
            if not 1 <= expected <= MAX_COUNT:
                group.fault("invalid", site, f"its count is {expected}", f"use 1 to {MAX_COUNT}", lanes.first)
            _log(group, site, lanes, block, offset, STORE)
            if (live := mbarrier_at(block, offset)) and not live.overwriter:
                message = f"{site} initialises {live} again, after {live.site}; put an mbarrier.inval between them"
                group.cluster.findings.warning("invalid", message, live.site, site)
            MBarrier(block, offset, expected, site).install()
        group.cluster.made_progress()

    return step


@instruction("mbarrier.inval")
def _invalidate(ins: Decoder) -> Step:
    each, site = _each_place(ins, ins.expect(1)[0]), ins.site

    def step(group: Warpgroup) -> None:
        for lanes, block, offset, _ in each(group):
            _log(group, site, lanes, block, offset, STORE)
            if not (barrier := mbarrier_at(block, offset)):
                continue
            barrier.invalidate()
            known = group.knowledge.views.floor(lanes.bits)
            for signal in barrier.unawaited(known):
                headline = f"{barrier} is invalidated while an asynchronous operation may have yet to signal it"
                message = two_sided(headline, str(signal.site), str(site), "a wait for that phase")
                findings = group.cluster.findings
                (findings.warning if signal.is_done_in(known) else findings.hazard)(
                    "in-flight", message, signal.site, site
                )

    return step


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(ins: Decoder) -> Step:
    expects_bytes, must_not_complete, drops = ins.flag("expect_tx"), ins.flag("noComplete"), "drop" in ins.name
    is_relaxed, has_cluster_scope = ins.take("release", "relaxed") == "relaxed", ins.take("cta", "cluster") == "cluster"
    state, where, *amount = ins.expect(3) if expects_bytes else ins.expect(2, 3)
    each, write, site = _each_place(ins, where, ins.read([*amount, 1][0], "u32")), ins.write(state, "b64"), ins.site

    def step(group: Warpgroup) -> None:
        states, knowledge = np.zeros(WIDTH, np.uint64), group.knowledge
        for lanes, block, offset, (value,) in each(group):
            barrier = use(group, site, lanes, block, offset)
            barrier.make_room(site)
            phase, count = barrier.phase, lanes.count * (1 if expects_bytes else value)
            if not 1 <= count <= MAX_COUNT:
                group.fault("invalid", site, f"its count is {count}", f"use 1 to {MAX_COUNT}", lanes.first)
            states[lanes.index] = phase << 32 | barrier.pending & MAX_COUNT
            clock = (knowledge.release_relaxed if is_relaxed else knowledge.release)(lanes, group.cluster.tick())
            barrier.gather(clock, group.block, has_cluster_scope)
            if expects_bytes:
                barrier.expect(site, lanes.count * value)
            barrier.expected -= count * drops
            barrier.arrive(site, count, (group, lanes))
            if must_not_complete and barrier.phase != phase:
                problem = f"it is marked .noComplete but completes a phase of {barrier}"
                group.fault("invalid", site, problem, "drop .noComplete, or leave an arrival for later", lanes.first)
        write(group, states)

    return step


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def _count_bytes(ins: Decoder) -> Step:
    ins.flag("relaxed")
    ins.take("cta", "cluster")
    where, amount = ins.expect(2)
    each, site, sign = _each_place(ins, where, ins.read(amount, "u32")), ins.site, 1 if "expect" in ins.name else -1

    def step(group: Warpgroup) -> None:
        for lanes, block, offset, (size,) in each(group):
            use(group, site, lanes, block, offset).expect(site, sign * size * lanes.count)

    return step


@instruction("mbarrier.pending_count")
def _pending_count(ins: Decoder) -> Step:
    return ins.compute(lambda state: state.astype(np.uint32), "u32", ins.need("b64"))


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(ins: Decoder) -> Step:
    """A wait that fails sleeps until the phase changes and still returns false, so a missing retry loop shows."""
    by_parity, site = ins.flag("parity"), ins.site
    is_relaxed, scope = ins.take("acquire", "relaxed") == "relaxed", ins.take("cta", "cluster") or "cta"
    result, where, which = ins.expect(3, 4)[:3]
    each, write = _each_place(ins, where, ins.read(which, "u32" if by_parity else "u64")), ins.write(result, "pred")
    ins.ends_segment = True

    def sleep(group: Warpgroup, lanes: Lanes, block: Block, offset: int) -> None:
        barrier = mbarrier_at(block, offset)
        phase = barrier and barrier.phase

        def has_changed() -> bool:
            return mbarrier_at(block, offset) is not barrier or (barrier is not None and barrier.phase != phase)

        def describe() -> str:
            return (
                barrier.state() if barrier else f"an mbarrier at {block.shared.place(offset)} that is not initialised"
            )

        group.suspend(lanes, Wait(site, has_changed, lambda group: None, describe, barrier, may_time_out=True))

    def step(group: Warpgroup) -> None:
        passed = np.zeros(WIDTH, np.bool_)
        for lanes, block, offset, (value,) in each(group):
            if block is not group.block:
                problem = "it waits on another block's mbarrier"
                group.fault("invalid", site, problem, "wait on one of this block, as only arrivals may be remote")
            barrier = mbarrier_at(block, offset)
            if barrier and (barrier.phase & 1 != value & 1 if by_parity else barrier.phase > value >> 32):
                use(group, site, lanes, block, offset)
                barrier.observe(group, lanes, site, None if is_relaxed else scope, by_parity)
                passed |= lanes.mask
                continue
            if barrier is None:
                _log(group, site, lanes, block, offset)
            sleep(group, lanes, block, offset)
        write(group, passed)

    return step
