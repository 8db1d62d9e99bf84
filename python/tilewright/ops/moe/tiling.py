"""Which tile shape an expert GEMM runs with."""

from dataclasses import dataclass
from functools import cache

from tilewright_dialect.targets import Feature, Target

PANEL = 128  # the columns of one product, and the side of a block of weights that shares a scale
STEP_BYTES = 128  # of each row, in one step along K

_MAX_STAGES = 6
_RESERVED_BYTES = 18 << 10  # for staging the output, and for mbarriers
_FEW_ROWS = 56  # for an expert on average: with more, too many experts overflow one short tile


@dataclass(frozen=True)
class Tiling:
    """A tile is `panels` products of `rows` x `PANEL`, which share their rows of A."""

    rows: int
    panels: int
    warps: int
    stages: int


def choose_rows(rows_per_expert: float, target: Target) -> int:
    """Tall tiles need operands that stay in shared memory, to leave room in the registers."""
    return 128 if rows_per_expert > _FEW_ROWS and _has_async_products(target) else 64


def choose_panels(blocks: int, columns: int, target: Target, sm_count: int) -> int:
    """Wide tiles fetch less, and narrow ones share a small problem among more SMs.

    Beside tensor memory, the warp that issues the products leaves too few registers for a wide tile's totals.
    """
    return 2 if target.has(Feature.WGMMA) and blocks * (columns // (2 * PANEL)) >= 3 * sm_count else 1


@cache
def tiling_of(rows: int, panels: int, target: Target) -> Tiling:
    stage_bytes = (rows + panels * PANEL + 16) * STEP_BYTES
    stages = min(max((target.shared_bytes - _RESERVED_BYTES) // stage_bytes, 2), _MAX_STAGES)
    return Tiling(rows, panels, rows // 16 if _has_async_products(target) else 8, stages)


def _has_async_products(target: Target) -> bool:
    return target.has(Feature.WGMMA) or target.has(Feature.TENSOR_MEMORY)
