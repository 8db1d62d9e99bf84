"""A GEMM's tile configuration: how the output is cut into tiles, and a tile into dots."""

import math
from dataclasses import dataclass, replace

from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.resources import most_stages
from tilewright_dialect.targets import Target

SCALE_BLOCK = 128  # one scale covers this much of K, and this many rows of B or just one
PANEL = SCALE_BLOCK  # the columns of a subtile, which can lie anywhere in B, as a gate and its up projection do
BLOCK_BYTES = 128  # of each row in a block of K: a scale's block of FP8, or 64 elements of 16 bits


@dataclass(frozen=True)
class Tiling:
    """Pairs give a number along M, then one along N. No choice here changes the order of any sum.

    Wherever a `span` goes with a tiling, it is how many rows of B one scale serves, or 0 without scales.
    """

    rows: int
    columns: int
    stages: int
    warps: int = 8  # of the consumer role
    subtiles: tuple[int, int] = (1, 1)  # a grid of dots, so that one's unscaled result fits beside all accumulators
    depth: int = 1  # blocks of K in a slot; small tiles take several, whose MMAs then overlap
    cluster: tuple[int, int] = (1, 1)  # neighbouring tiles, which fetch their common operand once
    swapped: bool = False  # B is the MMA's left operand, since its right one may be as narrow as 8
    producer_warps: int = 1
    raster_group: int = 8  # tiles along N that are finished, from top to bottom, before the next ones
    streams_b: bool = False  # B is needed only once, so it is the first to leave the L2 cache

    @property
    def subtile(self) -> tuple[int, int]:
        return self.rows // self.subtiles[0], self.columns // self.subtiles[1]

    @property
    def subtile_origins(self) -> list[tuple[int, int]]:
        height, width = self.subtile
        return [(top, left) for top in range(0, self.rows, height) for left in range(0, self.columns, width)]

    @property
    def blocks(self) -> int:
        """In a cluster."""
        return math.prod(self.cluster)

    @property
    def fetched_rows(self) -> float:
        """Of A and B, by one block of a cluster."""
        return self.rows / self.cluster[1] + self.columns / self.cluster[0]

    def scales_of_b(self, span: int) -> int:
        """How many a tile can need for one block of K."""
        return (self.columns - math.gcd(self.columns, span) + span - 1) // span + 1

    def fitted(self, span: int, target: Target, stages_output: bool) -> "Tiling":
        """With no more stages than shared memory holds, beside the epilogue's buffers if it `stages_output`."""
        slot = [SharedLayout.widest((rows, BLOCK_BYTES * self.depth), 1, 1) for rows in (self.rows, self.columns)]
        if span:
            slot += [SharedLayout((rows, self.depth), 4, 1) for rows in (self.rows, self.scales_of_b(span))]
        return replace(self, stages=most_stages(target, slot, self.stages, staging_warps=stages_output * self.warps))
