"""The layouts that accesses to global memory want, and when one is worth a layout conversion."""

import math

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import SECTOR_BYTES, VECTOR_BYTES, coalesced, has_fragment_rows
from tilewright_dialect.layouts.register_layout import Layout, Shape
from tilewright_dialect.structure import loops_around
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering.analysis.memory.vectors import realigned_vector, widest_vector
from tilewright_lowering.analysis.memory.views import ViewInfo, warps_at
from tilewright_lowering.analysis.resources.staging import suits_tma_stores
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges

_WORD_BYTES = 4
_LARGEST_SCATTERED_RESULT = 32 << 10
_LEAST_PIECE = 16 << 10  # of a dot's result that is converted a piece at a time
_FEW_REGISTERS = 4
_LONG_ROW = 128  # elements; the ends of a realigned row go one by one


class Coalescing:
    """What one access of a tile asks of the tile's layout."""

    def __init__(self, op: ops.RegisterAccess, ranges: IntegerRanges, target: Target) -> None:
        self.op, self.target, self.place = op, target, ViewInfo.of(op.tensor)
        self.shape, self.itemsize = op.access_shape(), types.dtype_of(op.data.type).itemsize
        self.is_global = types.is_global(op.tensor.type)
        self.width = widest_vector(op, ranges, target) if self.is_global else VECTOR_BYTES // self.itemsize
        inner = self.place.inner if self.is_global else None
        self.has_rows = inner is not None and self.shape[inner] > 1
        last = max((axis for axis, extent in enumerate(self.shape) if extent > 1), default=len(self.shape) - 1)
        self.inner = inner if inner is not None and self.has_rows else last
        if self.itemsize < _WORD_BYTES and self.shape[self.inner] >= _LONG_ROW:  # single words fill a request
            self.width = realigned_vector(op, self.width, VECTOR_BYTES) or self.width

    @property
    def rank(self) -> tuple[int, int]:
        """Of the accesses that share a layout, the least chooses it: the most repeated, then the narrowest.

        A layout with short runs also coalesces an access that could move longer ones, but not the other way round.
        """
        has_claim = not self.is_global or (self.has_rows and self.inner not in self.place.gathers)
        return -len(loops_around(self.op.operation)), self.width if has_claim else VECTOR_BYTES

    @property
    def natural(self) -> Layout:
        """Neighbouring lanes touch neighbouring memory in each instruction."""
        return self._coalesced(self.shape, warps_at(self.op.operation))

    def _coalesced(self, shape: Shape, warps: int) -> Layout:
        widest = coalesced(shape, self.inner, self.itemsize, warps)
        if self.width >= min(widest.run_along(self.inner), VECTOR_BYTES // self.itemsize):
            return widest
        return coalesced(shape, self.inner, self.itemsize, warps, self.width)

    def better_than(self, current: Layout, spare: int) -> Layout | None:
        """A layout that is worth a trip through shared memory. A dot's result may take only `spare` bytes for it."""
        if not self.has_rows or current.register_count <= _FEW_REGISTERS:
            return None
        if self._warp_bytes(self.natural) < SECTOR_BYTES:
            return None
        if isinstance(self.op, ops.Load) and (current.has_copies or self.inner in self.place.gathers):
            return None
        if _is_of_fragments(current, self.shape):
            return self._within_warps(current) if self._scatters_fragments(current, spare) else None
        is_scattered = min(self._warp_bytes(current), self._burst_bytes(current)) < VECTOR_BYTES
        if not is_scattered or self.natural == current:
            return None
        # With runs along both axes, both sides of a transpose move vectors through shared memory.
        across = max(range(current.rank), key=current.run_along)
        return self.natural.with_run(across, math.gcd(current.run_along(across), VECTOR_BYTES // self.itemsize))

    def _scatters_fragments(self, current: Layout, spare: int) -> bool:
        """What TMA can store is left to `tile-stage-stores`."""
        size = math.prod(self.shape) * self.itemsize
        if isinstance(self.op, ops.Store) and set(self.place.gathers) == {1 - self.inner}:
            return size <= min(spare, _LARGEST_SCATTERED_RESULT)
        if (
            isinstance(self.op, ops.Store | ops.AtomicAdd)
            and self.target.has(Feature.TMA)
            and suits_tma_stores(self.place)
        ):
            return False
        is_narrow = self._run(current) * self.itemsize < _WORD_BYTES and self.itemsize > 1
        return (is_narrow or self._burst_bytes(current) < 2 * _WORD_BYTES) and min(size, _LEAST_PIECE) <= spare

    def _warp_bytes(self, layout: Layout) -> int:
        """How many neighbouring bytes one warp holds."""
        first_gap = min((d.stride for d in layout.warps if d.axis == self.inner), default=self.shape[self.inner])
        return min(first_gap, self.shape[self.inner]) * self.itemsize

    def _run(self, layout: Layout) -> int:
        """How many neighbours a thread moves at once. The L1 cache merges narrow loads, but not narrow stores."""
        run = layout.run_along(self.inner)
        return run if isinstance(self.op, ops.Load) else math.gcd(run, self.width)

    def _burst_bytes(self, layout: Layout) -> int:
        """How many neighbouring bytes one instruction of a warp moves."""
        run = self._run(layout)
        return run * math.prod(d.size for d in layout.lanes if d.axis == self.inner and d.stride == run) * self.itemsize

    def _within_warps(self, layout: Layout) -> Layout:
        """Each element stays in its warp, so no warp waits for another while the tile is converted."""
        shape = self.shape
        strides = [[digit.stride for digit in layout.warps if digit.axis == axis] for axis in range(len(shape))]
        own = self._coalesced(tuple(min(along, default=n) for along, n in zip(strides, shape, strict=True)), 1)
        converted = Layout.of(len(shape), own.registers, own.lanes, layout.warps).resized(shape)
        return converted if converted.describes(shape) else self.natural


def _is_of_fragments(layout: Layout, shape: Shape) -> bool:
    """Whether a matrix unit's result has this layout, as it is or transposed."""
    return len(shape) == 2 and (
        has_fragment_rows(layout, shape) or has_fragment_rows(layout.with_axes((1, 0)), shape[::-1])
    )
