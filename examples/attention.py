"""Causal flash attention, forward. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib
import math

import torch

import tilewright as tw


@tw.kernel
def causal_attention(q, k, v, out, D: tw.Const, BM: tw.Const = 128, BN: tw.Const = None, STAGES: tw.Const = 2):
    """Every tensor is [heads, length, D], and query i attends to keys 0 to i."""
    BN = BN or (128 if STAGES * 2 * 128 * D * k.dtype.itemsize < tw.shared_capacity() else 64)  # keys and values fit
    head, row = tw.block_id(1), (tw.num_blocks(0) - 1 - tw.block_id(0)) * BM  # the longest rows start first
    scale = math.log2(math.e) / math.sqrt(D)
    query = tw.load(q, (head, row, 0), (BM, D))
    peak = top = tw.full((BM, 1), -math.inf)  # the largest score so far, and that score scaled
    total = tw.zeros((BM, 1))
    acc = tw.zeros((BM, D))
    for column in tw.range(0, min(row + BM, k.shape[1]), BN, stages=STAGES):
        scores = tw.dot(query, tw.load(k, (head, column, 0), (BN, D)).T)
        if column + BN > row:
            ahead = tw.arange(BN, dtype=tw.int32) - tw.arange(BM, dtype=tw.int32)[:, None]
            scores = tw.where(ahead <= (row - column).to(tw.int32), scores, -math.inf)
        peak = tw.maximum(peak, tw.max(scores, 1, keepdims=True))
        # tw.fma leaves the rounding error of new_top in every exponent. That cancels in the end, unless it overflows:
        # so huge scores, of which the largest takes all the weight anyway, are left unscaled.
        factor = tw.where(abs(peak) < 2.0**28, scale, 1.0)
        new_top = peak * factor
        weights, decay = tw.exp2(tw.fma(scores, factor, -new_top)), tw.exp2(top - new_top)
        top, total = new_top, total * decay + tw.sum(weights, 1, keepdims=True)
        acc = tw.dot(weights.to(v.dtype), tw.load(v, (head, column, 0), (BN, D)), acc * decay)
    tw.store(out, (head, row, 0), (acc * (1 / total)).to(out.dtype))


def attention(q, k, v, out):
    heads, length, width = q.shape
    causal_attention[tw.cdiv(length, 128), heads](q, k, v, out, width)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    q, k, v, out = torch.randn(4, 2, 200, 64, dtype=torch.bfloat16, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        attention(q, k, v, out)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=1e-2)
    print(f"attention agrees with torch on {device}")
