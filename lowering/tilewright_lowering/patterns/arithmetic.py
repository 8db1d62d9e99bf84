"""Element-by-element arithmetic."""

from collections.abc import Callable
from functools import cache, partial

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from tilewright_dialect.layouts.fragments import ACCUMULATOR_LANES
from tilewright_dialect.targets import Feature
from tilewright_lowering.analysis.scalars.tile_ranges import spread_of
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter

# For floats, signed integers, and the rest.
_INSTRUCTIONS: dict[type[ops.Elementwise], tuple[str, str, str]] = {
    ops.Add: ("fadd", "add", "add"),
    ops.Sub: ("fsub", "sub", "sub"),
    ops.Mul: ("fmul", "mul", "mul"),
    ops.Minimum: ("intr.minimum", "intr.smin", "intr.umin"),
    ops.Maximum: ("intr.maximum", "intr.smax", "intr.umax"),
    ops.And: ("", "and", "and"),
    ops.Or: ("", "or", "or"),
    ops.Xor: ("", "xor", "xor"),
    ops.Fma: ("intr.fma", "", ""),
    ops.Floor: ("intr.floor", "", ""),
    ops.Ceil: ("intr.ceil", "", ""),
    ops.Round: ("intr.roundeven", "", ""),
}
# One instruction each. Keeping the subnormals of `exp2` would take four.
_SPECIAL_FUNCTIONS: dict[type[ops.Unary], str] = {
    ops.Exp2: "llvm.nvvm.ex2.approx.ftz.f32",
    ops.Reciprocal: "llvm.nvvm.rcp.approx.ftz.f",
}
_FAR = 1 << 30
_LEAST_FOR_EACH_LIMIT = 8  # comparisons, to repay narrowing it
_FLOAT64_FRACTION = (1 << 52) - 1
_PACKED = (
    ops.Add | ops.Sub | ops.Mul | ops.Fma
)  # `f32x2` has these, and neighbours in an accumulator are aligned for it


def in_float32(e: Emitter, dtype: DType, compute: Callable[..., ir.Value], *operands: ir.Value) -> ir.Value:
    """Computes on 16-bit floats in float32, and rounds once."""
    if not dtype.is_float or dtype.bits >= 32:
        return compute(*operands)
    return e.convert("fptrunc", compute(*(e.convert("fpext", x, e.f32) for x in operands)), e.register_type(dtype))


def instruction(e: Emitter, op: type[ops.Elementwise], dtype: DType) -> Callable[..., ir.Value]:
    name = "llvm." + _INSTRUCTIONS[op][{"float": 0, "int": 1}.get(dtype.kind, 2)]
    return partial(in_float32, e, dtype, lambda *operands: e.op(name, operands[0].type, *operands))


def in_words_if_small(op: ops.Elementwise, ctx: Context, compute: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    """Computes on int64 scalars in 32 bits if they all fit, which halves both the instructions and the registers."""
    e, (least, most) = ctx.e, INT32.int_range
    values = [each for each in (*op.operation.operands, op.operation.result) if each.type != e.i1]
    if not all(each.type == e.i64 for each in values):
        return compute
    if not all(least <= low and high <= most for low, high in map(ctx.ranges.bounds, values)):
        return compute

    def narrowed(*operands: ir.Value) -> ir.Value:
        result = compute(*(e.convert("trunc", each, e.i32) if each.type == e.i64 else each for each in operands))
        if result.type == e.i1:
            return result
        return e.convert("sext" if ctx.ranges.bounds(op.operation.result)[0] < 0 else "zext", result, e.i64)

    return narrowed


def _check_layouts(op: ops.Elementwise, ctx: Context) -> None:
    if len({ctx.layout(value) for value in (*op.operation.operands, op.operation.result)}) > 1:
        raise op.error(f"the layouts of {op.name} do not match", remedy="run --tile-assign-layouts first")


def distinct_operands(op: ops.Elementwise, ctx: Context) -> list[tuple[ir.Value, ...]]:
    """The registers that go into each element, without repeats."""
    _check_layouts(op, ctx)
    return list(dict.fromkeys(zip(*map(ctx.registers, op.operation.operands), strict=True)))


def for_each_element(op: ops.Elementwise, ctx: Context, compute: Callable[..., ir.Value]) -> list[ir.Value]:
    """Registers that repeat, as after a broadcast, are computed once."""
    _check_layouts(op, ctx)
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


def _goes_in_pairs(op: ops.Elementwise, ctx: Context) -> bool:
    """Left to itself, LLVM pairs 16-bit floats the wrong way round, and swaps them there and back."""
    dtype, layout = types.dtype_of(op.operation.result.type), ctx.layout(op.operation.result)
    if dtype.is_float and dtype.bits == 16 and isinstance(op, ops.Add | ops.Sub | ops.Mul):
        has_pairs = layout.register_count % 2 == 0 and sum(layout.offsets[1]) == 1
        return has_pairs and len(distinct_operands(op, ctx)) == layout.register_count
    has_pairs = layout.rank == 2 and layout.lanes == ACCUMULATOR_LANES and layout.offsets[1:2] == [(0, 1)]
    return has_pairs and dtype == FLOAT32 and isinstance(op, _PACKED) and ctx.target.has(Feature.PACKED_FLOAT32)


def _masked_by_a_constant(op: ops.Binary) -> ops.And | None:
    """In a tile's `x & a | b`. Given two immediates, `ptxas` takes two instructions rather than use a register."""
    masked = defining_op(op.lhs)
    if not isinstance(masked, ops.And) or not types.is_tile(op.result.type) or len(list(op.lhs.uses)) > 1:
        return None
    return masked if all(isinstance(defining_op(unsplat(each.rhs)), ops.Constant) for each in (op, masked)) else None


@pattern(*_INSTRUCTIONS)
def lower_instruction(op: ops.Elementwise, ctx: Context) -> list[ir.Value]:
    e, dtype, layout = ctx.e, types.dtype_of(op.operation.result.type), ctx.layout(op.operation.result)
    if isinstance(op, ops.Or | ops.Xor) and dtype.bits == 32 and (masked := _masked_by_a_constant(op)):
        combine = partial(inline_ptx.mask_and_set, e, flips=isinstance(op, ops.Xor))
        return list(map(combine, *map(ctx.registers, (masked.lhs, masked.rhs, op.rhs))))
    if not _goes_in_pairs(op, ctx):
        return for_each_element(op, ctx, in_words_if_small(op, ctx, instruction(e, type(op), dtype)))
    _check_layouts(op, ctx)
    compute = instruction(e, type(op), FLOAT32)  # which converts nothing
    operands = [ctx.registers(value) for value in op.operation.operands]
    pairs = [[e.vector(each[first : first + 2]) for each in operands] for first in range(0, layout.register_count, 2)]
    return [element for pair in pairs for element in e.elements(compute(*pair))]


def libdevice(ctx: Context, name: str, *operands: ir.Value) -> ir.Value:
    """C's function `name`, on float32 or float64."""
    type_ = operands[0].type
    return ctx.call(f"__nv_{name}{'f' if type_ == ctx.e.f32 else ''}", type_, *operands).result


@pattern(ops.FloatFunction, ops.Pow)
def lower_library_function(op: ops.FloatFunction | ops.Pow, ctx: Context) -> list[ir.Value]:
    dtype, name = types.dtype_of(op.result.type), op.name.removeprefix("tile.")
    call = partial(libdevice, ctx, name)
    if isinstance(op, ops.Approximable) and op.accuracy == "fast" and dtype != FLOAT64:
        is_tanh = isinstance(op, ops.Tanh)
        call = partial(inline_ptx.approximate_tanh, ctx.e) if is_tanh else partial(libdevice, ctx, f"fast_{name}")
    return for_each_element(op, ctx, partial(in_float32, ctx.e, dtype, call))


@pattern(ops.Sqrt)
def lower_sqrt(op: ops.Sqrt, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)

    def compute(x: ir.Value) -> ir.Value:
        if op.accuracy == "fast" and dtype != FLOAT64:
            return e.intrinsic("llvm.nvvm.sqrt.approx.f", e.f32, x)
        return e.op("llvm.intr.sqrt", x.type, x)

    return for_each_element(op, ctx, partial(in_float32, e, dtype, compute))


@pattern(*_SPECIAL_FUNCTIONS)
def lower_special_function(op: ops.FloatFunction, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)
    if dtype == FLOAT64:
        return lower_library_function(op, ctx)
    compute = partial(e.intrinsic, _SPECIAL_FUNCTIONS[type(op)], e.f32)
    return for_each_element(op, ctx, partial(in_float32, e, dtype, compute))


@pattern(ops.Log2)
def lower_log2(op: ops.Log2, ctx: Context) -> list[ir.Value]:
    """In float64 libdevice misses some powers of two by an ulp, which `ceil` or `floor` would make a whole unit."""
    if types.dtype_of(op.result.type) != FLOAT64:
        return lower_library_function(op, ctx)
    e = ctx.e

    def compute(x: ir.Value) -> ir.Value:
        logarithm, bits = libdevice(ctx, "log2", x), e.convert("bitcast", x, e.i64)
        is_power = e.compare("eq", e.binary("and", bits, e.constant(_FLOAT64_FRACTION, 64)), e.constant(0, 64))
        return e.select(is_power, e.op("llvm.intr.roundeven", logarithm.type, logarithm), logarithm)

    return for_each_element(op, ctx, compute)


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
        wide = e.register_type(dtype) if dtype == FLOAT64 else e.f32
        return for_each_element(op, ctx, lambda *xs: e.compare(predicate, *(e.convert("fpext", x, wide) for x in xs)))
    sign = "" if predicate in ("eq", "ne") else "s" if dtype.kind == "int" else "u"
    compare = partial(e.compare, sign + predicate)
    if dtype == INT64 and (narrowed := _as_distances(op, ctx)):
        return for_each_element(op, ctx, lambda *operands: compare(*map(narrowed, operands, (0, 1))))
    return for_each_element(op, ctx, in_words_if_small(op, ctx, compare))


def _as_distances(op: ops.Compare, ctx: Context) -> Callable[[ir.Value, int], ir.Value] | None:
    """For a mask such as `start + arange(n) < limit`: gives either side, in 32 bits, less the thread's first index.

    The indices then become constants, and each comparison one instruction in place of three.
    """
    e, sides = ctx.e, [list(dict.fromkeys(ctx.registers(value))) for value in (op.lhs, op.rhs)]
    indices = int(len(sides[1]) > len(sides[0]))
    is_worth_it = len(distinct_operands(op, ctx)) >= _LEAST_FOR_EACH_LIMIT * len(sides[1 - indices])
    if not is_worth_it or spread_of(op.operation.operands[indices], ctx.ranges) >= _FAR:
        return None
    first = sides[indices][0]

    @cache
    def distance(value: ir.Value, side: int) -> ir.Value:
        if side == indices:
            return e.binary("sub", e.convert("trunc", value, e.i32), e.convert("trunc", first, e.i32))
        raised = e.binary("intr.smax", e.binary("intr.ssub.sat", value, first), e.constant(-_FAR, 64))
        near = e.convert("trunc", e.binary("intr.smin", raised, e.constant(_FAR, 64)), e.i32)
        return inline_ptx.opaque(e, near)  # or LLVM would widen the comparisons again

    return distance


@pattern(ops.ShiftLeft, ops.ShiftRight)
def lower_shift(op: ops.Binary, ctx: Context) -> list[ir.Value]:
    e, dtype = ctx.e, types.dtype_of(op.result.type)
    is_left, uniform = isinstance(op, ops.ShiftLeft), unsplat(op.rhs)
    known = ctx.ranges.constant(uniform) if types.is_scalar(uniform.type) else None

    def compute(x: ir.Value, count: ir.Value) -> ir.Value:
        if not is_left and dtype.kind == "int":
            return e.binary("ashr", x, e.binary("intr.umin", count, e.number(dtype.bits - 1, dtype)))
        if known is not None:
            return e.binary("shl" if is_left else "lshr", x, count) if 0 <= known < dtype.bits else e.number(0, dtype)
        if dtype.bits == 64:
            count = e.convert("trunc", e.binary("intr.umin", count, e.number(dtype.bits, dtype)), e.i32)
        return inline_ptx.logical_shift(e, "shl" if is_left else "shr", x, e.convert("zext", count, e.i32))

    return for_each_element(op, ctx, compute)


def unsplat(value: ir.Value) -> ir.Value:
    return splat.source if isinstance(splat := defining_op(value), ops.Splat) else value
