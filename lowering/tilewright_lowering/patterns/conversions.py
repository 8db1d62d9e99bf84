"""Changes of element type. Whatever involves a narrower float passes through float32."""

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from tilewright_lowering.patterns.arithmetic import for_each_element
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter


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
    if old.is_fp8:
        values, old = [x for pair in _pairs(values) for x in _from_fp8(e, pair, old)][: len(values)], FLOAT16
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
