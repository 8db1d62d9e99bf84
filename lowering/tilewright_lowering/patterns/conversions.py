"""Changes of element type. Whatever involves a narrower float passes through float32."""

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from tilewright_lowering.analysis.scalars.ranges import Bounds
from tilewright_lowering.analysis.scalars.tile_ranges import range_of
from tilewright_lowering.patterns.arithmetic import for_each_element
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter

_BITS_OF_2_TO_THE_23 = 0x4B000000
_SPREAD_TWO_BYTES = 0x4140


@pattern(ops.Bitcast)
def lower_bitcast(op: ops.Bitcast, ctx: Context) -> list[ir.Value]:
    type_ = ctx.e.register_type(types.dtype_of(op.result.type))
    return for_each_element(op, ctx, lambda x: ctx.e.convert("bitcast", x, type_))


@pattern(ops.Cast)
def lower_cast(op: ops.Cast, ctx: Context) -> list[ir.Value]:
    e, old, new = ctx.e, types.dtype_of(op.source.type), types.dtype_of(op.result.type)
    values = for_each_element(op, ctx, lambda x: x)
    if old == new:
        return values
    may_be_small = old.is_integer and new.is_float and len(values) > 1
    if may_be_small and (exact := _from_small_integers(e, values, old, new, range_of(op.source, ctx.ranges))):
        return exact
    is_quantised = old == FLOAT32 and new.is_integer and new.bits <= 16
    rounding = defining_op(op.source) if is_quantised else None
    if isinstance(rounding, ops.Round) and not ctx.in_flight.may_be_running(rounding.source):
        return [inline_ptx.nearest_integer(e, x, new) for x in ctx.registers(rounding.source)]
    if old.is_fp8:
        values, old = [x for pair in _pairs(values) for x in _from_fp8(e, pair, old)][: len(values)], FLOAT16
    if old == FLOAT64 and new.is_float and new.bits < FLOAT32.bits:
        values, old = [_rounded_to_odd(e, x) for x in values], FLOAT32
    if not new.is_fp8 and not (new.is_float and new.bits == 16 and len(values) > 1):
        return [cast(e, x, old, new) for x in values]
    narrow, pairs = _to_fp8 if new.is_fp8 else _to_16_bits, _pairs([cast(e, x, old, FLOAT32) for x in values])
    return [x for pair in pairs for x in narrow(e, pair, new)][: len(values)]


def cast(e: Emitter, value: ir.Value, old: DType, new: DType) -> ir.Value:
    type_ = e.register_type(new)
    if old == new:
        return value
    via = FLOAT64 if FLOAT64 in (old, new) else FLOAT32
    if old.is_float:
        value, old = e.convert("fpext", value, e.register_type(via)), via
    if new.kind == "bool":
        return e.compare("ne", value, e.number(0, old))
    if new.is_float:
        real = e.convert("sitofp" if old.kind == "int" else "uitofp", value, e.register_type(via))
        return e.convert("fptrunc", real, type_)
    if old.is_float:
        return e.intrinsic(f"llvm.fpto{'s' if new.kind == 'int' else 'u'}i.sat.i{new.bits}.{old.mlir}", type_, value)
    return e.convert("trunc" if new.bits < old.bits else "sext" if old.kind == "int" else "zext", value, type_)


def _rounded_to_odd(e: Emitter, double: ir.Value) -> ir.Value:
    """A float32 whose last bit records that something was cut off, so that rounding it again is as rounding once."""
    cut = e.intrinsic("llvm.nvvm.d2f.rz", e.f32, double)
    is_inexact = e.compare("ne", e.convert("fpext", cut, double.type), double)
    bits = e.binary("or", e.convert("bitcast", cut, e.i32), e.convert("zext", is_inexact, e.i32))
    return e.convert("bitcast", bits, e.f32)


def _from_small_integers(
    e: Emitter, values: list[ir.Value], old: DType, new: DType, bounds: Bounds
) -> list[ir.Value] | None:
    """The conversion instruction has a quarter of the rate of this: put the bits in a significand, and subtract."""
    low, high = bounds
    if new.bits == 16 and ((low >= -128 and high < 128) or (low >= 0 and high < 256)):
        octets = [e.convert("trunc", x, e.i8) for x in values]
        return [x for pair in _pairs(octets) for x in _from_octets(e, pair, new, bounds)][: len(values)]
    if new != FLOAT32 or old.bits > 16:
        return None
    bias = -old.int_range[0]
    biased = (e.convert("zext", e.binary("xor", x, e.constant(bias, old.bits)), e.i32) for x in values)
    raised = (e.convert("bitcast", e.binary("or", x, e.constant(_BITS_OF_2_TO_THE_23)), e.f32) for x in biased)
    return [e.binary("fsub", x, e.number(2**23 + bias, FLOAT32)) for x in raised]


def _from_octets(e: Emitter, pair: list[ir.Value], dtype: DType, bounds: Bounds) -> list[ir.Value]:
    """Two at a time, beside the bits of the power of two whose ulp is 1: 1024 in float16, and 128 in bfloat16."""
    (low, high), power = bounds, 0x6400 if dtype == FLOAT16 else 0x4300
    if high - low < 128:  # a field that has been cut out of a wider integer, and so has a register to itself
        word = e.convert("bitcast", e.vector([e.convert("zext", x, e.i16) for x in pair]), e.i32)
        word = e.binary("or", word, e.constant(power * 0x10001))
    else:
        packed = e.convert("zext", e.convert("bitcast", e.vector(pair), e.i16), e.i32)
        word = e.intrinsic("llvm.nvvm.prmt", e.i32, packed, e.constant(power >> 8), e.constant(_SPREAD_TWO_BYTES))

    def floats(name: str, mask: int) -> ir.Value:
        bits = e.binary(name, word, e.constant(mask * 0x10001))
        return e.convert("bitcast", bits, e.type(f"vector<2x{dtype.mlir}>"))

    def less(value: ir.Value, number: int) -> ir.Value:
        return e.binary("fsub", value, e.vector([e.number(number, dtype)] * 2))

    if dtype == FLOAT16 or 0 <= low <= high < 128:
        bias = 128 if low < 0 else 0
        return e.elements(less(floats("xor", bias), (1024 if dtype == FLOAT16 else 128) + bias))
    # bfloat16 has room for seven bits. The eighth doubles another 128.
    seven, eighth = floats("and", 0xFF7F), floats("and", 0xFF80)
    return e.elements(e.binary("fsub", seven, eighth) if low < 0 else e.binary("fadd", seven, less(eighth, 256)))


def _pairs(values: list[ir.Value]) -> list[list[ir.Value]]:
    return [(values[index : index + 2] * 2)[:2] for index in range(0, len(values), 2)]


def _from_fp8(e: Emitter, pair: list[ir.Value], dtype: DType) -> list[ir.Value]:
    return e.elements(nvvm.convert_f8x2_to_f16x2(e.type("vector<2xf16>"), e.vector(pair), e.type(dtype.mlir)))


def _to_16_bits(e: Emitter, pair: list[ir.Value], dtype: DType) -> list[ir.Value]:
    """LLVM would move a plain `fptrunc` into the loop that makes its operand, and hold both values."""
    name, (low, high) = f"llvm.nvvm.ff2{dtype.mlir}x2.rn", pair
    return e.elements(e.intrinsic(name, e.type(f"vector<2x{dtype.mlir}>"), high, low))


def _to_fp8(e: Emitter, pair: list[ir.Value], dtype: DType) -> list[ir.Value]:
    low, high = pair
    mode = {"rnd": nvvm.FPRoundingMode.RN, "sat": nvvm.SaturationMode.SATFINITE}
    return e.elements(nvvm.convert_f32x2_to_f8x2(e.type("vector<2xi8>"), high, low, e.type(dtype.mlir), **mode))
