"""Times three loops that are not softmax attention, with and without the delayed dot and ping-pong that it gets."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from examples import check, random
from timing import Runs, median_seconds, parse_for_a_gpu
from torch.nn.functional import normalize, silu

import tilewright as tw

ROWS, WIDTH, CHUNK, SHARPNESS = 132 * 1024, 128, 1024, 8.0
Problem = tuple[Callable[..., None], tuple[torch.Tensor, ...], torch.Tensor, float]  # with the result, and FLOPs


def gated_mlp(x, gate, up, down, out):
    for i in tw.tiles(tw.cdiv(len(x), 128)):
        rows, acc = tw.load(x, (i * 128, 0), (128, WIDTH)), tw.zeros((128, WIDTH))
        for j in range(0, len(up), 64):
            g, u = (tw.dot(rows, tw.load(w, (j, 0), (64, WIDTH)).T) for w in (gate, up))
            acc = tw.dot((g * tw.sigmoid(g, fast=True) * u).to(x.dtype), tw.load(down, (j, 0), (64, WIDTH)), acc)
        tw.store(out, (i * 128, 0), acc.to(out.dtype))


def gaussian_sums(points, centres, weights, out):
    """A Gaussian kernel's matrix times `weights`. Between unit vectors, half the squared distance is 1 - x.y."""
    for i in tw.tiles(tw.cdiv(len(points), 128)):
        rows, acc = tw.load(points, (i * 128, 0), (128, WIDTH)), tw.zeros((128, WIDTH))
        for j in range(0, len(centres), 128):
            nearness = tw.exp2(tw.dot(rows, tw.load(centres, (j, 0), (128, WIDTH)).T) * SHARPNESS - SHARPNESS)
            acc = tw.dot(nearness.to(weights.dtype), tw.load(weights, (j, 0), (128, WIDTH)), acc)
        tw.store(out, (i * 128, 0), acc.to(out.dtype))


def linear_attention(q, k, v, decays, states, out):
    """Each chunk's result, from its own keys and the state before it. `decays` are running sums of logarithms."""
    for part, chunk in tw.tiles(CHUNK // 128, len(q), group=1, balanced=True):
        row = CHUNK - 128 - part * 128
        query, own = tw.load(q, (chunk, row, 0), (128, WIDTH)), tw.load(decays, (chunk, row), (128,))[:, None]
        acc = tw.dot(query, tw.load(states, (chunk, 0, 0), (WIDTH, WIDTH))) * tw.exp2(own)
        for column in tw.range(0, row + 128, 128, stages=2):
            scores = tw.dot(query, tw.load(k, (chunk, column, 0), (128, WIDTH)).T)
            scores *= tw.exp2(own - tw.load(decays, (chunk, column), (128,)))
            if column == row:
                scores = tw.where(tw.arange(128, dtype=tw.int32) <= tw.arange(128, dtype=tw.int32)[:, None], scores, 0)
            acc = tw.dot(scores.to(v.dtype), tw.load(v, (chunk, column, 0), (128, WIDTH)), acc)
        tw.store(out, (chunk, row, 0), acc.to(out.dtype))


def mlp_problem(hidden: int = 2048) -> Problem:
    x, (gate, up, down) = random(ROWS, WIDTH), random(3, hidden, WIDTH) / 8
    expected = (silu(x.float() @ gate.float().T) * (x.float() @ up.float().T)) @ down.float()
    return gated_mlp, (x, gate, up, down), expected, 6 * ROWS * hidden * WIDTH


def gaussian_problem(count: int = 2048) -> Problem:
    (points, centres), weights = (normalize(random(rows, WIDTH)) for rows in (ROWS, count)), random(count, WIDTH)
    expected = (SHARPNESS * (points.float() @ centres.float().T - 1)).exp2() @ weights.float()
    return gaussian_sums, (points, centres, weights), expected, 4 * ROWS * count * WIDTH


def attention_problem(chunks: int = 528) -> Problem:
    (q, k, v), states = random(3, chunks, CHUNK, WIDTH), random(chunks, WIDTH, WIDTH)
    decays = -torch.rand(chunks, CHUNK, device=q.device).cumsum(1) / 100
    scores = (q.float() @ k.float().mT * (decays[:, :, None] - decays[:, None]).exp2()).tril()
    expected = scores @ v.float() + q.float() @ states.float() * decays.exp2()[:, :, None]
    return linear_attention, (q, k, v, decays, states), expected, 2 * chunks * CHUNK * WIDTH * (CHUNK + WIDTH)


def measure(make: Callable[[], Problem], rounds: int) -> None:
    function, inputs, expected, flops = make()
    out, runs = torch.empty_like(expected, dtype=torch.bfloat16), Runs()
    for name in "scheduled", "in order":
        built = tw.kernel(function).compile(*inputs, out)
        if name == "in order":  # which users get only where ptxas cannot follow the schedule
            built._program = replace(built._program, compiled=built._program.in_order())
        runs[name] = partial(built, *inputs, out.zero_())
        runs[name]()
        check(function.__name__, out, expected)
    ours, plain = median_seconds(runs, rounds).values()
    print(f"| {function.__name__} | {flops / plain / 1e12:.0f} | {flops / ours / 1e12:.0f} | {plain / ours:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rounds = parse_for_a_gpu(parser).rounds
    print(f"{torch.cuda.get_device_name()}\n\n| Loop | TFLOP/s in order | Scheduled | Gain |\n{'|---' * 4}|")
    for make in mlp_problem, gaussian_problem, attention_problem:
        measure(make, rounds)


if __name__ == "__main__":
    main()
