"""Chooses a tiling by estimating each candidate's time. Nothing is ever timed on the user's GPU."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from tilewright.language.host import cdiv
from tilewright.ops.gemm.candidates import candidates
from tilewright.ops.gemm.tiling import BLOCK_BYTES, Tiling
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature, Target

# Cycles at 1.75 GHz, fitted to cold-cache timings on an H100. Other GPUs use them too, for want of timings.
_PRODUCT, _COLUMN = 43, 1.66  # a product of 64 rows and one block of K, and each of its columns
_EXTRA_SCALE = 1.6  # for each further scale of B that its columns need
_ALONE, _SCALED_COLUMNS = 0.36, 2.8  # a warpgroup's own work, as a share of its products' time
_SLOT, _SCALED_SLOT = 80, 250  # taking a slot and freeing it
_FETCHED_ROW, _MISSING_ROW = 1.5, 2.6  # TMA is slower to make up a row of zeros than to fetch one
_TILE, _OUTPUT_BYTE, _NARROW_BYTE = 50, 0.21, 0.47  # an epilogue, and each byte that one warp writes in it
_FIRST_ROW, _CLUSTER_START = 1.5, 3200
_MEMORY_BYTES_PER_CYCLE = 1480
_SHARED_B = 1.12  # how often B is read from memory where several blocks need it, and drift apart
_SCATTERED_SHARE, _REPACKING = 0.08, 5000  # what scattered scales add to a square tile, and the launch of a copy

_FEW_ROWS, _MOST_STREAMED_BYTES = 384, 160 << 20
_LONG_K = 8192
_UNIT_ROWS = 64
_SPREAD = (0.7, 0.85, 1.0, 1.1)  # of ragged groups' rows, about the number that the caller expects


class Workload(NamedTuple):
    """`groups` products of about `m` x `n`."""

    m: int
    n: int
    k_bytes: int
    span: int  # rows of B that one scale serves; 0 without scales
    output_bytes: int = 2  # moved for each element of D
    groups: int = 1
    alignment: int = 0  # if not 0, B may change at each multiple of so many rows
    is_ragged: bool = False  # the groups' rows vary about `m`

    def clusters(self, tiling: Tiling) -> int:
        """How many of a cluster's tiles there are likely to be."""
        height, width = tiling.rows * tiling.cluster[0], tiling.columns * tiling.cluster[1]
        if self.alignment:  # `m` is then the mean of counts that are all whole tiles
            return cdiv(self.groups * self.m, height) * cdiv(self.n, width)
        counts = [math.ceil(self.m * share / height) for share in (_SPREAD if self.is_ragged else (1,))]
        return cdiv(self.groups * sum(counts), len(counts)) * cdiv(self.n, width)

    @property
    def spanned_rows(self) -> float:
        """Those of a tile that can lie inside A. Past a group's rows there are always others."""
        return math.inf if self.is_ragged or self.alignment else self.m

    def allows(self, tiling: Tiling) -> bool:
        if self.alignment:
            return self.alignment % tiling.rows == 0 and tiling.cluster[0] == 1
        # A tall tile wastes much of a ragged group's last one, unless that is its only one or one of many.
        height = tiling.rows * tiling.cluster[0]
        return not self.is_ragged or height <= max(128, self.m // 8) or self.m * max(_SPREAD) <= height


def cycles(work: Workload, tiling: Tiling, sm_count: int) -> float:
    """Of the busiest SM, less what every launch costs. Work that overlaps is added as a norm, not as a maximum."""
    clusters, places = work.clusters(tiling), sm_count // tiling.blocks
    waves = max(cdiv(clusters, places), 1)
    k_blocks = cdiv(work.k_bytes, BLOCK_BYTES * tiling.depth) * tiling.depth
    tile = k_blocks * _block_cycles(work, tiling, clusters / (waves * places)) + _epilogue_cycles(work, tiling)
    b_rows = work.n * (1 if work.m <= tiling.rows else _SHARED_B)
    traffic = work.groups * (work.k_bytes * (work.m + b_rows) + work.m * work.n * work.output_bytes)
    start = _FIRST_ROW * (tiling.rows + tiling.columns) * tiling.depth + _CLUSTER_START * (tiling.blocks > 1)
    return start + math.cbrt((waves * tile) ** 3 + (traffic / _MEMORY_BYTES_PER_CYCLE) ** 3)


def _block_cycles(work: Workload, tiling: Tiling, occupancy: float) -> float:
    """For one block of K. `occupancy` is the share of the SMs that compete for the L2 cache."""
    width = tiling.band[0 if tiling.swapped else 1]
    products = tiling.rows * tiling.columns / (_UNIT_ROWS * width)
    extra_scales = width // math.gcd(width, work.span) - 1 if work.span > 1 and not tiling.swapped else 0
    unit = products * (_PRODUCT + _COLUMN * max(width, _UNIT_ROWS // 2 + width / 2) + _EXTRA_SCALE * extra_scales)
    warpgroup = unit * WARPGROUP_WARPS / tiling.warps * (_SCALED_COLUMNS if work.span == 1 else _ALONE)
    fetched = tiling.rows / tiling.cluster[1] + tiling.columns / tiling.cluster[0]
    fetching = _FETCHED_ROW * fetched * occupancy + _MISSING_ROW * max(tiling.rows - work.spanned_rows, 0)
    return math.hypot(unit, warpgroup + (_SCALED_SLOT if work.span else _SLOT) / tiling.depth, fetching)


def _epilogue_cycles(work: Workload, tiling: Tiling) -> float:
    is_narrow = tiling.columns % 32 != 0  # then it is stored in narrow strips
    written = min(tiling.rows, work.spanned_rows) * tiling.columns * work.output_bytes
    return _TILE + written / tiling.warps * (_NARROW_BYTE if is_narrow else _OUTPUT_BYTE)


@functools.lru_cache(maxsize=4096)
def choose_tiling(work: Workload, target: Target, sm_count: int) -> Tiling:
    # Under a sustained load, sharing operands repays FP8 warpgroups for waiting on each other only along a long K.
    stays_alone = target.has(Feature.WGMMA) and work.span > 1 and work.k_bytes < _LONG_K
    most_blocks = 1 if stays_alone else sm_count
    usable = [each for each in candidates(work.span, target) if work.allows(each) and each.blocks <= most_blocks]
    best = min(usable, key=lambda tiling: cycles(work, tiling, sm_count))
    return replace(best, streams_b=_streaming_pays(work, best))


def _streaming_pays(work: Workload, tiling: Tiling) -> bool:
    """It spares what else the L2 cache holds, which is worth a few microseconds, but B is then gone if wanted again."""
    is_read_at_once = work.m * max(_SPREAD) <= tiling.rows if work.is_ragged else work.groups * work.m <= _FEW_ROWS
    return is_read_at_once and work.groups * work.n * work.k_bytes <= _MOST_STREAMED_BYTES


def repacking_scales_pays(work: Workload, tiling: Tiling, sm_count: int, count: int) -> bool:
    """Whether to copy `count` scales into columns first. Fetched one by one, they hold up only tall tiles."""
    is_held_up = tiling.rows >= 128 and tiling.columns < 2 * tiling.rows
    loss = is_held_up * _SCATTERED_SHARE * tiling.rows / tiling.columns * cycles(work, tiling, sm_count)
    return loss > _REPACKING + 8 * count / _MEMORY_BYTES_PER_CYCLE
