"""From coordinates in a view to an address, and to whether there is such an element."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_lowering.analysis.resources.footprint import copy_stride
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import (
    Int,
    Number,
    bounds,
    divides,
    equal,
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
    evict: str = "normal"  # a hint for the L2 cache, which a load passes on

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


def pinned_numbers(numbers: Sequence[Number]) -> tuple[Number, ...]:
    return tuple(
        n if isinstance(n, int) else replace(n, base=inline_ptx.pinned(n.emitter, [n.base])[0]) for n in numbers
    )


@dataclass(frozen=True)
class Memory:
    """A root or a view. Subclasses say where its elements are."""

    e: Emitter
    sizes: tuple[Number, ...]

    def address(self, coords: Sequence[Number]) -> Address:
        raise NotImplementedError

    def resolve(self, coords: Sequence[Number]) -> tuple[Address, Flag]:
        """An address, and whether it is an element's: a reshape may have more elements than its source."""
        return self.address(coords), True

    def locate(self, coords: Sequence[Number]) -> tuple[Address, Flag]:
        """An address, and whether the view has an element there."""
        at, is_backed = self.resolve(coords)
        return at, self.e.all(*map(within, coords, self.sizes), is_backed)

    def contains(self, coords: Sequence[Number]) -> Flag:
        return self.locate(coords)[1]

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        """When runs of `width` elements from `start` along `axis` are aligned neighbours."""
        return False

    def strided(self) -> tuple[Flag, "Memory"]:
        """When a reshape in global memory comes down to strides, and the view to use then. Any other is its own."""
        return True, self

    def as_pointer(self) -> "GlobalMemory | None":
        return None

    def pinned(self) -> "Memory":
        """The same view for rarely run code: nothing that is computed from it will be hoisted to hold registers."""
        return replace(self, sizes=pinned_numbers(self.sizes))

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

    @staticmethod
    def computed(
        e: Emitter, sizes: Sequence[Number], pointer: ir.Value, strides: Sequence[Number], itemsize: int
    ) -> "GlobalMemory":
        """One of which the launch has promised nothing, so that the alignment of its rows is tested at run time."""
        start = Int(e, e.convert("ptrtoint", pointer, e.i64), 64, 0, (1 << 63) - 1)
        is_aligned = e.all(*(divides(VECTOR_BYTES, number) for number in (start, *strides[:-1])))
        return GlobalMemory(e, tuple(sizes), pointer, tuple(strides), itemsize, is_aligned)

    def address(self, coords: Sequence[Number]) -> Address:
        terms = [wide(coord) * stride for coord, stride in zip(coords, self.strides, strict=True)]
        return address(self.e, "global", self.pointer, sum(terms))

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        return self.e.all(self.is_aligned, equal(self.strides[axis], self.itemsize), divides(width, start))

    def pinned(self) -> Memory:
        return replace(self, sizes=pinned_numbers(self.sizes), strides=pinned_numbers(self.strides))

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

    def resolve(self, coords: Sequence[Number]) -> tuple[Address, Flag]:
        return self.base.resolve(self.in_base(coords))

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        return self.base.is_aligned_at(self.axes[axis], self.origin[self.axes[axis]] + start, width)

    def strided(self) -> tuple[Flag, "SubviewMemory"]:
        condition, base = self.base.strided()
        return condition, replace(self, base=base)

    def pinned(self) -> Memory:
        return replace(
            self, sizes=pinned_numbers(self.sizes), base=self.base.pinned(), origin=pinned_numbers(self.origin)
        )

    def as_pointer(self) -> GlobalMemory | None:
        if (base := self.base.as_pointer()) is None:
            return None
        pointer, strides = base.address(self.origin).pointer(self.e), tuple(base.strides[axis] for axis in self.axes)
        return GlobalMemory(self.e, self.sizes, pointer, strides, base.itemsize, False)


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


@pattern(ops.Gather)
def lower_gather(op: ops.Gather, ctx: Context) -> Memory:
    return ctx.lowered[op.source]


@pattern(ops.Buffer)
def lower_buffer(op: ops.Buffer, ctx: Context) -> Memory:
    if op.offset < 0:
        raise op.error("this buffer has no place in shared memory", remedy="run --tile-allocate first")
    own = ctx.threads.warp * copy_stride(op) if isinstance(op, ops.Shared) and op.per_warp else 0
    return SharedMemory(ctx.e, op.layout.shape, op.offset + own, op.layout)
