"""Which tile shape a block-scaled GEMM runs with."""

from dataclasses import dataclass
from functools import lru_cache

from tilewright.language.host import cdiv
from tilewright_dialect.targets import Feature, Target

SCALE_BLOCK = 128  # one scale covers this much of K, and this many rows of B

_MAX_STAGES = 8
_RESERVED_BYTES = 20 << 10  # for staging the output, and for mbarriers
_BYTES_PER_CYCLE, _PRODUCTS_PER_CYCLE = 32, 4096  # of one SM: from L2, and in FP8 on the tensor cores


@dataclass(frozen=True)
class Tiling:
    """A tile is `bands` products of `band_rows` x `columns`, so that one product's scratch fits beside all totals."""

    band_rows: int
    bands: int
    columns: int
    stages: int
    cluster: int  # neighbouring tiles that share their rows of A

    @property
    def rows(self) -> int:
        return self.band_rows * self.bands

    @property
    def warps(self) -> int:
        return self.band_rows // 16


@lru_cache(maxsize=4096)
def choose_tiling(m: int, n: int, target: Target, sm_count: int) -> Tiling:
    """The candidate whose busiest SM finishes first."""
    shapes = [(128, 1, 128), (128, 1, 64), (64, 1, 128), (64, 1, 64), (64, 1, 32)]
    if target.has(Feature.WGMMA):  # only with operands left in shared memory is there room for two bands
        shapes.insert(0, (128, 2, 128))
    candidates = []
    for band_rows, bands, columns in shapes:
        rows = band_rows * bands
        stages = min((target.shared_bytes - _RESERVED_BYTES) // ((rows + columns + 16) * SCALE_BLOCK), _MAX_STAGES)
        waves = cdiv(cdiv(m, rows) * cdiv(n, columns), sm_count)
        cluster = 2 if target.has(Feature.MULTICAST) and waves > 1 and n > columns and band_rows == 128 else 1
        step_cycles = max(rows * columns / _PRODUCTS_PER_CYCLE, (rows + columns) / _BYTES_PER_CYCLE / 1.5)
        candidates.append((waves * step_cycles, Tiling(band_rows, bands, columns, stages, cluster)))
    return min(candidates, key=lambda candidate: candidate[0])[1]
