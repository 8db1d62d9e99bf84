"""Single plain loads and stores, and when one may move a vector."""

import math
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import llvm

from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_lowering.patterns.addressing import Address, Memory
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Number, divides, factor_of, less
from tilewright_lowering.patterns.emit.words import Words, from_words, to_words

Write = Callable[[Address, Flag, Words], None]

_OF_A_FLAG = "relaxed.gpu.global"


def _alignment(e: Emitter, words: Words) -> ir.Attribute:
    return e.attribute(str(len(words) * ir.IntegerType(words[0].type).width // 8))


def load_words(e: Emitter, at: Address, condition: Flag, otherwise: Words) -> Words:
    if condition is False:
        return otherwise
    if at.evict != "normal" and at.space == "global":
        policy = inline_ptx.eviction_policy(e, at.evict)
        return inline_ptx.load_if(e, e.flag(condition), at.space, at.base, at.immediate, otherwise, policy)
    if condition is not True:
        return inline_ptx.load_if(e, condition, at.space, at.base, at.immediate, otherwise)
    count, word = len(otherwise), otherwise[0].type
    type_ = e.type(f"vector<{count}x{word}>") if count > 1 else word
    loaded = e.op("llvm.load", type_, at.pointer(e), alignment=_alignment(e, otherwise))
    return e.elements(loaded) if count > 1 else [loaded]


def store_words(e: Emitter, at: Address, condition: Flag, words: Words) -> None:
    if condition is True:
        data = e.vector(words) if len(words) > 1 else words[0]
        e.statement("llvm.store", data, at.pointer(e), alignment=_alignment(e, words))
    elif condition is not False:
        inline_ptx.store_if(e, condition, at.space, at.base, at.immediate, words)


def load(e: Emitter, at: Address, condition: Flag, fill: ir.Value, dtype: DType, count: int) -> list[ir.Value]:
    if condition is False:
        return [fill] * count
    return from_words(e, load_words(e, at, condition, to_words(e, [fill] * count, dtype)), dtype)


def store(e: Emitter, at: Address, condition: Flag, values: Sequence[ir.Value], dtype: DType) -> None:
    if condition is not False:
        store_words(e, at, condition, to_words(e, values, dtype))


def load_flag(e: Emitter, at: Address, condition: Flag, fill: ir.Value, dtype: DType) -> ir.Value:
    words = inline_ptx.load_if(e, e.flag(condition), _OF_A_FLAG, at.base, at.immediate, to_words(e, [fill], dtype))
    return from_words(e, words, dtype)[0]


def store_flag(e: Emitter, at: Address, condition: Flag, value: ir.Value, dtype: DType) -> None:
    inline_ptx.store_if(e, e.flag(condition), _OF_A_FLAG, at.base, at.immediate, to_words(e, [value], dtype))


def fence_device() -> None:
    """It makes a release of the relaxed writes after it, and an acquire of the relaxed reads before it."""
    llvm.fence(llvm.AtomicOrdering.acq_rel, syncscope="device")


def widest_vector(dtype: DType, start: Number, *multiples: int) -> int:
    """A start that is known to be only partly aligned settles for that; an unknown one is tested at run time."""
    width = math.gcd(VECTOR_BYTES // dtype.itemsize, *multiples)
    known = math.gcd(width, factor_of(start))
    return known if known > 1 or isinstance(start, int) else width


def starts_a_vector(memory: Memory, axis: int, start: Number, width: int) -> Flag:
    """When each run of `width` elements from `start` is aligned, and none crosses the view's beginning."""
    if width == 1 or (is_aligned := memory.is_aligned_at(axis, start, width)) is False:
        return False
    return memory.e.all(is_aligned, memory.e.any(less(-1, start), divides(width, start)))


def whole_vectors(memory: Memory, axis: int, start: Number, extent: Number, width: int) -> Flag:
    """When each run of `width` elements is aligned, and lies wholly inside the view or wholly outside."""
    e, size = memory.e, memory.sizes[axis]
    if (starts := starts_a_vector(memory, axis, start, width)) is False:
        return False
    return e.all(starts, e.any(divides(width, size - start), less(start, size - extent + 1)))
