"""Normalisations and their backward passes."""

import torch
from benchmarks.kernels.cases import ROW_CONFIGS, Problem, blank, case, configs, gradients, normal, whole_row
from torch.nn import functional

import tilewright as tw

EPS = 1e-5
ROWS = {"rows": 8192, "width": 4096, "pad": 0}


@tw.kernel
def add_rms_norm(x, residual, weight, out, eps, WIDTH: tw.Const):
    row = tw.block_id(0)
    total = tw.load(x, (row, 0), (WIDTH,)).to(tw.float32) + tw.load(residual, (row, 0), (WIDTH,))
    tw.store(residual, (row, 0), total.to(residual.dtype))
    scale = tw.rsqrt(tw.sum(total * total) / x.shape[1] + eps)
    tw.store(out, (row, 0), (total * scale * tw.load(weight, (0,), (WIDTH,))).to(out.dtype))


@case(add_rms_norm, ROW_CONFIGS, friendly=ROWS, awkward={"width": 5001, "pad": 7}, small={"rows": 4})
def _(rows, width, pad):
    x, residual, weight = normal(rows, width, pad=pad), normal(rows, width, pad=pad), normal(width)
    out, total = blank(rows, width, pad=pad), x.float() + residual
    expected = {residual: total, out: functional.rms_norm(total, (width,), weight.float(), EPS)}
    return Problem((rows,), (x, residual, weight, out, EPS, whole_row(width)), expected)


@tw.kernel
def rms_norm_backward(x, weight, dy, dx, dweight, eps, WIDTH: tw.Const, ROWS: tw.Const):
    first = tw.block_id(0) * ROWS
    w = tw.load(weight, (0,), (WIDTH,)).to(tw.float32)
    dw = tw.zeros((WIDTH,))
    for row in range(first, min(first + ROWS, len(x))):
        values = tw.load(x, (row, 0), (WIDTH,)).to(tw.float32)
        grad = tw.load(dy, (row, 0), (WIDTH,)).to(tw.float32)
        scale = tw.rsqrt(tw.sum(values * values) / x.shape[1] + eps)
        unit = values * scale
        along = tw.sum(grad * w * unit) / x.shape[1]
        tw.store(dx, (row, 0), ((grad * w - unit * along) * scale).to(dx.dtype))
        dw += grad * unit
    tw.atomic_add(dweight, (0,), dw)


_STRIPS = configs("ROWS warps", (16, 8), (32, 8), (32, 16))


@case(rms_norm_backward, _STRIPS, friendly=ROWS, awkward={"rows": 8003, "width": 2920}, small={"rows": 4})
def _(rows, width, pad):
    x, weight, dy = normal(rows, width, pad=pad), normal(width), normal(rows, width)
    dx, dweight = blank(rows, width), torch.zeros(width)
    grads = gradients(lambda x, w: functional.rms_norm(x, (width,), w, EPS), dy, x, weight)
    arguments = x, weight, dy, dx, dweight, EPS, whole_row(width)
    return Problem(lambda c: (tw.cdiv(rows, c["ROWS"]),), arguments, {dx: grads[0], dweight: grads[1]})


@tw.kernel
def layer_norm(x, weight, bias, out, eps, WIDTH: tw.Const):
    row, width = tw.block_id(0), x.shape[1]
    values = tw.load(x, (row, 0), (WIDTH,)).to(tw.float32)
    centred = tw.where(tw.arange(WIDTH) < width, values - tw.sum(values) / width, 0.0)
    unit = centred / tw.sqrt(tw.sum(centred * centred) / width + eps)
    tw.store(out, (row, 0), (unit * tw.load(weight, (0,), (WIDTH,)) + tw.load(bias, (0,), (WIDTH,))).to(out.dtype))


@case(layer_norm, ROW_CONFIGS, friendly=ROWS, awkward={"width": 3001}, small={"rows": 4})
def _(rows, width, pad):
    x, weight, bias, out = normal(rows, width, pad=pad), normal(width), normal(width), blank(rows, width)
    expected = functional.layer_norm(x.float(), (width,), weight.float(), bias.float(), EPS)
    return Problem((rows,), (x, weight, bias, out, EPS, whole_row(width)), {out: expected})


@tw.kernel
def layer_norm_weight_gradients(x, dy, mean, scale, dweight, dbias, BM: tw.Const, BN: tw.Const):
    column = tw.block_id(0) * BN
    dw, db = tw.zeros((BM, BN)), tw.zeros((BM, BN))
    for row in range(0, len(x), BM):
        grad = tw.load(dy, (row, column), (BM, BN)).to(tw.float32)
        centred = tw.load(x, (row, column), (BM, BN)) - tw.load(mean, (row,), (BM,))[:, None]
        dw += grad * centred * tw.load(scale, (row,), (BM,))[:, None]
        db += grad
    tw.store(dweight, (column,), tw.sum(dw, 0))
    tw.store(dbias, (column,), tw.sum(db, 0))


@case(
    layer_norm_weight_gradients,
    configs("BM BN warps", (128, 32, 8), (64, 64, 8), (256, 32, 16)),
    friendly={"rows": 4096, "width": 8192},
    awkward={"rows": 4001, "width": 7176},
    small={"rows": 128, "width": 64},
)
def _(rows, width):
    x, dy = normal(rows, width), normal(rows, width)
    mean, scale = x.float().mean(1), x.float().var(1).rsqrt()
    dweight, dbias = blank(width, dtype=torch.float32), blank(width, dtype=torch.float32)
    expected = {dweight: (dy * (x - mean[:, None]) * scale[:, None]).sum(0), dbias: dy.float().sum(0)}
    return Problem(lambda c: (tw.cdiv(width, c["BN"]),), (x, dy, mean, scale, dweight, dbias), expected)


@tw.kernel
def head_norm(qkv, weight, out, eps, D: tw.Const, HEADS: tw.Const):
    """The RMS norm of each query head, which are the first columns of a fused projection."""
    token, head = tw.block_id(0), tw.block_id(1) * HEADS
    queries = qkv[token, : out.shape[1] * D].reshape(-1, D)
    values = tw.load(queries, (head, 0), (HEADS, D)).to(tw.float32)
    scale = tw.rsqrt(tw.sum(values * values, 1, keepdims=True) / D + eps)
    tw.store(out, (token, head, 0), (values * scale * tw.load(weight, (0,), (D,))).to(out.dtype))


@case(
    head_norm,
    configs("HEADS warps", (16, 4), (32, 4), (8, 2)),
    friendly={"tokens": 8192, "heads": 32, "d": 128},
    awkward={"heads": 28, "d": 96},
    small={"tokens": 4},
)
def _(tokens, heads, d):
    qkv, weight, out = normal(tokens, (heads + 8) * d), normal(d), blank(tokens, heads, d)
    expected = functional.rms_norm(qkv.view(tokens, -1, d)[:, :heads].float(), (d,), weight.float(), EPS)
    return Problem(lambda c: (tokens, tw.cdiv(heads, c["HEADS"])), (qkv, weight, out, EPS, d), {out: expected})


@tw.kernel
def group_norm(x, out, eps, CHANNELS: tw.Const, BLOCK: tw.Const):
    """`x` is [images, channels, height, width], and a group has CHANNELS channels."""
    image, first = tw.block_id(1), tw.block_id(0) * CHANNELS
    source, target = x[image, first : first + CHANNELS].reshape(-1), out[image, first : first + CHANNELS].reshape(-1)
    sums, squares = tw.zeros((BLOCK,)), tw.zeros((BLOCK,))
    for start in range(0, len(source), BLOCK):
        values = tw.load(source, (start,), (BLOCK,)).to(tw.float32)
        sums, squares = sums + values, squares + values * values
    mean = tw.sum(sums) / len(source)
    scale = tw.rsqrt(tw.sum(squares) / len(source) - mean * mean + eps)
    for start in range(0, len(source), BLOCK):
        tw.store(target, (start,), ((tw.load(source, (start,), (BLOCK,)).to(tw.float32) - mean) * scale).to(out.dtype))


@case(
    group_norm,
    configs("BLOCK warps", (2048, 4), (4096, 8), (8192, 16)),
    friendly={"images": 32, "groups": 32, "channels": 8, "side": 64},
    awkward={"channels": 10, "side": 57},
    small={"images": 1, "groups": 2, "side": 16},
)
def _(images, groups, channels, side):
    x, out = normal(images, groups * channels, side, side), blank(images, groups * channels, side, side)
    return Problem((groups, images), (x, out, EPS, channels), {out: functional.group_norm(x.float(), groups, eps=EPS)})
