"""`cp.async`: per-thread copies from global to shared memory, in the generic proxy."""

from collections.abc import Iterator

import numpy as np

from tilewright.sim.batch import Array, PerCluster
from tilewright.sim.hazards.clocks import COPY
from tilewright.sim.hazards.footprints import LOAD, STORE, Access
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.sync.commit_groups import CommitGroups, Deferred, groups_left
from tilewright.sim.instructions.sync.mbarriers import place_of, use
from tilewright.sim.lanes import WIDTH, Lanes
from tilewright.sim.machine.addressing import Target, resolve, tally, touch
from tilewright.sim.machine.state import Signal, Step, Warpgroup


class _Copies:
    def __init__(self, group: Warpgroup) -> None:
        self.groups, self.writes = CommitGroups(), Deferred()


@instruction("cp.async.ca", "cp.async.cg")
def _copy(ins: Decoder) -> Step:
    policy_operands, site = ins.skip_cache_hints(), ins.site
    operands = ins.expect(3 + policy_operands, 4 + policy_operands)
    destination, source, length, *option = operands[: len(operands) - policy_operands]
    size = ins.literal(length, (16,) if ins.name.endswith("cg") else (4, 8, 16))
    to, to_space = ins.address(destination, ins.need("shared", "shared::cta"))
    origin, from_space = ins.address(source, ins.need("global"), may_vary=True)
    ignores = bool(option) and ins.is_predicate(option[0])
    read_option = ins.read(option[0] if option else size, "pred" if ignores else "u32")

    def sources(group: Warpgroup) -> Iterator[tuple[Target, int]]:
        for lanes, (value,) in group.lanes.by_value(read_option(group)):
            wanted = (0 if value else size) if ignores else value
            if wanted > size:
                problem = f"its source size is {wanted}, more than the {size} copied"
                group.fault("invalid", site, problem, "clamp the source size to the size of the copy", lanes.first)
            for target in resolve(group, site, from_space, origin(group), lanes) if wanted else ():
                yield target, wanted

    def fetch(group: Warpgroup, now: int) -> Array:
        rows = np.zeros((*group.cluster.shape, WIDTH, size), np.uint8)
        for target, wanted in list(sources(group)):
            touch(group, target, wanted, LOAD, Access(site, group, COPY, now), align=size)
            if (target.lanes.count, wanted) == (WIDTH, size):
                return target.memory.read(target.starts, size)
            rows[..., target.lanes.index, :wanted] = target.memory.read(target.starts, wanted)
        return rows

    def step(group: Warpgroup) -> None:
        now = group.cluster.tick()
        rows = PerCluster(fetch(group, now), 2)
        target = resolve(group, site, to_space, to(group), group.lanes)[0]
        data = PerCluster(target.lanes.pick_rows(rows.array), 2)
        touch(group, target, size, STORE, Access(site, group, COPY, now, data=data))
        memory, starts = target.memory, target.lanes.spread(target.starts)
        writes = group.state(_Copies).writes
        writes.add(group.lanes, now, lambda lanes: memory.write(lanes.pick(starts), lanes.pick_rows(rows.array)))
        if group.cluster.wave.counters:
            tally(group, site, [target, *(read for read, _ in sources(group))], size)

    return step


@instruction("cp.async.commit_group")
def _commit(ins: Decoder) -> Step:
    ins.expect(0)
    return lambda group: group.state(_Copies).groups.commit(group)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def _wait(ins: Decoder) -> Step:
    waits_for_all = ins.name.endswith("all")
    ins.expect(0 if waits_for_all else 1)
    newest = 0 if waits_for_all else groups_left(ins)

    def step(group: Warpgroup) -> None:
        copies = group.state(_Copies)
        if waits_for_all:
            copies.groups.commit(group)
        for bits, time in copies.groups.wait(group, newest, COPY):
            copies.writes.perform(bits, time)

    return step


@instruction("cp.async.mbarrier.arrive")
def _arrive_when_done(ins: Decoder) -> Step:
    is_counted_by_init, site = ins.flag("noinc"), ins.site
    address, space = ins.address(ins.expect(1)[0], ins.take("shared", "shared::cta"))
    ins.need("b64")

    def issue(group: Warpgroup, lanes: Lanes, where: int) -> None:
        barrier, now = use(group, site, lanes, *place_of(group, site, space, where, lanes)), group.cluster.tick()
        clock = group.knowledge.release_async(lanes, now)
        clock[COPY, lanes.pick(group.threads)] = now
        if not is_counted_by_init:
            barrier.extend(site, lanes.pick(group.threads))

        def land() -> None:
            group.state(_Copies).writes.perform(lanes.bits, now)
            barrier.gather(clock, group.block, is_due=is_counted_by_init)
            barrier.arrive(site, lanes.count, None)

        group.cluster.signals.append(Signal(site, barrier, land, queue=(group, lanes)))

    def step(group: Warpgroup) -> None:
        for lanes, (where,) in group.lanes.by_value(address(group)):
            issue(group, lanes, where)

    return step
