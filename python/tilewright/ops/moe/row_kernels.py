"""The kernels that carry rows into expert order and back."""

import tilewright as tw
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.moe.row_tiles import row_and_piece
from tilewright.runtime.devices import Destination

_VECTOR_BYTES, _LANES = 16, 32
_GAP_SHARES = 8  # blocks that share the rows of one expert's gap
_SCALES = 64  # at a time
_LARGEST_PIECE = 8 << 10  # bytes of a row that one block copies
_SUMMED_ROWS, _SUMMED_VECTORS = 8, 8  # that each thread has in flight


@tw.kernel(warps=1)
def scatter_rows(
    x: tw.Tensor,
    scales: tw.Tensor | None,
    weights: tw.Tensor | None,
    out: tw.Tensor,
    out_scales: tw.Tensor | None,
    out_weights: tw.Tensor | None,
    slots: tw.Tensor,
    ends: tw.Tensor | None,
    alignment: tw.Scalar,
    top_k: tw.Const,
    piece: tw.Const,
) -> None:
    """A block copies a piece of one token to all its slots. With `ends`, the first blocks zero the gaps instead."""
    buffer = tw.shared((piece,), x.dtype)
    job, part = row_and_piece(x, piece, tw.block_id(0))
    token = job - (0 if ends is None else len(ends) * _GAP_SHARES)
    if ends is not None and token < 0:
        expert, share = divmod(job, _GAP_SHARES)
        start = tw.load(ends, (expert,))
        first, end = [start + -start % alignment * each // _GAP_SHARES for each in (share, share + 1)]
        tw.clear(buffer)
        for row in range(first, end):
            tw.store(out, (row, part * piece), buffer)
        for small in (out_scales, out_weights):
            if small is not None and part == 0:
                tw.clear(small[first:end])
        return
    tw.copy(x, (token, part * piece), buffer)
    targets = tw.load(slots, (token, 0), (top_k,))
    if weights is not None and part == 0:
        tw.store(out_weights, (targets,), tw.load(weights, (token, 0), (top_k,)))
    if scales is not None and part == 0:
        for column in range(0, scales.shape[1], _SCALES):
            line = tw.load(scales, (token, column), (1, _SCALES))
            tw.store(out_scales, (targets, column), line.broadcast_to((top_k, _SCALES)))
    for choice in range(top_k):
        tw.store(out, (tw.load(slots, (token, choice)), part * piece), buffer)


def launch_scatter(
    where: Destination,
    sources: tuple[tw.ArrayLike, tw.ArrayLike | None, tw.ArrayLike | None],
    outs: tuple[tw.ArrayLike, tw.ArrayLike | None, tw.ArrayLike | None],
    slots: tw.ArrayLike,
    ends: tw.ArrayLike | None = None,
    alignment: int = 1,
) -> None:
    """`sources` and `outs` are data, scales and weights; the last two may be None."""
    (tokens, width), itemsize = sources[0].shape, sources[0].itemsize
    vector, pieces = _VECTOR_BYTES // itemsize, tw.cdiv(max(width, 1) * itemsize, _LARGEST_PIECE)
    piece = tw.cdiv(max(width, 1), pieces * vector) * vector  # equal pieces, so that none crosses the row's end
    jobs = tokens + (0 if ends is None else len(ends) * _GAP_SHARES)
    with_early_start(scatter_rows, where)[jobs * max(tw.cdiv(width, piece), 1)](
        *sources, *outs, slots, ends, alignment, slots.shape[1], piece
    )


@tw.kernel(warps=1)
def sum_rows(
    rows: tw.Tensor,
    slots: tw.Tensor,
    weights: tw.Tensor | None,
    bias0: tw.Tensor | None,
    bias1: tw.Tensor | None,
    out: tw.Tensor,
    carried: tw.Tensor | None,
    out_carried: tw.Tensor | None,
    top_k: tw.Const,
    piece: tw.Const,
    biases_first: tw.Const,
) -> None:
    """A block adds up a piece of one token's rows, in the order of its choices."""
    token, part = row_and_piece(out, piece, tw.block_id(0))
    biases = [tw.load(bias, (token, part * piece), (piece,)) for bias in (bias0, bias1) if bias is not None]
    acc = sum(biases, tw.zeros((piece,))) if biases_first else tw.zeros((piece,))
    for first in tw.static_range(0, top_k, _SUMMED_ROWS):
        count = min(top_k - first, _SUMMED_ROWS)
        sources = tw.load(slots, (token, first), (count,))
        terms = tw.load(rows, (sources, part * piece), (count, piece)).to(tw.float32)
        if weights is not None:
            terms *= tw.where(sources >= 0, tw.load(weights, (token, first), (count,)), 0)[:, None]
        for choice in tw.static_range(count):
            acc += terms[choice]
    if not biases_first:
        acc = sum(biases, acc.to(out.dtype).to(tw.float32))
    tw.store(out, (token, part * piece), acc.to(out.dtype))
    if carried is not None and part == 0:
        tw.store(out_carried, (token, 0), tw.load(carried, (tw.load(slots, (token, 0), (top_k,)),)))


def launch_sum(
    where: Destination,
    rows: tw.ArrayLike,
    slots: tw.ArrayLike,
    weights: tw.ArrayLike | None,
    out: tw.ArrayLike,
    biases: tuple[tw.ArrayLike | None, tw.ArrayLike | None] = (None, None),
    carried: tuple[tw.ArrayLike | None, tw.ArrayLike | None] = (None, None),
    biases_first: bool = True,
) -> None:
    tokens, top_k = slots.shape
    vectors = min(_SUMMED_VECTORS // min(top_k, _SUMMED_ROWS), 4)
    piece = vectors * _LANES * _VECTOR_BYTES // rows.itemsize
    with_early_start(sum_rows, where)[tokens * max(tw.cdiv(out.shape[1], piece), 1)](
        rows, slots, weights, *biases, out, *carried, top_k, piece, biases_first
    )
