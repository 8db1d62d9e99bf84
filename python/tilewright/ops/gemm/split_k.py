"""Split-K that keeps a row's bits independent of M.

A narrow, deep GEMM has too few tiles for the SMs, so its K is cut into chunks, by N and K alone. Each chunk is summed
from zero, and the chunks' sums are added in order. That can happen in two ways, which give the same bits:

    few rows:   a block for each tile and chunk writes float32 partial sums, and `add_partials` adds them
    many rows:  one block goes through a tile's chunks, and adds them in a second accumulator
"""

import math

import tilewright as tw
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.gemm import settings
from tilewright.ops.gemm.kernel import epilogue
from tilewright.runtime.devices import Destination

_PIECE = 128  # columns for a block: a vector for each lane
_IN_FLIGHT = 8  # loads of partial sums
_CHUNK_STEP = 128  # a slot of the ring must not straddle two chunks
_SHORTEST_CHUNK, _FEWEST_CHUNKS, _MOST_CHUNKS = 1024, 4, 64
_WIDEST, _LEAST_DEPTH = 4096, 5  # of N, and of K over N; other GEMMs lose more with many rows than they gain with few


def chunk_for(k: int, chunks: int) -> int:
    """The length that cuts K into so many chunks, or into fewer if it is short."""
    return tw.cdiv(k, chunks * _CHUNK_STEP) * _CHUNK_STEP


def invariant_chunk(n: int, k: int) -> int:
    """The length of a chunk for every M and every GPU, or 0 to leave K whole. A change here changes results' bits."""
    most = min(k // _SHORTEST_CHUNK, _MOST_CHUNKS)
    if n > _WIDEST or k < _LEAST_DEPTH * n or most < _FEWEST_CHUNKS:
        return 0
    wanted = round(math.log2(k / max(n, 64)) / 2)  # the count is a power of two, near the square root of K over N
    return chunk_for(k, max(1 << min(wanted, most.bit_length() - 1), _FEWEST_CHUNKS))


@tw.kernel(warps=1)
def add_partials(
    partials: tw.Tensor, c: tw.Tensor | None, d: tw.Tensor, chunks: tw.Const[int], in_place: tw.Const[bool]
) -> None:
    row, column = tw.block_id(0), tw.block_id(1) * _PIECE
    acc = tw.zeros((_PIECE,))
    for first in tw.static_range(0, chunks, _IN_FLIGHT):
        count = min(chunks - first, _IN_FLIGHT)
        terms = tw.load(partials[:, row], (first, column), (count, _PIECE))
        for chunk in tw.static_range(count):
            acc += terms[chunk]
    epilogue(c, d, (row, column), acc[None], in_place)


def empty_partials(chunks: int, d: tw.ArrayLike) -> tw.ArrayLike:
    """Rows are padded to whole pieces, and so are aligned whatever N is."""
    return empty(d, (chunks, d.shape[0], tw.cdiv(d.shape[1], _PIECE) * _PIECE), "float32")


def launch_add(
    where: Destination, in_place: bool, partials: tw.ArrayLike, c: tw.ArrayLike | None, d: tw.ArrayLike
) -> None:
    chunks, m, pitch = partials.shape
    launch = settings.current.launcher(with_early_start(add_partials, where), (m, pitch // _PIECE))
    launch(partials, None if in_place else c, d, chunks, in_place)
