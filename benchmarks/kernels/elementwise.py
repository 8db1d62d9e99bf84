"""Activations, quantisers and optimisers: kernels that touch each element once."""

import torch
from benchmarks.kernels.cases import (
    FLAT_CONFIGS,
    ROW_CONFIGS,
    Problem,
    blank,
    case,
    configs,
    gradients,
    matrix,
    normal,
    whole_row,
)
from torch.nn import functional

import tilewright as tw

ROWS = {"rows": 4096, "width": 8192}
SMALL_ROWS = {"rows": 2, "width": 2048}


def gelu(x):
    return 0.5 * x * (1 + tw.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def along_rows(rows, width):
    return lambda c: (tw.cdiv(width, c["BLOCK"]), rows)


@tw.kernel
def swiglu(x, out, BLOCK: tw.Const):
    """The gate is the left half of `x`."""
    row, start, width = tw.block_id(1), tw.block_id(0) * BLOCK, out.shape[1]
    gate = tw.load(x[:, :width], (row, start), (BLOCK,)).to(tw.float32)
    up = tw.load(x[:, width:], (row, start), (BLOCK,))
    tw.store(out, (row, start), (gate * tw.sigmoid(gate) * up).to(out.dtype))


@case(swiglu, FLAT_CONFIGS, friendly=ROWS, awkward={"width": 5460}, small=SMALL_ROWS)
def _(rows, width):
    x, out = normal(rows, 2 * width), blank(rows, width)
    return Problem(along_rows(rows, width), (x, out), {out: functional.silu(x[:, :width].float()) * x[:, width:]})


@tw.kernel
def swiglu_backward(gate, up, dy, dgate, dup, BLOCK: tw.Const):
    at = tw.block_id(1), tw.block_id(0) * BLOCK
    g, u, grad = (tw.load(each, at, (BLOCK,)).to(tw.float32) for each in (gate, up, dy))
    s = tw.sigmoid(g)
    tw.store(dgate, at, (grad * u * s * (1 + g * (1 - s))).to(dgate.dtype))
    tw.store(dup, at, (grad * g * s).to(dup.dtype))


@case(swiglu_backward, FLAT_CONFIGS, friendly=ROWS, awkward={"width": 11008}, small=SMALL_ROWS)
def _(rows, width):
    gate, up, dy = (normal(rows, width) for _ in range(3))
    dgate, dup = blank(rows, width), blank(rows, width)
    grads = gradients(lambda gate, up: functional.silu(gate) * up, dy, gate, up)
    return Problem(along_rows(rows, width), (gate, up, dy, dgate, dup), {dgate: grads[0], dup: grads[1]})


@tw.kernel
def bias_gelu(x, bias, out, BLOCK: tw.Const):
    row, start = tw.block_id(1), tw.block_id(0) * BLOCK
    values = tw.load(x, (row, start), (BLOCK,)).to(tw.float32) + tw.load(bias, (start,), (BLOCK,))
    tw.store(out, (row, start), gelu(values).to(out.dtype))


@case(bias_gelu, FLAT_CONFIGS, friendly=ROWS, awkward={"width": 6145}, small=SMALL_ROWS)
def _(rows, width):
    x, bias, out = normal(rows, width), normal(width), blank(rows, width)
    expected = functional.gelu(x.float() + bias, approximate="tanh")
    return Problem(along_rows(rows, width), (x, bias, out), {out: expected})


@tw.kernel
def add_transposed(x, y, out, BM: tw.Const, BN: tw.Const):
    row, column = tw.block_id(1) * BM, tw.block_id(0) * BN
    tw.store(out, (row, column), tw.load(x, (column, row), (BN, BM)).T + tw.load(y, (row, column), (BM, BN)))


@case(
    add_transposed,
    configs("BM BN warps", (64, 64, 4), (64, 128, 8), (128, 128, 8)),
    friendly={**ROWS, "transposed": False},
    awkward={"rows": 4040, "width": 7000, "transposed": True},
    small={"rows": 128, "width": 128},
)
def _(rows, width, transposed):
    x, y, out = normal(width, rows), matrix(rows, width, transposed), blank(rows, width)
    return Problem(lambda c: (tw.cdiv(width, c["BN"]), tw.cdiv(rows, c["BM"])), (x, y, out), {out: x.T + y})


@tw.kernel
def quantise_rows(x, out, scales, WIDTH: tw.Const):
    row = tw.block_id(0)
    values = tw.load(x, (row, 0), (WIDTH,)).to(tw.float32)
    scale = tw.max(abs(values)) / 127
    scales[row] = scale
    tw.store(out, (row, 0), tw.round(values / scale).to(tw.int8))


@case(quantise_rows, ROW_CONFIGS, friendly=ROWS, awkward={"width": 5000}, small={"rows": 4})
def _(rows, width):
    x, out, scales = normal(rows, width), blank(rows, width, dtype=torch.int8), blank(rows, dtype=torch.float32)
    wanted = x.float().abs().amax(1) / 127
    expected = {scales: wanted, out: x / wanted[:, None]}
    return Problem((rows,), (x, out, scales, whole_row(width)), expected, tolerance={out: 0.03})


@tw.kernel
def quantise_groups(x, out, scales, BLOCK: tw.Const):
    """FP8, with a scale for each 128 elements."""
    row, start = tw.block_id(1), tw.block_id(0) * BLOCK
    groups = tw.load(x, (row, start), (BLOCK,)).to(tw.float32).reshape(-1, 128)
    scale = tw.maximum(tw.max(abs(groups), 1), 1e-10) / 448
    tw.store(scales, (row, start // 128), scale)
    tw.store(out, (row, start), (groups / scale[:, None]).reshape(BLOCK).to(out.dtype))


@case(quantise_groups, FLAT_CONFIGS, friendly=ROWS, awkward={"rows": 4099, "width": 7296}, small=SMALL_ROWS)
def _(rows, width):
    x, out = normal(rows, width), blank(rows, width, dtype=torch.float8_e4m3fn)
    groups, scales = x.float().view(rows, -1, 128), blank(rows, width // 128, dtype=torch.float32)
    wanted = groups.abs().amax(2) / 448
    expected = {scales: wanted, out: (groups / wanted[..., None]).view(rows, width)}
    return Problem(along_rows(rows, width), (x, out, scales), expected)


@tw.kernel
def adamw(weights, grads, means, squares, rate, beta1, beta2, decay, BLOCK: tw.Const):
    at = (tw.block_id(0) * BLOCK,)
    grad = tw.load(grads, at, (BLOCK,)).to(tw.float32)
    mean = beta1 * tw.load(means, at, (BLOCK,)) + (1 - beta1) * grad
    square = beta2 * tw.load(squares, at, (BLOCK,)) + (1 - beta2) * grad * grad
    step = mean / (tw.sqrt(square) + 1e-8)
    tw.store(weights, at, tw.load(weights, at, (BLOCK,)) * (1 - rate * decay) - rate * step)
    tw.store(means, at, mean)
    tw.store(squares, at, square)


@case(adamw, FLAT_CONFIGS, friendly={"size": 1 << 24}, awkward={"size": 12_345_679}, small={"size": 4096})
def _(size):
    weights, grads, means, squares = torch.randn(size), normal(size), torch.randn(size), torch.rand(size)
    mean, square = means.lerp(grads.float(), 0.1), squares.lerp(grads.float().square(), 0.05)
    expected = {weights: weights * 0.99 - 0.1 * mean / (square.sqrt() + 1e-8), means: mean, squares: square}
    arguments = weights, grads, means, squares, 0.1, 0.9, 0.95, 0.1
    return Problem(lambda c: (tw.cdiv(size, c["BLOCK"]),), arguments, expected)


@tw.kernel
def squared_norm(grads, total, BLOCK: tw.Const):
    values = tw.load(grads, (tw.block_id(0) * BLOCK,), (BLOCK,)).to(tw.float32)
    tw.atomic_add(total, (0,), tw.sum(values * values))


@case(
    squared_norm,
    configs("BLOCK warps", (4096, 4), (8192, 8), (16384, 8)),
    friendly={"size": 1 << 26, "offset": 0},
    awkward={"size": 50_000_017, "offset": 3},
    small={"size": 8192},
)
def _(size, offset):
    grads, total = normal(offset + size)[offset:], torch.zeros(1)
    expected = grads.float().square().sum(0, keepdim=True)
    return Problem(lambda c: (tw.cdiv(size, c["BLOCK"]),), (grads, total), {total: expected})
