"""Top-k and top-p sampling of one token from each row of logits, in one launch.

Runs on a GPU if torch has one, and otherwise in the simulator.
"""

import contextlib
import math

import torch

import tilewright as tw


@tw.kernel
def sample_row(logits, best, names, arrived, tokens, top_p, seed, K: tw.Const, PART: tw.Const, PARTS: tw.Const):
    """Each block finds the best K of its part of a row. The last to finish draws from the best K of those."""
    part, row = tw.block_id(0), tw.block_id(1)
    values, places = tw.topk(tw.load(logits, (row, part * PART), (PART,), fill=-math.inf), K)
    tw.store(best, (row, part * K), values.to(tw.float32))
    tw.store(names, (row, part * K), part * PART + places)
    if tw.arrive(arrived, (row,), PARTS):
        values, places = tw.topk(tw.load(best, (row, 0), (PARTS * K,)), K)
        weights = tw.exp(values - tw.max(values))
        running = tw.cumsum(weights)
        # The nucleus ends with the first token that brings the total to `top_p`.
        nucleus = tw.min(tw.where(running >= top_p * tw.max(running), running, math.inf))
        chosen = tw.argmax(running > tw.rand(seed, row) * nucleus)
        tokens[row] = names[row, tw.sum(tw.where(tw.arange(K) == chosen, places, 0))]


def sample(logits, top_k, top_p, seed, part=4096):
    rows, parts = len(logits), tw.cdiv(logits.shape[1], part)
    best = logits.new_empty((rows, parts * top_k), dtype=torch.float32)
    names, tokens = torch.empty_like(best, dtype=torch.int64), logits.new_empty(rows, dtype=torch.int64)
    arrived = logits.new_zeros(rows, dtype=torch.int32)
    sample_row[parts, rows](logits, best, names, arrived, tokens, top_p, seed, top_k, part, parts)
    return tokens


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits = 3 * torch.randn(4, 1500, device=device).bfloat16()
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        tokens, greedy = (sample(logits, 16, top_p, seed=7, part=512) for top_p in (0.8, 0.0))
    values, order = logits.float().sort(descending=True, stable=True)
    chances = values[:, :16].softmax(1)
    in_nucleus = chances.cumsum(1) - chances < 0.8
    assert ((order[:, :16] == tokens[:, None]) & in_nucleus).any(1).all()
    assert torch.equal(greedy, order[:, 0])
    print(f"every token is from torch's nucleus on {device}")
