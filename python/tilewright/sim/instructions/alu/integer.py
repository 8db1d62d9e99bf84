"""Integer arithmetic."""

from collections.abc import Callable

import numpy as np

from tilewright.sim.batch import Array, Mutable
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import WIDTH
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.scalars import DTYPES, INTEGERS, UNSIGNED
from tilewright.sim.ptx.syntax import Operand

_PACKED = ("u16x2", "s16x2")


def _wide(type_name: str) -> str:
    return f"{type_name[0]}{2 * int(type_name[1:])}"


def _saturate(values: Array) -> Array:
    clipped: Array = np.clip(values, -(1 << 31), (1 << 31) - 1).astype(np.int32)
    return clipped


def _on_halves(function: Callable[[Array, Array], Array], type_name: str) -> Callable[[Array, Array], Array]:
    if type_name not in _PACKED:
        return function
    half = DTYPES[type_name[:3]]
    return lambda a, b: function(a.view(half), b.view(half)).view(np.uint32)


def _high_half(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        high: Array = (a.astype(f"{a.dtype.kind}8") * b >> 8 * a.itemsize).astype(a.dtype)
        return high
    return (a.astype(object) * b.astype(object) >> 64).astype(a.dtype)


def _product(ins: Decoder, type_name: str) -> tuple[Callable[[Array, Array], Array], str]:
    part = ins.need("lo", "hi", "wide")
    if ins.name.endswith("24"):
        shift = 16 if part == "hi" else 0
        return lambda a, b: ((a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> shift).astype(a.dtype), type_name
    if part != "wide":
        return np.multiply if part == "lo" else _high_half, type_name
    if _wide(type_name) not in DTYPES:
        raise ins.error(".wide needs 16-bit or 32-bit operands")
    dtype = DTYPES[_wide(type_name)]
    return lambda a, b: np.multiply(a, b, dtype=dtype), _wide(type_name)


@instruction("add", "sub", "addc", "subc", floats=False)
def _add(ins: Decoder) -> Step:
    kind = ins.need(*INTEGERS, *_PACKED)
    function = np.add if ins.name.startswith("add") else np.subtract
    if (sets_carry := ins.flag("cc")) or ins.name.endswith("c"):
        return _with_carry(ins, kind, lambda a: a, ins.expect(3), sets_carry)
    if kind == "s32" and ins.flag("sat"):
        return ins.compute(lambda a, b: _saturate(function(a, b, dtype=np.int64)), kind, kind, kind)
    return ins.compute(_on_halves(function, kind), kind, kind, kind)


@instruction("mul", "mul24", floats=False)
def _mul(ins: Decoder) -> Step:
    kind = ins.need(*INTEGERS)
    product, result = _product(ins, kind)
    return ins.compute(product, result, kind, kind)


@instruction("mad", "mad24", "madc", floats=False)
def _mad(ins: Decoder) -> Step:
    kind = ins.need(*INTEGERS)
    product, result = _product(ins, kind)
    if (sets_carry := ins.flag("cc")) or ins.name == "madc":
        return _with_carry(ins, kind, product, ins.expect(4), sets_carry)
    if kind == "s32" and ins.flag("sat"):
        return ins.compute(lambda a, b, c: _saturate(product(a, b).astype(np.int64) + c), kind, kind, kind, kind)
    return ins.compute(lambda a, b, c: product(a, b) + c, result, kind, kind, result)


def _with_carry(
    ins: Decoder, kind: str, first_term: Callable[..., Array], operands: tuple[Operand, ...], sets_carry: bool
) -> Step:
    write, readers = ins.write(operands[0], kind), [ins.read_each(operand, kind) for operand in operands[1:]]
    unsigned, uses_carry, subtracts = UNSIGNED[DTYPES[kind].itemsize], ins.name.endswith("c"), ins.name[:3] == "sub"

    def step(group: Warpgroup) -> None:
        *factors, last = (read(group) for read in readers)
        a, b = first_term(*factors).view(unsigned), last.view(unsigned)
        flag = group.state(_carry_flags)
        carry = (flag.array & uses_carry).astype(unsigned)
        result = a - b - carry if subtracts else a + b + carry
        if sets_carry:
            wrapped = (a < b) | (a - b < carry) if subtracts else (a + b < a) | (result < carry)
            flag.array = np.where(group.lanes.mask, wrapped, flag.array)
        write(group, result)

    return step


def _carry_flags(group: Warpgroup) -> Mutable:
    return Mutable(np.zeros(WIDTH, np.bool_), 1)


@instruction("div", "rem", floats=False)
def _divide(ins: Decoder) -> Step:
    kind, wants_quotient = ins.need(*INTEGERS), ins.name == "div"

    def divide(a: Array, b: Array) -> Array:
        remainder = np.fmod(a, b)
        result = (a - remainder) // b if wants_quotient else remainder
        return np.where(b == 0, ~b, result)  # unspecified; an H100 gives all ones

    return ins.compute(divide, kind, kind, kind)


@instruction("abs", "neg", floats=False)
def _sign(ins: Decoder) -> Step:
    kind = ins.need("s16", "s32", "s64")
    return ins.compute(np.abs if ins.name == "abs" else np.negative, kind, kind)


@instruction("min", "max", floats=False)
def _extreme(ins: Decoder) -> Step:
    kind = ins.need(*INTEGERS, *_PACKED)
    pick = np.minimum if ins.name == "min" else np.maximum
    if ins.flag("relu"):
        return ins.compute(_on_halves(lambda a, b: np.maximum(pick(a, b), 0), kind), kind, kind, kind)
    return ins.compute(_on_halves(pick, kind), kind, kind, kind)


@instruction("sad")
def _sum_of_difference(ins: Decoder) -> Step:
    kind = ins.need(*INTEGERS)
    return ins.compute(lambda a, b, c: c + np.where(a < b, b - a, a - b), kind, kind, kind, kind)


@instruction("dp4a", "dp2a")
def _dot_product(ins: Decoder) -> Step:
    count = int(ins.name[2])
    first = 2 if count == 2 and ins.need("lo", "hi") == "hi" else 0
    a_type, b_type = (DTYPES[f"{ins.need('u32', 's32')[0]}{width}"] for width in (32 // count, 8))

    def dot(a: Array, b: Array, c: Array) -> Array:
        left = a[..., None].view(a_type).astype(np.int64)
        total: Array = (left * b[..., None].view(b_type)[..., first : first + count]).sum(axis=-1) + c
        return total.astype(np.uint32)

    return ins.compute(dot, "b32", "b32", "b32", "b32")
