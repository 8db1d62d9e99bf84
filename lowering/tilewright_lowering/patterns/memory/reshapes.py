"""A reshaped view: by strides where some describe it, else by dividing a position into its source's coordinates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.dtypes import INT64
from tilewright_lowering.patterns.addressing import Address, GlobalMemory, Memory, memory_of, pinned_numbers
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import (
    Int,
    Number,
    bounds,
    capped_product,
    clamped,
    divides,
    equal,
    factor_of,
    less,
    value_of,
    wide,
    within,
)
from tilewright_lowering.patterns.memory.device_maps import retire_maps


def _row_major(coords: Sequence[Number], sizes: Sequence[Number]) -> Number:
    index: Number = 0
    for coord, size in zip(coords, sizes, strict=True):
        index = capped_product(index, size) + wide(coord)
    return index


def _long_division(e: Emitter, dividend: ir.Value, divisor: ir.Value) -> list[ir.Value]:
    """A bit at a time: the quotient takes the place of the dividend as that is shifted into the remainder."""
    one, rolled = (
        e.constant(1, 64),
        {"loop_annotation": e.attribute("#llvm.loop_annotation<unroll = <disable = true>>")},
    )
    limits = [e.constant(0), e.constant(64), e.constant(1)]
    loop = ir.Operation.create("scf.for", [e.i64] * 2, [*limits, dividend, e.constant(0, 64)], rolled, regions=1)
    with e.inside(body := loop.regions[0].blocks.append(e.i32, e.i64, e.i64)):
        _, bits, rest = body.arguments
        rest = e.binary("or", e.binary("shl", rest, one), e.binary("lshr", bits, e.constant(63, 64)))
        goes = e.compare("uge", rest, divisor)
        bits = e.binary("or", e.binary("shl", bits, one), e.convert("zext", goes, e.i64))
        e.statement("scf.yield", bits, e.select(goes, e.binary("sub", rest, divisor), rest))
    return list(loop.results)


def _divmod(e: Emitter, index: Number, divisor: Number) -> tuple[Number, Number]:
    """Unsigned. `ptxas` would call a subroutine for 64 bits, and so give the whole kernel some 30 more registers."""
    if isinstance(divisor, int):
        return index // divisor, index % divisor
    (low, high), x, y = bounds(index), value_of(e, index, 64), value_of(e, divisor, 64)

    def in_words() -> list[ir.Value]:
        operands = [e.convert("trunc", each, e.i32) for each in (x, y)]
        return [e.convert("zext", e.binary(name, *operands), e.i64) for name in ("udiv", "urem")]

    is_small = e.all(within(index, 1 << 32), less(divisor, 1 << 32))
    quotient, remainder = e.either(is_small, in_words, lambda: _long_division(e, x, y), types=[e.i64] * 2)
    ends = (0, high) if low >= 0 else INT64.int_range
    return Int(e, quotient, 64, *ends), Int(e, remainder, 64, 0, bounds(divisor)[1])


def unravelled(e: Emitter, index: Number, sizes: Sequence[Number]) -> list[Number]:
    coords = []
    for size in reversed(sizes[1:]):
        index, coord = _divmod(e, index, clamped(size, 1, 1 << 62))
        coords.append(coord)
    return [index, *reversed(coords)]


def product(numbers: Sequence[Number]) -> Number:
    return math.prod(map(wide, numbers))


@dataclass(frozen=True)
class Regrouped(Memory):
    source: Memory

    def address(self, coords: Sequence[Number]) -> Address:
        return self.resolve(coords)[0]

    def resolve(self, coords: Sequence[Number]) -> tuple[Address, Flag]:
        return self.source.locate(unravelled(self.e, _row_major(coords, self.sizes), self.source.sizes))

    def pinned(self) -> Memory:
        return replace(
            self, sizes=pinned_numbers(self.sizes), source=(self.source.as_pointer() or self.source).pinned()
        )

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        """No such run may cross from one row to the next, here or in the source."""
        e, source, last = self.e, self.source, len(self.source.sizes) - 1
        if axis != len(self.sizes) - 1 or source.as_pointer() is None:
            return False
        ends = start, source.sizes[last], self.sizes[axis] if axis else 0
        return e.all(source.is_aligned_at(last, 0, width), *(divides(width, each) for each in ends))

    def strided(self) -> tuple[Flag, Memory]:
        e, (condition, view) = self.e, self.source.strided()
        if (source := view.as_pointer()) is None:
            return True, self
        is_regular, strides = _restrided(source, self.sizes)
        fits = less(reduce(capped_product, self.sizes), product(source.sizes) + 1)
        plain = GlobalMemory.computed(e, self.sizes, source.pointer, strides, source.itemsize)
        return e.all(condition, is_regular, fits), plain


def _chosen(e: Emitter, condition: Flag, if_true: Number, if_false: Number) -> Number:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    ends, factor = bounds(if_true) + bounds(if_false), math.gcd(factor_of(if_true), factor_of(if_false)) or 1
    value = e.select(condition, value_of(e, if_true, 64), value_of(e, if_false, 64))
    return Int(e, value, 64, min(ends), max(ends), factor)


def _restrided(source: GlobalMemory, sizes: Sequence[Number]) -> tuple[Flag, tuple[Number, ...]]:
    """When strides can give the elements of `source` these extents, and those strides.

    They can if memory has a gap between two axes of `source` only where the new shape also passes from one axis to the
    next. Such a place is known by how many elements one step of the outer axis covers. An axis of extent 1 has no gap,
    whatever its stride.
    """
    e, step = source.e, source.strides[-1]
    if not isinstance(step, int):
        for size, stride in zip(source.sizes, source.strides, strict=True):
            step = _chosen(e, equal(size, 1), step, stride)
    units = [product(sizes[axis + 1 :]) for axis in range(len(sizes) - 1)]
    is_regular: Flag = True
    outer, inner_stride = [], step
    for axis in reversed(range(len(source.sizes) - 1)):
        dense, unit = inner_stride * source.sizes[axis + 1], product(source.sizes[axis + 1 :])
        inner_stride = _chosen(e, equal(source.sizes[axis], 1), dense, source.strides[axis])
        is_regular = e.all(is_regular, e.any(equal(inner_stride, dense), *(equal(unit, each) for each in units)))
        outer.append((unit, inner_stride))
    strides = [step]
    for axis in reversed(range(len(units))):
        strides.insert(0, strides[0] * sizes[axis + 1])
        for unit, stride in outer:
            strides[0] = _chosen(e, equal(unit, units[axis]), stride, strides[0])
    return is_regular, tuple(strides)


@pattern(ops.Regroup)
def lower_regroup(op: ops.Regroup, ctx: Context) -> Memory:
    retire_maps(op.result, ctx)
    return Regrouped(
        ctx.e, tuple(clamped(ctx.integer(size), 0, (1 << 63) - 1) for size in op.sizes), ctx.lowered[op.source]
    )


@pattern(ops.HasStrides)
def lower_has_strides(op: ops.HasStrides, ctx: Context) -> list[ir.Value]:
    is_strided, view = memory_of(op.source, ctx).strided()
    return [ctx.e.flag(ctx.e.all(is_strided, not op.aligned or view.is_aligned_at(len(view.sizes) - 1, 0, 1)))]
