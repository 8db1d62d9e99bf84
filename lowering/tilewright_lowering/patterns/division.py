"""Floored division and its remainder."""

from functools import partial

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import producer
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.structure import Loop, ancestors, definer, is_within
from tilewright_lowering.patterns.arithmetic import for_each_element, in_float32
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emitter import Emitter


def _unsplat(value: ir.Value) -> ir.Value:
    return splat.source if isinstance(splat := producer(value), ops.Splat) else value


def _is_reused(op: ops.Binary) -> bool:
    """Whether one divisor serves many divisions: of a whole tile, or in each iteration of a loop."""
    divisor = _unsplat(op.rhs)
    if divisor != op.rhs or types.is_tile(divisor.type):
        return divisor != op.rhs
    loop = next((parent for parent in ancestors(op.operation) if parent.name == Loop.OP_NAME), None)
    pending, seen = [divisor], set[ir.Value]()
    while loop is not None and pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if is_within(definer(value), loop):
                if not (source := producer(value)) or not source.is_pure:
                    return False
                pending += source.operation.operands
    return loop is not None


def _by_reciprocal(e: Emitter, x: ir.Value, y: ir.Value, wants_quotient: bool) -> ir.Value:
    """Only the reciprocal takes a division, and LLVM hoists it. The estimate falls short by at most one."""
    bits = ir.IntegerType(x.type).width
    reciprocal = e.binary("udiv", e.constant(-1, bits), e.binary("intr.umax", y, e.constant(1, bits)))
    # Not as a wider product: loop optimisation turns that into a 128-bit division, which the back end lacks.
    estimate = e.intrinsic(f"llvm.nvvm.mulhi.{'ull' if bits == 64 else 'ui'}", x.type, x, reciprocal)
    rest = e.binary("sub", x, e.binary("mul", estimate, y))
    is_short = e.compare("uge", rest, y)
    if wants_quotient:
        return e.binary("add", estimate, e.convert("zext", is_short, x.type))
    return e.select(is_short, e.binary("sub", rest, y), rest)


def _range_of(value: ir.Value, ctx: Context) -> tuple[int, int]:
    value = _unsplat(value)
    return ctx.facts.bounds(value) if types.is_scalar(value.type) else types.dtype_of(value.type).int_range


@pattern(ops.FloorDiv, ops.Mod)
def lower_division(op: ops.Binary, ctx: Context) -> list[ir.Value]:
    e, dtype, wants_quotient = ctx.e, types.dtype_of(op.result.type), isinstance(op, ops.FloorDiv)
    if dtype.is_float:
        return for_each_element(op, ctx, partial(in_float32, e, dtype, partial(_divide_floats, ctx, wants_quotient)))
    (low, high), (least, most) = _range_of(op.lhs, ctx), _range_of(op.rhs, ctx)
    zero, one = e.number(0, dtype), e.number(1, dtype)

    def unsigned(x: ir.Value, y: ir.Value) -> ir.Value:
        y = y if least > 0 else e.binary("intr.umax", y, one)
        type_ = e.i32 if dtype.bits == 64 and low >= 0 and max(high, most) < 1 << 32 else x.type
        operands = e.convert("trunc", x, type_), e.convert("trunc", y, type_)
        if least != most and dtype.bits >= 32 and _is_reused(op):
            return e.convert("zext", _by_reciprocal(e, *operands, wants_quotient), x.type)
        return e.convert("zext", e.binary("udiv" if wants_quotient else "urem", *operands), x.type)

    def compute(x: ir.Value, y: ir.Value) -> ir.Value:
        if low >= 0 and least >= 0:
            return unsigned(x, y)
        if least == most > 0 and least & least - 1 == 0:
            name, operand = ("ashr", least.bit_length() - 1) if wants_quotient else ("and", least - 1)
            return e.binary(name, x, e.number(operand, dtype))
        # LLVM leaves division by 0 undefined, and the most negative value divided by -1.
        is_trivial = least <= 0 and e.compare("ule", e.binary("add", y, one), one)
        divisor = e.select(is_trivial, one, y)
        quotient = e.binary("sdiv", x, divisor)
        remainder = e.binary("sub", x, e.binary("mul", quotient, divisor))
        rounded_up = e.all(e.compare("ne", remainder, zero), e.compare("slt", e.binary("xor", remainder, y), zero))
        if not wants_quotient:
            return e.binary("add", remainder, e.select(rounded_up, y, zero))
        return e.select(
            is_trivial, e.binary("sub", zero, x), e.binary("sub", quotient, e.select(rounded_up, one, zero))
        )

    return for_each_element(op, ctx, compute)


def _divide_floats(ctx: Context, wants_quotient: bool, x: ir.Value, y: ir.Value) -> ir.Value:
    """From the exact remainder, as Python does: flooring a rounded `x / y` can be off by one."""
    e = ctx.e
    zero, half, one = (e.number(number, FLOAT32) for number in (0, 0.5, 1))
    remainder = ctx.call("__nv_fmodf", e.f32, x, y).result
    signs_differ = e.binary("xor", e.compare("lt", remainder, zero), e.compare("lt", y, zero))
    rounded_up = e.all(e.compare("ne", remainder, zero), signs_differ)
    if not wants_quotient:
        return e.select(rounded_up, e.binary("fadd", remainder, y), remainder)
    quotient = e.binary("fsub", e.binary("fdiv", e.binary("fsub", x, remainder), y), e.select(rounded_up, one, zero))
    floor = e.op("llvm.intr.floor", e.f32, quotient)
    nearest = e.select(e.compare("gt", e.binary("fsub", quotient, floor), half), e.binary("fadd", floor, one), floor)
    return e.select(e.compare("eq", y, zero), e.binary("fdiv", x, y), nearest)
