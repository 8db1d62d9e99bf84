"""From coordinates in a view to an address, and to whether there is such an element."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_lowering.analysis.resources.footprint import copy_stride
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import (
    Int,
    Number,
    capped_product,
    clamped,
    divides,
    equal,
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

    def contains(self, coords: Sequence[Number]) -> Flag:
        return self.e.all(*map(within, coords, self.sizes))

    def vectorised(self, axis: int, start: Number, width: int) -> tuple[Flag, "Memory"]:
        """When runs of `width` elements from `start` along `axis` are aligned neighbours, and a view to use then."""
        return False, self

    def strided(self) -> tuple[Flag, "GlobalMemory | None"]:
        """When this is just a pointer with strides, and which."""
        return False, None


@dataclass(frozen=True)
class GlobalMemory(Memory):
    pointer: ir.Value
    strides: tuple[Number, ...]  # in bytes
    itemsize: int
    is_aligned: Flag

    def address(self, coords: Sequence[Number]) -> Address:
        terms = [wide(coord) * stride for coord, stride in zip(coords, self.strides, strict=True)]
        return address(self.e, "global", self.pointer, sum(terms))

    def vectorised(self, axis: int, start: Number, width: int) -> tuple[Flag, Memory]:
        if not isinstance(stride := self.strides[axis], int) or stride != self.itemsize:
            return False, self
        return self.e.all(self.is_aligned, divides(width, start)), self

    def strided(self) -> tuple[Flag, "GlobalMemory"]:
        return True, self


@dataclass(frozen=True)
class SharedMemory(Memory):
    offset: Number
    layout: SharedLayout

    def address(self, coords: Sequence[Number]) -> Address:
        return shared_address(self.e, self.offset + self.layout.offset([narrow(coord) for coord in coords]))

    def vectorised(self, axis: int, start: Number, width: int) -> tuple[Flag, Memory]:
        is_even = self.layout.shape[axis] % width == 0 or self.layout.row_axis is None
        return axis == self.layout.inner and is_even and divides(width, start), self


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

    def contains(self, coords: Sequence[Number]) -> Flag:
        is_backed = not isinstance(self.base, Regrouped) or self.base.is_backed(self.in_base(coords))
        return self.e.all(super().contains(coords), is_backed)

    def vectorised(self, axis: int, start: Number, width: int) -> tuple[Flag, Memory]:
        condition, base = self.base.vectorised(self.axes[axis], self.origin[self.axes[axis]] + start, width)
        return condition, replace(self, base=base)

    def strided(self) -> tuple[Flag, GlobalMemory | None]:
        condition, base = self.base.strided()
        if base is None:
            return False, None
        pointer, strides = base.address(self.origin).pointer(self.e), tuple(base.strides[axis] for axis in self.axes)
        return condition, GlobalMemory(self.e, self.sizes, pointer, strides, base.itemsize, False)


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

    def contains(self, coords: Sequence[Number]) -> Flag:
        return self.e.all(super().contains(coords), self.is_backed(coords))

    def strided(self) -> tuple[Flag, GlobalMemory | None]:
        e, (condition, source) = self.e, self.source.strided()
        if source is None:
            return False, None
        is_dense = [
            e.any(equal(source.strides[axis], source.itemsize * product(source.sizes[axis + 1 :])), equal(size, 1))
            for axis, size in enumerate(source.sizes)
        ]
        strides = tuple(source.itemsize * product(self.sizes[axis + 1 :]) for axis in range(len(self.sizes)))
        start = Int(e, e.convert("ptrtoint", source.pointer, e.i64), 64, 0, (1 << 63) - 1)
        is_aligned = e.all(*(divides(16, number) for number in (start, *strides[:-1])))
        fits = less(reduce(capped_product, self.sizes), product(source.sizes) + 1)
        return e.all(condition, *is_dense, fits), GlobalMemory(
            e, self.sizes, source.pointer, strides, source.itemsize, is_aligned
        )

    def vectorised(self, axis: int, start: Number, width: int) -> tuple[Flag, Memory]:
        is_strided, plain = self.strided()
        return (self.e.all(is_strided, plain.vectorised(axis, start, width)[0]), plain) if plain else (False, self)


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


@pattern(ops.Gather)
def lower_gather(op: ops.Gather, ctx: Context) -> Memory:
    return ctx.lowered[op.source]


@pattern(ops.Buffer)
def lower_buffer(op: ops.Buffer, ctx: Context) -> Memory:
    if op.offset < 0:
        raise op.error("this buffer has no place in shared memory", remedy="run --tile-allocate first")
    own = ctx.threads.warp * copy_stride(op) if isinstance(op, ops.Shared) and op.per_warp else 0
    return SharedMemory(ctx.e, op.layout.shape, op.offset + own, op.layout)
