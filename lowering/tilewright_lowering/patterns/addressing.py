"""From coordinates in a view to an address, and to whether there is such an element."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_lowering.analysis.resources.footprint import copy_stride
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
    narrow,
    value_of,
    wide,
    within,
)

SHARED_SYMBOL = "tilewright_shared"
_MAX_IMMEDIATE = 1 << 23


class Address(NamedTuple):
    """`immediate` bytes past `base`."""

    space: str
    base: ir.Value
    immediate: int

    def pointer(self, e: Emitter) -> ir.Value:
        return _advanced(e, self.base, e.constant(self.immediate)) if self.immediate else self.base


def _advanced(e: Emitter, pointer: ir.Value, distance: ir.Value) -> ir.Value:
    form = {"rawConstantIndices": e.attribute(f"array<i32: {-(1 << 31)}>"), "elem_type": e.attribute("i8")}
    return e.pure("llvm.getelementptr", pointer.type, pointer, distance, **form)


def address(e: Emitter, space: str, start: ir.Value, offset: Number) -> Address:
    addend = offset if isinstance(offset, int) else offset.addend
    immediate = addend if 0 <= addend < _MAX_IMMEDIATE else 0
    rest = offset - immediate
    if isinstance(rest, int) and not rest:
        return Address(space, start, immediate)
    return Address(space, _advanced(e, start, value_of(e, rest, 32 if space == "shared" else 64)), immediate)


def shared_start(e: Emitter) -> ir.Value:
    symbol = ir.FlatSymbolRefAttr.get(SHARED_SYMBOL)
    return e.at_entry(SHARED_SYMBOL, lambda: e.op("llvm.mlir.addressof", e.type("!llvm.ptr<3>"), global_name=symbol))


def shared_address(e: Emitter, offset: Number) -> Address:
    return address(e, "shared", shared_start(e), offset)


@dataclass(frozen=True)
class Memory:
    """A root or a view. Subclasses say where its elements are."""

    e: Emitter
    sizes: tuple[Number, ...]

    def address(self, coords: Sequence[Number]) -> Address:
        raise NotImplementedError

    def is_backed(self, coords: Sequence[Number]) -> Flag:
        """False where a reshape has more elements than its source."""
        return True

    def contains(self, coords: Sequence[Number]) -> Flag:
        return self.e.all(*map(within, coords, self.sizes), self.is_backed(coords))

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        """When runs of `width` elements from `start` along `axis` are aligned neighbours."""
        return False

    def strided(self) -> tuple[Flag, "Memory"]:
        """When a reshape in global memory comes down to strides, and the view to use then. Any other is its own."""
        return True, self

    def as_pointer(self) -> "GlobalMemory | None":
        return None

    def is_contiguous_along(self, axis: int) -> bool:
        """Whether it is sure to be global memory with a stride of one element."""
        plain = self.as_pointer()
        return plain is not None and bounds(plain.strides[axis]) == (plain.itemsize, plain.itemsize)


@dataclass(frozen=True)
class GlobalMemory(Memory):
    pointer: ir.Value
    strides: tuple[Number, ...]  # in bytes
    itemsize: int
    is_aligned: Flag

    def address(self, coords: Sequence[Number]) -> Address:
        terms = [wide(coord) * stride for coord, stride in zip(coords, self.strides, strict=True)]
        return address(self.e, "global", self.pointer, sum(terms))

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        return self.e.all(self.is_aligned, equal(self.strides[axis], self.itemsize), divides(width, start))

    def as_pointer(self) -> "GlobalMemory":
        return self


@dataclass(frozen=True)
class SharedMemory(Memory):
    offset: Number
    layout: SharedLayout

    def address(self, coords: Sequence[Number]) -> Address:
        return shared_address(self.e, self.offset + self.layout.offset([narrow(coord) for coord in coords]))

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        is_even = self.layout.shape[axis] % width == 0 or self.layout.row_axis is None
        return axis == self.layout.inner and is_even and divides(width, start)


@dataclass(frozen=True)
class SubviewMemory(Memory):
    base: Memory
    origin: tuple[Number, ...]
    axes: tuple[int, ...]

    @staticmethod
    def over(memory: Memory) -> "SubviewMemory":
        axes = tuple(range(len(memory.sizes)))
        return (
            memory
            if isinstance(memory, SubviewMemory)
            else SubviewMemory(memory.e, memory.sizes, memory, (0,) * len(axes), axes)
        )

    def in_base(self, coords: Sequence[Number]) -> list[Number]:
        placed = list(self.origin)
        for axis, coord in zip(self.axes, coords, strict=True):
            placed[axis] += coord
        return placed

    def address(self, coords: Sequence[Number]) -> Address:
        return self.base.address(self.in_base(coords))

    def is_backed(self, coords: Sequence[Number]) -> Flag:
        return not isinstance(self.base, Regrouped) or self.base.is_backed(self.in_base(coords))

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        return self.base.is_aligned_at(self.axes[axis], self.origin[self.axes[axis]] + start, width)

    def strided(self) -> tuple[Flag, "SubviewMemory"]:
        condition, base = self.base.strided()
        return condition, replace(self, base=base)

    def as_pointer(self) -> GlobalMemory | None:
        if (base := self.base.as_pointer()) is None:
            return None
        pointer, strides = base.address(self.origin).pointer(self.e), tuple(base.strides[axis] for axis in self.axes)
        return GlobalMemory(self.e, self.sizes, pointer, strides, base.itemsize, False)


def _row_major(coords: Sequence[Number], sizes: Sequence[Number]) -> Number:
    index: Number = 0
    for coord, size in zip(coords, sizes, strict=True):
        index = capped_product(index, size) + wide(coord)
    return index


def unravelled(e: Emitter, index: Number, sizes: Sequence[Number]) -> list[Number]:
    coords = []
    for size in reversed(sizes[1:]):
        divisor = clamped(size, 1, 1 << 62)
        if isinstance(index, int) and not isinstance(divisor, int):
            index = Int(e, e.constant(index, 64), 64, 0, max(index, 1))
        index, coord = index // divisor, index % divisor  # type: ignore[operator]
        coords.append(coord)
    return [index, *reversed(coords)]


def product(numbers: Sequence[Number]) -> Number:
    return math.prod(map(wide, numbers))


@dataclass(frozen=True)
class Regrouped(Memory):
    source: Memory

    def _in_source(self, coords: Sequence[Number]) -> list[Number]:
        return unravelled(self.e, _row_major(coords, self.sizes), self.source.sizes)

    def address(self, coords: Sequence[Number]) -> Address:
        return self.source.address(self._in_source(coords))

    def is_backed(self, coords: Sequence[Number]) -> Flag:
        return self.source.contains(self._in_source(coords))

    def strided(self) -> tuple[Flag, Memory]:
        e, (condition, view) = self.e, self.source.strided()
        if (source := view.as_pointer()) is None:
            return True, self
        is_regular, strides = _restrided(source, self.sizes)
        start = Int(e, e.convert("ptrtoint", source.pointer, e.i64), 64, 0, (1 << 63) - 1)
        is_aligned = e.all(*(divides(VECTOR_BYTES, number) for number in (start, *strides[:-1])))
        fits = less(reduce(capped_product, self.sizes), product(source.sizes) + 1)
        plain = GlobalMemory(e, self.sizes, source.pointer, strides, source.itemsize, is_aligned)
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


def memory_of(view: ir.Value, ctx: Context) -> SubviewMemory:
    """Gathers are left to the access."""
    return SubviewMemory.over(ctx.lowered[view])


@pattern(ops.Dim)
def lower_dim(op: ops.Dim, ctx: Context) -> list[ir.Value]:
    return [value_of(ctx.e, ctx.lowered[op.source].sizes[op.axis], 64)]


@pattern(ops.Subview)
def lower_subview(op: ops.Subview, ctx: Context) -> Memory:
    sizes, origin = (tuple(map(ctx.integer, values)) for values in (op.sizes, op.origin))
    return SubviewMemory(ctx.e, sizes, ctx.lowered[op.source], origin, op.axes)


@pattern(ops.Regroup)
def lower_regroup(op: ops.Regroup, ctx: Context) -> Memory:
    return Regrouped(
        ctx.e, tuple(clamped(ctx.integer(size), 0, (1 << 63) - 1) for size in op.sizes), ctx.lowered[op.source]
    )


@pattern(ops.HasStrides)
def lower_has_strides(op: ops.HasStrides, ctx: Context) -> list[ir.Value]:
    is_strided, view = memory_of(op.source, ctx).strided()
    return [ctx.e.flag(ctx.e.all(is_strided, not op.aligned or view.is_aligned_at(len(view.sizes) - 1, 0, 1)))]


@pattern(ops.Gather)
def lower_gather(op: ops.Gather, ctx: Context) -> Memory:
    return ctx.lowered[op.source]


@pattern(ops.Buffer)
def lower_buffer(op: ops.Buffer, ctx: Context) -> Memory:
    if op.offset < 0:
        raise op.error("this buffer has no place in shared memory", remedy="run --tile-allocate first")
    own = ctx.threads.warp * copy_stride(op) if isinstance(op, ops.Shared) and op.per_warp else 0
    return SharedMemory(ctx.e, op.layout.shape, op.offset + own, op.layout)
