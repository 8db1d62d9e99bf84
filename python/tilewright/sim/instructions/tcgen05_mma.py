"""`tcgen05.mma`, `cp` and `commit`. Operations queue up in issue order and run when a commit that covers them lands."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tilewright.sim.addressing import Target, peer, touch
from tilewright.sim.clocks import TMEM_MMA
from tilewright.sim.decoder import Decoder, instruction
from tilewright.sim.footprints import LOAD, STORE, Access, Footprint
from tilewright.sim.formats import FORMATS, decode_operand
from tilewright.sim.instructions.commit_groups import Deferred
from tilewright.sim.instructions.descriptors import MatrixDescriptor, SharedOperand, k_major_chunks
from tilewright.sim.instructions.fragments import accumulated, row_products
from tilewright.sim.instructions.mbarriers import place_of, use
from tilewright.sim.instructions.tcgen05_memory import block_count, cell_runs, read_address, split_address
from tilewright.sim.instructions.transfers import Transfer
from tilewright.sim.lanes import ALL, Array, Lanes
from tilewright.sim.machine import Block, Cluster, Signal, Step, Warpgroup
from tilewright.sim.mbarrier import MBarrier
from tilewright.sim.ordering import TMEM_COPY
from tilewright.sim.report import Site, refusal
from tilewright.sim.scalars import DTYPES
from tilewright.sim.syntax import Address, Vector

_NARROW_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_INPUT_TYPES = {
    "f16": {0: "f16", 1: "bf16"},
    "tf32": {2: "tf32"},
    "i8": {0: "u8", 1: "s8"},
    "f8f6f4": _NARROW_FLOATS,
    "mxf8f6f4": _NARROW_FLOATS,
    "mxf4": {1: "e2m1"},
    "mxf4nvf4": {1: "e2m1"},
}
_OUTPUT_TYPES = {"f16": {0: "f16", 1: "f32"}, "tf32": {1: "f32"}, "i8": {2: "s32"}, "f8f6f4": {0: "f16", 1: "f32"}}

# For each shape of `tcgen05.cp`, the source row that each lane of tensor memory receives.
_LANES = np.arange(128)
_COPY_ROWS = {
    None: _LANES,
    "warpx2::02_13": _LANES % 64,
    "warpx2::01_23": _LANES // 64 * 32 + _LANES % 32,
    "warpx4": _LANES % 32,
}


def _queue(cluster: Cluster) -> Deferred:
    return Deferred()


def _last_issued(cluster: Cluster) -> dict[int, int]:
    """When each thread issued its latest operation."""
    return {}


@dataclass(frozen=True)
class _Shape:
    """A decoded instruction descriptor."""

    m: int
    n: int
    output: str
    inputs: tuple[str, str]
    is_mn_major: tuple[bool, bool]
    negates: bool
    saturates: bool
    scale_bytes: tuple[int, int]
    scale_format: str

    @classmethod
    def decode(cls, bits: int, family: str, blocks: int) -> "_Shape | str":
        """The shape, or what is wrong with the descriptor."""
        is_scaled, types = family.startswith("mx"), _INPUT_TYPES[family]
        m, n = (bits >> 24 & 31) << 4, (bits >> 17 & 63) << 3
        a, b = types.get(bits >> 7 & 7), types.get(bits >> 10 & 7)
        output = "f32" if is_scaled else _OUTPUT_TYPES[family].get(bits >> 4 & 3)
        majors = bool(bits >> 15 & 1), bool(bits >> 16 & 1)
        reserved = 0x8000004F if is_scaled else 0xE0800047 | (0x6000 if family == "i8" else 8)
        step = 8 * blocks * (2 if majors[1] and family not in ("f16", "tf32") else 1)
        if bits & reserved:
            return f"sets the bits {bits & reserved:#x}, which must be clear for this instruction"
        if a is None or b is None or output is None or (output == "f16" and "bf16" in (a, b)):
            return f"names types that .kind::{family} does not have"
        if m // blocks not in (64, 128) or (is_scaled and m < 128) or not 8 <= n <= 256 or n % step:
            allowed = f"M must be {64 * blocks} or {128 * blocks}, and N a multiple of {step} to 256"
            return f"has M = {m} and N = {n}, but {allowed}"
        if any(majors) and family.startswith("mxf4"):
            return "asks for an M- or N-major operand, which packed 4-bit types cannot be"
        scales = (bits >> 29 & 3, bits >> 4 & 3), "ue8m0" if bits >> 23 & 1 else "e4m3"
        return cls(m, n, output, (a, b), majors, bool((bits >> 13 ^ bits >> 14) & 1), bool(bits & 8), *scales)


@dataclass
class _Issue:
    """One thread's execution of an `mma` or a `cp`."""

    group: Warpgroup
    site: Site
    lane: Lanes
    block_count: int
    pipeline: Hashable

    def __post_init__(self) -> None:
        group = self.group
        self.time = group.cluster.state(_last_issued)[group.base + self.lane.first] = group.cluster.tick()
        first = group.block.rank - group.block.rank % self.block_count
        self.blocks = [peer(group, self.site, first + i, self.lane) for i in range(self.block_count)]

    def descriptor(self, bits: int) -> MatrixDescriptor:
        return MatrixDescriptor.decode(self.group, self.site, bits, is_tcgen05=True)

    def shared(self, block: Block, chunks: Array) -> Callable[[], Array]:
        access = Access(self.site, self.group, TMEM_MMA, self.time, is_async=True)
        touch(Target(self.lane, block.shared, chunks), 16, LOAD, access)
        return lambda: block.shared.read(chunks, 16)

    def matrix(self, block: Block, operand: SharedOperand) -> Callable[[], Array]:
        read = self.shared(block, operand.chunks())
        return lambda: operand.values(read())

    def cells(
        self, block: Block, address: int, rows: int, columns: int, mode: int, also_reads: bool = False
    ) -> tuple[slice, Array]:
        """Logs an access to a tile, and returns its index into `cells`. A tile of 64 rows has 16 in each quarter."""
        (lane, column), memory = split_address(address), block.tensor
        firsts, count = (lane + np.arange(0, 128, 32), 16) if rows == 64 else (np.array([lane]), 128)
        if lane not in ((0, 16) if rows == 64 else (0,)):
            problem = f"a tile of {rows} rows cannot start at lane {lane}"
            remedy = "start at lane 0, or with 64 rows at lane 16"
            self.group.fault("alignment", self.site, problem, remedy, self.lane.first)
        runs = cell_runs(self.group, self.site, memory, firsts, count, np.arange(column, column + columns))
        access = Access(self.site, self.group, TMEM_MMA, self.time, pipeline=self.pipeline)
        if also_reads:
            memory.note_read(Footprint(runs, 4 * count, np.full_like(runs, self.lane.first), mode), access)
        touch(Target(self.lane, memory, runs), 4 * count, mode, access, 4)
        return slice(column, column + columns), (firsts[:, None] + np.arange(count)).ravel()

    def defer(self, effect: Callable[[], None]) -> None:
        self.group.cluster.state(_queue).add(self.lane, self.time, lambda lanes: effect())


class _Multiply:
    def __init__(self, ins: Decoder) -> None:
        self.site, self.block_count = ins.site, block_count(ins)
        self.family = ins.need(*(f"kind::{family}" for family in _INPUT_TYPES))[6:]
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
        shape = _Shape.decode(bits, self.family, self.block_count)
        if isinstance(shape, str):
            problem = f"the instruction descriptor {bits:#010x} {shape}"
            remedy = "encode it as the PTX ISA's table for this .kind says"
            group.fault("invalid", self.site, problem, remedy, lane.first)
        if self.scale_count and shape.m // self.block_count != 128:
            raise refusal(self.site.line, "block scales with 64 rows in each block are not supported", "use M = 256")
        issue = _Issue(group, self.site, lane, self.block_count, (d, shape.m, shape.n, self.family))
        is_packed = self.family.startswith("mxf4")
        right = SharedOperand(
            issue.descriptor(b), shape.n // self.block_count, shape.inputs[1], shape.is_mn_major[1], is_packed
        )
        halves = [issue.matrix(block, right) for block in issue.blocks]
        for position, block in enumerate(issue.blocks):
            scales = rest if self.scale_count else ()
            disabled = () if self.scale_count else rest[4 * position : 4 * position + 4]
            self._issue_in(
                issue, block, shape, d, self._left(issue, block, shape, a), halves, bool(adds), scales, disabled
            )

    def _left(self, issue: _Issue, block: Block, shape: _Shape, a: int) -> Callable[[], Array]:
        rows, kind, is_packed = shape.m // self.block_count, shape.inputs[0], self.family.startswith("mxf4")
        if not self.a_is_in_tmem:
            return issue.matrix(block, SharedOperand(issue.descriptor(a), rows, kind, shape.is_mn_major[0], is_packed))
        if shape.is_mn_major[0]:
            problem = "an A operand in tensor memory must be K-major"
            remedy = "clear bit 15 of the instruction descriptor"
            issue.group.fault("invalid", self.site, problem, remedy, issue.lane.first)
        index = issue.cells(block, a, rows if self.block_count == 1 else 128, 8, LOAD)

        def values() -> Array:
            raw: Array = np.ascontiguousarray(block.tensor.cells[index].T[:rows]).view(np.uint8)
            if kind == "e2m1":
                raw = np.stack([raw & 15, raw >> 4], axis=-1).reshape(rows, -1) if is_packed else raw >> 2
            return decode_operand(raw, kind)

        return values

    def _scales(self, issue: _Issue, block: Block, shape: _Shape, address: int, side: int) -> Callable[[], Array]:
        rows, first, count = shape.n if side else 128, shape.scale_bytes[side], self.scale_count
        if first % count:
            problem = f"scale byte {first} does not start a group of {count}"
            issue.group.fault("invalid", self.site, problem, "choose a byte whose number is a multiple of that")
        index = issue.cells(block, address, 128, -(-rows // 32), LOAD)

        def values() -> Array:
            quarters = block.tensor.cells[index[0]].view(np.uint8).reshape(-1, 4, 32, 4).swapaxes(0, 1)
            copies = quarters.reshape(4, -1, 4)[:, :rows, first : first + count]
            if (copies != copies[0]).any():
                problem = f"the scales of {'AB'[side]} differ between the four quarters of tensor memory's lanes"
                block.cluster.findings.hazard(
                    "invalid", f"{self.site}: {problem}; write each quarter a copy", self.site
                )
            return FORMATS[shape.scale_format].decode(copies[0])

        return values

    def _issue_in(
        self,
        issue: _Issue,
        block: Block,
        shape: _Shape,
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
        keeps = np.unpackbits(np.array(disabled or [0] * 4, np.uint32).view(np.uint8), bitorder="little")[index[1]]

        def multiply() -> None:
            factors = [left(), np.concatenate([half() for half in halves])]
            for side, scale in enumerate(scales):
                factors[side] = factors[side] * scale().repeat(factors[side].shape[1] // self.scale_count, axis=1)
            total = row_products(factors[1], factors[0]) * (-1 if shape.negates else 1)
            total = np.hstack(np.split(total, 2)) if is_folded else total
            cells = block.tensor.cells[index]
            if adds:
                total += cells.astype(f"u{output.itemsize}").view(output).astype(np.float64) * self.input_scale
            result = accumulated(total, shape.output, shape.saturates).view(f"u{output.itemsize}")
            block.tensor.cells[index] = np.where(keeps, cells, result)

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

    def copy_in(issue: _Issue, block: Block) -> None:
        first = issue.lane.first
        chunks = k_major_chunks(issue.descriptor(int(descriptor(issue.group)[first])), height, bits // 8)
        read, index = (
            issue.shared(block, chunks),
            issue.cells(block, int(address(issue.group)[first]), 128, bits // 32, STORE),
        )

        def copy() -> None:
            block.tensor.cells[index] = read().view(np.uint32).reshape(height, -1)[rows].T

        issue.defer(copy)

    def step(group: Warpgroup) -> None:
        for lane in group.lanes.singles():
            issue = _Issue(group, site, lane, blocks, TMEM_COPY)
            for block in issue.blocks:
                copy_in(issue, block)

    return step


@instruction("tcgen05.commit")
def _commit(ins: Decoder) -> Step:
    block_count(ins)
    ins.need("mbarrier::arrive::one")
    ins.need("b64")
    multicasts, site = ins.flag("multicast::cluster"), ins.site
    where, *mask = ins.expect(1 + multicasts)
    read_mask, address = ins.read([*mask, 0][0], "u16"), ins.address(where, ins.take("shared::cluster"))[0]

    def signal(group: Warpgroup, lane: Lanes, barrier: MBarrier) -> None:
        cluster, thread = group.cluster, group.base + lane.first
        now = cluster.tick()
        clock = group.knowledge.release_async(lane, now)
        clock[TMEM_MMA, thread] = now

        def land() -> None:
            cluster.state(_queue).perform(ALL, now)
            barrier.gather(clock, group.block)
            barrier.arrive(site, 1, None)

        last = cluster.state(_last_issued).get(thread, 0)
        cluster.signals.append(
            Signal(site, barrier, land, (thread, barrier), lambda known: known[TMEM_MMA, thread] >= last)
        )

    def step(group: Warpgroup) -> None:
        for lane in group.lanes.singles():
            value = int(address(group)[lane.first])
            # Triton passes a shared address where a generic one is due, and only the low 32 bits count.
            block, offset = place_of(group, site, "shared::cluster", value & 0xFFFFFFFF, lane)
            receivers = Transfer(group, site, lane).receivers(
                block, int(read_mask(group)[lane.first]) if mask else None
            )
            for receiver in receivers:
                signal(group, lane, use(group, site, lane, receiver, offset))

    return step
