"""Fused, quantised, batched and grouped matrix multiplications. Each computes `a @ b.T`."""

import torch
from benchmarks.kernels.cases import Problem, blank, case, configs, matrix, normal
from benchmarks.kernels.elementwise import gelu
from torch.nn import functional

import tilewright as tw

TILE = "BM BN BK STAGES warps"
TILES = configs(TILE, (128, 128, 64, 4, 8), (128, 256, 64, 3, 8), (128, 128, 64, 3, 4))
SQUARE = {"m": 4096, "n": 4096, "k": 4096}
SMALL = {"m": 128, "n": 128, "k": 128}


def over_tiles(m, n, *batch):
    return lambda c: (tw.cdiv(m, c["BM"]) * tw.cdiv(n, c["BN"]), *batch)


def product(a, b, row, column, BM, BN, BK, STAGES, dtype=tw.float32):
    acc = tw.zeros((BM, BN), dtype)
    for k in tw.range(0, a.shape[1], BK, stages=STAGES):
        acc = tw.dot(tw.load(a, (row, k), (BM, BK)), tw.load(b, (column, k), (BN, BK)).to(a.dtype).T, acc)
    return acc


@tw.kernel
def linear_gelu_residual(a, b, bias, residual, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    for i, j in tw.tiles(tw.cdiv(len(a), BM), tw.cdiv(len(b), BN)):
        acc = product(a, b, i * BM, j * BN, BM, BN, BK, STAGES) + tw.load(bias, (j * BN,), (BN,))
        tw.store(out, (i * BM, j * BN), (gelu(acc) + tw.load(residual, (i * BM, j * BN), (BM, BN))).to(out.dtype))


@case(
    linear_gelu_residual,
    TILES,
    friendly={**SQUARE, "k": 2048, "transposed": False},
    awkward={"m": 3001, "n": 4112, "k": 1040, "transposed": True},
    small=SMALL,
)
def _(m, n, k, transposed):
    a, b, bias, residual, out = normal(m, k), matrix(n, k, transposed, k**-0.5), normal(n), normal(m, n), blank(m, n)
    expected = functional.gelu(a.float() @ b.float().T + bias, approximate="tanh") + residual
    return Problem(over_tiles(m, n), (a, b, bias, residual, out), {out: expected}, persistent=True)


@tw.kernel
def gated_linear(a, b, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    """SwiGLU of two products. The gate's weights are the upper half of `b`."""
    n = out.shape[1]
    for i, j in tw.tiles(tw.cdiv(len(a), BM), tw.cdiv(n, BN)):
        gate, up = tw.zeros((BM, BN)), tw.zeros((BM, BN))
        for k in tw.range(0, a.shape[1], BK, stages=STAGES):
            x = tw.load(a, (i * BM, k), (BM, BK))
            gate = tw.dot(x, tw.load(b[:n], (j * BN, k), (BN, BK)).T, gate)
            up = tw.dot(x, tw.load(b[n:], (j * BN, k), (BN, BK)).T, up)
        tw.store(out, (i * BM, j * BN), (gate * tw.sigmoid(gate) * up).to(out.dtype))


@case(
    gated_linear,
    configs(TILE, (128, 128, 64, 3, 8), (128, 64, 64, 4, 8), (128, 64, 64, 3, 4)),
    friendly={**SQUARE, "k": 2048},
    awkward={"m": 1999, "n": 5472, "k": 2064},
    small=SMALL,
)
def _(m, n, k):
    a, b, out = normal(m, k), normal(2 * n, k, scale=k**-0.5), blank(m, n)
    gate, up = (a.float() @ b.float().T).chunk(2, 1)
    return Problem(over_tiles(m, n), (a, b, out), {out: functional.silu(gate) * up}, persistent=True)


@tw.kernel
def int8_linear(a, b, a_scales, b_scales, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    for i, j in tw.tiles(tw.cdiv(len(a), BM), tw.cdiv(len(b), BN)):
        acc = product(a, b, i * BM, j * BN, BM, BN, BK, STAGES, tw.int32)
        scaled = acc * tw.load(a_scales, (i * BM,), (BM,))[:, None] * tw.load(b_scales, (j * BN,), (BN,))
        tw.store(out, (i * BM, j * BN), scaled.to(out.dtype))


@case(
    int8_linear,
    configs(TILE, (128, 128, 128, 4, 8), (128, 256, 128, 3, 8), (128, 128, 128, 3, 4)),
    friendly=SQUARE,
    awkward={"m": 2500, "n": 5008, "k": 3088},
    small=SMALL,
)
def _(m, n, k):
    a, b = (torch.randint(-127, 128, (rows, k), dtype=torch.int8) for rows in (m, n))
    a_scales, b_scales, out = torch.rand(m), torch.rand(n), blank(m, n)
    expected = a.float() @ b.float().T * a_scales[:, None] * b_scales
    return Problem(over_tiles(m, n), (a, b, a_scales, b_scales, out), {out: expected}, persistent=True)


@tw.kernel
def int8_weights(a, b, b_scales, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    """A few tokens of bfloat16, and weights that are widened as they are loaded."""
    for i, j in tw.tiles(tw.cdiv(len(a), BM), tw.cdiv(len(b), BN)):
        acc = product(a, b, i * BM, j * BN, BM, BN, BK, STAGES)
        tw.store(out, (i * BM, j * BN), (acc * tw.load(b_scales, (j * BN,), (BN,))).to(out.dtype))


DECODING = configs(TILE, (64, 64, 128, 4, 4), (64, 128, 128, 3, 4), (16, 64, 128, 4, 4))
FEW_TOKENS = {"m": 64, "n": 16384, "k": 4096}


@case(int8_weights, DECODING, friendly=FEW_TOKENS, awkward={"m": 13, "n": 11008, "k": 5136}, small=SMALL)
def _(m, n, k):
    a, b, b_scales, out = normal(m, k), torch.randint(-127, 128, (n, k), dtype=torch.int8), torch.rand(n), blank(m, n)
    expected = a.float() @ b.float().T * b_scales
    return Problem(over_tiles(m, n), (a, b, b_scales, out), {out: expected}, persistent=True)


@tw.kernel
def int4_weights(a, b, b_scales, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    """A byte of `b` holds two neighbours along K, and each BK of them have a scale."""
    for i, j in tw.tiles(tw.cdiv(len(a), BM), tw.cdiv(len(b), BN)):
        acc = tw.zeros((BM, BN))
        for k in tw.range(b_scales.shape[1], stages=STAGES):
            packed = tw.load(b, (j * BN, k * BK // 2), (BN, BK // 2))
            levels = tw.stack((packed & 15, packed >> 4), -1).reshape(BN, BK)
            weights = (levels.to(a.dtype) - 8) * tw.load(b_scales, (j * BN, k), (BN, 1))
            acc = tw.dot(tw.load(a, (i * BM, k * BK), (BM, BK)), weights.T, acc)
        tw.store(out, (i * BM, j * BN), acc.to(out.dtype))


@case(int4_weights, DECODING, friendly=FEW_TOKENS, awkward={"m": 13, "n": 11008, "k": 5248}, small=SMALL | {"k": 1024})
def _(m, n, k):
    a, b, out = normal(m, k), torch.randint(256, (n, k // 2), dtype=torch.uint8), blank(m, n)
    b_scales, levels = normal(n, k // 128), torch.stack((b & 15, b >> 4), -1).view(n, -1, 128)
    expected = a.float() @ ((levels.bfloat16() - 8) * b_scales[..., None]).float().view(n, k).T
    return Problem(over_tiles(m, n), (a, b, b_scales, out), {out: expected}, persistent=True)


@tw.kernel
def batched_transposed(a, b, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    """Each product is stored transposed."""
    batch, (i, j) = tw.block_id(1), divmod(tw.block_id(0), tw.cdiv(b.shape[1], BN))
    acc = product(a[batch], b[batch], i * BM, j * BN, BM, BN, BK, STAGES)
    tw.store(out, (batch, j * BN, i * BM), acc.T.to(out.dtype))


@case(
    batched_transposed,
    TILES,
    friendly={"batch": 64, "m": 1024, "n": 1024, "k": 256},
    awkward={"m": 1000, "n": 777, "k": 208},
    small={**SMALL, "batch": 1},
)
def _(batch, m, n, k):
    a, b, out = normal(batch, m, k), normal(batch, n, k), blank(batch, n, m)
    return Problem(over_tiles(m, n, batch), (a, b, out), {out: b.float() @ a.float().mT})


@tw.kernel
def grouped_linear(a, arena, starts, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    """Group g has the rows from `starts[g]` to `starts[g + 1]`, and its weights are cut from one flat buffer."""
    group, n, k = tw.block_id(1), out.shape[1], tw.multiple_of(a.shape[1], 16)
    i, j = divmod(tw.block_id(0), tw.cdiv(n, BN))
    first, last = starts[group], starts[group + 1]
    if first + i * BM < last:
        b = arena[group * n * k : (group + 1) * n * k].reshape(n, k)
        acc = product(a[first:last], b, i * BM, j * BN, BM, BN, BK, STAGES)
        tw.store(out[first:last], (i * BM, j * BN), acc.to(out.dtype))


@case(
    grouped_linear,
    TILES,
    friendly={"groups": 8, "m": 1024, "n": 2048, "k": 2048, "step": 0},
    awkward={"m": 1500, "n": 1424, "k": 2064, "step": 149},
    small={**SMALL, "groups": 2, "step": 32},
)
def _(groups, m, n, k, step):
    counts = [m - step * group for group in range(groups)]
    a, b, out = normal(sum(counts), k), normal(groups, n, k), blank(sum(counts), n)
    starts = torch.tensor([0, *counts]).cumsum(0).int()
    expected = torch.cat([rows.float() @ weights.float().T for rows, weights in zip(a.split(counts), b, strict=True)])
    return Problem(over_tiles(m, n, groups), (a, b.flatten(), starts, out), {out: expected})


@tw.kernel
def split_k(a, b, out, BM: tw.Const, BN: tw.Const, BK: tw.Const, STAGES: tw.Const):
    """A weight's gradient: a small result, and all the tokens along K."""
    i, j = divmod(tw.block_id(0), tw.cdiv(len(b), BN))
    share = tw.cdiv(a.shape[1], tw.num_blocks(1) * BK) * BK
    part = slice(tw.block_id(1) * share, (tw.block_id(1) + 1) * share)
    tw.atomic_add(out, (i * BM, j * BN), product(a[:, part], b[:, part], i * BM, j * BN, BM, BN, BK, STAGES))


@case(
    split_k,
    TILES,
    friendly={"m": 512, "n": 512, "k": 65536, "splits": 8},
    awkward={"m": 336, "n": 656, "k": 50001, "splits": 7},
    small={**SMALL, "splits": 2},
)
def _(m, n, k, splits):
    a, b, out = normal(k, m).T, normal(k, n).T, torch.zeros(m, n)
    return Problem(over_tiles(m, n, splits), (a, b, out), {out: a.float() @ b.float().T}, tolerance={out: 1e-3})
