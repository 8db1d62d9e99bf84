"""`mma.sync`. Products are summed in float64 and rounded once; hardware keeps fewer bits, in an unspecified order."""

from collections.abc import Hashable
from operator import is_not

import numpy as np

from tilewright.sim.batch import Array, Cache
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.mma import fragments
from tilewright.sim.instructions.mma.products import accumulated
from tilewright.sim.lanes import LANE, WIDTH
from tilewright.sim.machine.state import Reader, Step, Warpgroup
from tilewright.sim.ptx.formats import FORMATS
from tilewright.sim.ptx.syntax import Name, Operand

_INPUT_BITS = {
    "f64": 64,
    "tf32": 32,
    "f16": 16,
    "bf16": 16,
    "s4": 4,
    "u4": 4,
    "e2m1x2": 4,
    **dict.fromkeys(("s8", "u8", "e4m3", "e5m2", "e2m3", "e3m2", "e2m1"), 8),
}
_MOST_DECODED = 48
_ACCUMULATORS = ("f16", "f32", "f64", "s32")


@instruction("mma")
def _multiply(ins: Decoder) -> Step:
    m, k = map(int, ins.need_match(r"m(8|16)n8k(4|8|16|32|64)", "a shape such as .m16n8k16").groups())
    ins.need("row")
    ins.need("col")
    family = ins.take("kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4") or ""
    d_kind, a_kind, b_kind = ins.need(*_ACCUMULATORS), ins.need(*_INPUT_BITS), ins.need(*_INPUT_BITS)
    c_kind, saturates, is_scaled = ins.need(*_ACCUMULATORS), ins.flag("satfinite"), ins.flag("block_scale")
    if "mxf4" in family:
        a_kind = b_kind = "e2m1x2"
    if a_kind == "f64":
        ins.flag("rn")
    word, bits, halves = 64 if a_kind == "f64" else 32, _INPUT_BITS[a_kind], m // 8
    steps = k * bits // (4 * word)
    if not steps or bits != _INPUT_BITS[b_kind] or (m == 8 and bits == 16) or (c_kind == "f64") != (bits == 64):
        raise ins.unsupported("this shape is not supported for these types")
    operands = ins.expect(8 if is_scaled else 4)
    left = _factor(ins, operands[1], f"b{word}", steps * halves, a_kind, halves)
    right = _factor(ins, operands[2], f"b{word}", steps, b_kind, 1)
    read_c = ins.read_registers(operands[3], f"b{word}", halves * (1 if c_kind == "f16" else 2))
    write = ins.write_registers(
        operands[0], "b64" if d_kind == "f64" else "b32", halves * (1 if d_kind == "f16" else 2)
    )
    if is_scaled:
        vector = ins.match(r"scale_vec::([124])X")
        count, kind = int(vector[1]) if vector else 2 if "mxf4" in family else 1, ins.need("ue8m0", "ue4m3")
        scale_a, scale_b = (_scales(ins, operands[at], operands[at + 1], count, kind, at == 4) for at in (4, 6))
    reordering = np.argsort(fragments.column_order(8, c_kind))[fragments.column_order(8, d_kind)]

    def step(group: Warpgroup) -> None:
        a, b = left(group), right(group)
        if is_scaled:
            a = a * scale_a(group).repeat(k // count, axis=2)
            b = b * scale_b(group).repeat(k // count, axis=2)
        c = fragments.accumulator_matrix(read_c(group), c_kind, halves)
        total = a @ b.take(fragments.column_order(8, d_kind), axis=1).swapaxes(1, 2)
        total += c if c_kind == d_kind else c[..., reordering]
        write(group, fragments.accumulator_registers(accumulated(total, d_kind, saturates), d_kind))

    return ins.aligned(step)


def _decoded(group: Warpgroup) -> Cache[Hashable, tuple[list[Array], Array]]:
    return Cache()


def _factor(ins: Decoder, operand: Operand, word: str, count: int, kind: str, halves: int) -> Reader:
    """Reads A or B. Each serves a row or a column of instructions, so it is decoded once while its registers last."""
    read = ins.read_registers(operand, word, count)
    slots = [ins.register(item).slot for item in ins.items(operand) if isinstance(item, Name)]
    key = repr(operand), kind, halves

    def matrix(group: Warpgroup) -> Array:
        cache, registers = group.state(_decoded), [group.registers[slot] for slot in slots]
        if key not in cache or any(map(is_not, cache[key][0], registers)):
            if len(cache) == _MOST_DECODED:
                cache.clear()
            cache[key] = registers, fragments.factor_matrix(read(group), kind, halves)
        return cache[key][1]

    return matrix


def _scales(ins: Decoder, data: Operand, selector: Operand, count: int, kind: str, is_left: bool) -> Reader:
    """Block scales as (warp, row or column, block). The selector picks a byte, and the lanes of each quad."""
    read, (byte, thread) = (
        ins.read_registers(data, "b32", 1),
        (ins.read(item, "u16") for item in ins.items(selector, 2)),
    )
    form, quads = FORMATS[kind.replace("ue4", "e4")], LANE[::4].reshape(4, 1, 8)

    def scales(group: Warpgroup) -> Array:
        first = group.lanes.first
        chosen = int(thread(group)[first])
        lanes = quads + (2 * (chosen & 1) + np.arange(2)[:, None] if is_left else chosen & 3)
        start = int(byte(group)[first]) & 4 - count
        raw = read(group).view(np.uint8).reshape(-1, WIDTH, 4)[:, lanes.reshape(4, -1), start : start + count]
        return form.decode(raw).reshape(-1, *raw.shape[2:])

    return scales
