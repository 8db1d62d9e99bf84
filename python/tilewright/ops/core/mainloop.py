"""The loop along K under every GEMM of the library: a producer role fills a ring, and a consumer role multiplies.

A kernel brings the other three parts. Its tile scheduler says which tile is next, its loader fills one slot, and its
epilogue writes the accumulators:

    mainloop = Mainloop(tiling, a.dtype, b.dtype, span)
    for row, column in scheduler:
        with tw.role(warps=tiling.producer_warps):
            mainloop.produce(steps, loader)
        with tw.role(warps=tiling.warps):
            epilogue(mainloop.consume(steps, column))
"""

import math
from collections.abc import Callable
from typing import Protocol

import tilewright as tw
from tilewright.ops.core.tiling import BLOCK_BYTES, Tiling

Index = tw.Scalar | int


class Slot(Protocol):
    """One step's operands in shared memory. Both have K last, and only scaled operands have the last two buffers."""

    a: tw.Tensor  # [tiling.rows, k_step]
    b: tw.Tensor  # [tiling.columns, k_step]
    a_scales: tw.Tensor  # [tiling.rows, tiling.depth]
    b_scales: tw.Tensor  # [tiling.scales_of_b(span), tiling.depth]


Loader = Callable[[Slot, Index], None]  # starts the copies of that step into the slot


class Mainloop:
    """Accumulates a tile of `A B^T` in float32. One scale serves `span` rows of B; 0 means that there are no scales."""

    def __init__(self, tiling: Tiling, a_dtype: tw.DType, b_dtype: tw.DType, span: int) -> None:
        self.tiling, self.span = tiling, span
        self.k_step = tiling.depth * BLOCK_BYTES // a_dtype.itemsize  # elements of K in a slot
        self.precision = "tf32" if a_dtype == tw.float32 else None
        fields = {"a": ((tiling.rows, self.k_step), a_dtype), "b": ((tiling.columns, self.k_step), b_dtype)}
        if span:
            fields["a_scales"] = (tiling.rows, tiling.depth), tw.float32
            fields["b_scales"] = (tiling.scales_of_b(span), tiling.depth), tw.float32
        self.ring = tw.ring(tiling.stages, fields)

    def produce(self, steps: Index, loader: Loader) -> None:
        for step in range(steps):
            with self.ring.put() as slot:
                loader(slot, step)

    def consume(self, steps: Index, column: Index = 0) -> list[tw.Tile]:
        """An accumulator for each of `tiling.subtile_origins`. The tile's `column` says where B's scales change."""
        tiling = self.tiling
        accumulators = [tw.zeros(tiling.subtile[:: -1 if tiling.swapped else 1]) for _ in tiling.subtile_origins]
        for _ in range(steps):
            with self.ring.take() as slot:
                if self.span:
                    accumulators = self._add_scaled(slot, column % self.span, accumulators)
                else:
                    for n, origin in enumerate(tiling.subtile_origins):
                        accumulators[n] = self._dot(slot, origin, 0, self.k_step, accumulators[n])
        return [self._oriented(each) for each in accumulators]

    def produce_chunks(self, steps: Index, chunk: Index, loader: Loader) -> None:
        """`produce`, in the loops of `consume_chunks`, so that the compiler can see that the two agree."""
        for first in range(0, steps, chunk):
            for step in range(tw.minimum(chunk, steps - first)):
                with self.ring.put() as slot:
                    loader(slot, first + step)

    def consume_chunks(self, steps: Index, chunk: Index) -> list[tw.Tile]:
        """Sums each `chunk` steps from zero, and adds those sums in order. It takes twice the registers."""
        sums = [tw.zeros(self.tiling.subtile) for _ in self.tiling.subtile_origins]
        for first in range(0, steps, chunk):
            partials = self.consume(tw.minimum(chunk, steps - first))
            sums = [acc + partial for acc, partial in zip(sums, partials, strict=True)]
        return sums

    def _oriented(self, tile: tw.Tile) -> tw.Tile:
        """From the output's orientation to the MMA's, or back."""
        return tile.T if self.tiling.swapped else tile

    def _dot(self, slot: Slot, origin: tuple[int, int], start: int, stop: int, acc: tw.Tile | None = None) -> tw.Tile:
        (top, left), (height, width) = origin, self.tiling.subtile
        a, b = slot.a[top : top + height, start:stop], slot.b[left : left + width, start:stop]
        lhs, rhs = (b, a) if self.tiling.swapped else (a, b)
        return tw.dot(lhs, rhs.T, acc, precision=self.precision)

    def _add_scaled(self, slot: Slot, offset: Index, accumulators: list[tw.Tile]) -> list[tw.Tile]:
        """Scales each block of K, and adds it in float32. The tile is `offset` columns into its first scale of B."""
        height, blocks, sums = self.tiling.subtile[0], tw.static_range(self.tiling.depth), []
        for (top, left), acc in zip(self.tiling.subtile_origins, accumulators, strict=True):
            if left == 0:
                row_scales = [tw.load(slot.a_scales, (top, k), (height, 1)) for k in blocks]
            scales = [row_scales[k] * self._column_scales(slot, offset + left, k) for k in blocks]
            dots = [self._dot(slot, (top, left), k * BLOCK_BYTES, (k + 1) * BLOCK_BYTES) for k in blocks]
            for dot, scale in zip(dots, scales, strict=True):
                acc += dot * self._oriented(scale)
            sums.append(acc)
        return sums

    def _column_scales(self, slot: Slot, first: Index, k: int) -> tw.Tile:
        width, span = self.tiling.subtile[1], self.span
        if span == 1:
            return tw.load(slot.b_scales, (first, k), (width, 1)).T
        run = math.gcd(width, span)  # so many neighbours are sure to share a scale
        scales = [tw.load(slot.b_scales, ((first + at) // span, k)) for at in tw.static_range(0, width, run)]
        return scales[0] if run == width else tw.concat([tw.full((1, run), scale) for scale in scales], axis=1)
