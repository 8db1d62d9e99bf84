"""Element-by-element arithmetic."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import producer
from tilewright_dialect.dtypes import FLOAT32, DType
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emitter import Emitter

# For floats, signed integers, and the rest.
_INSTRUCTIONS: dict[type[ops.Elementwise], tuple[str, str, str]] = {
    ops.Add: ("fadd", "add", "add"),
    ops.Sub: ("fsub", "sub", "sub"),
    ops.Mul: ("fmul", "mul", "mul"),
    ops.Div: ("fdiv", "", ""),
    ops.Minimum: ("intr.minimum", "intr.smin", "intr.umin"),
    ops.Maximum: ("intr.maximum", "intr.smax", "intr.umax"),
    ops.And: ("", "and", "and"),
    ops.Or: ("", "or", "or"),
    ops.Xor: ("", "xor", "xor"),
    ops.Fma: ("intr.fma", "", ""),
    ops.Floor: ("intr.floor", "", ""),
    ops.Ceil: ("intr.ceil", "", ""),
    ops.Sqrt: ("intr.sqrt", "", ""),
}


def in_float32(e: Emitter, dtype: DType, compute: Callable[..., ir.Value], *operands: ir.Value) -> ir.Value:
    """Computes on 16-bit floats in float32, and rounds once."""
    if not dtype.is_float or dtype == FLOAT32:
        return compute(*operands)
    return e.convert("fptrunc", compute(*(e.convert("fpext", x, e.f32) for x in operands)), e.register_type(dtype))


def instruction(e: Emitter, op: type[ops.Elementwise], dtype: DType) -> Callable[..., ir.Value]:
    name = "llvm." + _INSTRUCTIONS[op][{"float": 0, "int": 1}.get(dtype.kind, 2)]
    return partial(in_float32, e, dtype, lambda *operands: e.op(name, operands[0].type, *operands))


def for_each_element(op: ops.Elementwise, ctx: Context, compute: Callable[..., ir.Value]) -> list[ir.Value]:
    """Registers that repeat, as after a broadcast, are computed once."""
    if len({ctx.layout(value) for value in (*op.operation.operands, op.operation.result)}) > 1:
        raise op.error(f"the layouts of {op.name} do not match", remedy="run --tile-assign-layouts first")
    known: dict[tuple[int, ...], ir.Value] = {}
    results = []
    for operands in zip(*map(ctx.registers, op.operation.operands), strict=True):
        if (key := tuple(map(id, operands))) not in known:
            known[key] = compute(*operands)
        results.append(known[key])
    return results


@pattern(ops.Constant)
def lower_constant(op: ops.Constant, ctx: Context) -> list[ir.Value]:
    return [ctx.e.number(op.number, types.dtype_of(op.result.type))]


@pattern(*_INSTRUCTIONS)
def lower_instruction(op: ops.Elementwise, ctx: Context) -> list[ir.Value]:
    return for_each_element(op, ctx, instruction(ctx.e, type(op), types.dtype_of(op.operation.result.type)))


@pattern(ops.FloatFunction)
def lower_library_function(op: ops.FloatFunction, ctx: Context) -> list[ir.Value]:
    e, name = ctx.e, f"__nv_{op.name.removeprefix('tile.')}f"
    call = partial(in_float32, e, types.dtype_of(op.result.type), lambda x: ctx.call(name, e.f32, x).result)
    return for_each_element(op, ctx, call)


@pattern(ops.Neg, ops.Abs, ops.Not)
def lower_sign(op: ops.Unary, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)

    def compute(x: ir.Value) -> ir.Value:
        if dtype.is_float:
            return e.op("llvm.fneg" if isinstance(op, ops.Neg) else "llvm.intr.fabs", x.type, x)
        if isinstance(op, ops.Not):
            return e.binary("xor", x, e.number(-1, dtype))
        negated = e.binary("sub", e.number(0, dtype), x)
        return negated if isinstance(op, ops.Neg) else e.binary("intr.smax", x, negated) if dtype.kind == "int" else x

    return for_each_element(op, ctx, compute)


@pattern(ops.Compare)
def lower_compare(op: ops.Compare, ctx: Context) -> list[ir.Value]:
    e, dtype, predicate = ctx.e, types.dtype_of(op.lhs.type), op.predicate
    if dtype.is_float:
        return for_each_element(op, ctx, lambda *xs: e.compare(predicate, *(e.convert("fpext", x, e.f32) for x in xs)))
    sign = "" if predicate in ("eq", "ne") else "s" if dtype.kind == "int" else "u"
    return for_each_element(op, ctx, partial(e.compare, sign + predicate))


@pattern(ops.Select)
def lower_select(op: ops.Select, ctx: Context) -> list[ir.Value]:
    return for_each_element(op, ctx, ctx.e.select)


@pattern(ops.ShiftLeft, ops.ShiftRight)
def lower_shift(op: ops.Binary, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)
    last = e.number(dtype.bits - 1, dtype)

    def compute(x: ir.Value, count: ir.Value) -> ir.Value:
        if isinstance(op, ops.ShiftRight) and dtype.kind == "int":
            return e.binary("ashr", x, e.binary("intr.umin", count, last))
        shifted = e.binary("shl" if isinstance(op, ops.ShiftLeft) else "lshr", x, count)
        return e.select(e.compare("ule", count, last), shifted, e.number(0, dtype))

    return for_each_element(op, ctx, compute)


def _range_of(value: ir.Value, ctx: Context) -> tuple[int, int]:
    if isinstance(splat := producer(value), ops.Splat):
        value = splat.source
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
        result = e.binary(
            "udiv" if wants_quotient else "urem", e.convert("trunc", x, type_), e.convert("trunc", y, type_)
        )
        return e.convert("zext", result, x.type)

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
