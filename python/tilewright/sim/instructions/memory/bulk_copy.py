"""Bulk copies of plain byte ranges, their groups, and `st.async`."""

import numpy as np

from tilewright.sim.batch import Array, agreed
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.memory.atomics import FLOAT_REDUCTIONS, REDUCTIONS
from tilewright.sim.instructions.memory.transfers import BULK_SPACES, ON_MBARRIER, BulkGroups, Region, Transfer
from tilewright.sim.instructions.sync.commit_groups import groups_left
from tilewright.sim.instructions.sync.mbarriers import place_of
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.addressing import receivers, resolve
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.scalars import FLOATS


@instruction("cp.async.bulk", "cp.reduce.async.bulk")
def _copy(ins: Decoder) -> Step:
    ins.need_target(90)
    to_name, from_name, site = ins.need(*BULK_SPACES), ins.need(*BULK_SPACES), ins.site
    signals = to_name != "global"
    ins.need(ON_MBARRIER if signals else "bulk_group")
    multicasts, reduction = ins.flag("multicast::cluster"), None
    if "reduce" in ins.name:
        ins.flag("noftz")
        kind = ins.need("b32", "b64", "u32", "u64", "s32", "s64", *FLOATS)
        reduction = ins.need(*(FLOAT_REDUCTIONS if kind in FLOATS else REDUCTIONS)), kind
    operands = ins.expect(3 + signals + multicasts + ins.skip_cache_hints())
    to, to_space = ins.address(operands[0], to_name, may_vary=True)
    origin, from_space = ins.address(operands[1], from_name, may_vary=True)
    readers = [to, origin, ins.read(operands[2], "u32")]
    if signals:
        readers.append(ins.address(operands[3], to_name)[0])
        readers += [ins.read(mask, "u16") for mask in operands[4 : 4 + multicasts]]

    def region(group: Warpgroup, lane: Lanes, space: str | None, addresses: Array, size: int) -> Region:
        _, memory, starts = resolve(group, site, space, addresses, lane)[0]
        return Region(memory, starts, size)

    def step(group: Warpgroup) -> None:
        destinations, sources, *columns = (read(group) for read in readers)
        for addresses in (destinations, sources):
            agreed(group.cluster.launch.memory.windows_of(group.lanes.pick(addresses)))
        for lane in group.lanes.singles():
            size, *rest = (int(column[lane.first]) for column in columns)
            if size % 16:
                problem = f"its size is {size} bytes, not a multiple of 16"
                remedy = "round the size, and copy the rest with plain accesses"
                group.fault("alignment", site, problem, remedy, lane.first)
            if not size:
                continue
            transfer = Transfer(group, site, lane, reduction)
            source = region(group, lane, from_space, sources, size)
            if not signals:
                transfer.to_global(source, lambda rows: rows, region(group, lane, to_space, destinations, size))
                continue
            block, offset = place_of(group, site, to_space, int(destinations[lane.first]), lane)
            owner, barrier = place_of(group, site, to_space, rest[0], lane)
            if owner is not block:
                problem = "its mbarrier is not in the block that receives the data"
                group.fault("invalid", site, problem, "map the mbarrier's address to that block too", lane.first)
            blocks = receivers(group, site, lane, block, rest[1] if multicasts else None)
            deliveries = [(Region(each.shared, np.array([offset]), size), each, barrier) for each in blocks]
            transfer.to_shared(source, source.read, deliveries)

    return step


@instruction("st.async", "red.async")
def _store_remotely(ins: Decoder) -> Step:
    ins.need_target(90)
    ins.need(ON_MBARRIER)
    ins.take("weak", "relaxed")
    ins.flag("cluster")
    (kind, count), name, site = ins.vector_type(), ins.take("shared::cluster"), ins.site
    reduces = ins.name == "red.async" and kind not in (*FLOATS, "b128")
    reduction = (ins.need(*REDUCTIONS), kind) if reduces else None
    destination, value, mbarrier = ins.expect(3)
    (to, space), (signalled, _) = ins.address(destination, name), ins.address(mbarrier, name)
    read = ins.read_bytes(value, kind, count)

    def step(group: Warpgroup) -> None:
        addresses, barriers, rows = to(group), signalled(group), read(group)
        for lane in group.lanes.singles():
            block, offset = place_of(group, site, space, int(addresses[lane.first]), lane)
            region = Region(block.shared, np.array([offset]), rows.shape[1], align=rows.shape[1])
            delivery = (region, *place_of(group, site, space, int(barriers[lane.first]), lane))
            Transfer(group, site, lane, reduction, is_async=False).to_shared(None, rows[lane.first].copy, [delivery])

    return ins.singly(step)


@instruction("cp.async.bulk.commit_group")
def _commit(ins: Decoder) -> Step:
    ins.expect(0)
    return lambda group: group.state(BulkGroups).commit()


@instruction("cp.async.bulk.wait_group")
def _wait(ins: Decoder) -> Step:
    only_reads, newest = ins.flag("read"), groups_left(ins)
    return lambda group: group.state(BulkGroups).wait(newest, only_reads)


@instruction("cp.async.bulk.prefetch")
def _prefetch(ins: Decoder) -> Step:
    ins.expect((1 if ins.flag("tensor") else 2) + ins.skip_cache_hints())
    while ins.match(r"L2|global|[1-5]d|tile(::gather4)?"):
        pass
    return lambda group: None
