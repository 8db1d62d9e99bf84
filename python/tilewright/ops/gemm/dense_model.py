"""Chooses the tiling of a dense 16-bit GEMM, and whether blocks share its K.

Such a GEMM is seldom held up by its own arithmetic, as a scaled one is, and often by how its operands lie in memory.
So on Hopper it has a cost model of its own, which counts TMA's requests to the L2 cache.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.language.host import cdiv
from tilewright.ops.core.tiling import BLOCK_BYTES, Tiling
from tilewright.ops.gemm import cost_model, split_k
from tilewright.ops.gemm.candidates import dense_candidates, has_room_for_chunks
from tilewright.ops.gemm.cost_model import Choice, Workload, adapted, choose_tiling
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature, Target

# Cycles at 1.75 GHz, fitted to cold-cache timings of random shapes in three layouts. A step is one block of K.
_MMA, _THROTTLE = 0.871, 0.00121  # for each 32 elements of a tile in a step, and more for each SM that draws power
_OPERAND_ROW, _SLOT, _LATENCY = 0.835, 80.4, 2200  # an MMA's read of shared memory; taking a slot; filling one
_REQUESTS = {128: 1, 64: 1.25, 32: 1.5, 16: 2.45}  # for 128 bytes, by the alignment of the operand's rows
_REQUEST, _MISSING_ROW = 0.925, 0.6  # in one SM's TMA unit
_L2_REQUEST, _L2_MISSING_ROW = 0.0118, 0.054  # in the cache that all share, where rows of zeros are the slower
_STAGED_BYTE, _BUFFERED_BYTE, _SWAPPED_BYTE = 0.0327, 0.0292, 0.0856  # in an epilogue, by how it stores
_NARROW_BYTE, _UNALIGNED_BYTE = 0.0108, 0.0139  # more, in narrow strips and in rows that split a sector
_FIRST_ROW, _WARP_START, _CLUSTER_START = 1.0, 53.5, 1770
_CHUNK, _SECOND_KERNEL, _PARTIAL_BYTE = 233, 2680, 0.00101
_MEMORY_BYTES_PER_CYCLE = 2250
_STEP_OVERLAP, _MEMORY_OVERLAP = 5.54, 2.88  # the orders of the norms that add work which overlaps

_K_BLOCK, _MMA_ROWS, _SECTOR_BYTES = BLOCK_BYTES // 2, 64, 32
_FREE_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
_MOST_WAVES, _MOST_PARTIAL_BYTES = 8, 128 << 20  # beyond these, splitting K is not considered


class Storage(NamedTuple):
    """How a matrix lies in memory."""

    alignment: int = BLOCK_BYTES  # of the distance between its rows, in bytes, up to 128
    is_k_major: bool = True


class DenseGemm(NamedTuple):
    work: Workload
    a: Storage = Storage()
    b: Storage = Storage()
    d: Storage = Storage()
    is_batch_invariant: bool = True
    may_split: bool = True  # whether there is memory for partial sums, and leave to use every SM

    @property
    def k(self) -> int:
        return self.work.k_bytes // 2


class _Fetch(NamedTuple):
    """What one block asks of TMA for one operand in a step."""

    requests: float
    missing_rows: float  # past the operand's end, in an average tile
    most_missing_rows: float  # in an average tile of the SM that has most of them


def _fetch(extent: int, side: int, tiles: int, sharers: int, storage: Storage, waves: int) -> _Fetch:
    missing = tiles * side - extent
    requests = (side - missing / tiles) * _REQUESTS[storage.alignment]
    if not storage.is_k_major:  # the tile's side is then cut into boxes, which are narrow unless it is whole lines
        requests += side * (_K_BLOCK / math.gcd(side, _K_BLOCK) - 1)
    return _Fetch(requests / sharers, missing / tiles / sharers, min(missing, side / sharers) / min(waves, tiles))


def _norm(order: float, *terms: float) -> float:
    return math.pow(sum([term**order for term in terms]), 1 / order)


def cycles(gemm: DenseGemm, choice: Choice, target: Target, sm_count: int) -> float:
    """Of the busiest SM, less what every launch costs."""
    work, (tiling, chunk, is_split) = gemm.work, choice
    chunks = cdiv(gemm.k, chunk) if chunk else 1
    (tall, wide), splits = tiling.cluster, chunks if is_split else 1
    down, across = cdiv(work.m, tiling.rows * tall), cdiv(work.n, tiling.columns * wide)
    clusters, places = down * across * splits, sm_count // tiling.blocks
    waves = cdiv(clusters, places)
    a = _fetch(work.m, tiling.rows, down * tall, wide, gemm.a, waves)
    b = _fetch(work.n, tiling.columns, across * wide, tall, gemm.b, waves)
    own_fetching = _REQUEST * (a.requests + b.requests) + _MISSING_ROW * (a.most_missing_rows + b.most_missing_rows)
    l2_fetching = _L2_REQUEST * (a.requests + b.requests) + _L2_MISSING_ROW * (a.missing_rows + b.missing_rows)
    mmas, latency = tiling.rows * tiling.columns / 32, _LATENCY / (tiling.stages * tiling.depth)
    own = _norm(_STEP_OVERLAP, _MMA * mmas, _shared_memory_cycles(tiling), own_fetching, latency)
    steps = cdiv(chunk if is_split else gemm.k, _K_BLOCK * tiling.depth) * tiling.depth
    epilogue = _epilogue_cycles(gemm, choice, target) + (_CHUNK * chunks if chunk and not is_split else 0)
    traffic = (work.m + work.n) * work.k_bytes + (0 if is_split else work.m * work.n * work.output_bytes)

    def wave(count: int) -> float:
        sms = count * tiling.blocks
        step = _norm(_STEP_OVERLAP, own, sms * l2_fetching) + _THROTTLE * sms * mmas
        return _norm(_MEMORY_OVERLAP, steps * step + epilogue, traffic * count / clusters / _MEMORY_BYTES_PER_CYCLE)

    start = _FIRST_ROW * (tiling.rows + tiling.columns) * tiling.depth + _WARP_START * tiling.warps
    start += _CLUSTER_START * (tiling.blocks > 1)
    end = _adding_cycles(work, splits) if is_split else 0
    return start + (waves - 1) * wave(places) + wave(clusters - (waves - 1) * places) + end


def _shared_memory_cycles(tiling: Tiling) -> float:
    """Each MMA reads both its operands, so narrow ones wait for shared memory."""
    height, width = (tiling.columns, tiling.rows) if tiling.swapped else (tiling.rows, tiling.columns)
    warpgroups = tiling.warps // WARPGROUP_WARPS
    each = width // warpgroups if height // _MMA_ROWS % warpgroups else width
    return _OPERAND_ROW * height * width / (_MMA_ROWS * each) * (_MMA_ROWS + each) + _SLOT / tiling.depth


def _epilogue_cycles(gemm: DenseGemm, choice: Choice, target: Target) -> float:
    tiling, size = choice.tiling, 4 if choice.is_split else gemm.work.output_bytes
    ring = tiling.stages * tiling.depth * (tiling.rows + tiling.columns) * BLOCK_BYTES
    if tiling.swapped:
        rate = _SWAPPED_BYTE
    else:
        rate = _BUFFERED_BYTE if ring + tiling.rows * tiling.columns * size < target.shared_bytes else _STAGED_BYTE
        rate += _NARROW_BYTE * (tiling.columns % 32 != 0)
    rate += _UNALIGNED_BYTE * (gemm.d.alignment < _SECTOR_BYTES and not choice.is_split)
    return rate * min(tiling.rows, gemm.work.m) * tiling.columns * size


def _partial_bytes(work: Workload, splits: int) -> int:
    return 4 * splits * work.m * work.n


def _adding_cycles(work: Workload, splits: int) -> float:
    return _SECOND_KERNEL + _PARTIAL_BYTE * _partial_bytes(work, splits)


def _split_lengths(gemm: DenseGemm) -> list[int]:
    """The lengths of chunk that blocks may take, one each."""
    if gemm.is_batch_invariant:
        lengths = [split_k.invariant_chunk(gemm.work.n, gemm.k)]
    else:
        lengths = list(dict.fromkeys(split_k.chunk_for(gemm.k, splits) for splits in _FREE_SPLITS))
    lengths = [each for each in lengths if gemm.may_split and 0 < each < gemm.k]
    return [each for each in lengths if _partial_bytes(gemm.work, cdiv(gemm.k, each)) <= _MOST_PARTIAL_BYTES]


def choices(gemm: DenseGemm, target: Target, sm_count: int) -> Iterator[Choice]:
    """Every way to run it on Hopper. If it is batch invariant, they all give the same bits."""
    fixed, lengths = split_k.invariant_chunk(gemm.work.n, gemm.k) * gemm.is_batch_invariant, _split_lengths(gemm)
    for tiling in dense_candidates(target):
        if tiling.blocks > sm_count:
            continue
        k_step, blocks = _K_BLOCK * tiling.depth, gemm.work.clusters(tiling) * tiling.blocks
        if not fixed or (fixed % k_step == 0 and has_room_for_chunks(tiling)):
            yield Choice(tiling, fixed)
        for chunk in lengths:
            if chunk % k_step == 0 and blocks * cdiv(gemm.k, chunk) <= _MOST_WAVES * sm_count:
                yield Choice(tiling, chunk, is_split=True)


def _choose_elsewhere(gemm: DenseGemm, target: Target, sm_count: int) -> Choice:
    """The general model, to which a split GEMM is a grouped one. A row's bits may depend on M here."""
    whole = choose_tiling(gemm.work, target, sm_count)
    estimates = {Choice(whole): cost_model.cycles(gemm.work, whole, sm_count)}
    for chunk in _split_lengths(gemm):
        part = gemm.work._replace(k_bytes=2 * chunk, output_bytes=4, groups=cdiv(gemm.k, chunk))
        tiling = choose_tiling(part, target, sm_count)
        estimate = cost_model.cycles(part, tiling, sm_count) + _adding_cycles(part, part.groups)
        estimates[Choice(tiling, chunk, is_split=True)] = estimate
    return min(estimates, key=estimates.__getitem__)


@functools.lru_cache(maxsize=4096)
def choose_dense(gemm: DenseGemm, target: Target, sm_count: int) -> Choice:
    if not target.has(Feature.WGMMA):
        return _choose_elsewhere(gemm, target, sm_count)
    best = min(choices(gemm, target, sm_count), key=lambda choice: cycles(gemm, choice, target, sm_count))
    return best if best.tiling.blocks > 1 else best._replace(tiling=adapted(best.tiling, gemm.work))
