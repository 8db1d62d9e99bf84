"""Tensor memory: allocation, `tcgen05.ld` and `st`, their waits and their fences."""

from functools import lru_cache

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards import clocks
from tilewright.sim.hazards.clocks import ORDER, TMEM_LOAD, TMEM_STORE
from tilewright.sim.hazards.footprints import LOAD, STORE, Access
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import WARP, WIDTH, Lanes, lanes_of
from tilewright.sim.machine.addressing import Target, resolve, store, touch
from tilewright.sim.machine.memory import TMEM_COLUMNS, TMEM_LANES, TensorMemory
from tilewright.sim.machine.state import Block, Reader, Step, Wait, Warpgroup
from tilewright.sim.ptx.syntax import Operand
from tilewright.sim.report import Site

_REGISTERS_PER_REPEAT = {"32x32b": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4, "16x32bx2": 1}


def block_count(ins: Decoder) -> int:
    ins.need_target(100, 119)
    return int(ins.need("cta_group::1", "cta_group::2")[-1])


def read_address(ins: Decoder, operand: Operand) -> Reader:
    return ins.address(operand, "tensor")[0]


def split_address(address: int) -> tuple[int, int]:
    """The lane and column. Bits 30 and 31 are ignored: CUTLASS keeps a scale's byte index there."""
    return address >> 16 & 0x3FFF, address & 0xFFFF


def cell_runs(group: Warpgroup, site: Site, memory: TensorMemory, firsts: Array, count: int, columns: Array) -> Array:
    """The byte offsets of `count` lanes from each of `firsts`, in each column, all of which must be allocated."""
    if firsts.max() + count > TMEM_LANES or columns.max() >= TMEM_COLUMNS or not memory.is_allocated[columns].all():
        span = f"lanes {firsts.min()} to {firsts.max() + count - 1}, columns {columns.min()} to {columns.max()}"
        owned = ", ".join(f"{start} to {start + size - 1}" for start, (size, _) in memory.allocations.items()) or "none"
        problem = f"it accesses {span} of tensor memory, but the allocated columns are {owned}"
        group.fault("bounds", site, problem, "allocate more columns, or check the address")
    runs: Array = 4 * (TMEM_LANES * columns[:, None] + firsts).ravel()
    return runs


def _uniform(group: Warpgroup, site: Site, warp: Lanes, values: Array) -> int:
    if np.count_nonzero(warp.pick(values) != values[warp.first]):
        group.fault("invalid", site, "the lanes of the warp pass different operands", "all must agree", warp.first)
    return int(values[warp.first])


def _watch_for_leaks(block: Block) -> None:
    def check() -> None:
        for _, site in block.tensor.allocations.values() if block.exit_site else ():
            message = (
                f"block {block.index} exits without freeing the columns from {site}; add tcgen05.dealloc on every path"
            )
            block.cluster.findings.hazard("invalid", message, site)

    block.on_exit.append(check)


@instruction("tcgen05.alloc")
def _allocate(ins: Decoder) -> Step:
    block_count(ins)
    ins.need("b32")
    where, columns = ins.expect(2)
    (address, space), read_count, site = ins.address(where, ins.take("shared::cta")), ins.read(columns, "u32"), ins.site
    ins.ends_segment = True

    def allocate(group: Warpgroup, warp: Lanes) -> None:
        memory, count = group.block.tensor, _uniform(group, site, warp, read_count(group))
        group.block.state(_watch_for_leaks)
        if count not in (32, 64, 128, 256, 512):
            problem = f"it asks for {count} columns"
            group.fault("invalid", site, problem, "use a power of two from 32 to 512", warp.first)
        if not memory.may_allocate:
            problem = "the block has already given up its right to allocate"
            remedy = "move tcgen05.relinquish_alloc_permit after the last allocation"
            group.fault("invalid", site, problem, remedy, warp.first)
        targets = resolve(group, site, space, address(group), lanes_of(1 << warp.first))
        # Other seeds allocate from the top, which shows up code that takes the address to be zero.
        candidates = range(0, TMEM_COLUMNS, count)[:: -1 if group.cluster.launch.seed else 1]

        def take() -> bool:
            start = next((at for at in candidates if not memory.is_allocated[at : at + count].any()), None)
            if start is not None:
                memory.allocations[start], memory.is_allocated[start : start + count] = (count, site), True
                store(group, site, targets, np.full((WIDTH, 1), start, np.uint32).view(np.uint8))
                group.block.shared.allocation_words.add(int(targets[0].starts[0]))
            return start is not None

        if not take():
            group.suspend(warp, Wait(site, take, lambda group: None, lambda: f"{count} free columns of tensor memory"))

    def step(group: Warpgroup) -> None:
        for warp in group.lanes.warps():
            allocate(group, warp)

    return ins.aligned(step)


@instruction("tcgen05.dealloc")
def _free(ins: Decoder) -> Step:
    block_count(ins)
    ins.need("b32")
    readers, site = [ins.read(operand, "u32") for operand in ins.expect(2)], ins.site

    def step(group: Warpgroup) -> None:
        memory = group.block.tensor
        for warp in group.lanes.warps():
            start, count = (_uniform(group, site, warp, read(group)) for read in readers)
            if memory.allocations.pop(start, (0, site))[0] != count or not count:
                problem = f"{count} columns at {start:#x} are not a live allocation"
                remedy = "free once, with the address and count of the tcgen05.alloc"
                group.fault("invalid", site, problem, remedy, warp.first)
            memory.is_allocated[start : start + count] = False
            access = Access(site, group, ORDER, group.cluster.tick(), is_collective=True)
            touch(
                group,
                Target(warp, memory, np.array([4 * TMEM_LANES * start])),
                4 * TMEM_LANES * count,
                STORE,
                access,
                4,
            )

    return ins.aligned(step)


@instruction("tcgen05.relinquish_alloc_permit")
def _relinquish(ins: Decoder) -> Step:
    block_count(ins)
    ins.expect(0)
    return ins.aligned(lambda group: setattr(group.block.tensor, "may_allocate", False))


@lru_cache
def _cells(shape: str, registers: int, split: int, is_packed: bool) -> tuple[Array, Array]:
    """The lane and column offsets of register i of thread t, each as (register, thread, half of a packed pair)."""
    i, t = np.arange(registers)[:, None, None], np.arange(WARP)[:, None]
    lane, column = {
        "32x32b": (t, i),
        "16x64b": (t // 4 + 8 * (t % 2), 2 * i + t // 2 % 2),
        "16x128b": (t // 4 + 8 * (i % 2), 4 * (i // 2) + t % 4),
        "16x256b": (t // 4 + 8 * (i // 2 % 2), 8 * (i // 4) + 2 * (t % 4) + i % 2),
        "16x32bx2": (t % 16, i),
    }[shape]
    column = (2 * column + np.arange(2) if is_packed else column) + split * (t // 16)
    lanes, columns = np.broadcast_arrays(lane, column, i)[:2]
    return lanes, columns


@instruction("tcgen05.ld", "tcgen05.st")
def _load_or_store(ins: Decoder) -> Step:
    ins.need_target(100, 119)
    ins.need("b32")
    loads, shape, site = ins.name.endswith("ld"), ins.need(*_REGISTERS_PER_REPEAT), ins.site
    count = _REGISTERS_PER_REPEAT[shape] * int(ins.need_match(r"x(1|2|4|8|16|32|64|128)", "a count such as .x32")[1])
    is_packed, is_split = ins.flag("pack::16b" if loads else "unpack::16b"), shape == "16x32bx2"
    operands = ins.expect(2 + is_split)
    registers, where, *split = operands if loads else (operands[-1], *operands[:-1])
    lanes, columns = _cells(shape, count, ins.literal(split[0], range(TMEM_COLUMNS)) if split else 0, is_packed)
    offsets = TMEM_LANES * columns + lanes
    used_columns, height, address = np.unique(columns), int(shape[:2]), read_address(ins, where)
    if loads:
        write = ins.write_registers(registers, "b32", count)
    else:
        read = ins.read_registers(registers, "b32", count)

    def step(group: Warpgroup) -> None:
        memory, clusters = group.block.tensor, len(group.cluster.numbers)
        values = np.zeros((count, clusters * WIDTH), np.uint32) if loads else read(group)
        by_cluster, cells = values.reshape(count, clusters, WIDTH).swapaxes(0, 1), memory.cells.reshape(clusters, -1)
        for warp in group.lanes.warps():
            lane, column = split_address(_uniform(group, site, warp, address(group)))
            if not warp.first <= lane <= warp.first + WARP - height or lane % 16:
                problem = f"it addresses lane {lane}, but this warp has only lanes {warp.first} to {warp.first + 31}"
                group.fault("bounds", site, problem, "put one of those in the address's upper half", warp.first)
            runs = cell_runs(group, site, memory, np.array([lane]), height, column + used_columns)
            access = Access(site, group, TMEM_LOAD if loads else TMEM_STORE, group.cluster.tick(), is_collective=True)
            touch(group, Target(warp, memory, runs), 4 * height, LOAD if loads else STORE, access, 4)
            index, mine = offsets + (TMEM_LANES * column + lane), by_cluster[..., warp.first : warp.first + WARP]
            if loads:
                found = cells.take(index, axis=1)
                mine[:] = found[..., 0] & 0xFFFF | found[..., 1] << 16 if is_packed else found[..., 0]
            else:
                cells[:, index] = np.stack([mine & 0xFFFF, mine >> 16], axis=-1) if is_packed else mine[..., None]
        if loads:
            write(group, values)

    return ins.aligned(step)


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(ins: Decoder) -> Step:
    ins.expect(0)
    row = TMEM_LOAD if ins.name.endswith("ld") else TMEM_STORE
    return ins.aligned(lambda group: np.copyto(group.knowledge.own[row], group.cluster.tick(), where=group.lanes.mask))


@instruction("tcgen05.fence::before_thread_sync")
def _fence_before(ins: Decoder) -> Step:
    def step(group: Warpgroup) -> None:
        own = group.knowledge.own
        np.copyto(own[clocks.FENCED_TMEM_LOAD], own[TMEM_LOAD], where=group.lanes.mask)
        np.copyto(own[clocks.FENCED_TMEM_STORE], own[TMEM_STORE], where=group.lanes.mask)

    ins.expect(0)
    return step


@instruction("tcgen05.fence::after_thread_sync")
def _fence_after(ins: Decoder) -> Step:
    ins.expect(0)
    return lambda group: group.knowledge.at_tmem_fence.replace(group.knowledge.views.restricted(group.lanes.bits))
