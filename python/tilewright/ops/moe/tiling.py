"""Which tile shape an expert GEMM runs with."""

from dataclasses import replace
from functools import cache

from tilewright.ops.core.mainloop import Index
from tilewright.ops.core.tiling import PANEL, Tiling
from tilewright_dialect.targets import Feature, Target

GATHER_WARPS = 4

_SHORTEST_UPRIGHT = 64  # shorter tiles swap their operands
_WARP_ROWS = 16
_MAX_STAGES, _MAX_TALL_STAGES = 8, 5  # tall tiles need the rest of shared memory for their output
_HEIGHTS = {16: 10, 32: 22, 64: 56}  # and the most rows, for an average expert, that seldom overflow one tile


def slot_alignment(tiling: Tiling) -> int:
    """Of each expert's first slot in the layer."""
    return 1 if tiling.swapped else _WARP_ROWS


def most_slots(routes: int, experts: int) -> int:
    """With any tiling."""
    return routes + experts * (_WARP_ROWS - 1)


def panel_columns(tiling: Tiling, number: Index) -> list[Index]:
    """Where the panels start in a row's tile of that number."""
    panels = tiling.subtiles[1]
    return [(number * panels + panel) * PANEL for panel in range(panels)]


def choose_rows(rows_per_expert: float, target: Target) -> int:
    return next((rows for rows, most in _HEIGHTS.items() if rows_per_expert <= most), tallest(target))


def rows_for_blocks(block_size: int, target: Target) -> int:
    return next((rows for rows in _HEIGHTS if block_size <= rows), tallest(target))


def tallest(target: Target) -> int:
    """Only operands that stay in shared memory leave room in the registers for 128 rows."""
    return 128 if target.has(Feature.WGMMA) or target.has(Feature.TENSOR_MEMORY) else 64


def choose_panels(blocks: int, columns: int, target: Target, sm_count: int) -> int:
    """Wide tiles fetch less, and narrow ones share a small problem among more SMs.

    Beside tensor memory, the warp that issues the MMAs leaves too few registers for a wide tile's accumulators.
    """
    return 2 if target.has(Feature.WGMMA) and blocks * (columns // (2 * PANEL)) >= 3 * sm_count else 1


@cache
def tiling_of(rows: int, panels: int, target: Target) -> Tiling:
    """A tile of `panels` subtiles, which share their rows of A. There is room for a scale for each column."""
    stages = _MAX_TALL_STAGES if rows == 128 else _MAX_STAGES
    tiling = Tiling(rows, panels * PANEL, stages, subtiles=(1, panels), swapped=rows < _SHORTEST_UPRIGHT)
    return replace(tiling, stages=max(tiling.fitted(1, target, stages_output=True).stages, 2))
