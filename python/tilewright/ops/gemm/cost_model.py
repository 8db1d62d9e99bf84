"""Chooses a scaled or grouped GEMM's tiling by estimating each candidate's time. Nothing is timed on the user's GPU."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from tilewright.language.host import cdiv
from tilewright.ops.core.tiling import BLOCK_BYTES, Tiling
from tilewright.ops.gemm.candidates import candidates
from tilewright_dialect.targets import WARPGROUP_WARPS, Target

# Cycles at 1.75 GHz, fitted to cold-cache timings on an H100. Other GPUs use them too, for want of timings.
_MMA, _COLUMN = 43.3, 1.89  # the MMAs of 64 rows and one block of K, and each of its columns
_EXTRA_SCALE = 1.78  # for each further scale of B that its columns need
_ALONE, _SCALED_COLUMNS = 0.494, 2.8  # a warpgroup's own work, as a share of its MMAs' time
_SLOT, _SCALED_SLOT, _LATENCY = 72, 395, 871  # taking a slot and freeing it; and filling one
_FETCHED_ROW, _MISSING_ROW = 0.844, 3.63  # TMA is slower to make up a row of zeros than to fetch one
_SUBTILES_IN_STEP = 1.0367  # a cluster's blocks wait for each other, which costs where a slot is held for long
_TILE, _OUTPUT_BYTE, _NARROW_BYTE = 43, 0.161, 0.317  # an epilogue, and each byte that one warp writes in it
_FIRST_ROW, _QUEUED_ROW, _CLUSTER_START = 4.4, 0.271, 2730  # the first slot competes with all that are asked for
_MEMORY_BYTES_PER_CYCLE = 1750
_SHARED_B = 1.046  # how often B is read from memory where several blocks need it, and drift apart
_OVERLAP = 3.6  # the order of the norm that adds the time of the SMs to that of memory
_SCATTERED_SHARE, _REPACKING = 0.08, 5000  # what scattered scales add to a square tile, and the launch of a copy

_FEW_ROWS, _MOST_STREAMED_BYTES = 384, 160 << 20
_UNIT_ROWS = 64
_SPREAD = (0.7, 0.85, 1.0, 1.1)  # of ragged groups' rows, about the number that the caller expects


class Choice(NamedTuple):
    tiling: Tiling
    chunk: int = 0  # if not 0, so much of K is summed at a time, as `split_k` describes
    is_split: bool = False  # each chunk goes to a block of its own


class Workload(NamedTuple):
    """`groups` GEMMs of about `m` x `n`."""

    m: int
    n: int
    k_bytes: int
    span: int  # rows of B that one scale serves; 0 without scales
    output_bytes: int = 2  # moved for each element of D
    groups: int = 1
    alignment: int = 0  # if not 0, B may change at each multiple of so many rows
    is_ragged: bool = False  # the groups' rows vary about `m`
    least_rows: int = 0  # of a tile
    most_columns: float = math.inf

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

    def missing_rows(self, tiling: Tiling, waves: int) -> float:
        """Those past the end of A, in an average tile of the SM that has most of them."""
        if self.spanned_rows == math.inf or not self.m:
            return 0
        return -self.m % tiling.rows / min(waves, cdiv(self.m, tiling.rows))

    def allows(self, tiling: Tiling) -> bool:
        if tiling.rows < self.least_rows or tiling.columns > self.most_columns:
            return False
        if self.alignment:
            return self.alignment % tiling.rows == 0 and tiling.cluster[0] == 1
        # A tall tile wastes much of a ragged group's last one, unless that is its only one or one of many.
        height = tiling.rows * tiling.cluster[0]
        return not self.is_ragged or height <= max(128, self.m // 8) or self.m * max(_SPREAD) <= height


def cycles(work: Workload, tiling: Tiling, sm_count: int) -> float:
    """Of the busiest SM, less what every launch costs. Work that overlaps is added as a norm, not as a maximum."""
    clusters, places = max(work.clusters(tiling), 1), sm_count // tiling.blocks
    waves = cdiv(clusters, places)
    k_blocks = cdiv(work.k_bytes, BLOCK_BYTES * tiling.depth) * tiling.depth
    b_rows = work.n * (1 if work.m <= tiling.rows else _SHARED_B)
    traffic = work.groups * (work.k_bytes * (work.m + b_rows) + work.m * work.n * work.output_bytes)

    def wave(count: int) -> float:
        fetching = _FETCHED_ROW * tiling.fetched_rows * count / places + _MISSING_ROW * work.missing_rows(tiling, waves)
        tile = k_blocks * _block_cycles(work, tiling, fetching) + _epilogue_cycles(work, tiling)
        memory = traffic * count / clusters / _MEMORY_BYTES_PER_CYCLE
        return math.pow(tile**_OVERLAP + memory**_OVERLAP, 1 / _OVERLAP)

    first_row = _FIRST_ROW + _QUEUED_ROW * tiling.stages * min(clusters / places, 1)
    start = first_row * (tiling.rows + tiling.columns) * tiling.depth + _CLUSTER_START * (tiling.blocks > 1)
    return start + (waves - 1) * wave(places) + wave(clusters - (waves - 1) * places)


def _block_cycles(work: Workload, tiling: Tiling, fetching: float) -> float:
    """For one block of K."""
    width = tiling.subtile[0 if tiling.swapped else 1]
    mmas = tiling.rows * tiling.columns / (_UNIT_ROWS * width)
    extra_scales = width // math.gcd(width, work.span) - 1 if work.span > 1 and not tiling.swapped else 0
    unit = mmas * (_MMA + _COLUMN * max(width, _UNIT_ROWS // 2 + width / 2) + _EXTRA_SCALE * extra_scales)
    warpgroup = unit * WARPGROUP_WARPS / tiling.warps * (_SCALED_COLUMNS if work.span == 1 else _ALONE)
    warpgroup += (_SCALED_SLOT if work.span else _SLOT) / tiling.depth
    in_step = _SUBTILES_IN_STEP if tiling.blocks > 1 and len(tiling.subtile_origins) > 1 else 1
    return in_step * math.hypot(unit, warpgroup, fetching, _LATENCY / (tiling.stages * tiling.depth))


def _epilogue_cycles(work: Workload, tiling: Tiling) -> float:
    is_narrow = tiling.columns % 32 != 0  # then it is stored in narrow strips
    written = min(tiling.rows, work.spanned_rows) * tiling.columns * work.output_bytes
    contention = tiling.fetched_rows / (tiling.rows + tiling.columns)  # stores share the L2 cache with the fetches
    return _TILE + contention * written / tiling.warps * (_NARROW_BYTE if is_narrow else _OUTPUT_BYTE)


@functools.lru_cache(maxsize=4096)
def choose_tiling(work: Workload, target: Target, sm_count: int) -> Tiling:
    usable = [each for each in candidates(work.span, target) if work.allows(each) and each.blocks <= sm_count]
    return adapted(min(usable, key=lambda tiling: cycles(work, tiling, sm_count)), work)


def adapted(tiling: Tiling, work: Workload) -> Tiling:
    """The tiles that share a part of a streamed B go to neighbouring SMs, which ask for it together."""
    return replace(tiling, streams_b=True, raster_group=1) if _streaming_pays(work, tiling) else tiling


def _streaming_pays(work: Workload, tiling: Tiling) -> bool:
    """It spares what else the L2 cache holds, which is worth a few microseconds, but B is then gone if wanted again."""
    is_read_at_once = work.m * max(_SPREAD) <= tiling.rows if work.is_ragged else work.groups * work.m <= _FEW_ROWS
    return is_read_at_once and work.groups * work.n * work.k_bytes <= _MOST_STREAMED_BYTES


def repacking_scales_pays(work: Workload, tiling: Tiling, sm_count: int, count: int) -> bool:
    """Whether to copy `count` scales into columns first. Fetched one by one, they hold up only tall tiles."""
    is_held_up = tiling.rows >= 128 and tiling.columns < 2 * tiling.rows
    loss = is_held_up * _SCATTERED_SHARE * tiling.rows / tiling.columns * cycles(work, tiling, sm_count)
    return loss > _REPACKING + 8 * count / _MEMORY_BYTES_PER_CYCLE
