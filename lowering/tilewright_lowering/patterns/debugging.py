"""Prints and assertions, which are calls of the driver's `vprintf` and `__assertfail`."""

import re
from collections.abc import Callable, Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT8_E5M2, FLOAT32, FLOAT64, INT64, DType
from tilewright_dialect.layouts.register_layout import Layout, digit_values
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.patterns.assertions import fail_assertion, without_nul
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.conversions import cast
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, less, value_of
from tilewright_lowering.patterns.emit.words import to_words
from tilewright_lowering.patterns.memory.rolled_accesses import LocalArray

_NAN = 0x7FF8 << 48  # with no sign, which C would print
_DIGITS = {FLOAT32: ".9", FLOAT64: ".17"}

# Is given one element's coordinates, and that element of the condition, if any, and of each field.
_Visitor = Callable[[list[Number], list[ir.Value]], None]


@pattern(ops.Field)
def lower_field(op: ops.Field, ctx: Context) -> None:
    """Its message reads the registers."""


@pattern(ops.Print)
def lower_print(op: ops.Print, ctx: Context) -> None:
    _for_each_element(op, [], ctx, lambda coords, values: _print_line(op, "", coords, values, ctx))


@pattern(ops.Assert)
def lower_assert(op: ops.Assert, ctx: Context) -> None:
    e, text = ctx.e, "{}".join(op.texts)

    def check(coords: list[Number], operands: list[ir.Value]) -> None:
        holds, *values = operands

        def fail() -> None:
            if coords or values:
                _print_line(op, "assertion failed" + ": " * bool(text), coords, values, ctx)
            fail_assertion(op, text or "tw.device_assert", ctx)

        e.when(_negated(e, holds), fail)

    all_hold = e.flag(e.all(*ctx.registers(op.condition)))
    e.when(_negated(e, all_hold), lambda: _for_each_element(op, [op.condition], ctx, check))
    inline_ptx.rejoin(e)


def _negated(e: Emitter, flag: ir.Value) -> ir.Value:
    return e.binary("xor", flag, e.flag(True))


def _for_each_element(op: ops.Report, tested: list[ir.Value], ctx: Context, visit: _Visitor) -> None:
    """Only the first thread that holds an element visits it, in a loop, so that there is one call for all."""
    e, team, operands = ctx.e, ctx.team(), [*tested, *(field.source for field in op.shown)]
    layout = ctx.layout(op.tiles[0]) if op.tiles else Layout.uniform(team.warps)
    if any(ctx.layout(tile) != layout for tile in op.tiles):
        raise op.error("the tiles of one message differ in layout", remedy="run --tile-assign-layouts first")
    if any(isinstance(other, ops.Wgmma) for other in tile_ops(ctx.kernel.body)):
        remarks.slow_path(
            op.operation.location,
            "in a kernel that prints or asserts, each wgmma ends before the next starts",
            cost="the tensor cores idle between instructions",
            remedy="put prints and assertions under an `if` on a tw.Const",
        )

    def spilled(index: int, tile: ir.Value) -> LocalArray:
        array = LocalArray(e, ("shown", index), types.dtype_of(tile.type), layout.register_count)
        for register, value in enumerate(ctx.registers(tile)):
            array.write(register, to_words(e, [value], array.dtype))
        return array

    def visit_all() -> None:
        arrays = {value: spilled(index, value) for index, value in enumerate(op.tiles)}

        def visit_one(register: Number) -> None:
            coords = layout.thread_origin(team.lane, team.warp)
            for digit, value in digit_values(layout.registers, register):
                assert digit.axis is not None
                coords[digit.axis] += value * digit.stride
            is_real: Flag = e.all(*map(less, coords, op.shape))
            elements = [arrays[each].element(register) if each in arrays else ctx.scalar(each) for each in operands]
            e.when(is_real, lambda: visit(coords, elements))

        if (count := layout.register_count) == 1:
            visit_one(0)
        else:
            start, stop, step = map(e.constant, (0, count, 1))
            e.repeat(start, stop, step, lambda counter: visit_one(Int(e, counter, 32, 0, count - 1)))

    e.when(ctx.holds_first_copy(layout, team), visit_all)
    inline_ptx.rejoin(e)


def _print_line(op: ops.Report, prefix: str, coords: list[Number], values: Sequence[ir.Value], ctx: Context) -> None:
    """Coordinates are padded, so that sorting the lines puts a tile in order."""
    e, (first, *texts) = ctx.e, (without_nul(text).replace("%", "%%") for text in op.texts)
    words = [value_of(e, number, 64) for number in (*(ctx.special(f"ctaid.{a}", 0, 1 << 31) for a in "xyz"), *coords)]
    place = ", ".join(f"%{len(str(extent - 1))}lld" for extent in op.shape)
    template = f"block (%lld, %lld, %lld){f' [{place}]' * bool(place)}: {prefix}{first}"
    for field, value, text in zip(op.shown, values, texts, strict=True):
        conversion, word = _argument(value, types.dtype_of(field.source.type), field.style, ctx)
        template += conversion + text
        words.append(word)
    arguments = LocalArray(e, "printed", INT64, len(words))
    for position, word in enumerate(words):
        arguments.write(position, [word])
    ctx.call("vprintf", e.i32, ctx.text(f"{template}\n"), arguments.start)


def _argument(value: ir.Value, dtype: DType, style: str, ctx: Context) -> tuple[str, ir.Value]:
    """C's conversion for a value, and the 64 bits that it takes. By default a float has digits enough to read back."""
    e, flags = ctx.e, re.sub("[a-zA-Z]", "", style)
    letter = style.removeprefix(flags)
    if dtype.is_float:
        wide = FLOAT64 if dtype == FLOAT64 else FLOAT32
        real = _from_fp8(e, value, dtype) if dtype.is_fp8 else cast(e, value, dtype, wide)
        digits = "" if letter or "." in flags else _DIGITS.get(dtype, "")
        bits = e.convert("bitcast", e.convert("fpext", real, e.type("f64")), e.i64)
        return f"%{flags}{digits}{letter or 'g'}", e.select(e.compare("ne", real, real), e.constant(_NAN, 64), bits)
    if dtype.kind == "bool" and not style:
        return "%s", e.convert("ptrtoint", e.select(value, ctx.text("True"), ctx.text("False")), e.i64)
    if letter in ("x", "X"):
        return f"%{flags}ll{letter}", e.convert("zext", value, e.i64)
    return f"%{flags}ll{'u' if dtype.kind == 'uint' else 'd'}", cast(e, value, dtype, INT64)


def _from_fp8(e: Emitter, byte: ir.Value, dtype: DType) -> ir.Value:
    """By way of float16's bits, since not every target has the conversion."""

    def with_bits(name: str, value: ir.Value, bits: int) -> ir.Value:
        return e.binary(name, value, e.constant(bits, 16))

    def as_float(bits: ir.Value) -> ir.Value:
        return e.convert("fpext", e.convert("bitcast", bits, e.type("f16")), e.f32)

    high = with_bits("shl", e.convert("zext", byte, e.i16), 8)
    if dtype == FLOAT8_E5M2:
        return as_float(high)
    magnitude = with_bits("lshr", with_bits("and", high, 0x7F00), 1)
    finite = as_float(e.binary("or", with_bits("and", high, 0x8000), magnitude))
    is_nan = e.compare("eq", magnitude, e.constant(0x3F80, 16))
    return e.select(is_nan, e.number(float("nan"), FLOAT32), e.binary("fmul", finite, e.number(256, FLOAT32)))
