"""Division that rounds down or up, and the remainder."""

from dataclasses import dataclass, replace
from functools import partial

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import FLOAT32, FLOAT64, DType
from tilewright_dialect.structure import Loop, ancestors, definer, is_within
from tilewright_lowering.analysis.scalars.ranges import Bounds
from tilewright_lowering.analysis.scalars.tile_ranges import range_of
from tilewright_lowering.patterns.arithmetic import for_each_element, in_float32, libdevice, unsplat
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter

_LARGEST_WORD = (1 << 32) - 1


def _is_reused(op: ops.Binary) -> bool:
    """Whether one divisor serves many divisions: of a whole tile, or in each iteration of a loop."""
    if isinstance(defining_op(op.rhs), ops.Broadcast):
        return True
    divisor = unsplat(op.rhs)
    if divisor != op.rhs or types.is_tile(divisor.type):
        return divisor != op.rhs
    loop = next((parent for parent in ancestors(op.operation) if parent.name == Loop.OP_NAME), None)
    pending, seen = [divisor], set[ir.Value]()
    while loop is not None and pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if is_within(definer(value), loop):
                if not (source := defining_op(value)) or not source.is_pure:
                    return False
                pending += source.operation.operands
    return loop is not None


def _by_reciprocal(e: Emitter, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Only the reciprocal takes a division, and LLVM hoists it. The estimate falls short by at most one."""
    bits = ir.IntegerType(x.type).width
    reciprocal = e.binary("udiv", e.constant(-1, bits), e.binary("intr.umax", y, e.constant(1, bits)))
    # Not as a wider product: loop optimisation turns that into a 128-bit division, which the back end lacks.
    estimate = e.intrinsic(f"llvm.nvvm.mulhi.{'ull' if bits == 64 else 'ui'}", x.type, x, reciprocal)
    rest = e.binary("sub", x, e.binary("mul", estimate, y))
    is_short = e.compare("uge", rest, y)
    quotient = e.binary("add", estimate, e.convert("zext", is_short, x.type))
    return quotient, e.select(is_short, e.binary("sub", rest, y), rest)


@dataclass(frozen=True)
class _Division:
    """Divides integers in the cheapest way that the ranges of the operands allow."""

    e: Emitter
    dtype: DType
    dividend: Bounds
    divisor: Bounds
    is_reused: bool

    def floor(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return self._unless_by_zero(y, self._divmod(x, y)[0])

    def remainder(self, x: ir.Value, y: ir.Value) -> ir.Value:
        return self._unless_by_zero(y, self._divmod(x, y)[1])

    def ceiling(self, x: ir.Value, y: ir.Value) -> ir.Value:
        e, (low, high), (least, most) = self.e, self.dividend, self.divisor
        if least > 0 and high + most - 1 <= self.dtype.int_range[1]:
            raised = e.binary("add", x, e.binary("sub", y, e.number(1, self.dtype)))
            return replace(self, dividend=(low + least - 1, high + most - 1)).floor(raised, y)
        quotient, remainder = self._divmod(x, y)
        is_inexact = e.compare("ne", remainder, e.number(0, self.dtype))
        return self._unless_by_zero(y, e.binary("add", quotient, e.convert("zext", is_inexact, x.type)))

    def _unless_by_zero(self, y: ir.Value, result: ir.Value) -> ir.Value:
        (least, most), zero = self.divisor, self.e.number(0, self.dtype)
        return self.e.select(least <= 0 <= most and self.e.compare("eq", y, zero), zero, result)

    def _divmod(self, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Python's `divmod`. A divisor of zero gives any result, but nothing that LLVM leaves undefined."""
        e, (low, high), (least, most) = self.e, self.dividend, self.divisor
        if low >= 0 and least >= 0:
            return self._unsigned(x, y)
        if least == most > 0 and least & least - 1 == 0:
            shift, mask = (e.number(number, self.dtype) for number in (least.bit_length() - 1, least - 1))
            return e.binary("ashr", x, shift), e.binary("and", x, mask)
        is_narrow = self.dtype.bits == 64 and max(-low, high) <= _LARGEST_WORD
        has_reciprocal = self.is_reused and least != most and self.dtype.bits >= 32
        return self._by_magnitudes(x, y) if is_narrow or has_reciprocal else self._signed(x, y)

    def _unsigned(self, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        e, high, (least, most) = self.e, self.dividend[1], self.divisor
        zero, one = e.number(0, self.dtype), e.number(1, self.dtype)
        y = y if least > 0 else e.binary("intr.umax", y, one)
        type_ = e.i32 if self.dtype.bits == 64 and high <= _LARGEST_WORD else x.type
        is_cut = type_ != x.type and most > _LARGEST_WORD and e.compare("ugt", y, e.constant(_LARGEST_WORD, 64))
        operands = e.convert("trunc", x, type_), e.convert("trunc", e.select(is_cut, one, y), type_)
        if least != most and self.dtype.bits >= 32 and self.is_reused:
            results = _by_reciprocal(e, *operands)
        else:
            results = e.binary("udiv", *operands), e.binary("urem", *operands)
        quotient, remainder = (e.convert("zext", result, x.type) for result in results)
        return e.select(is_cut, zero, quotient), e.select(is_cut, x, remainder)

    def _by_magnitudes(self, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Unsigned, to take 32 bits or a reciprocal: x // y is -x // -y, and for a positive y it is ~(~x // y)."""
        e, (low, high), (least, most) = self.e, self.dividend, self.divisor
        zero = e.number(0, self.dtype)
        flips = least < 0 and e.compare("slt", y, zero)
        dividend, divisor = (e.select(flips, e.binary("sub", zero, value), value) for value in (x, y))
        is_negative = e.select(flips, e.compare("sgt", x, zero), e.compare("slt", x, zero))  # as -x may wrap
        sign = e.convert("sext", is_negative, x.type)
        magnitudes = replace(self, dividend=(0, max(-low, high)), divisor=(max(least, 0), max(-least, most)))
        quotient = e.binary("xor", magnitudes._unsigned(e.binary("xor", dividend, sign), divisor)[0], sign)
        return quotient, e.binary("sub", x, e.binary("mul", quotient, y))

    def _signed(self, x: ir.Value, y: ir.Value) -> tuple[ir.Value, ir.Value]:
        e = self.e
        zero, one = e.number(0, self.dtype), e.number(1, self.dtype)
        # LLVM leaves division by 0 undefined, and the most negative value divided by -1.
        is_trivial = self.divisor[0] <= 0 and e.compare("ule", e.binary("add", y, one), one)
        divisor = e.select(is_trivial, one, y)
        quotient = e.binary("sdiv", x, divisor)
        remainder = e.binary("sub", x, e.binary("mul", quotient, divisor))
        rounded_up = e.all(e.compare("ne", remainder, zero), e.compare("slt", e.binary("xor", remainder, y), zero))
        floored = e.binary("sub", quotient, e.select(rounded_up, one, zero))
        return (
            e.select(is_trivial, e.binary("sub", zero, x), floored),
            e.binary("add", remainder, e.select(rounded_up, y, zero)),
        )


@pattern(ops.FloorDiv, ops.CeilDiv, ops.Mod)
def lower_division(op: ops.Binary, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)
    if dtype.is_float:
        divide = partial(_divide_floats, ctx, isinstance(op, ops.FloorDiv))
        return for_each_element(op, ctx, partial(in_float32, e, dtype, divide))
    division = _Division(e, dtype, range_of(op.lhs, ctx.ranges), range_of(op.rhs, ctx.ranges), _is_reused(op))
    methods = {ops.FloorDiv: division.floor, ops.CeilDiv: division.ceiling, ops.Mod: division.remainder}
    return for_each_element(op, ctx, methods[type(op)])


def _divide_floats(ctx: Context, wants_quotient: bool, x: ir.Value, y: ir.Value) -> ir.Value:
    """From the exact remainder, as Python does: flooring a rounded `x / y` can be off by one."""
    e, type_ = ctx.e, x.type
    zero, half, one = (e.number(number, FLOAT32 if type_ == e.f32 else FLOAT64) for number in (0, 0.5, 1))
    remainder = libdevice(ctx, "fmod", x, y)
    signs_differ = e.binary("xor", e.compare("lt", remainder, zero), e.compare("lt", y, zero))
    rounded_up = e.all(e.compare("ne", remainder, zero), signs_differ)
    if not wants_quotient:
        return e.binary("intr.copysign", e.select(rounded_up, e.binary("fadd", remainder, y), remainder), y)
    quotient = e.binary("fsub", e.binary("fdiv", e.binary("fsub", x, remainder), y), e.select(rounded_up, one, zero))
    floor, ratio = e.op("llvm.intr.floor", type_, quotient), e.binary("fdiv", x, y)
    nearest = e.select(e.compare("gt", e.binary("fsub", quotient, floor), half), e.binary("fadd", floor, one), floor)
    return e.select(e.compare("eq", y, zero), ratio, e.binary("intr.copysign", nearest, ratio))
