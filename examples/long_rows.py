"""Softmax, RMS norm and cross entropy along rows of up to 256k elements.

Runs on a GPU from sm_90 on, and otherwise in the simulator.
"""

import contextlib
import math
from functools import partial

import torch

import tilewright as tw

LOWEST = torch.finfo(torch.float32).min


def hold(x, WIDTH):
    """The blocks of a cluster hold a row in shared memory between them, so each element is read once."""
    start, part = tw.cluster_rank() * WIDTH, tw.shared((WIDTH,), x.dtype)
    tw.copy(x, (tw.block_id(0), start), part)
    return part, start


def peak_and_total(part, length, STEP):
    """The largest element, and the sum of exp(element - largest). Threads keep their own until the end."""
    peaks, totals = tw.full((STEP // 4,), LOWEST), tw.zeros((STEP // 4,))
    for at in range(0, length, STEP):
        values = tw.load(part, (at,), (STEP,), fill=-math.inf).to(tw.float32).reshape(4, -1)
        peaks, before = tw.maximum(peaks, tw.max(values, 0)), peaks
        totals = totals * tw.exp(before - peaks, fast=True) + tw.sum(tw.exp(values - peaks, fast=True), 0)
    peaks, totals = tw.cluster_gather(*merged(peaks, totals))
    return merged(peaks, totals)


def merged(peaks, totals):
    return (peak := tw.max(peaks)), tw.sum(totals * tw.exp(peaks - peak, fast=True))


@tw.kernel
def softmax_part(x, out, WIDTH: tw.Const, STEP: tw.Const):
    part, start = hold(x, WIDTH)
    peak, total = peak_and_total(part[: max(x.shape[1] - start, 0)], WIDTH, STEP)
    for at in range(0, WIDTH, STEP):
        weights = tw.exp(tw.load(part, (at,), (STEP,)).to(tw.float32) - peak, fast=True)
        tw.store(out, (tw.block_id(0), start + at), (weights * (1 / total)).to(out.dtype))


@tw.kernel
def rms_norm_part(x, weight, out, eps, WIDTH: tw.Const, STEP: tw.Const):
    (part, start), squares = hold(x, WIDTH), tw.zeros((STEP // 4,))
    for at in range(0, WIDTH, STEP):
        squares += tw.sum((tw.load(part, (at,), (STEP,)).to(tw.float32) ** 2).reshape(4, -1), 0)
    factor = tw.rsqrt(tw.cluster_sum(tw.sum(squares)) / x.shape[1] + eps)
    for at in range(0, WIDTH, STEP):
        normed = tw.load(part, (at,), (STEP,)).to(tw.float32) * factor * tw.load(weight, (start + at,), (STEP,))
        tw.store(out, (tw.block_id(0), start + at), normed.to(out.dtype))


@tw.kernel
def cross_entropy_part(x, labels, losses, WIDTH: tw.Const, STEP: tw.Const):
    """It needs each element only once, and so holds none."""
    row, start = tw.block_id(0), tw.cluster_rank() * WIDTH
    chosen = x[row, labels[row]].to(tw.float32)
    peak, total = peak_and_total(x[row, start:], WIDTH, STEP)
    if tw.cluster_rank() == 0:
        losses[row] = peak + tw.log(total) - chosen


def in_parts(kernel, x, *others, part=32768, warps=8):
    """A row is cut into parts of about `part` elements, or into eight longer ones. A warp takes 1024 at a time."""
    blocks, warps = min(1 << (tw.cdiv(x.shape[1], part) - 1).bit_length(), 8), min(tw.cdiv(x.shape[1], 1024), warps)
    width = tw.cdiv(x.shape[1], blocks * (step := 1024 * warps)) * step
    kernel.options(cluster=(1, blocks), warps=warps)[len(x), blocks](x, *others, width, step)


softmax, rms_norm = partial(in_parts, softmax_part), partial(in_parts, rms_norm_part)
cross_entropy = partial(in_parts, cross_entropy_part, warps=4)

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
