"""How a GEMM is cut into tiles, and a tile into products."""

import math
from dataclasses import dataclass

SCALE_BLOCK = 128  # one scale covers this much of K, and this many rows of B or just one
BLOCK_BYTES = 128  # of K in one product: a scale's block of FP8, or 64 elements of 16 bits


@dataclass(frozen=True)
class Tiling:
    """Pairs give a number along M, then one along N. No choice here changes the order of any sum."""

    rows: int
    columns: int
    stages: int
    warps: int = 8  # that multiply
    bands: tuple[int, int] = (1, 1)  # a tile is this grid of products, so that one's scratch fits beside all totals
    depth: int = 1  # blocks of K in a slot; small tiles take several, whose products then overlap
    cluster: tuple[int, int] = (1, 1)  # neighbouring tiles, which fetch their common operand once
    swapped: bool = False  # B is the matrix unit's left operand, whose right one may be as narrow as 8
    loaders: int = 1  # warps that copy
    sweep: int = 8  # tiles along N that are finished, from top to bottom, before the next ones
    streams_b: bool = False  # B is needed only once, so it is the first to leave the L2 cache

    @property
    def band(self) -> tuple[int, int]:
        return self.rows // self.bands[0], self.columns // self.bands[1]

    @property
    def band_origins(self) -> list[tuple[int, int]]:
        height, width = self.band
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
        """How many a tile can need for one block of K, where one serves `span` columns."""
        return (self.columns - math.gcd(self.columns, span) + span - 1) // span + 1
