"""Kernels as people write them. Each is right, and spills no register, on every target."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"])


def softmax_of(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@tw.kernel
def softmax(x, out, COLS: tw.Const = 1024):
    row = tw.block_id(0)
    values = tw.load(x, (row, 0), (COLS,), fill=-float("inf")).to(tw.float32)
    weights = tw.exp(values - tw.max(values))
    tw.store(out, (row, 0), (weights / tw.sum(weights)).to(out.dtype))


@pytest.mark.sweep
def test_softmax(launch, rng, target):
    x, out = rng.normal(size=(2, 1000)).astype(np.float16), np.zeros((2, 1000), np.float32)
    built = launch(target, softmax, 2, x, out)
    np.testing.assert_allclose(out, softmax_of(x.astype(np.float64)), rtol=1e-5)
    assert not built.spill_bytes and "ld.global.v2.b32" in built.ptx and "st.global.v4.b32" in built.ptx  # four a lane


@tw.kernel
def rms_norm(x, weight, out, epsilon, ROWS: tw.Const = 4, COLS: tw.Const = 768):
    first = tw.block_id(0) * ROWS
    values = tw.load(x, (first, 0), (ROWS, COLS)).to(tw.float32)
    scale = tw.rsqrt(tw.sum(values * values, 1, keepdims=True) / x.shape[1] + epsilon)
    tw.store(out, (first, 0), (values * scale * tw.load(weight, (0,), (COLS,))).to(out.dtype))


@pytest.mark.sweep
def test_rms_norm(launch, rng, target):
    x, weight = rng.normal(size=(6, 768)).astype(ml_dtypes.bfloat16), rng.normal(size=768).astype(np.float32)
    built = launch(target, rms_norm, 2, x, weight, out := np.zeros((6, 768), np.float32), 1e-6)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(out, exact / np.sqrt((exact**2).mean(1, keepdims=True) + 1e-6) * weight, rtol=1e-5)
    assert not built.spill_bytes and not built.shared_bytes  # each warp has a row


@tw.kernel
def transpose(x, out, SIDE: tw.Const = 64):
    for i, j in tw.tiles(tw.cdiv(x.shape[0], SIDE), tw.cdiv(x.shape[1], SIDE)):
        tw.store(out, (j * SIDE, i * SIDE), tw.load(x, (i * SIDE, j * SIDE), (SIDE, SIDE)).T)


@pytest.mark.sweep
def test_transpose(launch, rng, target):
    x, out = rng.normal(size=(72, 104)).astype(np.float16), np.zeros((104, 72), np.float16)
    built = launch(target, transpose, None, x, out)
    np.testing.assert_array_equal(out, x.T)
    assert not built.spill_bytes and "ld.global.v4.b32" in built.ptx and "st.global.v4.b32" in built.ptx


@tw.kernel
def causal_attention(q, k, v, out, scale, BM: tw.Const = 128, BN: tw.Const = 64, D: tw.Const = 64):
    first, head = tw.block_id(0) * BM, tw.block_id(1)
    queries, rows = tw.load(q[head], (first, 0), (BM, D)), first + tw.arange(BM)
    best, total, acc = tw.full((BM,), -float("inf")), tw.zeros((BM,)), tw.zeros((BM, D))
    for start in tw.range(0, min(first + BM, k.shape[1]), BN, stages=2):
        scores = tw.dot(queries, tw.load(k[head], (start, 0), (BN, D)).T) * scale
        scores = tw.where(rows[:, None] >= start + tw.arange(BN), scores, -float("inf"))
        raised = tw.maximum(best, tw.max(scores, 1))
        weights, decay = tw.exp2(scores - raised[:, None]), tw.exp2(best - raised)
        acc = tw.dot(weights.to(v.dtype), tw.load(v[head], (start, 0), (BN, D)), acc * decay[:, None])
        best, total = raised, total * decay + tw.sum(weights, 1)
    tw.store(out[head], (first, 0), (acc / total[:, None]).to(out.dtype))


@pytest.mark.sweep
def test_causal_attention(launch, rng, target):
    (q, k, v), out = rng.normal(size=(3, 1, 150, 64)).astype(np.float16), np.zeros((1, 150, 64), np.float16)
    built = launch(target, causal_attention, (2, 1), q, k, v, out, float(np.log2(np.e) / 8))
    scores = np.where(np.tri(150, dtype=bool), q[0].astype(np.float64) @ k[0].T / 8, -np.inf)
    np.testing.assert_allclose(out[0], softmax_of(scores) @ v[0], atol=2e-3, rtol=1e-3)
    assert not built.spill_bytes
    # The weights stay in registers, except that tcgen05 takes no operand from there.
    buffers = set(re.findall(r'label = "(scratch|operand)"', built.ir("scheduled")))
    assert buffers == ({"operand"} if target == "sm_100a" else set())


@tw.kernel
def quantise(x, out, scales, ROWS: tw.Const = 4, GROUPS: tw.Const = 4):
    first = tw.block_id(0) * ROWS
    groups = tw.load(x, (first, 0), (ROWS, GROUPS * 128)).to(tw.float32).reshape(ROWS, GROUPS, 128)
    scale = tw.maximum(tw.max(abs(groups), 2), 1e-4) / 448
    tw.store(out, (first, 0), (groups / scale[:, :, None]).reshape(ROWS, GROUPS * 128).to(out.dtype))
    tw.store(scales, (first, 0), scale)


@pytest.mark.sweep
def test_quantising_each_token_to_fp8(launch, rng, target):
    x, scales = rng.normal(size=(6, 512)).astype(ml_dtypes.bfloat16), np.zeros((6, 4), np.float32)
    out = np.zeros((6, 512), ml_dtypes.float8_e4m3fn)
    if target == "sm_80":
        with pytest.raises(tw.CompileError, match="sm_80 does not support FP8 conversions"):
            launch(target, quantise, 2, x, out, scales)
        return
    built, groups = launch(target, quantise, 2, x, out, scales), x.astype(np.float32).reshape(6, 4, 128)
    np.testing.assert_array_equal(scales, np.abs(groups).max(2) / np.float32(448))
    assert out.tobytes() == (groups / scales[..., None]).clip(-448, 448).astype(out.dtype).tobytes()
    assert not built.spill_bytes and not built.shared_bytes


@tw.kernel
def experts_gemm(x, w, tokens, experts, gates, out, BM: tw.Const = 64, BN: tw.Const = 64, BK: tw.Const = 64):
    for i, j in tw.tiles(len(experts), tw.cdiv(w.shape[1], BN)):
        rows, weights = tw.load(tokens, (i * BM,), (BM,), fill=-1), w[tw.load(experts, (i,))]
        acc = tw.zeros((BM, BN))
        for k in tw.range(0, x.shape[1], BK, stages=3):
            acc = tw.dot(tw.load(x, (rows, k), (BM, BK)), tw.load(weights, (j * BN, k), (BN, BK)).T, acc)
        tw.store(out, (rows, j * BN), (acc * tw.load(gates, (rows,))[:, None]).to(out.dtype))


@pytest.mark.sweep
def test_a_gathering_gemm_over_experts(launch, rng, target):
    x, w, gates = rng.integers(-2, 3, (100, 200)), rng.integers(-2, 3, (3, 72, 200)), rng.integers(1, 4, 100)
    tokens, experts = rng.permutation(np.r_[np.arange(100), [-1] * 28]).astype(np.int32), np.array([2, 0])
    arrays = x.astype(np.float16), w.astype(np.float16), tokens, experts, gates.astype(np.float32)
    built = launch(target, experts_gemm, None, *arrays, out := np.zeros((100, 72), np.float16))
    chosen = experts[np.argsort(tokens)[28:] // 64]
    np.testing.assert_array_equal(out, np.einsum("tk,tnk->tn", x, w[chosen]) * gates[:, None])
    assert not built.spill_bytes and "cp.async.cg" in built.ptx and "st.global.v4.b32" in built.ptx


@tw.kernel
def bucket_starts(keys, starts, BINS: tw.Const = 200, BLOCK: tw.Const = 512):
    tw.clear(counts := tw.shared((BINS,), tw.int32))
    for first in range(0, len(keys), BLOCK):
        tw.atomic_add(counts, (tw.load(keys, (first,), (BLOCK,), fill=-1),), 1)
    histogram = tw.load(counts, (0,), (BINS,))
    tw.store(starts, (0,), tw.cumsum(histogram, dtype=tw.int32) - histogram)


def test_a_histogram_and_its_prefix_sum(launch, rng, target):
    keys, starts = rng.integers(0, 200, 1100, np.int32), np.zeros(200, np.int32)
    built = launch(target, bucket_starts, 1, keys, starts)
    np.testing.assert_array_equal(starts, np.searchsorted(np.sort(keys), np.arange(200)))
    assert not built.spill_bytes
