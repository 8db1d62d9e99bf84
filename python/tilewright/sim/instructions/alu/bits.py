"""Logic, shifts and bit fields."""

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import WIDTH
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.scalars import BITS, DTYPES, INTEGERS, UNSIGNED

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)

# The selectors that each named `prmt` mode stands for, by the low two bits of its control operand.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}
_NIBBLE_SHIFTS = np.arange(0, 16, 4, dtype=np.uint32)


def _low_bits(count: Array, like: Array) -> Array:
    """NumPy, like PTX, shifts everything out when the count reaches the width."""
    mask: Array = ~(~np.zeros_like(like) << count.astype(like.dtype))
    return mask


def _bit_length(values: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        values = values | values >> shift
    length: Array = np.bitwise_count(values).astype(np.uint32)
    return length


@instruction(*_LOGIC)
def _logic(ins: Decoder) -> Step:
    kind = ins.need("pred", *BITS)
    return ins.compute(_LOGIC[ins.name], kind, kind, kind)


@instruction("not", "cnot")
def _not(ins: Decoder) -> Step:
    kind = ins.need("pred", *BITS)
    return ins.compute(np.invert if ins.name == "not" else lambda a: (a == 0).astype(a.dtype), kind, kind)


@instruction("lop3")
def _lookup_logic(ins: Decoder) -> Step:
    ins.need("b32")
    destination, *sources, table = ins.expect(5)
    minterms = [row for row in range(8) if ins.literal(table, range(256)) >> row & 1]
    write, readers = ins.write(destination, "b32"), [ins.read_each(source, "b32") for source in sources]

    def step(group: Warpgroup) -> None:
        a, b, c = ((~value, value) for value in (read(group) for read in readers))
        result = np.zeros(WIDTH, np.uint32)
        for row in minterms:
            result = result | a[row >> 2] & b[row >> 1 & 1] & c[row & 1]
        write(group, result)

    return step


@instruction("shl", "shr")
def _shift(ins: Decoder) -> Step:
    kind = ins.need(*BITS, *INTEGERS)
    dtype, shift = DTYPES[kind], np.left_shift if ins.name == "shl" else np.right_shift
    if dtype == np.uint32:
        return ins.compute(shift, kind, kind, "u32")
    if isinstance(count := ins.expect(3)[2], int):
        amount = dtype.type(min(count % (1 << 32), 64))
        return ins.compute(lambda a, _: shift(a, amount), kind, kind, "u32")
    return ins.compute(lambda a, n: shift(a, np.minimum(n, 64).astype(dtype)), kind, kind, "u32")


@instruction("shf.l", "shf.r")
def _funnel_shift(ins: Decoder) -> Step:
    ins.need("b32")
    clamps, is_left = ins.need("clamp", "wrap") == "clamp", ins.name == "shf.l"

    def funnel(low: Array, high: Array, count: Array) -> Array:
        both, count = high.astype(np.uint64) << 32 | low, np.minimum(count, 32) if clamps else count & 31
        shifted: Array = both << count >> 32 if is_left else both >> count
        return shifted.astype(np.uint32)

    return ins.compute(funnel, "b32", "b32", "b32", "u32")


@instruction("popc", "clz")
def _count(ins: Decoder) -> Step:
    kind = ins.need("b32", "b64")
    if ins.name == "popc":
        return ins.compute(lambda a: np.bitwise_count(a).astype(np.uint32), "u32", kind)
    return ins.compute(lambda a: 8 * a.itemsize - _bit_length(a), "u32", kind)


@instruction("bfind")
def _find_top_bit(ins: Decoder) -> Step:
    kind, as_shift = ins.need("u32", "u64", "s32", "s64"), ins.flag("shiftamt")

    def find(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length > 0, 8 * a.itemsize - length, length - 1) if as_shift else length - 1

    return ins.compute(find, "u32", kind)


@instruction("fns")
def _find_nth_set_bit(ins: Decoder) -> Step:
    ins.need("b32")

    def find(mask: int, base: int, offset: int) -> int:
        span = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
        found = [bit for bit in span if mask >> bit & 1]
        return found[max(abs(offset), 1) - 1] if len(found) >= max(abs(offset), 1) else 0xFFFFFFFF

    each = np.vectorize(lambda mask, base, offset: find(int(mask), int(base) & 31, int(offset)), [np.uint32])
    return ins.compute(each, "b32", "b32", "u32", "s32")


@instruction("brev")
def _reverse(ins: Decoder) -> Step:
    kind = ins.need("b32", "b64")
    return ins.compute(lambda a: _REVERSED_BYTES[a.view(np.uint8)].view(a.dtype).byteswap(), kind, kind)


@instruction("bfe")
def _extract_field(ins: Decoder) -> Step:
    kind = ins.need("u32", "u64", "s32", "s64")
    dtype = DTYPES[kind]

    def extract(a: Array, position: Array, length: Array) -> Array:
        shifted, length = a >> (position & 0xFF).astype(dtype), (length & 0xFF).astype(dtype)
        if dtype.kind == "u":
            field: Array = shifted & _low_bits(length, a)
            return field
        spare = np.maximum(8 * dtype.itemsize - length, 0)
        return np.where(length == 0, length, shifted << spare >> spare)

    return ins.compute(extract, kind, kind, "u32", "u32")


@instruction("bfi")
def _insert_field(ins: Decoder) -> Step:
    kind = ins.need("b32", "b64")

    def insert(field: Array, into: Array, position: Array, length: Array) -> Array:
        mask = _low_bits(length & 0xFF, into) << (position & 0xFF)
        merged: Array = into & ~mask | field << (position & 0xFF) & mask
        return merged

    return ins.compute(insert, kind, kind, kind, "u32", "u32")


@instruction("bmsk")
def _bit_mask(ins: Decoder) -> Step:
    ins.need("b32")
    keep = 31 if ins.need("clamp", "wrap") == "wrap" else 0xFFFFFFFF
    return ins.compute(lambda start, count: _low_bits(count & keep, count) << (start & keep), "b32", "u32", "u32")


@instruction("szext")
def _extend(ins: Decoder) -> Step:
    kind, wraps = ins.need("u32", "s32"), ins.need("clamp", "wrap") == "wrap"

    def extend(a: Array, count: Array) -> Array:
        spare = (32 - (count & 31 if wraps else np.minimum(count, 32))).astype(a.dtype)
        extended: Array = a << spare >> spare
        return extended

    return ins.compute(extend, kind, kind, "u32")


@instruction("prmt")
def _permute(ins: Decoder) -> Step:
    ins.need("b32")
    mode = ins.take(*_PERMUTE_MODES)
    table = np.array(_PERMUTE_MODES[mode], np.uint32) if mode else None

    def permute(low: Array, high: Array, control: Array) -> Array:
        selectors = (control if table is None else table[control & 3])[..., None] >> _NIBBLE_SHIFTS
        both = high.astype(np.uint64) << 32 | low
        picked = (both[..., None] >> 8 * (selectors & 7)).astype(np.int8)
        if np.count_nonzero(selectors & 8):
            picked = np.where(selectors & 8, picked >> 7, picked)
        return picked.view(UNSIGNED[4])[..., 0]

    return ins.compute(permute, "b32", "b32", "b32", "b32")
