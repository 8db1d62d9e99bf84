"""The forward kernel, for training, prefill and decoding alike, and the one that merges the splits of the keys."""

import math

import tilewright as tw
from tilewright.ops.attention.captured import Captured
from tilewright.ops.attention.scoring import LOG2_E, Bound, Scoring, Walk, coordinates
from tilewright.ops.attention.sequences import Keys, Optional, Span, Work, locate
from tilewright.ops.attention.variant import Tiles, Variant

MAX_SPLITS = 128
_LOWEST = -3.4e38  # where a maximum starts; from -inf, a row that has seen no key would make NaN
_FP8_OCTAVES = 8  # weights of at most 1 are scaled up by this power of 2, to use the range of FP8
_SLACK = 6  # other weights may reach this power of 2 before their row is rescaled, which is then seldom needed


@tw.kernel
def attention_forward(
    q: tw.Tensor, k: tw.Tensor, v: tw.Tensor, qv: Optional, out: tw.Tensor, lse: tw.Tensor,
    q_starts: Optional, k_starts: Optional, lengths: Optional, added: Bound, cache_rows: Optional, padding: Optional,
    pages: Optional, q_descale: Optional, k_descale: Optional, v_descale: Optional, sinks: Optional, splits: Bound,
    scale: tw.Scalar, softcap: Bound, left: Bound, right: Bound, slopes: Optional, key_lengths: Optional,
    lists: Optional, aux0: Optional, aux1: Optional, aux2: Optional, aux3: Optional, work: Work,
    variant: tw.Const[Variant], tiles: tw.Const[Tiles],
) -> None:  # fmt: skip
    """Tensors are [batch, tokens, heads, size], and `lse` [batch, heads, tokens]; with `splits`, [batch x splits].

    `lse` comes flat, or the alignment of its rows would make a variant of every fourth length.
    """
    lse = lse.reshape(len(out), out.shape[2], out.shape[1])
    height, width, pack = tiles.held, tiles.streamed, variant.pack
    for block, lane in work.share(tiles):
        batch, head, split = locate(lane, q.shape[2] // pack, splits)
        head, row = head * pack, (work.blocks - 1 - block).to(tw.int32) * height  # the longest rows first
        kv_head = head // (q.shape[2].to(tw.int32) // k.shape[2].to(tw.int32))
        queries = Span(q, batch, q_starts)
        keys = Keys(k, batch, k_starts, lengths, added, cache_rows, padding, pages, variant)
        factor = scale * _descale(q_descale, batch, kv_head) * _descale(k_descale, batch, kv_head)
        changes = softcap, left, right, slopes, key_lengths, (aux0, aux1, aux2, aux3)
        scoring = Scoring(batch, queries.length, keys.length, factor, *changes, variant)
        first, last = row // pack, (row + height - 1) // pack
        walk = Walk(scoring.keys_seen(first, last), width, lists, batch, head, first)
        if splits is not None:
            walk.split(split, splits)

        query = tw.load(queries.rows(q, head, pack), (row, 0), (height, variant.key_width))
        if qv is not None:
            latent_query = tw.load(queries.rows(qv, head, pack), (row, 0), (height, variant.value_width))
        softmax = OnlineSoftmax(height, variant.value_width, scoring, v.dtype)
        acc = tw.zeros((height, variant.value_width))
        for step in tw.range(walk.first, walk.last, stages=tiles.stages):
            column, is_masked = walk.at(step)
            products = tw.dot(query, keys.load(k, kv_head, column, (width, variant.key_width), clipped=False).T)
            if qv is not None:
                value = keys.load(v, kv_head, column, (width, variant.value_width))
                products = tw.dot(latent_query, value.T, products)
            scores = scoring.scores(products, *coordinates(head, row, column, products.shape, pack))
            if is_masked | scoring.is_cut(first, last, column, width):
                scores = scoring.masked(scores, *coordinates(head, row, column, scores.shape, pack))
            weights, decay = softmax.add(scores)
            if qv is None:
                value = keys.load(v, kv_head, column, (width, variant.value_width))
            acc = tw.where((decay != 1) & (step > walk.first), acc * decay, acc) if softmax.slack else acc * decay
            acc = tw.dot(weights, value, acc)

        heads, _, _ = coordinates(head, row, row, acc.shape, pack)
        sink = None if sinks is None else tw.where(split == 0, Captured(sinks)[heads].to(tw.float32), -math.inf)
        inverse, log_total = softmax.finish(sink)
        results = queries if splits is None else Span(out, batch * splits + split, None)
        acc *= inverse * _descale(v_descale, batch, kv_head)
        tw.store(results.rows(out, head, pack), (row, 0), acc.to(out.dtype))
        tw.store(results.statistics(lse, head, pack), (row,), log_total[:, 0])


def _descale(scales: Optional, batch: tw.Scalar, head: tw.Scalar) -> tw.Scalar | float:
    return 1.0 if scales is None else scales[batch, head]


class OnlineSoftmax:
    """For each row: a `peak` near its largest score so far, that as a logit in base 2, and the sum of the weights."""

    def __init__(self, rows: int, width: int, scoring: Scoring, dtype: tw.DType) -> None:
        self.peak = self.top = tw.full((rows, 1), _LOWEST)
        self.total = tw.zeros((rows, 8))  # in parts, which a thread can add to without asking the others
        self.factor, self.is_plain, self.dtype = scoring.factor, scoring.is_plain, dtype
        self.gain = 2.0**_FP8_OCTAVES if dtype.itemsize == 1 else 1.0
        self.slack = _SLACK if self.gain == 1 and width > 64 else 0  # narrower rows cost less than the test

    def add(self, scores: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
        """The weights of these scores, and by how much the earlier ones shrink."""
        top = tw.maximum(self.peak, tw.max(scores, 1, keepdims=True))
        if self.slack:
            top = tw.where((top - self.peak) * self.factor < self.slack, self.peak, top)
        self.peak = top
        if self.is_plain:
            # The FMA leaves the rounding error of `top` in every exponent. That cancels in the end, unless it
            # overflows: so huge scores, of which the largest takes all the weight anyway, are left unscaled.
            factor = tw.where(abs(self.peak * self.factor) < 2.0**27, self.factor, 1.0)
            top = self.peak * factor
            weights = tw.exp2(tw.fma(scores, factor, -top))
        else:
            weights = tw.exp2(scores - top)
        decay = tw.exp2(self.top - top)
        self.top, self.total = top, self.total * decay + tw.sum(weights.reshape(len(top), -1, 8), 1)
        return (weights if self.gain == 1 else weights * self.gain).to(self.dtype), decay

    def finish(self, sink: tw.Tile | None) -> tuple[tw.Tile, tw.Tile]:
        """What normalises the weights, and the log-sum-exp. A sink is one more logit, whose value is zero."""
        top, total, decay = self.peak * self.factor, tw.sum(self.total, 1, keepdims=True), tw.full((), 1.0)
        if sink is not None:
            top, before = tw.maximum(top, sink * LOG2_E), top
            decay = tw.exp2(before - top)
            total = total * decay + tw.exp2(tw.minimum(sink * LOG2_E, top) - top)
        return tw.where(total == 0, 0.0, decay / self.gain / total), (top + tw.log2(total)) * math.log(2)


@tw.kernel(warps=4)
def merge_splits(
    partial: tw.Tensor, partial_lse: tw.Tensor, out: tw.Tensor, lse: tw.Tensor, splits: tw.Scalar, width: tw.Const[int]
) -> None:
    """A block for each token and head weighs the splits' results by their shares of the softmax."""
    rest, head = divmod(tw.block_id(0).to(tw.uint32), out.shape[2].to(tw.uint32))
    batch, token = divmod(rest, out.shape[1].to(tw.uint32))
    logs = partial_lse[batch * splits : (batch + 1) * splits, head, token]
    results = partial[batch * splits : (batch + 1) * splits, token, head]
    every = tw.load(logs, (0,), (MAX_SPLITS,), fill=-math.inf)
    top = tw.maximum(tw.max(every), _LOWEST)
    total, acc = tw.sum(tw.exp(every - top)), tw.zeros((16, width))
    for first in range(0, splits, 16):
        shares = tw.exp(tw.load(logs, (first,), (16,), fill=-math.inf) - top)
        acc += shares[:, None] * tw.load(results, (first, 0), (16, width))
    tw.store(out[batch, token, head], (0,), (tw.sum(acc, 0) * (0.0 if total == 0 else 1 / total)).to(out.dtype))
    lse[batch, head, token] = top + tw.log(total)
