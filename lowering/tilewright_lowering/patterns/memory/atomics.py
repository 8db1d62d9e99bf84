"""Single atomic instructions."""

from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import llvm

from tilewright_dialect import ops
from tilewright_dialect.dtypes import BFLOAT16, DType
from tilewright_dialect.targets import Feature
from tilewright_lowering.patterns.addressing import Address
from tilewright_lowering.patterns.arithmetic import instruction
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.words import Words

_RELAXED = llvm.AtomicOrdering.monotonic
_SCOPES = {"global": "device", "shared": "block", "shared::cluster": "cluster"}


def reduce_words(e: Emitter, dtype: DType, at: Address, condition: Flag, words: Words) -> None:
    """Adds neighbouring elements to global memory with one `red`. Each element's addition is atomic by itself."""
    if condition is False:
        return
    kind = dtype.mlir if dtype.is_float else f"u{dtype.bits}"
    if ir.IntegerType(words[0].type).width > dtype.bits:
        kind += "x2"
    inline_ptx.add_if(e, e.flag(condition), kind, at.base, at.immediate, words)


def _add_by_swapping(e: Emitter, at: Address, value: ir.Value) -> ir.Value:
    """LLVM's own loop starts with a plain load and swaps whole words, which races with the neighbours' accesses."""
    pointer = e.convert("addrspacecast", at.pointer(e), e.type("!llvm.ptr"))
    loop = ir.Operation.create("scf.while", [e.i16], [e.constant(0, 16)], regions=2)
    with e.inside(attempt := loop.regions[0].blocks.append(e.i16)):
        guess = attempt.arguments[0]
        total = instruction(e, ops.Add, BFLOAT16)(e.convert("bitcast", guess, value.type), value)
        swap = f"llvm.nvvm.atomic.cas.gen.i.{'sys' if at.space == 'global' else 'cta'}"
        found = e.intrinsic(swap, e.i16, pointer, guess, e.convert("bitcast", total, e.i16))
        e.statement("scf.condition", e.compare("ne", found, guess), found)
    with e.inside(again := loop.regions[1].blocks.append(e.i16)):
        e.statement("scf.yield", again.arguments[0])
    return e.convert("bitcast", loop.result, value.type)


def _atomic(e: Emitter, kind: str, at: Address, value: ir.Value) -> ir.Value:
    return llvm.atomicrmw(llvm.AtomicBinOp[kind], at.pointer(e), value, _RELAXED, syncscope=_SCOPES[at.space])


def _on_bits(e: Emitter, condition: Flag, apply: Callable[..., ir.Value], *values: ir.Value) -> ir.Value:
    """What `apply` gives for the values' bits, in their own type; zero where `condition` fails."""
    type_ = values[0].type
    bits = type_.width
    words = [e.convert("bitcast", value, e.integer_type(bits)) for value in values]
    [old] = e.either(condition, lambda: [apply(*words)], lambda: [e.constant(0, bits)], types=[words[0].type])
    return e.convert("bitcast", old, type_)


def update(e: Emitter, kind: str, at: Address, condition: Flag, value: ir.Value) -> ir.Value:
    """`kind` is LLVM's name for an operation on integers."""
    return _on_bits(e, condition, partial(_atomic, e, kind, at), value)


def compare_and_swap(e: Emitter, at: Address, condition: Flag, expected: ir.Value, value: ir.Value) -> ir.Value:
    def swap(old: ir.Value, new: ir.Value) -> ir.Value:
        outcome = llvm.cmpxchg(at.pointer(e), old, new, _RELAXED, _RELAXED, syncscope=_SCOPES[at.space])
        return e.unpack(outcome, old.type, 1)[0]

    return _on_bits(e, condition, swap, expected, value)


def add(ctx: Context, at: Address, condition: Flag, value: ir.Value, dtype: DType) -> ir.Value:
    e = ctx.e

    def add() -> list[ir.Value]:
        if dtype == BFLOAT16 and not ctx.target.has(Feature.BF16_ATOMICS):
            return [_add_by_swapping(e, at, value)]
        return [_atomic(e, "fadd" if dtype.is_float else "add", at, value)]

    return e.either(condition, add, lambda: [e.number(0, dtype)], types=[value.type])[0]


def extreme(e: Emitter, is_max: bool, dtype: DType, at: Address, condition: Flag, value: ir.Value) -> ir.Value:
    """The hardware compares only integers. Floats with no sign bit are ordered as those, and the rest in reverse.

    So a NaN of one sign beats every number, and one of the other sign, which has just lost, is put back as the first.
    """
    kind, opposite = ("max", "umin") if is_max else ("min", "umax")

    def update() -> list[ir.Value]:
        if not dtype.is_float:
            return [_atomic(e, kind if dtype.kind == "int" else f"u{kind}", at, value)]
        word = e.integer_type(dtype.bits)
        winning_nan = e.constant((1 << dtype.bits - 1) - 1 if is_max else -1, dtype.bits)
        bits = e.select(e.compare("ne", value, value), winning_nan, e.convert("bitcast", value, word))
        sides = (lambda: [_atomic(e, kind, at, bits)]), (lambda: [_atomic(e, opposite, at, bits)])
        [old] = e.either(e.compare("sge", bits, e.constant(0, dtype.bits)), *sides, types=[word])
        old = e.convert("bitcast", old, value.type)
        e.when(e.compare("ne", old, old), lambda: _atomic(e, kind if is_max else opposite, at, winning_nan))
        return [old]

    return e.either(condition, update, lambda: [e.number(0, dtype)], types=[value.type])[0]
