"""Moves between registers, and between the address spaces' views of a pointer."""

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import SPACES, Decoder, instruction
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.machine.windows import OFFSET_MASK, RANK_SHIFT, SHARED_WINDOW, is_global
from tilewright.sim.ptx.scalars import DTYPES
from tilewright.sim.ptx.syntax import Vector


@instruction("mov")
def _move(ins: Decoder) -> Step:
    kind, ins.is_pure = ins.need(*DTYPES), True
    destination, source = ins.expect(2)
    for operand in (destination, source):
        if isinstance(operand, Vector) and len(operand.items) != 1:
            count, dtype = len(operand.items), DTYPES[kind]
            if count not in (2, 4) or count > dtype.itemsize:
                raise ins.error(f"a .{kind} value cannot be made of {count} parts")
            part = f"b{8 * dtype.itemsize // count}"
            if operand is source:
                pack, write = ins.read_bytes(source, part, count), ins.write(destination, kind)
                return lambda group: write(group, pack(group).view(dtype)[..., 0])
            read, unpack = ins.read_each(source, kind), ins.write_bytes(destination, part, count)
            return lambda group: unpack(group, read(group)[..., None].view(np.uint8))
    read, write = ins.read_each(source, kind), ins.write(destination, kind)
    return lambda group: write(group, read(group))


def _space(ins: Decoder) -> str:
    return ins.need(*SPACES).partition("::")[0]


@instruction("cvta")
def _convert_address(ins: Decoder) -> Step:
    from_generic, space, kind = ins.flag("to"), _space(ins), ins.need("u64")
    destination, source = ins.expect(2)
    read, write = ins.read_each(source, kind), ins.write(destination, kind)

    def step(group: Warpgroup) -> None:
        window = 0 if space == "global" else group.cluster.launch.windows[space]
        write(group, read(group) - window if from_generic else read(group) + window)

    return step


@instruction("isspacep")
def _is_in_space(ins: Decoder) -> Step:
    is_any_block, space = "::cluster" in ins.parsed.opcode, _space(ins)
    destination, source = ins.expect(2)
    read, write = ins.read_each(source, "u64"), ins.write(destination, "pred")

    def step(group: Warpgroup) -> None:
        address, window = read(group), group.cluster.launch.windows[space]
        if space == "global":
            write(group, is_global(address) & (address != 0))
        elif space == "shared" and not is_any_block:
            write(group, address >> RANK_SHIFT == (window + group.block.window) >> RANK_SHIFT)
        else:
            write(group, address >> 32 == window >> 32)

    return step


@instruction("mapa")
def _map_to_block(ins: Decoder) -> Step:
    window = 0 if ins.flag("shared::cluster") else SHARED_WINDOW
    kind = ins.need("u64") if window else ins.need("u32", "u64")

    def remap(address: Array, rank: Array) -> Array:
        mapped: Array = address & OFFSET_MASK | (rank << RANK_SHIFT).astype(address.dtype) | window
        return mapped

    return ins.compute(remap, kind, kind, "u32")


@instruction("getctarank")
def _rank_of_address(ins: Decoder) -> Step:
    ins.flag("shared::cluster")
    return ins.compute(lambda address: address.astype(np.uint32) >> RANK_SHIFT, "u32", ins.need("u32", "u64"))
