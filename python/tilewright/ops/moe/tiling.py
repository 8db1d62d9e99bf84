"""Which tile shape an expert GEMM runs with."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.resources import most_stages
from tilewright_dialect.targets import Feature, Target

PANEL = 128  # the columns of one product, and the side of a block of weights that shares a scale
STEP_BYTES = 128  # of each row, in one step along K
PRODUCT_WARPS, GATHER_WARPS = 8, 4
SHORTEST_UPRIGHT = 64  # shorter tiles are computed transposed

_WARP_ROWS = 16
_MAX_STAGES, _MAX_TALL_STAGES = 8, 5  # tall tiles need the rest of shared memory for their output
_HEIGHTS = {16: 10, 32: 22, 64: 56}  # and the most rows, for an average expert, that seldom overflow one tile


@dataclass(frozen=True)
class Tiling:
    """A tile is `panels` products of `rows` x `PANEL`, which share their rows of A."""

    rows: int
    panels: int
    stages: int

    @property
    def alignment(self) -> int:
        """Of each expert's first slot in the layer."""
        return 1 if self.rows < SHORTEST_UPRIGHT else _WARP_ROWS

    def columns(self, number: Any) -> list[Any]:
        """Where the panels start in a row's tile of that number."""
        return [(number * self.panels + panel) * PANEL for panel in range(self.panels)]

    @property
    def is_largest(self) -> bool:
        return (self.rows, self.panels) == (128, 2)


def choose_rows(rows_per_expert: float, target: Target) -> int:
    return next((rows for rows, most in _HEIGHTS.items() if rows_per_expert <= most), tallest(target))


def rows_for_blocks(block_size: int, target: Target) -> int:
    return next((rows for rows in _HEIGHTS if block_size <= rows), tallest(target))


def tallest(target: Target) -> int:
    """Only operands that stay in shared memory leave room in the registers for 128 rows."""
    return 128 if target.has(Feature.WGMMA) or target.has(Feature.TENSOR_MEMORY) else 64


def choose_panels(blocks: int, columns: int, target: Target, sm_count: int) -> int:
    """Wide tiles fetch less, and narrow ones share a small problem among more SMs.

    Beside tensor memory, the warp that issues the products leaves too few registers for a wide tile's totals.
    """
    return 2 if target.has(Feature.WGMMA) and blocks * (columns // (2 * PANEL)) >= 3 * sm_count else 1


@cache
def tiling_of(rows: int, panels: int, target: Target) -> Tiling:
    slot = [SharedLayout.widest((count, STEP_BYTES), 1, 1) for count in (rows, panels * PANEL)]
    slot += [SharedLayout((count,), 4, 0) for count in (rows, panels * PANEL)]  # scales, at most one a row
    limit = _MAX_TALL_STAGES if rows == 128 else _MAX_STAGES
    return Tiling(rows, panels, max(most_stages(target, slot, limit, staging_warps=PRODUCT_WARPS), 2))
