"""Loads, stores and copies as the author writes them, with no word of how or when they complete."""

from collections.abc import Iterator
from dataclasses import replace

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, MARK, TEXT, one_of
from tilewright_dialect.definition import Attribute, MemoryUse, Op, Operand, Result, defining_op, operand, variadic
from tilewright_dialect.effects import Scope, reads, updates, writes
from tilewright_dialect.kinds import GLOBAL, INDEX, MEMORY, SCALAR, SHARED, VALUE
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.layouts.shared_layout import PATTERN_ROWS, SharedLayout
from tilewright_dialect.ops.arithmetic import Constant
from tilewright_dialect.ops.shape import check_same_dtype
from tilewright_dialect.ops.views import Gather

EVICTIONS = ("normal", "first", "last")
EVICTION = one_of(*EVICTIONS)


def check_buffer_type(op: Op, type_: ir.Type) -> None:
    if not all(types.extents_of(type_)):
        raise op.error(
            "a shared buffer needs static, positive extents here",
            cause=f"it is {types.describe(type_)}",
            remedy="use constants for its shape and for the ends of its slices",
        )


class Buffer(Op):
    """Something in shared memory. Passes fill in where it lies and how its elements are arranged."""

    unique = True
    label = Attribute(TEXT, "")
    offset = Attribute(INT, -1)
    inner = Attribute(INT, -1)
    panel = Attribute(INT, 0)
    pace = Attribute(INT, 1)
    result = Result(SHARED)

    @property
    def layout(self) -> SharedLayout:
        type_ = self.result.type
        inner = self.inner if self.inner >= 0 else types.rank_of(type_) - 1
        return SharedLayout(types.shape_of(type_), types.dtype_of(type_).itemsize, inner, self.panel, self.pace)

    def verify(self) -> None:
        check_buffer_type(self, self.result.type)
        self.check_axis(max(self.inner, 0), types.rank_of(self.result.type))
        layout = self.layout
        widest = SharedLayout.widest(layout.shape, layout.itemsize, layout.inner, self.panel)
        if self.panel and (self.panel != widest.panel or self.pace < 1 or layout.rows % (PATTERN_ROWS * self.pace)):
            raise self.error(
                f"this buffer cannot have panels of {self.panel} bytes",
                cause=f"it has {layout.rows} rows of {layout.shape[layout.inner] * layout.itemsize} bytes",
                remedy="use 16, 32, 64 or 128 bytes that divide a row, on a multiple of 8 rows, or no panels",
            )


class Shared(Buffer, name="shared"):
    """A buffer in shared memory, with undefined contents.

    With `per_warp`, each warp of the role has a copy, and ops on the buffer are carried out by each warp for itself.
    """

    per_warp = Attribute(MARK, False)


def gathers_of(view: ir.Value) -> tuple[ir.Value, dict[int, Gather]]:
    """The view under any gathers, and the gather on each axis."""
    found: dict[int, Gather] = {}
    while isinstance(op := defining_op(view), Gather):
        if op.axis in found:
            raise op.error("an axis is gathered twice", remedy="combine the indices with a load, then gather once")
        found[op.axis] = op
        view = op.source
    return view, found


class TileAccess(Op):
    """Accesses a tile of one view, whose first element is at `coords`."""

    coords: Operand[list[ir.Value]]

    @property
    def tensor(self) -> ir.Value:
        """The view that `coords` index."""
        return next(field.__get__(self) for field in self.operand_fields if field.at)

    def _check_tile(self, tile: ir.Value) -> None:
        tensor, shape = self.tensor, self.access_shape()
        rank = types.rank_of(tensor.type)
        if len(self.coords) != rank or len(shape) != rank:
            raise self.error(
                "the access does not match the tensor's rank",
                cause=f"{types.describe(tensor.type)} is given {len(self.coords)} coordinates and shape {shape}",
                remedy=f"give {rank} of each, or index the other axes away first, as in t[i]",
            )
        check_same_dtype(self, tile, tensor)
        for axis, gather in gathers_of(tensor)[1].items():
            counts, start = types.shape_of(gather.indices.type), defining_op(self.coords[axis])
            count = " x ".join(map(str, counts))
            if (
                tuple(shape[each] for each in gather.spanned) != counts
                or not isinstance(start, Constant)
                or start.number
            ):
                raise self.error(
                    "the indices do not match the tile",
                    cause=f"axis {axis} has {count} indices, and the access has shape {shape}",
                    remedy=f"access all {count} along that axis, from 0",
                )


class RegisterAccess(TileAccess):
    """Moves a scalar or a tile between registers and memory.

    With the `scope` of the device it is to a flag in global memory, and is never removed, merged or moved: a read
    acquires what other blocks did before they wrote the flag, and a write releases what this role has done.
    `tile-infer-sync` marks it `release` or `acquire` for the fence that this takes, before it or after it.
    """

    scope = Attribute(one_of(*(scope.value for scope in Scope)), Scope.BLOCK.value)
    release = Attribute(MARK, False)
    acquire = Attribute(MARK, False)

    @property
    def ordered(self) -> bool:  # type: ignore[override]
        return self.scope == Scope.DEVICE.value

    def memory_uses(self) -> Iterator[MemoryUse]:
        for use in super().memory_uses():
            yield replace(use, effect=replace(use.effect, scope=Scope.DEVICE)) if self.ordered else use

    @property
    def data(self) -> ir.Value:
        raise NotImplementedError

    def access_shape(self) -> Shape:
        return types.shape_of(self.data.type) or (1,) * types.rank_of(self.tensor.type)

    def verify(self) -> None:
        self._check_tile(self.data)


class Load(RegisterAccess, name="load"):
    """Reads a tile, or one scalar. Elements outside `source` are `fill`.

    `evict` is a hint: how soon the L2 cache should give up what is read.
    """

    noun = "a load"
    source = operand(MEMORY, reads(), at="coords")
    fill = operand(SCALAR)
    coords = variadic(INDEX)
    evict = Attribute(EVICTION, "normal")
    result = Result(VALUE)

    @property
    def data(self) -> ir.Value:
        return self.result

    def verify(self) -> None:
        super().verify()
        check_same_dtype(self, self.fill, self.source)


class Store(RegisterAccess, name="store"):
    """Writes a tile, or one scalar. Elements outside `target` are dropped."""

    noun = "a store"
    value = operand(VALUE)
    target = operand(MEMORY, writes(), at="coords")
    coords = variadic(INDEX)

    @property
    def data(self) -> ir.Value:
        return self.value


def check_atomic_type(op: Op, type_: ir.Type) -> None:
    dtype = types.dtype_of(type_)
    if dtype.bits < (16 if dtype.is_float else 32):
        raise op.error(
            f"there is no atomic add for {dtype}",
            cause="the hardware adds floats of 16 bits or more, and 32- and 64-bit integers",
            remedy="accumulate in a tensor of a wider type",
        )


class Atomic(RegisterAccess):
    """Combines `value` with `target`, each element atomically, and gives the old values: zero outside `target`."""

    value = operand(VALUE)
    target = operand(MEMORY, updates(), at="coords")
    coords = variadic(INDEX)
    result = Result(VALUE)

    @property
    def data(self) -> ir.Value:
        return self.value


class AtomicAdd(Atomic, name="atomic_add"):
    """Adds `value` to `target`, each element atomically, and gives the old values: zero outside `target`."""

    noun = "an atomic add"

    def infer(self) -> ir.Type:
        check_atomic_type(self, self.value.type)
        return self.value.type


class AtomicExtreme(Atomic):
    def infer(self) -> ir.Type:
        if (dtype := types.dtype_of(self.value.type)).bits < 32:
            raise self.error(
                f"there is no atomic maximum or minimum for {dtype}",
                cause="the hardware compares words of 32 and 64 bits",
                remedy="keep them in a tensor of a wider type",
            )
        return self.value.type


class AtomicMax(AtomicExtreme, name="atomic_max"):
    """As `tile.atomic_add`, but keeps the larger value. A NaN in `value` wins over every later number."""

    noun = "an atomic maximum"


class AtomicMin(AtomicExtreme, name="atomic_min"):
    """As `tile.atomic_add`, but keeps the smaller value. A NaN in `value` wins over every later number."""

    noun = "an atomic minimum"


class Transfer(TileAccess):
    """Moves a whole view of a shared buffer to or from a tile of a global tensor."""

    noun = "a copy"
    detour = Attribute(TEXT, "")  # why a pass could not use a faster way

    @property
    def buffer(self) -> ir.Value:
        return next(f.__get__(self) for f in self.operand_fields if f.kind is SHARED)

    def access_shape(self) -> Shape:
        return types.shape_of(self.buffer.type)

    def verify(self) -> None:
        check_buffer_type(self, self.buffer.type)
        self._check_tile(self.buffer)
        if gathers_of(self.buffer)[1]:
            raise self.error("only the global side of a copy can be gathered", remedy="use a load and a store")
        if any(gather.is_elementwise for gather in gathers_of(self.tensor)[1].values()):
            raise self.error("a copy cannot gather element-wise", remedy="use a load and a store")


class OutwardTransfer(Transfer):
    noun = "a bulk store"
    accumulate = Attribute(MARK, False)

    def memory_uses(self) -> Iterator[MemoryUse]:
        for use in super().memory_uses():
            adds = self.accumulate and use.effect.writes
            yield replace(use, effect=updates(use.effect.proxy, use.effect.until)) if adds else use

    def verify(self) -> None:
        super().verify()
        if self.accumulate:
            check_atomic_type(self, self.buffer.type)


class Copy(Transfer, name="copy"):
    """Fills `target` from the tile of `source` at `coords`. Elements outside `source` are zero.

    `multicast` promises that every block of the cluster makes the same copy, so that each may fetch a share for all.
    `evict` is a hint: how soon the L2 cache should give up what is read.
    """

    source = operand(GLOBAL, reads(), at="coords")
    target = operand(SHARED, writes())
    coords = variadic(INDEX)
    multicast = Attribute(MARK, False)
    evict = Attribute(EVICTION, "normal")


class StoreBuffer(OutwardTransfer, name="store_buffer"):
    """Writes `source` to the tile of `target` at `coords`, or with `accumulate` adds it there atomically."""

    source = operand(SHARED, reads())
    target = operand(GLOBAL, writes(), at="coords")
    coords = variadic(INDEX)


class Clear(Op, name="clear"):
    """Sets every element of `target` to zero."""

    noun = "tw.clear"
    target = operand(MEMORY, writes())

    def verify(self) -> None:
        if gathers_of(self.target)[1]:
            raise self.error("a gathered view cannot be cleared", remedy="store a tile of zeros to it")
