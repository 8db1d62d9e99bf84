"""Softmax, RMS norm and cross entropy along rows of up to 256k elements.

Runs on a GPU from sm_90 on, and otherwise in the simulator.
"""

import contextlib
import math
from functools import partial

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


@tw.kernel
def rms_norm_part(x, weight, out, eps, WIDTH: tw.Const):
    row, start = tw.block_id(0), tw.cluster_rank() * WIDTH
    values = tw.load(x, (row, start), (WIDTH,)).to(tw.float32)
    factor = tw.rsqrt(tw.cluster_sum(tw.sum(values * values)) / x.shape[1] + eps)
    tw.store(out, (row, start), (values * factor * tw.load(weight, (start,), (WIDTH,))).to(out.dtype))


@tw.kernel
def cross_entropy_part(x, labels, losses, WIDTH: tw.Const):
    row, start = tw.block_id(0), tw.cluster_rank() * WIDTH
    values = tw.load(x, (row, start), (WIDTH,), fill=-math.inf).to(tw.float32)
    chosen, peak = x[row, labels[row]].to(tw.float32), tw.maximum(tw.max(values), LOWEST)
    peaks, totals = tw.cluster_gather(peak, tw.sum(tw.exp(values - peak)))
    if tw.cluster_rank() == 0:
        top = tw.max(peaks)
        losses[row] = top + tw.log(tw.sum(totals * tw.exp(peaks - top))) - chosen


def in_parts(kernel, x, *others, part=8192):
    """A row is cut into parts of about `part` elements, or into eight longer ones."""
    blocks = min(1 << (tw.cdiv(x.shape[1], part) - 1).bit_length(), 8)
    kernel.options(cluster=(1, blocks))[len(x), blocks](x, *others, tw.cdiv(x.shape[1], blocks * 1024) * 1024)


softmax, rms_norm, cross_entropy = (
    partial(in_parts, each) for each in (softmax_part, rms_norm_part, cross_entropy_part)
)

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() and torch.cuda.get_device_capability() >= (9, 0) else "cpu"
    with torch.device(device):
        (x, weights, normed), gains = torch.randn(3, 2, 250_000), torch.rand(250_000)
        labels, losses = torch.tensor([7, 200_000]), torch.empty(2)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        softmax(x, weights)
        rms_norm(x, gains, normed, 1e-6)
        cross_entropy(x, labels, losses)
    torch.testing.assert_close(weights, x.softmax(1), rtol=1e-5, atol=0)
    torch.testing.assert_close(normed, torch.nn.functional.rms_norm(x, gains.shape, gains, 1e-6))
    torch.testing.assert_close(losses, torch.nn.functional.cross_entropy(x, labels, reduction="none"))
    print(f"softmax, RMS norm and cross entropy agree with torch on {device}")
