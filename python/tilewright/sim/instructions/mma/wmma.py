"""`wmma`, the older matrix interface. The ISA leaves a fragment's layout open: here lanes take its rows in order."""

from typing import NamedTuple

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.mma.products import accumulated
from tilewright.sim.lanes import LANE_IN_WARP, WARP, WIDTH
from tilewright.sim.machine.addressing import load, resolve, store
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.formats import decode_operand
from tilewright.sim.ptx.scalars import DTYPES

_INPUTS = ("f16", "bf16", "tf32", "s8", "u8", "f64")
_ACCUMULATORS = ("f16", "f32", "s32", "f64")


class _Fragment(NamedTuple):
    rows: int
    columns: int
    kind: str
    per_lane: int  # elements; a lane's share of an f16 input is padded to 16 with copies

    @classmethod
    def of(cls, ins: Decoder, shape: tuple[int, ...], role: str, kind: str) -> "_Fragment":
        m, n, k = shape
        rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
        fragment = cls(rows, columns, kind, 16 if role in "ab" and kind == "f16" else rows * columns // WARP)
        if fragment.per_lane * DTYPES[kind].itemsize % 4:
            raise ins.error(f"this shape does not take .{kind}")
        return fragment

    @property
    def registers(self) -> tuple[str, int]:
        return (
            ("b64", self.per_lane) if self.kind == "f64" else ("b32", self.per_lane * DTYPES[self.kind].itemsize // 4)
        )

    def matrices(self, raw: Array) -> Array:
        """Each warp's matrix, from a row of bytes per lane."""
        values = raw.view(np.int32) if self.kind == "s32" else decode_operand(raw, self.kind)
        by_warp = values.reshape(*raw.shape[:-2], WIDTH // WARP, -1)
        return by_warp[..., : self.rows * self.columns].reshape(*by_warp.shape[:-1], self.rows, self.columns)


def _shape(ins: Decoder) -> tuple[int, ...]:
    name = ins.need("m16n16k16", "m8n32k16", "m32n8k16", "m16n16k8", "m8n8k4")
    return tuple(map(int, name[1:].replace("k", "n").split("n")))


@instruction("wmma.load.a", "wmma.load.b", "wmma.load.c", "wmma.store.d")
def _move(ins: Decoder) -> Step:
    role, site, is_row_major = ins.name[-1], ins.site, ins.need("row", "col") == "row"
    fragment = _Fragment.of(ins, _shape(ins), role, ins.need(*(_INPUTS if role in "ab" else _ACCUMULATORS)))
    first, second, *stride = ins.expect(2, 3)
    where, registers = (first, second) if role == "d" else (second, first)
    address, space = ins.address(where, ins.take("global", "shared", "shared::cta"), may_vary=True)
    read_stride = ins.read([*stride, fragment.columns if is_row_major else fragment.rows][0], "u32")
    index = (LANE_IN_WARP * fragment.per_lane + np.arange(fragment.per_lane)[:, None]) % (
        fragment.rows * fragment.columns
    )
    outer, inner = divmod(index, fragment.columns)[:: 1 if is_row_major else -1]
    size = DTYPES[fragment.kind].itemsize
    if role == "d":
        read = ins.read_bytes(registers, *fragment.registers)
    else:
        write = ins.write_bytes(registers, *fragment.registers)

    def step(group: Warpgroup) -> None:
        base, offsets = address(group), size * (outer * read_stride(group) + inner)
        elements = [resolve(group, site, space, base + each, group.lanes) for each in offsets]
        if role != "d":
            return write(group, np.concatenate([load(group, site, targets, size) for targets in elements], axis=-1))
        for targets, rows in zip(elements, np.split(read(group), fragment.per_lane, axis=-1), strict=True):
            store(group, site, targets, rows)
        return None

    return ins.aligned(step)


@instruction("wmma.mma")
def _multiply(ins: Decoder) -> Step:
    for _ in "ab":
        ins.need("row", "col")
    shape, saturates, d_kind = _shape(ins), ins.flag("satfinite"), ins.need(*_ACCUMULATORS)
    ins.flag("rn")
    is_half = d_kind != "s32" and not {"bf16", "tf32", "f64"} & set(ins.parsed.opcode.split("."))
    kinds = ["f16", "f16"] if is_half else [ins.need(*_INPUTS), ins.need(*_INPUTS)]
    parts = [
        _Fragment.of(ins, shape, role, kind)
        for role, kind in zip("abc", [*kinds, ins.need(*_ACCUMULATORS)], strict=True)
    ]
    destination, *sources = ins.expect(4)
    readers = [ins.read_bytes(source, *part.registers) for source, part in zip(sources, parts, strict=True)]
    write = ins.write_bytes(destination, *_Fragment.of(ins, shape, "d", d_kind).registers)

    def step(group: Warpgroup) -> None:
        a, b, c = (part.matrices(read(group)) for part, read in zip(parts, readers, strict=True))
        total = accumulated(a @ b + c, d_kind, saturates)
        write(group, total.reshape(*total.shape[:-3], WIDTH, -1).view(np.uint8))

    return ins.aligned(step)
