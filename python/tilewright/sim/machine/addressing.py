"""Resolves addresses to memories, checks bounds and alignment, and performs the lanes' loads and stores."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tilewright.sim.hazards.clocks import ORDER, READ, WRITE
from tilewright.sim.hazards.footprints import ATOMIC, LOAD, STORE, Access, Footprint
from tilewright.sim.hazards.ordering import record
from tilewright.sim.lanes import WIDTH, Array, Lanes
from tilewright.sim.machine.global_memory import BUFFER_BITS, Buffer
from tilewright.sim.machine.memory import Memory, SharedMemory
from tilewright.sim.machine.state import RANK_SHIFT, Block, Warpgroup
from tilewright.sim.report import Site, two_sided

SHARED_WINDOW, LOCAL_WINDOW = 1 << 40, 2 << 40
OFFSET_MASK = (1 << RANK_SHIFT) - 1


class Target(NamedTuple):
    """Where some lanes' addresses lie: `starts` has one offset into `memory` per lane."""

    lanes: Lanes
    memory: Memory
    starts: Array


def resolve(group: Warpgroup, site: Site, space: str | None, addresses: Array, lanes: Lanes) -> list[Target]:
    """Splits lanes by the memory they point into. `space` is None for generic addresses."""
    if space in ("param", "const"):
        addresses, space = addresses + group.cluster.launch.global_offset(space), "global"
    mine = lanes.pick(addresses)
    shift = BUFFER_BITS if space == "global" else RANK_SHIFT
    first = int(mine[0])
    if space is None and first >> BUFFER_BITS:
        shift = BUFFER_BITS
    if lanes.count > 1 and np.count_nonzero((mine ^ first) >> shift):
        keys = np.where(addresses >> BUFFER_BITS, addresses >> BUFFER_BITS << BUFFER_BITS, addresses >> shift)
        parts = lanes.by_value(keys)
        return [target for part, _ in parts for target in resolve(group, site, space, addresses, part)]
    memory, origin = locate(group, site, space, first, lanes)
    starts = mine - origin
    if memory is group.local:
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

    def lane(piece: int | np.intp) -> int:
        return int(lanes.index[piece]) if len(starts) == lanes.count else lanes.first

    if isinstance(memory, Buffer):
        if (piece := memory.outside(starts, size, mode in (STORE, ATOMIC))) is not None:
            where = memory.explain_outside(int(starts[piece]), size)
            problem = f"it accesses {size} bytes at {where}"
            remedy = "guard the access with a predicate, or check the argument"
            group.fault("bounds", site, problem, remedy, lane(piece))
    else:
        outside = (starts < 0) | (starts + size > len(memory.data))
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
            group.fault("bounds", site, problem, remedy, lane(outside.argmax()))
    excess = (starts + memory.address if isinstance(memory, Buffer) else starts) & (align - 1)
    if np.count_nonzero(excess):
        where = memory.place(int(starts[excess.argmax()]))
        problem = f"{where} is not aligned to {align} bytes"
        group.fault("alignment", site, problem, "align the address, or use a narrower access", lane(excess.argmax()))


def touch(target: Target, size: int, mode: int, access: Access, align: int = 0) -> Footprint | None:
    """Validates and logs an access. With one piece per lane each belongs to its lane, otherwise all to the first."""
    lanes, memory, starts = target
    group, site = access.group, access.site
    if memory is group.local or (isinstance(memory, Buffer) and not memory.is_writable):
        validate(group, site, target, size, align or size, mode)
        return None
    key: Hashable = (starts.tobytes(), size, group.base, lanes.bits, mode, access.row if access.agents is None else -1)
    footprint = memory.log.footprints.get(key)
    if footprint is None:
        validate(group, site, target, size, align or size, mode)
        is_per_lane = len(starts) == lanes.count and not access.is_collective
        threads = lanes.pick(group.threads) if is_per_lane else np.full(len(starts), group.base + lanes.first)
        is_plain = access.row in (READ, WRITE) and not align
        footprint = memory.log.add(key, Footprint(starts, size, threads, mode, is_plain))
    record(memory, footprint, access, lanes)
    return footprint


def commit(group: Warpgroup, site: Site, memory: Memory, starts: Array, rows: Array) -> None:
    """Makes a store take effect."""
    if isinstance(memory, Buffer):
        group.cluster.journal.write(site, memory, starts, rows)
    else:
        memory.write(starts, rows)


def load(group: Warpgroup, site: Site, targets: list[Target], size: int, mode: int = LOAD) -> Array:
    """Reads `size` bytes for each lane, as full-width rows."""
    rows = None
    for target in targets:
        touch(target, size, mode, Access(site, group, READ, group.cluster.tick()))
        part = target.memory.read(target.starts, size)
        if target.lanes.count == WIDTH:
            return part
        rows = np.zeros((WIDTH, size), np.uint8) if rows is None else rows
        rows[target.lanes.index] = part
    assert rows is not None
    return rows


def store(group: Warpgroup, site: Site, targets: list[Target], rows: Array, mode: int = STORE) -> None:
    size = rows.shape[1]
    for target in targets:
        part = target.lanes.pick(rows)
        footprint = touch(target, size, mode, Access(site, group, WRITE, group.cluster.tick(), data=part))
        commit(group, site, target.memory, target.starts, part)
        if footprint and footprint.overlaps_itself and mode == STORE:
            check_lanes_agree(group, site, target, part)
    group.cluster.made_progress()


def check_lanes_agree(group: Warpgroup, site: Site, target: Target, rows: Array) -> None:
    """Lanes of one store may share an address only if they store the same bytes."""
    order = np.argsort(target.starts, kind="stable")
    starts, values = target.starts[order], rows[order]
    clash = (starts[1:] == starts[:-1]) & (values[1:] != values[:-1]).any(axis=1)
    if clash.any():
        at = int(clash.argmax())
        first, second = (f"written by {site}, {group.who(int(target.lanes.index[i]))}" for i in order[at : at + 2])
        headline = f"two threads store different values at {target.memory.place(int(starts[at]))}"
        message = two_sided(headline, first, second, "a predicate that picks one writer, or distinct addresses")
        group.cluster.findings.hazard("race", message, site, site)
