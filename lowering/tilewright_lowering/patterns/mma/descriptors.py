"""Descriptors of matrices in shared memory. The high word is a constant, and the low word only advances."""

from dataclasses import dataclass

from mlir import ir

from tilewright_dialect.definition import Op
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, PATTERN_ROWS, SharedLayout
from tilewright_dialect.structure import definer, is_within, loops_around
from tilewright_lowering.analysis.memory.views import ViewInfo, slot_of
from tilewright_lowering.analysis.resources.footprint import copy_stride
from tilewright_lowering.patterns.addressing import SharedMemory, memory_of, shared_start
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import Int, Number, narrow, value_of

_SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
_ADDRESS_BITS = 18
_VERSION_BIT = 46


def descriptor_bits(layout: SharedLayout, is_transposed: bool) -> int:
    """All of a descriptor but its start address."""
    next_panel, next_rows = layout.rows * layout.panel, PATTERN_ROWS * layout.panel
    leading, stride = next_panel, next_rows
    if is_transposed and not layout.swizzle:
        leading, stride = stride, leading
    return (leading // CHUNK_BYTES) << 16 | (stride // CHUNK_BYTES) << 32 | _SWIZZLE_CODES[layout.swizzle] << 62


def _is_held_through_a_loop(op: Op, memory: ir.Value) -> bool:
    loops = loops_around(op.operation)
    return bool(loops) and not is_within(definer(memory), loops[0])


@dataclass(frozen=True)
class Matrix:
    """An operand in shared memory. `low` is the descriptor's low word for this warpgroup's first element."""

    e: Emitter
    layout: SharedLayout
    axes: tuple[int, ...]
    phase: Number  # along the inner axis
    is_transposed: bool
    low: Number

    @staticmethod
    def of(op: Op, view: ir.Value, depth_axis: int, own: Number, ctx: Context) -> "Matrix":
        e, memory, place = ctx.e, memory_of(view, ctx), ViewInfo.of(view)
        if not isinstance(memory.base, SharedMemory) or not (layout := memory.base.layout).panel:
            raise op.error("no descriptor can address this operand", remedy="let --tile-select-mma arrange it")
        is_transposed = place.inner != depth_axis
        address = Int(e, e.convert("ptrtoint", shared_start(e), e.i32), 32, 0, (1 << 31) - 1, 1024)
        encoded = address % (1 << _ADDRESS_BITS) // CHUNK_BYTES + descriptor_bits(layout, is_transposed) % (1 << 32)
        start = [narrow(position) for position in memory.in_base([0, own] if depth_axis == 0 else [own, 0])]
        # Steps along the inner axis are added apart, since they may cross into the next panel.
        inner, start[layout.inner] = start[layout.inner], 0
        offset, staged = memory.base.offset, 0
        if (slot := slot_of(view)) is not None:  # counted in chunks, a stage costs one multiply-add
            offset, staged = place.buffer.offset, ctx.lowered[slot].stage * (copy_stride(place.buffer) // CHUNK_BYTES)
        low = encoded + (offset + layout.unswizzled(start)) // CHUNK_BYTES + staged
        if isinstance(low, Int) and _is_held_through_a_loop(op, view if slot is None else slot):
            # LLVM would hoist the descriptor of every step along K, and each would then hold a register.
            low = Int(e, inline_ptx.pinned(e, [value_of(e, low)])[0], 32, 0, (1 << 31) - 1)
        return Matrix(e, layout, memory.axes, inner, is_transposed, low)

    def descriptor(self, *coords: int, version: int = 0) -> ir.Value:
        e = self.e
        position: list[Number] = [0] * len(self.layout.shape)
        for axis, coord in zip(self.axes, coords, strict=True):
            position[axis] = coord
        position[self.layout.inner] += self.phase
        low = value_of(e, self.low + self.layout.unswizzled(position) // CHUNK_BYTES)
        high = descriptor_bits(self.layout, self.is_transposed) >> 32 << 32 | version << _VERSION_BIT
        return e.binary("or", e.convert("zext", low, e.i64), e.constant(high, 64))
