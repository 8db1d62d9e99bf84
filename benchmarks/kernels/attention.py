"""Softmax attention for training and for decoding, and linear attention."""

import math

import torch
from benchmarks.kernels.cases import Problem, blank, case, configs, normal

import tilewright as tw

ROUNDED_WEIGHTS = 2**-4  # the second product takes them in bfloat16


def attend(scores, values, peak, total, acc):
    """One step of the online softmax, in base 2."""
    new_peak = tw.maximum(peak, tw.max(scores, 1, keepdims=True))
    weights, decay = tw.exp2(scores - new_peak), tw.exp2(peak - new_peak)
    total = total * decay + tw.sum(weights, 1, keepdims=True)
    return new_peak, total, tw.dot(weights.to(values.dtype), values, acc * decay)


def masked_attention(q, k, v, visible):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    return scores.masked_fill(~visible, -math.inf).softmax(-1) @ v.float()


@tw.kernel
def window_attention(q, k, v, out, window, D: tw.Const, BM: tw.Const, BN: tw.Const, STAGES: tw.Const):
    """Every tensor is [length, heads, D]. A query sees itself and the `window - 1` keys before it."""
    head, row = tw.block_id(1), tw.block_id(0) * BM
    query = tw.load(q[:, head], (row, 0), (BM, D))
    peak, total, acc = tw.full((BM, 1), -1e30), tw.zeros((BM, 1)), tw.zeros((BM, D))
    for column in tw.range(max(row - window + 1, 0) // BN * BN, min(row + BM, len(k)), BN, stages=STAGES):
        scores = tw.dot(query, tw.load(k[:, head], (column, 0), (BN, D)).T) * (math.log2(math.e) / math.sqrt(D))
        behind = (row + tw.arange(BM))[:, None] - (column + tw.arange(BN))
        scores = tw.where((behind >= 0) & (behind < window), scores, -math.inf)
        peak, total, acc = attend(scores, tw.load(v[:, head], (column, 0), (BN, D)), peak, total, acc)
    tw.store(out[:, head], (row, 0), (acc / total).to(out.dtype))


@case(
    window_attention,
    configs("BM BN STAGES warps", (128, 64, 3, 8), (128, 128, 2, 8), (64, 64, 2, 4)),
    friendly={"length": 2048, "heads": 48, "d": 128, "window": 1024},
    awkward={"length": 2001, "heads": 40, "d": 96, "window": 777},
    small={"length": 128, "heads": 1, "window": 64},
)
def _(length, heads, d, window):
    (q, k, v), out = normal(length, 3, heads, d).unbind(1), blank(length, heads, d)
    behind = torch.arange(length)[:, None] - torch.arange(length)
    expected = masked_attention(*(each.transpose(0, 1) for each in (q, k, v)), (behind >= 0) & (behind < window))
    return Problem(
        lambda c: (tw.cdiv(length, c["BM"]), heads),
        (q, k, v, out, window, d),
        {out: expected.transpose(0, 1)},
        tolerance={out: ROUNDED_WEIGHTS},
    )


@tw.kernel
def paged_attention(
    q, k_cache, v_cache, pages, lengths, out, D: tw.Const, PAGE: tw.Const, BN: tw.Const, STAGES: tw.Const
):
    """One new token for each sequence. `q` is [batch, heads, up to 16, D], and a cache [pages, PAGE, heads, D]."""
    batch, head = tw.block_id(1), tw.block_id(0)
    keys, values = (cache.reshape(-1, cache.shape[2], D)[:, head] for cache in (k_cache, v_cache))
    query, length = tw.load(q, (batch, head, 0, 0), (16, D)), lengths[batch]
    peak, total, acc = tw.full((16, 1), -1e30), tw.zeros((16, 1)), tw.zeros((16, D))
    for start in tw.range(0, length, BN, stages=STAGES):
        places = start + tw.arange(BN)
        slots = tw.load(pages[batch], (places // PAGE,)) * PAGE + places % PAGE
        scores = tw.dot(query, tw.load(keys, (slots, 0), (BN, D)).T) * (math.log2(math.e) / math.sqrt(D))
        scores = tw.where(places < length, scores, -math.inf)
        peak, total, acc = attend(scores, tw.load(values, (slots, 0), (BN, D)), peak, total, acc)
    tw.store(out, (batch, head, 0, 0), (acc / total).to(out.dtype))


@case(
    paged_attention,
    configs("BN STAGES warps", (64, 3, 4), (128, 2, 4), (32, 3, 2)),
    friendly={"batch": 64, "heads": 8, "group": 4, "length": 1024, "page_size": 16, "step": 0},
    awkward={"batch": 77, "heads": 4, "group": 7, "length": 1501, "page_size": 24, "step": 11},
    small={"batch": 1, "heads": 2, "length": 128},
)
def _(batch, heads, group, length, page_size, step):
    count, lengths = tw.cdiv(length, page_size), length - step * torch.arange(batch, dtype=torch.int32)
    q, out = normal(batch, heads, group, 128), blank(batch, heads, group, 128)
    caches = [normal(batch * count, page_size, heads, 128) for _ in range(2)]
    pages = torch.randperm(batch * count).view(batch, count).int()
    visible = torch.arange(count * page_size) < lengths.view(batch, 1, 1, 1)
    expected = masked_attention(q, *(cache[pages].flatten(1, 2).transpose(1, 2) for cache in caches), visible)
    arguments = q, *caches, pages, lengths, out, 128, page_size
    return Problem((heads, batch), arguments, {out: expected}, tolerance={out: ROUNDED_WEIGHTS})


@tw.kernel
def linear_attention(q, k, v, out, D: tw.Const, BV: tw.Const, STAGES: tw.Const, CHUNK: tw.Const = 64):
    """Causal, with no softmax, over [heads, length, D]. A state carries the earlier chunks' keys and values."""
    head, column = tw.block_id(1), tw.block_id(0) * BV
    state = tw.zeros((D, BV))
    for start in tw.range(0, q.shape[1], CHUNK, stages=STAGES):
        query, key = tw.load(q, (head, start, 0), (CHUNK, D)), tw.load(k, (head, start, 0), (CHUNK, D))
        value = tw.load(v, (head, start, column), (CHUNK, BV))
        scores = tw.where(tw.arange(CHUNK)[:, None] >= tw.arange(CHUNK), tw.dot(query, key.T), 0.0)
        result = tw.dot(scores.to(v.dtype), value, tw.dot(query, state.to(q.dtype)))
        tw.store(out, (head, start, column), result.to(out.dtype))
        state = tw.dot(key.T, value, state)


@case(
    linear_attention,
    configs("BV STAGES warps", (64, 2, 4), (64, 3, 4), (128, 2, 8)),
    friendly={"heads": 128, "length": 1024, "d": 128},
    awkward={"heads": 100, "length": 1001, "d": 96},
    small={"heads": 1, "length": 128},
)
def _(heads, length, d):
    q, k, v, out = *(normal(heads, length, d) for _ in range(3)), blank(heads, length, d)
    expected = (q.float() @ k.float().mT).tril() @ v.float()
    return Problem(
        lambda c: (tw.cdiv(d, c["BV"]), heads), (q, k, v, out, d), {out: expected}, tolerance={out: ROUNDED_WEIGHTS}
    )
