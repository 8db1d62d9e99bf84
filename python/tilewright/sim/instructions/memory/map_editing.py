"""Tensor maps that a kernel writes itself, and the fences that hand them to the copy engine."""

import numpy as np

from tilewright.sim.batch import Array, Shared, agreed
from tilewright.sim.hazards.clocks import ORDER, READ, WRITE
from tilewright.sim.hazards.footprints import LOAD, STORE, Access
from tilewright.sim.hazards.ordering import describe
from tilewright.sim.instructions.decoder import SCOPES, Decoder, instruction
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.addressing import Target, commit, resolve, touch, validate
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.state import Block, Cluster, Step, Warpgroup
from tilewright.sim.machine.tensor_map import ENCODING, MAP_BYTES
from tilewright.sim.report import Site, two_sided


def _release_times(cluster: Cluster) -> Array:
    """When each thread last released its writes to the tensormap proxy."""
    return cluster.zero[ORDER].copy()


class _Acquired(Shared):
    """The maps as they were when a block last acquired them, by its cluster and their address."""

    def __init__(self, block: Block) -> None:
        self.maps: dict[tuple[int, Memory, int], bytes] = {}


def _current_maps(group: Warpgroup, target: Target, rows: Array) -> dict[tuple[int, Memory, int], bytes]:
    clusters = group.cluster.numbers.tolist()
    starts, rows = (
        np.broadcast_to(target.starts, (len(clusters), 1)),
        np.broadcast_to(rows, (len(clusters), 1, MAP_BYTES)),
    )
    each = zip(clusters, starts[:, 0].tolist(), rows, strict=True)
    return {(cluster, target.memory, start): row.tobytes() for cluster, start, row in each}


def _map_bytes(group: Warpgroup, site: Site, lane: Lanes, space: str | None, addresses: Array, mode: int) -> Target:
    (target,) = resolve(group, site, space, addresses, lane)
    validate(group, site, target, MAP_BYTES, 64, mode)
    return target


def _leaders(lanes: Lanes, *columns: Array) -> list[Lanes]:
    """The first of each set of lanes that agree on every column, which must be the same sets in all clusters."""
    offsets = (lanes.spread(agreed(lanes.pick(column - column[..., lanes.first, None]))) for column in columns)
    return [next(part.singles()) for part, _ in lanes.by_value(*offsets)]


def read_map(group: Warpgroup, site: Site, lane: Lanes, addresses: Array) -> Array:
    """A copy's map, or each cluster's. One in writable memory must not have changed since the block acquired it."""
    _, memory, starts = target = _map_bytes(group, site, lane, None, addresses, LOAD)
    if not isinstance(memory, Buffer):
        problem = "its tensor map is not in parameter, constant or global memory"
        group.fault("invalid", site, problem, "put the map in one of those", lane.first)
    rows, acquired = memory.read(starts, MAP_BYTES), group.block.state(_Acquired).maps
    for member, (key, raw) in enumerate(_current_maps(group, target, rows).items() if memory.is_writable else ()):
        if acquired.get(key) != raw:
            problem = f"the block has not acquired the tensor map at {memory.place(key[2])} since it was written"
            remedy = "put fence.proxy.tensormap::generic.acquire before the copy"
            group.hazard("proxy", site, problem, remedy, lane.first, member)
    return rows[..., 0, :]


def _release(group: Warpgroup) -> None:
    """Covers the writes of the running lanes, and those that they know of."""
    times, knowledge = group.cluster.state(_release_times), group.knowledge
    np.maximum(times, knowledge.release(group.lanes, group.cluster.tick())[WRITE], out=times)


@instruction("fence.proxy.tensormap::generic")
def _fence(ins: Decoder) -> Step:
    ins.need_target(90)
    ins.need(*SCOPES)
    if ins.need("acquire", "release") == "release":
        ins.expect(0)
        return _release
    where, size = ins.expect(2)
    ins.literal(size, (MAP_BYTES,))
    (address, space), site = ins.address(where, None, may_vary=True), ins.site

    def acquire(group: Warpgroup, target: Target) -> None:
        lane, cluster = target.lanes, group.cluster
        footprint = touch(group, target, MAP_BYTES, LOAD, Access(site, group, READ, cluster.tick()), align=64)
        log = cluster.global_logs[target.memory].log if footprint and isinstance(target.memory, Buffer) else None
        for written in (overlap.other for overlap in (footprint.rivals if footprint else ())):
            writer = log.latest.get(written) if log else None
            if writer and cluster.state(_release_times)[written.threads].min() < writer.time:
                place, acquirer = target.memory.place(int(target.starts.flat[0])), f"{site}, {group.who(lane.first)}"
                headline = f"a tensor map is acquired but was not released, at {place}"
                missing = "fence.proxy.tensormap::generic.release in the first thread, before it synchronises"
                message = two_sided(
                    headline, describe(writer, written.mode, int(written.threads[0])), acquirer, missing
                )
                cluster.findings.hazard("proxy", message, writer.site, site)
        rows = target.memory.read(target.starts, MAP_BYTES)
        group.block.state(_Acquired).maps.update(_current_maps(group, target, rows))

    def step(group: Warpgroup) -> None:
        at = address(group) + group.cluster.launch.global_offset(space)
        for target in [_map_bytes(group, site, lane, None, at, LOAD) for lane in _leaders(group.lanes, at)]:
            acquire(group, target)

    return step


@instruction("tensormap.replace.tile")
def _replace_field(ins: Decoder) -> Step:
    ins.need("b1024")
    name, kind, site = ins.need(*(ENCODING.names or ())), ins.need("b32", "b64"), ins.site
    has_axis = ENCODING[name].shape != ()
    operands = ins.expect(2 + has_axis)
    index = ins.literal(operands[1], range(ENCODING[name].shape[0])) if has_axis else 0
    address, space = ins.address(operands[0], ins.take("global", "shared::cta"), may_vary=True)
    read = ins.read_each(operands[-1], kind)

    def step(group: Warpgroup) -> None:
        at, values, batch = address(group), read(group), group.cluster.shape
        for target in [_map_bytes(group, site, lane, space, at, STORE) for lane in _leaders(group.lanes, at, values)]:
            lane, memory, starts = target
            touch(group, target, MAP_BYTES, STORE, Access(site, group, WRITE, group.cluster.tick()), align=64)
            rows = np.broadcast_to(memory.read(starts, MAP_BYTES), (*batch, 1, MAP_BYTES)).copy()
            field, value = rows.view(ENCODING)[..., 0, 0][name], values[..., lane.first]
            if int(value.max()) > np.iinfo(field.dtype).max:
                problem, remedy = f"{value.max()} is not a valid {name}", "pass a value that the field can hold"
                group.fault("invalid", site, problem, remedy, lane.first, int(value.argmax()))
            field[(..., index) if has_axis else ...] = value
            commit(group, site, memory, starts, rows)

    return step


@instruction("tensormap.cp_fenceproxy.global.shared::cta")
def _publish_map(ins: Decoder) -> Step:
    ins.need("tensormap::generic")
    ins.need("release")
    ins.need(*SCOPES)
    destination, source, size = ins.expect(3)
    ins.literal(size, (MAP_BYTES,))
    to, origin = ins.address(destination, "global", may_vary=True)[0], ins.address(source, "shared")[0]
    site = ins.site

    def step(group: Warpgroup) -> None:
        leaders = [next(warp.singles()) for warp in group.lanes.warps()]
        for written in [_map_bytes(group, site, lane, "global", to(group), STORE) for lane in leaders]:
            read = _map_bytes(group, site, written.lanes, "shared", origin(group), LOAD)
            touch(group, read, MAP_BYTES, LOAD, Access(site, group, READ, group.cluster.tick()), align=64)
            touch(group, written, MAP_BYTES, STORE, Access(site, group, WRITE, group.cluster.tick()), align=64)
            commit(group, site, written.memory, written.starts, read.memory.read(read.starts, MAP_BYTES))
        _release(group)

    return ins.aligned(step)
