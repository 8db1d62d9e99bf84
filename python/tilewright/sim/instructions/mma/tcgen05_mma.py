"""`tcgen05.mma` and `tcgen05.cp`."""

from collections.abc import Callable

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.hazards.footprints import LOAD, STORE
from tilewright.sim.hazards.ordering import TMEM_COPY
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.mma.descriptors import SharedOperand, k_major_chunks
from tilewright.sim.instructions.mma.products import accumulated, multiply_add
from tilewright.sim.instructions.mma.tcgen05_descriptor import INPUT_TYPES, InstructionDescriptor
from tilewright.sim.instructions.mma.tcgen05_memory import block_count, read_address
from tilewright.sim.instructions.mma.tcgen05_queue import Issue
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.state import Block, Step, Warpgroup
from tilewright.sim.ptx.formats import FORMATS, decode_operand
from tilewright.sim.ptx.scalars import DTYPES
from tilewright.sim.ptx.syntax import Address, Vector
from tilewright.sim.report import refusal

# For each shape of `tcgen05.cp`, the source row that each lane of tensor memory receives.
_LANES = np.arange(128)
_COPY_ROWS = {
    None: _LANES,
    "warpx2::02_13": _LANES % 64,
    "warpx2::01_23": _LANES // 64 * 32 + _LANES % 32,
    "warpx4": _LANES % 32,
}


class _Multiply(Shared):
    def __init__(self, ins: Decoder) -> None:
        self.site, self.block_count = ins.site, block_count(ins)
        self.family = ins.need(*(f"kind::{family}" for family in INPUT_TYPES))[6:]
        ins.match(r"collector::a::\w+")
        self.scale_count = 0
        if self.family.startswith("mx"):
            ins.need("block_scale")
            counts = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4}
            self.scale_count = counts.get(ins.take(*counts, "block32") or "", 1 if self.family == "mxf8f6f4" else 2)
        d, a, b, shape, *rest = ins.expect(7) if self.scale_count else ins.expect(5, 6, 7)
        self.a_is_in_tmem = isinstance(a, Address)
        scales = [read_address(ins, rest.pop(0)) for _ in range(2 if self.scale_count else 0)]
        masks = ins.items(rest.pop(0), 4 * self.block_count) if isinstance(rest[0], Vector) else ()
        if len(rest) not in (1, 2):
            raise ins.error("expected the enable-input-d predicate, and at most a scale after it")
        self.input_scale = 2.0 ** -ins.literal([*rest, 0][1], range(16))
        self.readers = [read_address(ins, d), read_address(ins, a) if self.a_is_in_tmem else ins.read(a, "b64")]
        self.readers += [ins.read(b, "b64"), ins.read(shape, "b32"), ins.read(rest[0], "pred"), *scales]
        self.readers += [ins.read(mask, "b32") for mask in masks]

    def step(self, group: Warpgroup) -> None:
        columns = [read(group) for read in self.readers]
        for lane in group.lanes.singles():
            self._issue(group, lane, *(int(column[lane.first]) for column in columns))

    def _issue(self, group: Warpgroup, lane: Lanes, d: int, a: int, b: int, bits: int, adds: int, *rest: int) -> None:
        shape = InstructionDescriptor.decode(bits, self.family, self.block_count)
        if isinstance(shape, str):
            problem = f"the instruction descriptor {bits:#010x} {shape}"
            remedy = "encode it as the PTX ISA's table for this .kind says"
            group.fault("invalid", self.site, problem, remedy, lane.first)
        if self.scale_count and shape.m // self.block_count != 128:
            raise refusal(self.site.line, "block scales with 64 rows in each block are not supported", "use M = 256")
        issue = Issue(group, self.site, lane, self.block_count, (d, shape.m, shape.n, self.family))
        is_packed = self.family.startswith("mxf4")
        right = SharedOperand(
            issue.descriptor(b), shape.n // self.block_count, shape.inputs[1], shape.is_mn_major[1], is_packed
        )
        halves = [issue.matrix(block, right) for block in issue.blocks]
        for position, block in enumerate(issue.blocks):
            scales = rest if self.scale_count else ()
            disabled = () if self.scale_count else rest[4 * position : 4 * position + 4]
            left = self._left(issue, block, shape, a)
            self._issue_in(issue, block, shape, d, left, halves, bool(adds), scales, disabled)

    def _left(self, issue: Issue, block: Block, shape: InstructionDescriptor, a: int) -> Callable[[], Array]:
        rows, kind, is_packed = shape.m // self.block_count, shape.inputs[0], self.family.startswith("mxf4")
        if not self.a_is_in_tmem:
            return issue.matrix(block, SharedOperand(issue.descriptor(a), rows, kind, shape.is_mn_major[0], is_packed))
        if shape.is_mn_major[0]:
            problem = "an A operand in tensor memory must be K-major"
            remedy = "clear bit 15 of the instruction descriptor"
            issue.group.fault("invalid", self.site, problem, remedy, issue.lane.first)
        index = issue.cells(block, a, rows if self.block_count == 1 else 128, 8, LOAD)

        def values() -> Array:
            raw: Array = np.ascontiguousarray(block.tensor.cells[index].swapaxes(-1, -2)[..., :rows, :]).view(np.uint8)
            if kind == "e2m1":
                raw = np.stack([raw & 15, raw >> 4], axis=-1).reshape(*raw.shape[:-1], -1) if is_packed else raw >> 2
            return decode_operand(raw, kind)

        return values

    def _scales(
        self, issue: Issue, block: Block, shape: InstructionDescriptor, address: int, side: int
    ) -> Callable[[], Array]:
        rows, first, count = shape.n if side else 128, shape.scale_bytes[side], self.scale_count
        if first % count:
            problem = f"scale byte {first} does not start a group of {count}"
            issue.group.fault("invalid", self.site, problem, "choose a byte whose number is a multiple of that")
        index = issue.cells(block, address, 128, -(-rows // 32), LOAD)

        def values() -> Array:
            cells = block.tensor.cells[index]
            quarters = np.moveaxis(cells.view(np.uint8).reshape(*cells.shape[:-1], 4, 32, 4), -3, 0)
            copies = quarters.reshape(4, *cells.shape[:-2], -1, 4)[..., :rows, first : first + count]
            if (copies != copies[0]).any():
                problem = f"the scales of {'AB'[side]} differ between the four quarters of tensor memory's lanes"
                issue.group.hazard("invalid", self.site, problem, "write each quarter a copy", issue.lane.first)
            return FORMATS[shape.scale_format].decode(copies[0])

        return values

    def _issue_in(
        self,
        issue: Issue,
        block: Block,
        shape: InstructionDescriptor,
        d: int,
        left: Callable[[], Array],
        halves: list[Callable[[], Array]],
        adds: bool,
        scale_addresses: tuple[int, ...],
        disabled: tuple[int, ...],
    ) -> None:
        scales = [self._scales(issue, block, shape, address, side) for side, address in enumerate(scale_addresses)]
        is_folded = self.block_count == 2 and shape.m == 128  # the second half of N lies in lanes 64 to 127
        rows, columns = (128, shape.n // 2) if is_folded else (shape.m // self.block_count, shape.n)
        index, output = issue.cells(block, d, rows, columns, STORE, also_reads=adds), DTYPES[shape.output]
        keeps = np.unpackbits(np.array(disabled or [0] * 4, np.uint32).view(np.uint8), bitorder="little")[index[2]]

        is_plain = shape.output != "f16" and rows == 128 and not (is_folded or keeps.any()) and self.input_scale == 1

        def multiply() -> None:
            factors = [left(), halves[0]() if len(halves) == 1 else np.concatenate([half() for half in halves], -2)]
            for side, scale in enumerate(scales):
                factors[side] = factors[side] * scale().repeat(factors[side].shape[-1] // self.scale_count, axis=-1)
            a, b, cells = -factors[0] if shape.negates else factors[0], factors[1], block.tensor.cells[index]
            if is_plain:
                return multiply_add(cells.view(output), b, a, adds, shape.saturates)
            total = np.empty((*b.shape[:-1], a.shape[-2]))
            multiply_add(total, b, a, adds=False)
            total = np.concatenate(np.split(total, 2, axis=-2), axis=-1) if is_folded else total
            if adds:
                total += cells.astype(f"u{output.itemsize}").view(output).astype(np.float64) * self.input_scale
            result = accumulated(total, shape.output, shape.saturates).view(f"u{output.itemsize}")
            block.tensor.cells[index] = np.where(keeps, cells, result)
            return None

        issue.defer(multiply)


@instruction("tcgen05.mma")
def _multiply(ins: Decoder) -> Step:
    return _Multiply(ins).step


@instruction("tcgen05.cp")
def _copy(ins: Decoder) -> Step:
    blocks, site = block_count(ins), ins.site
    height, bits = map(int, ins.need("128x256b", "128x128b", "64x128b", "32x128b")[:-1].split("x"))
    spread = {128: (), 64: ("warpx2::02_13", "warpx2::01_23"), 32: ("warpx4",)}[height]
    rows = _COPY_ROWS[ins.need(*spread) if spread else None]
    destination, source = ins.expect(2)
    address, descriptor = read_address(ins, destination), ins.read(source, "b64")

    def copy_in(issue: Issue, block: Block) -> None:
        first = issue.lane.first
        chunks = k_major_chunks(issue.descriptor(int(descriptor(issue.group)[first])), height, bits // 8)
        read = issue.shared(block, chunks)
        index = issue.cells(block, int(address(issue.group)[first]), 128, bits // 32, STORE)

        def copy() -> None:
            words = read().view(np.uint32)
            block.tensor.cells[index] = words.reshape(*words.shape[:-2], height, -1).take(rows, -2).swapaxes(-1, -2)

        issue.defer(copy)

    def step(group: Warpgroup) -> None:
        for lane in group.lanes.singles():
            issue = Issue(group, site, lane, blocks, TMEM_COPY)
            for block in issue.blocks:
                copy_in(issue, block)

    return step
