"""`ldmatrix`, `stmatrix` and `movmatrix`."""

from functools import lru_cache

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import LANE_IN_WARP, WARP_START, WIDTH, Lanes, lanes_of
from tilewright.sim.machine.addressing import load, resolve, store, tally
from tilewright.sim.machine.state import Step, Warpgroup


def _byte_sources(shape: str, registers: int, transposes: bool) -> Array:
    """For byte b of each lane's register r, its index among the 16-byte rows that the lanes' addresses name."""
    g, t = (LANE_IN_WARP[:, None, None] // 4), (LANE_IN_WARP[:, None, None] % 4)
    r, b = np.arange(registers)[:, None], np.arange(4)
    if shape == "m16n16":
        row, column = 16 * (r // 2) + 4 * t + b, g + 8 * (r % 2)
    elif shape == "m16n8":
        row, column = 8 * r + 2 * t + b % 2, g + 8 * (b // 2)
    elif transposes:
        row, column = 8 * r + 2 * t + b // 2, 2 * g + b % 2
    else:
        row, column = 8 * r + g, 4 * t + b
    sources: Array = (16 * (WARP_START[:, None, None] + row) + column).reshape(WIDTH, -1)
    return sources


@lru_cache
def _order(shape: str, registers: int, transposes: bool, loads: bool) -> tuple[Array, np.dtype[np.unsignedinteger]]:
    """Where each unit of each lane's result comes from, in the widest units that move whole."""
    sources = _byte_sources(shape, registers, transposes)
    if not loads:
        inverse = np.zeros((WIDTH, 16), np.intp)
        inverse.put(sources, np.arange(sources.size))
        sources = inverse
    size = 1 if shape != "m8n8" else 2 if transposes else 4
    return sources[:, ::size] // size, np.dtype(f"u{size}")


def _rearranged(rows: Array, order: Array, unit: np.dtype[np.unsignedinteger]) -> Array:
    return rows.reshape(*rows.shape[:-2], -1).view(unit).take(order, axis=-1).view(np.uint8)


def _address_lanes(lanes: Lanes, registers: int) -> Lanes:
    return lanes_of(lanes.bits & int(f"{(1 << 8 * registers) - 1:08x}" * 4, 16))


@instruction("ldmatrix", "stmatrix")
def _move_matrices(ins: Decoder) -> Step:
    loads, site = ins.name == "ldmatrix", ins.site
    shape, transposes = ins.need("m8n8", "m16n16" if loads else "m16n8"), ins.flag("trans")
    ins.need("b16" if shape == "m8n8" else "b8")
    ins.need_target(100 if shape != "m8n8" else 75 if loads else 90)
    count = int(ins.need("x1", "x2", *["x4"] * (shape != "m16n16"))[1]) * (2 if shape == "m16n16" else 1)
    registers, where = ins.expect(2) if loads else ins.expect(2)[::-1]
    address, space = ins.address(where, ins.take("shared", "shared::cta"))
    order, unit = _order(shape, count, transposes, loads)
    if loads:
        write = ins.write_bytes(registers, "b32", count)
    else:
        read = ins.read_bytes(registers, "b32", count)

    def step(group: Warpgroup) -> None:
        targets = resolve(group, site, space, address(group), _address_lanes(group.lanes, count))
        if loads:
            write(group, _rearranged(load(group, site, targets, 16), order, unit))
        else:
            store(group, site, targets, _rearranged(read(group), order, unit))
        tally(group, site, targets, 16)

    return ins.aligned(step)


@instruction("movmatrix")
def _transpose(ins: Decoder) -> Step:
    for modifier in ("m8n8", "trans", "b16"):
        ins.need(modifier)

    def transpose(a: Array) -> Array:
        return a.view(np.uint16).reshape(-1, 8, 8).transpose(0, 2, 1).ravel().view(np.uint32).reshape(a.shape)

    return ins.aligned(ins.compute(transpose, "b32", "b32"))
