"""Softmax along rows of up to 256k elements. Runs on a GPU from sm_90 on, and otherwise in the simulator."""

import contextlib
import math

import torch

import tilewright as tw

LOWEST = torch.finfo(torch.float32).min


@tw.kernel
def softmax_part(x, out, WIDTH: tw.Const):
    """The blocks of a cluster hold one row in their registers between them, so each element is read once."""
    row, start = tw.block_id(0), tw.cluster_rank() * WIDTH
    values = tw.load(x, (row, start), (WIDTH,), fill=-math.inf).to(tw.float32)
    peak = tw.maximum(tw.max(values), LOWEST)  # a part may hold nothing but -inf
    weights = tw.exp(values - peak)

    peaks, totals = tw.cluster_gather(peak, tw.sum(weights))
    top = tw.max(peaks)
    scale = tw.exp(peak - top) / tw.sum(totals * tw.exp(peaks - top))
    tw.store(out, (row, start), (weights * scale).to(out.dtype))


def long_softmax(x, out, part=8192):
    """A row is cut into parts of about `part` elements, or into eight longer ones."""
    blocks = min(1 << (tw.cdiv(x.shape[1], part) - 1).bit_length(), 8)
    softmax_part.options(cluster=(1, blocks))[len(x), blocks](x, out, tw.cdiv(x.shape[1], blocks * 1024) * 1024)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() and torch.cuda.get_device_capability() >= (9, 0) else "cpu"
    x, out = torch.randn(2, 2, 250_000, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        long_softmax(x, out)
    torch.testing.assert_close(out, x.softmax(1), rtol=1e-5, atol=0)
    print(f"long_softmax agrees with torch on {device}")
