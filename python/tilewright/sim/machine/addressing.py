"""Resolves addresses to memories, checks bounds and alignment, and performs the lanes' loads and stores."""

from functools import lru_cache, reduce
from typing import NamedTuple, NoReturn

import numpy as np

from tilewright.sim.batch import Array, PerCluster, agreed
from tilewright.sim.hazards.clocks import ORDER, READ, WRITE
from tilewright.sim.hazards.footprints import AS_PLAIN, ATOMIC, BLOCK, LOAD, STORE, Access, AccessLog, Footprint
from tilewright.sim.hazards.global_log import GlobalLog
from tilewright.sim.hazards.ordering import record, retire_settled
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import LocalMemory, Memory, OnChipMemory, SharedMemory
from tilewright.sim.machine.state import Block, Warpgroup
from tilewright.sim.machine.windows import LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW, is_global
from tilewright.sim.report import Site, two_sided


class Target(NamedTuple):
    """Where some lanes' addresses lie: `starts` has one offset per lane, and in a buffer perhaps a row per cluster."""

    lanes: Lanes
    memory: Memory
    starts: Array


def resolve(group: Warpgroup, site: Site, space: str | None, addresses: Array, lanes: Lanes) -> list[Target]:
    """Splits lanes by the memory they point into. `space` is None for generic addresses."""
    if space in ("param", "const"):
        addresses, space = addresses + group.cluster.launch.global_offset(space), "global"
    mine = lanes.pick(addresses)
    first = int(mine.flat[0])
    buffers = group.cluster.launch.memory
    is_off_chip = space == "global" or (space is None and is_global(first))
    low, high = (int(mine.min()), int(mine.max())) if mine.size > 1 else (first, first)
    if not (buffers.is_one_window(low, high) if is_off_chip else low >> RANK_SHIFT == high >> RANK_SHIFT):
        off_chip = is_global(addresses) if space is None else is_off_chip
        keys = np.where(off_chip, buffers.windows_of(addresses) << 40, addresses >> RANK_SHIFT)
        parts = lanes.by_value(lanes.spread(agreed(lanes.pick(keys))))
        return [target for part, _ in parts for target in resolve(group, site, space, addresses, part)]
    if not (is_off_chip and buffers.buffer_at(first)):
        mine = agreed(mine)
    memory, origin = locate(group, site, space, first, lanes)
    starts = mine - origin
    if isinstance(memory, LocalMemory):
        frame = group.cluster.program.frame_size
        starts = np.where((starts >= 0) & (starts < frame), starts + lanes.index * frame, -1)
    return [Target(lanes, memory, starts)]


def locate(group: Warpgroup, site: Site, space: str | None, address: int, lanes: Lanes) -> tuple[Memory, int]:
    """The memory that one address points into, and the address of that memory's first byte."""
    if space is None and address >> 32 == SHARED_WINDOW >> 32:
        memory, origin = locate(group, site, "shared::cluster", address - SHARED_WINDOW, lanes)
        return memory, origin + SHARED_WINDOW
    if space == "local" or (space is None and address >> 32 == LOCAL_WINDOW >> 32):
        return group.local, 0 if space else LOCAL_WINDOW
    if space in (None, "global"):
        buffer = group.cluster.launch.memory.buffer_at(address)
        if buffer is None:
            what = "a null pointer" if 0 <= address < 1 << 32 else "a pointer to no buffer of this launch"
            problem = f"address {address % (1 << 64):#x} comes from {what}"
            group.fault("bounds", site, problem, "check the argument and the offset that is added to it", lanes.first)
        return buffer, buffer.address
    rank = address >> RANK_SHIFT
    if rank == group.block.rank:
        return group.block.shared, group.block.window
    if space != "shared::cluster" or not 0 <= rank < len(group.cluster.blocks):
        owner = "cluster" if space == "shared::cluster" else "block"
        problem = f"address {address:#x} is outside this {owner}'s shared memory"
        remedy = "check the address, and reach another block's memory with mapa and .shared::cluster"
        group.fault("bounds", site, problem, remedy, lanes.first)
    return peer(group, site, rank, lanes).shared, rank << RANK_SHIFT


def peer(group: Warpgroup, site: Site, rank: int, lanes: Lanes) -> Block:
    """A block of the cluster whose memory is about to be accessed, which it must be alive for."""
    cluster = group.cluster
    if rank >= len(cluster.blocks):
        problem = f"it names block {rank} of a cluster of {len(cluster.blocks)}"
        group.fault("bounds", site, problem, "name a lower rank, or launch a larger cluster", lanes.first)
    block = cluster.blocks[rank]
    if block is group.block:
        return block
    if block.exit_site:
        report_early_exit(block, site, f"{site}, {group.who(lanes.first)}")
    elif not group.knowledge.views.floor(lanes.bits)[ORDER, block.columns].any():
        problem = f"block {block.index} may not have started"
        group.hazard("race", site, problem, "put a cluster barrier before the first remote access", lanes.first)
    return block


def receivers(group: Warpgroup, site: Site, lane: Lanes, block: Block, mask: int | None) -> list[Block]:
    """The blocks that a multicast `mask` names, or with no mask `block`."""
    if mask is None:
        return [block]
    if not mask:
        group.fault("invalid", site, "its multicast mask is empty", "set a bit for each receiving block", lane.first)
    return [peer(group, site, rank, lane) for rank in range(mask.bit_length()) if mask >> rank & 1]


def report_early_exit(block: Block, site: Site, access: str) -> None:
    assert block.exit_site is not None
    message = two_sided(
        f"block {block.index} can exit while another block still uses its shared memory",
        access,
        f"{block.exit_site}, the last thread of block {block.index}",
        "a cluster barrier before the exit, or a wait for the other block's last arrival",
    )
    block.cluster.findings.hazard("race", message, site, block.exit_site)


def validate(group: Warpgroup, site: Site, target: Target, size: int, align: int, mode: int) -> None:
    """Faults unless every piece is aligned and inside its memory."""
    lanes, memory, starts = target

    def fault(kind: str, problem: str, remedy: str, piece: int | np.intp) -> NoReturn:
        member, piece = divmod(int(piece), starts.shape[-1])
        lane = int(lanes.index[piece]) if starts.shape[-1] == lanes.count else lanes.first
        group.fault(kind, site, problem, remedy, lane, member)

    if isinstance(memory, Buffer):
        if (piece := memory.outside(starts, size, mode in (STORE, ATOMIC))) is not None:
            problem = f"it accesses {size} bytes at {memory.explain_outside(int(starts.flat[piece]), size)}"
            fault("bounds", problem, "guard the access with a predicate, or check the argument", piece)
    else:
        outside = (starts < 0) | (starts + size > memory.size)
        if isinstance(memory, SharedMemory) and not outside.any():
            owned = group.cluster.launch.shared_extents
            outside = ~(owned[starts] & owned[starts + (size - 1)])
        if outside.any():
            where = "outside the thread's local memory"
            if isinstance(memory, SharedMemory):
                dynamic = group.cluster.launch.dynamic_shared
                where = f"at {memory.place(int(starts[outside.argmax()]))}, outside its variables"
                where += f" and the {dynamic} dynamic bytes of this launch"
            problem = f"it accesses {size} bytes {where}"
            remedy = "check the offset, or give the launch more memory"
            fault("bounds", problem, remedy, outside.argmax())
    excess = (starts + memory.address if isinstance(memory, Buffer) else starts) & (align - 1)
    if np.count_nonzero(excess):
        problem = f"{memory.place(int(starts.flat[excess.argmax()]))} is not aligned to {align} bytes"
        fault("alignment", problem, "align the address, or use a narrower access", excess.argmax())


def touch(group: Warpgroup, target: Target, size: int, mode: int, access: Access, align: int = 0) -> Footprint | None:
    """Validates and logs an access. With one piece per lane each belongs to its lane, otherwise all to the first."""
    lanes, memory, starts = target
    cluster, site = group.cluster, access.site
    pieces = 0 if starts.shape[-1] == lanes.count and not access.is_collective else starts.shape[-1]
    logged = AS_PLAIN[mode] if access.scope == BLOCK and len(cluster.blocks) > 1 else mode
    footprint: Footprint | None
    if isinstance(memory, OnChipMemory):
        key = (starts.tobytes(), size, group.base, lanes.bits, logged, access.row if access.agents is None else -1)
        if (footprint := memory.log.footprints.get(key)) is None:
            validate(group, site, target, size, align or size, mode)
            is_plain = access.row in (READ, WRITE) and not align
            footprint = Footprint(starts, size, _threads(group.base, lanes, pieces), logged, is_plain)
            memory.log.footprints.add(key, footprint)
        if not cluster.wave.is_checked:
            return None
        _record(group, memory, memory.log, footprint, access, lanes)
        memory.logged(footprint, access)
        if footprint.overlaps_itself:
            _check_lanes_agree(group, target, mode, access)
        return footprint
    validate(group, site, target, size, align or size, mode)
    if isinstance(memory, LocalMemory) and cluster.wave.is_checked:
        memory.accessed(Footprint(starts, size, _threads(group.base, lanes, pieces), mode), access)
    if not (isinstance(memory, Buffer) and memory.is_writable and cluster.wave.is_checked):
        return None
    if (own := cluster.global_logs.get(memory)) is None:
        own = cluster.global_logs[memory] = GlobalLog(cluster.launch.histories[memory], cluster.acquisitions)
    visit, footprint = own.add(
        starts, size, logged, _threads(group.base, lanes, pieces), cluster.numbers, access, lanes
    )
    if own.log and footprint:
        cluster.launch.revisits_memory = True
        _record(group, memory, own.log, footprint, access, lanes)
    if mode == STORE and visit.pattern.smallest_gap < size:
        _check_lanes_agree(group, target._replace(starts=visit.starts()), mode, access)
    return footprint


@lru_cache(maxsize=4096)
def _threads(base: int, lanes: Lanes, pieces: int) -> Array:
    return np.full(pieces, base + lanes.first) if pieces else base + lanes.index


def _record(
    group: Warpgroup, memory: Memory, log: AccessLog, footprint: Footprint, access: Access, lanes: Lanes
) -> None:
    record(memory, log, footprint, access, lanes)
    if log.footprints.is_full:
        cluster = group.cluster
        floor = np.minimum.reduce([each.knowledge.views.floor(each.live) for each in cluster.groups if each.live])
        retire_settled(memory, log, floor, cluster.program.uses_async_proxy)


def _check_lanes_agree(group: Warpgroup, target: Target, mode: int, access: Access) -> None:
    """Lanes of one store may share an address only if they store the same bytes."""
    if mode != STORE or access.data is None:
        return
    lanes, memory, starts = target
    rows = access.data.array.reshape(-1, lanes.count, access.data.array.shape[-1])
    order = np.argsort(starts.reshape(-1, lanes.count), kind="stable")
    starts = np.take_along_axis(starts.reshape(order.shape), order, axis=1)
    values = rows.take(order[0], axis=1) if len(order) == 1 else rows[np.arange(len(rows))[:, None], order]
    differs = (starts[:, 1:] == starts[:, :-1])[..., None] & (values[:, 1:] != values[:, :-1])
    if differs.any():
        member, at, _ = np.argwhere(differs)[0].tolist()
        row, site = member % len(order), access.site
        writers = (group.who(int(lanes.index[i]), 1, member) for i in order[row, at : at + 2])
        first, second = (f"written by {site}, {writer}" for writer in writers)
        headline = f"two threads store different values at {memory.place(int(starts[row, at]))}"
        message = two_sided(headline, first, second, "a predicate that picks one writer, or distinct addresses")
        group.findings.hazard("race", message, site, site)


def tally(group: Warpgroup, site: Site, targets: list[Target], size: int) -> None:
    """Counts an access once it has taken effect, since one that forks its batch is started again."""
    if counters := group.cluster.wave.counters:
        counters.add(site, targets, size, len(group.cluster.numbers))


def commit(group: Warpgroup, site: Site, memory: Memory, starts: Array, rows: Array) -> None:
    """Makes a store take effect."""
    if not isinstance(memory, Buffer):
        return memory.write(starts, rows)
    if starts.ndim >= rows.ndim:
        rows = np.broadcast_to(rows, (*starts.shape, rows.shape[-1]))
    elif starts.ndim < rows.ndim - 1:  # every cluster stores to one place, and the last one wins
        rows = rows[-1]
    return group.cluster.wave.journal.write(site, memory, starts, rows)


def load(
    group: Warpgroup, site: Site, targets: list[Target], size: int, mode: int = LOAD, scope: int | None = None
) -> Array:
    """Reads `size` bytes for each lane, as full-width rows."""
    parts, rubbish = [], group.cluster.wave.racing_byte
    for target in targets:
        touch(group, target, size, mode, Access(site, group, READ, group.cluster.tick(), scope=scope))
        lanes, memory, starts = target
        rows = memory.read(starts, size)
        if rubbish is not None:
            is_racing = group.racing_reads.among(site, memory, starts, lanes.pick(group.threads))
            if is_racing is not None:
                rows[is_racing] = rubbish
        parts.append(lanes.spread_rows(rows))
    return reduce(np.bitwise_or, parts)


def store(
    group: Warpgroup, site: Site, targets: list[Target], rows: Array, mode: int = STORE, scope: int | None = None
) -> None:
    for target in targets:
        part, now = target.lanes.pick_rows(rows), group.cluster.tick()
        access = Access(site, group, WRITE, now, data=PerCluster(part, 2), scope=scope)
        touch(group, target, rows.shape[-1], mode, access)
        commit(group, site, target.memory, target.starts, part)
    group.cluster.made_progress()
