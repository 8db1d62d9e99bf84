"""Shuffles, votes and the other exchanges inside a warp. None of them orders memory."""

from collections.abc import Callable

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.alu.floating import extreme
from tilewright.sim.instructions.decoder import SINK, Decoder, instruction
from tilewright.sim.lanes import LANE, LANE_IN_WARP, WARP, WARP_START
from tilewright.sim.machine.state import Reader, Step, Warpgroup
from tilewright.sim.ptx.formats import F32
from tilewright.sim.ptx.syntax import Operand

_LANE_BIT = (1 << LANE_IN_WARP).astype(np.uint32)
_BIT_OF_COLUMN = _LANE_BIT[:WARP]


def ballot(mask: Array) -> Array:
    """For each lane, its warp's part of `mask` as 32 bits."""
    return np.packbits(mask, axis=-1, bitorder="little").view(np.uint32).repeat(WARP, axis=-1)


def members_of(ins: Decoder, operand: Operand) -> Reader:
    """Reads the member mask of a `.sync` instruction, and makes the instruction wait for those lanes."""
    read, site = ins.read(operand, "b32"), ins.site
    ins.gather_members(read)
    is_whole_warp = operand in (-1, 0xFFFFFFFF)

    def members(group: Warpgroup) -> Array:
        mask, lanes = read(group), group.lanes
        if is_whole_warp and lanes.bits == lanes.whole_warps:
            return mask
        if (outsiders := lanes.mask & (mask & _LANE_BIT == 0)).any():
            problem = "the lane is not in its own member mask"
            remedy = "add it to the mask, or skip the instruction in that lane"
            group.fault("invalid", site, problem, remedy, int(outsiders.argmax()))
        present: Array = mask & ballot(lanes.mask)
        return present

    return members


def _peers(members: Array) -> Array:
    """A (128, 32) table: whether each lane of the warp is among a lane's members."""
    table: Array = members[:, None] & _BIT_OF_COLUMN != 0
    return table


def _warp_values(values: Array) -> Array:
    return values.reshape(*values.shape[:-1], -1, WARP).repeat(WARP, axis=-2)


@instruction("shfl.sync")
def _shuffle(ins: Decoder) -> Step:
    mode = ins.need("up", "down", "bfly", "idx")
    ins.need("b32")
    results, value, selector, bounds, mask = ins.expect(5)
    destination, in_range = ins.pair(results)
    read, read_selector, read_bounds = (ins.read_each(operand, "b32") for operand in (value, selector, bounds))
    members, write, write_in_range = members_of(ins, mask), ins.write(destination, "b32"), ins.write(in_range, "pred")
    fixed: list[tuple[Array, Array]] = []
    ins.offer, site = read, ins.site

    def route(group: Warpgroup) -> tuple[Array, Array]:
        amount, packed = (read_selector(group) & 31).astype(np.int64), read_bounds(group).astype(np.int64)
        segment = packed >> 8 & 31
        limit = LANE_IN_WARP & segment | packed & 31 & ~segment
        if mode == "idx":
            source = LANE_IN_WARP & segment | amount & ~segment
        else:
            source = {"up": np.subtract, "down": np.add, "bfly": np.bitwise_xor}[mode](LANE_IN_WARP, amount)
        is_valid = source >= limit if mode == "up" else source <= limit
        routed = np.where(is_valid, WARP_START + source, LANE), is_valid
        if isinstance(selector, int) and isinstance(bounds, int):
            fixed.append(routed)
        return routed

    def step(group: Warpgroup) -> None:
        members(group)
        sources, is_valid = fixed[0] if fixed else route(group)
        values = group.exchanged.pop(site)[1].array if site in group.exchanged else read(group)
        if sources.ndim > 1:
            write(group, np.take_along_axis(np.broadcast_to(values, sources.shape), sources, axis=-1))
        else:
            write(group, values.take(sources, axis=-1))
        write_in_range(group, is_valid)

    return step


@instruction("vote.sync")
def _vote(ins: Decoder) -> Step:
    outcomes: dict[str, Callable[[Array, Array], Array]] = {
        "ballot": lambda votes, members: votes,
        "any": lambda votes, members: votes != 0,
        "all": np.equal,
        "uni": lambda votes, members: (votes == 0) | (votes == members),
    }
    mode = ins.need(*outcomes)
    destination, source, mask = ins.expect(3)
    read, members = ins.read_each(source, "pred"), members_of(ins, mask)
    write = ins.write(destination, ins.need("b32" if mode == "ballot" else "pred"))
    return lambda group: write(group, outcomes[mode](ballot(read(group)) & members(group), members(group)))


@instruction("match.any.sync", "match.all.sync")
def _match(ins: Decoder) -> Step:
    results, source, mask = ins.expect(3)
    destination, all_agree = ins.pair(results)
    read, members = ins.read(source, ins.need("b32", "b64")), members_of(ins, mask)
    write, write_agreement, wants_all = ins.write(destination, "b32"), ins.write(all_agree, "pred"), "all" in ins.name

    def step(group: Warpgroup) -> None:
        values, present = read(group), members(group)
        same = np.packbits(_warp_values(values) == values[:, None], bitorder="little").view(np.uint32) & present
        write(group, same * (same == present) if wants_all else same)
        write_agreement(group, same == present)

    return step


@instruction("redux.sync")
def _reduce(ins: Decoder) -> Step:
    operations = {
        "add": np.add,
        "min": np.minimum,
        "max": np.maximum,
        "and": np.bitwise_and,
        "or": np.bitwise_or,
        "xor": np.bitwise_xor,
    }
    name, kind = ins.need(*operations), ins.need("u32", "s32", "b32", "f32")
    by_magnitude, keeps_nan = (kind == "f32" and ins.flag(flag) for flag in ("abs", "NaN"))
    destination, source, mask = ins.expect(3)
    read, members, write = ins.read_each(source, kind), members_of(ins, mask), ins.write(destination, kind)

    def step(group: Warpgroup) -> None:
        values = np.abs(read(group)) if by_magnitude else read(group)
        neutral = values[..., None] if name in ("min", "max", "and", "or") else 0
        table = np.where(_peers(members(group)), _warp_values(values), neutral)
        if kind != "f32":
            return write(group, operations[name].reduce(table, axis=-1, dtype=values.dtype))
        while table.shape[-1] > 1:
            table = extreme(table[..., ::2], table[..., 1::2], name == "max", keeps_nan)
        return write(group, F32.encode(table[..., 0]))

    return step


@instruction("activemask")
def _active_mask(ins: Decoder) -> Step:
    write = ins.write(ins.expect(1)[0], ins.need("b32"))
    return lambda group: write(group, ballot(group.lanes.mask))


@instruction("elect.sync")
def _elect(ins: Decoder) -> Step:
    ins.need_target(90)
    results, mask = ins.expect(2)
    lane_id, is_elected = ins.pair(results)
    if is_elected == SINK:
        raise ins.error("expected a result of the form d|p")
    members, write_lane, write = members_of(ins, mask), ins.write(lane_id, "b32"), ins.write(is_elected, "pred")

    def step(group: Warpgroup) -> None:
        # The ISA does not say which lane wins, so the seed moves the start of the search.
        present = members(group)
        preferred = present & np.uint32(0xFFFFFFFF << group.cluster.launch.seed % WARP & 0xFFFFFFFF)
        candidates = np.where(preferred != 0, preferred, present)
        winner = np.bitwise_count(~candidates & candidates - 1).astype(np.uint32)
        write_lane(group, winner)
        write(group, winner == LANE_IN_WARP)

    return step
