"""Single plain loads, stores and atomics, and where each register of a tile goes."""

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BFLOAT16, INT64, DType
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.register_layout import Layout, Shape
from tilewright_dialect.targets import Feature
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.patterns.addressing import Address, Memory
from tilewright_lowering.patterns.arithmetic import instruction
from tilewright_lowering.patterns.context import Context, Threads
from tilewright_lowering.patterns.conversions import cast
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, divides, factor_of, less
from tilewright_lowering.patterns.emit.words import from_words, to_words, word_shape

_OF_A_FLAG = "relaxed.gpu.global"


def load(e: Emitter, at: Address, condition: Flag, fill: ir.Value, dtype: DType, count: int) -> list[ir.Value]:
    if condition is False:
        return [fill] * count
    if condition is not True:
        otherwise = to_words(e, [fill] * count, dtype)
        return from_words(e, inline_ptx.load_if(e, condition, at.space, at.base, at.immediate, otherwise), dtype)
    bits, words = word_shape(dtype, count)
    type_ = e.type(f"vector<{words}xi{bits}>") if words > 1 else e.integer_type(bits)
    loaded = e.op("llvm.load", type_, at.pointer(e), alignment=e.attribute(str(count * dtype.itemsize)))
    return from_words(e, e.elements(loaded) if words > 1 else [loaded], dtype)


def store(e: Emitter, at: Address, condition: Flag, values: Sequence[ir.Value], dtype: DType) -> None:
    if condition is False:
        return
    words = to_words(e, values, dtype)
    if condition is True:
        data = e.vector(words) if len(words) > 1 else words[0]
        e.statement("llvm.store", data, at.pointer(e), alignment=e.attribute(str(len(values) * dtype.itemsize)))
    else:
        inline_ptx.store_if(e, condition, at.space, at.base, at.immediate, words)


def load_flag(e: Emitter, at: Address, condition: Flag, fill: ir.Value, dtype: DType) -> list[ir.Value]:
    otherwise = to_words(e, [fill], dtype)
    return from_words(e, inline_ptx.load_if(e, e.flag(condition), _OF_A_FLAG, at.base, at.immediate, otherwise), dtype)


def store_flag(e: Emitter, at: Address, condition: Flag, values: Sequence[ir.Value], dtype: DType) -> None:
    inline_ptx.store_if(e, e.flag(condition), _OF_A_FLAG, at.base, at.immediate, to_words(e, values, dtype))


def fence_device() -> None:
    """It makes a release of the relaxed writes after it, and an acquire of the relaxed reads before it."""
    llvm.fence(llvm.AtomicOrdering.acq_rel, syncscope="device")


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
    scope = "device" if at.space == "global" else "block"
    return llvm.atomicrmw(llvm.AtomicBinOp[kind], at.pointer(e), value, llvm.AtomicOrdering.monotonic, syncscope=scope)


def atomic_add(ctx: Context, at: Address, condition: Flag, value: ir.Value, dtype: DType) -> ir.Value:
    e = ctx.e

    def add() -> list[ir.Value]:
        if dtype == BFLOAT16 and not ctx.target.has(Feature.BF16_ATOMICS):
            return [_add_by_swapping(e, at, value)]
        return [_atomic(e, "fadd" if dtype.is_float else "add", at, value)]

    return e.either(condition, add, lambda: [e.number(0, dtype)], types=[value.type])[0]


def atomic_extreme(e: Emitter, is_max: bool, dtype: DType, at: Address, condition: Flag, value: ir.Value) -> ir.Value:
    """The hardware compares only integers. Floats with no sign bit are ordered as those, and the rest in reverse.

    So a NaN of one sign beats every number, and one of the other sign, which has just lost, is put back as the first.
    """
    kind, opposite = ("max", "umin") if is_max else ("min", "umax")

    def update() -> list[ir.Value]:
        if not dtype.is_float:
            return [_atomic(e, kind if dtype.kind == "int" else f"u{kind}", at, value)]
        winning_nan = e.constant((1 << 31) - 1 if is_max else -1, 32)
        bits = e.select(e.compare("ne", value, value), winning_nan, e.convert("bitcast", value, e.i32))
        sides = (lambda: [_atomic(e, kind, at, bits)]), (lambda: [_atomic(e, opposite, at, bits)])
        [old] = e.either(e.compare("sge", bits, e.constant(0, 32)), *sides, types=[e.i32])
        old = e.convert("bitcast", old, value.type)
        e.when(e.compare("ne", old, old), lambda: _atomic(e, kind if is_max else opposite, at, winning_nan))
        return [old]

    return e.either(condition, update, lambda: [e.number(0, dtype)], types=[value.type])[0]


def widest_vector(dtype: DType, start: Number, *multiples: int) -> int:
    """A start that is known to be only partly aligned settles for that; an unknown one is tested at run time."""
    width = math.gcd(VECTOR_BYTES // dtype.itemsize, *multiples)
    known = math.gcd(width, factor_of(start))
    return known if known > 1 or isinstance(start, int) else width


def whole_vectors(memory: Memory, axis: int, start: Number, extent: Number, width: int) -> tuple[Flag, Memory]:
    """When each run of `width` elements is aligned, and lies wholly inside the view or wholly outside."""
    e, size = memory.e, memory.sizes[axis]
    is_aligned, view = memory.vectorised(axis, start, width) if width > 1 else (False, memory)
    if is_aligned is False:
        return False, memory
    begins = e.any(less(-1, start), divides(width, start))
    ends = e.any(divides(width, size - start), less(start, size - extent + 1))
    return e.all(is_aligned, begins, ends), view


class Elements:
    """The coordinates in the view of each register of an access."""

    def __init__(self, op: ops.TileAccess, layout: Layout, team: Threads, ctx: Context) -> None:
        self.e, self.layout, self.shape = ctx.e, layout, op.access_shape()
        self.origin = layout.thread_origin(team.lane, team.warp)
        self.start = [ctx.integer(coord) for coord in op.coords]
        self.first = [start + origin for start, origin in zip(self.start, self.origin, strict=True)]
        self.indices = {axis: self._indices(op, gather, ctx) for axis, gather in ViewInfo.of(op.tensor).gathers.items()}

    def _indices(self, op: ops.TileAccess, gather: ops.Gather, ctx: Context) -> dict[Shape, Number]:
        layout, dtype = ctx.layout(gather.indices), types.dtype_of(gather.indices.type)
        if layout != self.layout.with_axes([gather.axis]):
            raise op.error("the indices are not in the layout of the access", remedy="run --tile-assign-layouts first")
        low, high = INT64.int_range if dtype.bits == 64 else dtype.int_range
        values = [
            Int(self.e, cast(self.e, index, dtype, INT64), 64, low, high) for index in ctx.registers(gather.indices)
        ]
        return dict(zip(layout.offsets, values, strict=True))

    def coords(self, register: int) -> list[Number]:
        at = self.layout.offsets[register]
        return [self.indices[a][at[a],] if a in self.indices else first + at[a] for a, first in enumerate(self.first)]

    def is_real(self, register: int) -> Flag:
        """False for the layout's padding."""
        at, cover = self.layout.offsets[register], self.layout.cover
        return self.e.all(*(less(self.origin[a] + at[a], n) for a, n in enumerate(self.shape) if cover[a] > n))
