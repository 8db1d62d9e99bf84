"""A GEMM that unpacks its weights in registers. They are the MMA's left operand, so few tokens waste none of it."""

import math

import tilewright as tw
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.formats.packings import K_STEP
from tilewright.ops.formats.weights import Weights
from tilewright.ops.gemm import settings, split_k
from tilewright.ops.moe.tiling import tallest
from tilewright.runtime.devices import Destination

_FEWEST_ROWS, _LEAST_FOR_EIGHT_WARPS = 16, 64
_BLOCKS_PER_SM = {4: 7, 8: 3}  # by their warps; one unpacks while another waits for its MMAs
_SHORTEST_CHUNK, _MOST_CHUNKS = 512, 16


@tw.kernel
def unpacking_gemm(
    x: tw.Tensor,
    w: tw.Tensor,
    w_scales: tw.Tensor,
    w_zeros: tw.Tensor | None,
    packing: tw.Const,
    bias: tw.Tensor | None,
    out: tw.Tensor,
    chunk: tw.Scalar,
    rows: tw.Const[int],
) -> None:
    """`out` has a matrix for each `chunk` of K."""
    row, column, part = tw.block_id(0) * rows, tw.block_id(1) * PANEL, tw.block_id(2)
    first, acc = part * tw.multiple_of(chunk, K_STEP), tw.zeros((PANEL, rows))
    for k in range(first, tw.minimum(first + chunk, x.shape[1]), K_STEP):
        weights = packing.unpack(packing.words(w, column, k), w_scales, w_zeros, column, k, x.dtype)
        acc = tw.dot(weights, tw.load(x, (row, k), (rows, K_STEP)).T, acc)
    if bias is not None:
        acc += tw.load(bias, (column,), (PANEL,), mask=part == 0).to(tw.float32)[:, None]
    tw.store(out, (part, row, column), acc.T.to(out.dtype))


def launch_unpacking(
    where: Destination, x: tw.ArrayLike, weights: Weights, bias: tw.ArrayLike | None, out: tw.ArrayLike
) -> None:
    """With too few tiles for the SMs, blocks share K, and a second kernel adds their sums in order."""
    (m, k), n = x.shape, out.shape[1]
    rows = min(max(1 << (m - 1).bit_length(), _FEWEST_ROWS), tallest(where.target))
    tiles = tw.cdiv(m, rows), tw.cdiv(n, PANEL)
    warps = 4 if rows < _LEAST_FOR_EIGHT_WARPS else 8
    wanted = min(_BLOCKS_PER_SM[warps] * where.sm_count // max(math.prod(tiles), 1), k // _SHORTEST_CHUNK, _MOST_CHUNKS)
    chunks = tw.cdiv(k, chunk := split_k.chunk_for(k, max(wanted, 1)))
    sums = out[None] if chunks == 1 else split_k.empty_partials(chunks, out)
    kernel = unpacking_gemm.options(warps=warps)
    launch = settings.current.launcher(with_early_start(kernel, where), (*tiles, chunks))
    launch(x, *weights, bias, sums, chunk, rows)
    if chunks > 1:
        split_k.launch_add(where, False, sums, None, out)
