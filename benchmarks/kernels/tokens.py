"""What happens to each token: embeddings, rotary positions, cache updates and routing to experts."""

import math

import torch
from benchmarks.kernels.cases import Problem, blank, case, configs, normal

import tilewright as tw

HEADS = {"tokens": 8192, "heads": 32, "d": 128}
HEAD_CONFIGS = configs("HEADS warps", (16, 4), (32, 4), (8, 2))
TABLE = {"tokens": 16384, "vocabulary": 32000, "width": 2048}
SMALL_TABLE = {"tokens": 16, "vocabulary": 16, "width": 512}
TABLE_CONFIGS = configs("BM BN warps", (8, 256, 4), (4, 512, 4), (16, 256, 8))


def rotations(tokens, pairs):
    """Each token's position, and the cosines and sines of every position."""
    angles = torch.rand(256, pairs) * 2 * math.pi
    return torch.randint(256, (tokens,)), angles.cos(), angles.sin()


@tw.kernel
def rotary_halves(x, positions, cosines, sines, HALF: tw.Const, HEADS: tw.Const):
    token, head = tw.block_id(0), tw.block_id(1) * HEADS
    cos, sin = tw.load(cosines, (positions[token], 0), (HALF,)), tw.load(sines, (positions[token], 0), (HALF,))
    left, right = tw.load(x, (token, head, 0), (HEADS, HALF)), tw.load(x, (token, head, HALF), (HEADS, HALF))
    tw.store(x, (token, head, 0), (left * cos - right * sin).to(x.dtype))
    tw.store(x, (token, head, HALF), (right * cos + left * sin).to(x.dtype))


@case(rotary_halves, HEAD_CONFIGS, friendly=HEADS, awkward={"heads": 28, "d": 80}, small={"tokens": 4})
def _(tokens, heads, d):
    x, (positions, cosines, sines) = normal(tokens, heads + 8, d)[:, :heads], rotations(tokens, d // 2)
    (left, right), cos, sin = x.chunk(2, 2), cosines[positions, None], sines[positions, None]
    expected = torch.cat((left * cos - right * sin, right * cos + left * sin), 2)
    arguments = x, positions, cosines, sines, d // 2
    return Problem(lambda c: (tokens, tw.cdiv(heads, c["HEADS"])), arguments, {x: expected})


@tw.kernel
def rotary_pairs(x, positions, cosines, sines, out, D: tw.Const, HEADS: tw.Const):
    token, head = tw.block_id(0), tw.block_id(1) * HEADS
    cos, sin = tw.load(cosines, (positions[token], 0), (D // 2,)), tw.load(sines, (positions[token], 0), (D // 2,))
    values = tw.load(x, (token, head, 0), (HEADS, D))
    even, odd = values[:, 0::2], values[:, 1::2]
    turned = tw.stack((even * cos - odd * sin, odd * cos + even * sin), -1)
    tw.store(out, (token, head, 0), turned.reshape(HEADS, D).to(out.dtype))


@case(rotary_pairs, HEAD_CONFIGS, friendly=HEADS, awkward={"heads": 20, "d": 96}, small={"tokens": 4})
def _(tokens, heads, d):
    x, out, (positions, cosines, sines) = normal(tokens, heads, d), blank(tokens, heads, d), rotations(tokens, d // 2)
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], cosines[positions, None], sines[positions, None]
    expected = torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(2)
    arguments = x, positions, cosines, sines, out, d
    return Problem(lambda c: (tokens, tw.cdiv(heads, c["HEADS"])), arguments, {out: expected})


@tw.kernel
def append_to_cache(k, v, slots, k_cache, v_cache, HEADS: tw.Const, D: tw.Const):
    """A cache is [pages, heads, slots of a page, D]."""
    token = tw.block_id(0)
    page, slot = divmod(slots[token], k_cache.shape[2])
    tw.store(k_cache[page, :, slot], (0, 0), tw.load(k, (token, 0, 0), (HEADS, D)))
    tw.store(v_cache[page, :, slot], (0, 0), tw.load(v, (token, 0, 0), (HEADS, D)))


@case(
    append_to_cache,
    configs("warps", 1, 2, 4),
    friendly={"tokens": 16384, "heads": 8, "d": 128, "page_size": 16},
    awkward={"heads": 6, "d": 80, "page_size": 24},
    small={"tokens": 8},
)
def _(tokens, heads, d, page_size):
    k, v = normal(tokens, 2 * heads, d).chunk(2, 1)
    slots, expected = torch.randperm(2 * tokens)[:tokens], {}
    for new in (k, v):
        cache = normal(tw.cdiv(2 * tokens, page_size), heads, page_size, d)
        expected[cache] = cache.clone()
        expected[cache][slots // page_size, :, slots % page_size] = new
    return Problem((tokens,), (k, v, slots, *expected, heads, d), expected)


def over_table(tokens, width):
    return lambda c: (tw.cdiv(tokens, c["BM"]), tw.cdiv(width, c["BN"]))


@tw.kernel
def embedding(table, ids, out, BM: tw.Const, BN: tw.Const):
    token, column = tw.block_id(0) * BM, tw.block_id(1) * BN
    tw.store(out, (token, column), tw.load(table, (tw.load(ids, (token,), (BM,)), column), (BM, BN)))


@case(embedding, TABLE_CONFIGS, friendly=TABLE, awkward={"tokens": 16001, "width": 1502}, small=SMALL_TABLE)
def _(tokens, vocabulary, width):
    table, ids, out = normal(vocabulary, width), torch.randint(vocabulary, (tokens,)), blank(tokens, width)
    return Problem(over_table(tokens, width), (table, ids, out), {out: table[ids]})


@tw.kernel
def embedding_backward(dy, ids, dtable, BM: tw.Const, BN: tw.Const):
    token, column = tw.block_id(0) * BM, tw.block_id(1) * BN
    grad = tw.load(dy, (token, column), (BM, BN)).to(dtable.dtype)
    tw.atomic_add(dtable, (tw.load(ids, (token,), (BM,), fill=-1), column), grad)


@case(embedding_backward, TABLE_CONFIGS, friendly=TABLE, awkward={"tokens": 16001, "width": 1000}, small=SMALL_TABLE)
def _(tokens, vocabulary, width):
    dy, ids, dtable = normal(tokens, width), torch.randint(vocabulary, (tokens,)), torch.zeros(vocabulary, width)
    return Problem(over_table(tokens, width), (dy, ids, dtable), {dtable: dtable.index_add(0, ids, dy.float())})


@tw.kernel
def top_k_gate(logits, weights, chosen, EXPERTS: tw.Const, K: tw.Const, BM: tw.Const):
    token = tw.block_id(0) * BM
    scores = tw.load(logits, (token, 0), (BM, EXPERTS), fill=-math.inf)
    scores = tw.exp(scores - tw.max(scores, 1, keepdims=True))
    scores /= tw.sum(scores, 1, keepdims=True)
    for k in tw.static_range(K):
        best = tw.argmax(scores, 1, keepdims=True)
        tw.store(weights, (token, k), tw.max(scores, 1, keepdims=True))
        tw.store(chosen, (token, k), best.to(chosen.dtype))
        scores = tw.where(tw.arange(EXPERTS) == best, -1.0, scores)


@case(
    top_k_gate,
    configs("BM warps", (16, 4), (32, 4), (8, 2)),
    friendly={"tokens": 32768, "experts": 128, "k": 4},
    awkward={"tokens": 30001, "experts": 60, "k": 3},
    small={"tokens": 16},
)
def _(tokens, experts, k):
    logits = torch.rand(tokens, experts).argsort(1) / 16  # no ties
    weights, chosen = blank(tokens, k, dtype=torch.float32), blank(tokens, k, dtype=torch.int32)
    best = logits.softmax(1).topk(k)
    expected = {weights: best.values, chosen: best.indices}
    return Problem(lambda c: (tw.cdiv(tokens, c["BM"]),), (logits, weights, chosen, experts, k), expected)


@tw.kernel
def combine_experts(results, places, weights, out, K: tw.Const, BLOCK: tw.Const):
    token, start = tw.block_id(1), tw.block_id(0) * BLOCK
    total = tw.zeros((BLOCK,))
    for k in tw.static_range(K):
        total += tw.load(results, (places[token, k], start), (BLOCK,)).to(tw.float32) * weights[token, k]
    tw.store(out, (token, start), total.to(out.dtype))


@case(
    combine_experts,
    configs("BLOCK warps", (1024, 4), (2048, 4), (512, 2)),
    friendly={"tokens": 4096, "width": 4096, "k": 4},
    awkward={"width": 2888, "k": 6},
    small={"tokens": 2, "width": 1024},
)
def _(tokens, width, k):
    results, places = normal(tokens * k, width), torch.randperm(tokens * k).view(tokens, k)
    weights, out = torch.rand(tokens, k), blank(tokens, width)
    expected = (results[places] * weights[..., None]).sum(1)
    return Problem(lambda c: (tw.cdiv(width, c["BLOCK"]), tokens), (results, places, weights, out, k), {out: expected})
