"""Tensor maps that a kernel writes itself, and the fences that hand them to the copy engine."""

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards.clocks import ORDER, READ, WRITE
from tilewright.sim.hazards.footprints import LOAD, STORE, Access
from tilewright.sim.hazards.ordering import describe
from tilewright.sim.instructions.decoder import SCOPES, Decoder, instruction
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.addressing import Target, commit, locate, touch, validate
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.state import Block, Cluster, Step, Warpgroup
from tilewright.sim.machine.tensor_map import ENCODING, MAP_BYTES
from tilewright.sim.report import Site, two_sided


def _release_times(cluster: Cluster) -> Array:
    """When each thread last released its writes to the tensormap proxy."""
    return cluster.zero[ORDER].copy()


def _acquired(block: Block) -> dict[int, bytes]:
    """The maps, by address, as they were when this block last acquired them."""
    return {}


def _map_bytes(group: Warpgroup, site: Site, lane: Lanes, space: str | None, address: int, mode: int) -> Target:
    memory, origin = locate(group, site, space, address, lane)
    target = Target(lane, memory, np.array([address - origin]))
    validate(group, site, target, MAP_BYTES, 64, mode)
    return target


def read_map(group: Warpgroup, site: Site, lane: Lanes, address: int) -> bytes:
    """A copy's map. One that lies in writable memory must not have changed since the block acquired it."""
    _, memory, starts = _map_bytes(group, site, lane, None, address, LOAD)
    raw = memory.read(starts, MAP_BYTES).tobytes()
    if not isinstance(memory, Buffer):
        problem = "its tensor map is not in parameter, constant or global memory"
        group.fault("invalid", site, problem, "put the map in one of those", lane.first)
    if memory.is_writable and group.block.state(_acquired).get(address) != raw:
        problem = f"the block has not acquired the tensor map at {memory.place(int(starts[0]))} since it was written"
        remedy = "put fence.proxy.tensormap::generic.acquire before the copy"
        group.hazard("proxy", site, problem, remedy, lane.first)
    return raw


def _release(group: Warpgroup) -> None:
    """Covers the writes of the running lanes, and those that they know of."""
    times, knowledge = group.cluster.state(_release_times), group.knowledge
    np.maximum(times, knowledge.release(group.lanes, group.cluster.tick())[WRITE], out=times)


@instruction("fence.proxy.tensormap::generic")
def _fence(ins: Decoder) -> Step:
    ins.need_target(90)
    ins.need(*SCOPES)
    ins.is_batchable = False
    if ins.need("acquire", "release") == "release":
        ins.expect(0)
        return _release
    where, size = ins.expect(2)
    ins.literal(size, (MAP_BYTES,))
    (address, space), site = ins.address(where, None), ins.site

    def acquire(group: Warpgroup, lane: Lanes, at: int) -> None:
        target, cluster = _map_bytes(group, site, lane, None, at, LOAD), group.cluster
        footprint = touch(group, target, MAP_BYTES, LOAD, Access(site, group, READ, cluster.tick()), align=64)
        log = cluster.global_logs[target.memory].log if footprint and isinstance(target.memory, Buffer) else None
        for written in (overlap.other for overlap in (footprint.rivals if footprint else ())):
            writer = log.latest.get(written) if log else None
            if writer and cluster.state(_release_times)[written.threads].min() < writer.time:
                place, acquirer = target.memory.place(int(target.starts[0])), f"{site}, {group.who(lane.first)}"
                headline = f"a tensor map is acquired but was not released, at {place}"
                missing = "fence.proxy.tensormap::generic.release in the first thread, before it synchronises"
                message = two_sided(
                    headline, describe(writer, written.mode, int(written.threads[0])), acquirer, missing
                )
                cluster.findings.hazard("proxy", message, writer.site, site)
        group.block.state(_acquired)[at] = target.memory.read(target.starts, MAP_BYTES).tobytes()

    def step(group: Warpgroup) -> None:
        window = group.cluster.launch.global_offset(space)
        for lanes, (at,) in group.lanes.by_value(address(group)):
            acquire(group, next(lanes.singles()), at + window)

    return step


@instruction("tensormap.replace.tile")
def _replace_field(ins: Decoder) -> Step:
    ins.need("b1024")
    ins.is_batchable = False
    name, kind, site = ins.need(*(ENCODING.names or ())), ins.need("b32", "b64"), ins.site
    has_axis = ENCODING[name].shape != ()
    operands = ins.expect(2 + has_axis)
    index = ins.literal(operands[1], range(ENCODING[name].shape[0])) if has_axis else ()
    (address, space), read = ins.address(operands[0], ins.take("global", "shared::cta")), ins.read(operands[-1], kind)

    def step(group: Warpgroup) -> None:
        for lanes, (where, value) in group.lanes.by_value(address(group), read(group)):
            target = _map_bytes(group, site, next(lanes.singles()), space, where, STORE)
            touch(group, target, MAP_BYTES, STORE, Access(site, group, WRITE, group.cluster.tick()), align=64)
            rows = target.memory.read(target.starts, MAP_BYTES)
            field = rows.view(ENCODING)[name][0]
            if value > np.iinfo(field.dtype).max:
                problem = f"{value} is not a valid {name}"
                group.fault("invalid", site, problem, "pass a value that the field can hold", lanes.first)
            field[0 if not has_axis else (0, index)] = value
            commit(group, site, target.memory, target.starts, rows)

    return step


@instruction("tensormap.cp_fenceproxy.global.shared::cta")
def _publish_map(ins: Decoder) -> Step:
    ins.need("tensormap::generic")
    ins.need("release")
    ins.need(*SCOPES)
    ins.is_batchable = False
    destination, source, size = ins.expect(3)
    ins.literal(size, (MAP_BYTES,))
    to, origin, site = ins.address(destination, "global")[0], ins.address(source, "shared")[0], ins.site

    def step(group: Warpgroup) -> None:
        for warp in group.lanes.warps():
            lane = next(warp.singles())
            read = _map_bytes(group, site, lane, "shared", int(origin(group)[warp.first]), LOAD)
            written = _map_bytes(group, site, lane, "global", int(to(group)[warp.first]), STORE)
            touch(group, read, MAP_BYTES, LOAD, Access(site, group, READ, group.cluster.tick()), align=64)
            touch(group, written, MAP_BYTES, STORE, Access(site, group, WRITE, group.cluster.tick()), align=64)
            commit(group, site, written.memory, written.starts, read.memory.read(read.starts, MAP_BYTES))
        _release(group)

    return ins.aligned(step)
