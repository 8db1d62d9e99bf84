"""The examples that are no GEMM, against float64 references, with poisoned outputs inside guard bands."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, file=None):
    return runpy.run_path(str(EXAMPLES / f"{file or name}.py"))[name]


def poisoned(shape, dtype):
    guarded = np.full([extent + 16 for extent in shape], np.nan, dtype)
    return guarded[tuple(slice(8, -8) for _ in shape)]


def check(out, expected, tolerance):
    assert np.linalg.norm(out.astype(np.float64) - expected) <= tolerance * np.linalg.norm(expected)
    assert np.isnan(out.base.astype(np.float32)).sum() == out.base.size - out.size


def softmax_of(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("width", [700, 9001])
def test_long_softmax_with_parts_that_are_masked_or_empty(backend, rng, width):
    x, out = 10 * rng.standard_normal((2, width), np.float32), poisoned((2, width), np.float32)
    x[1, : width // 2] = -np.inf
    backend.launch(example("softmax", "long_rows"), x, out, part=1024)
    check(out, softmax_of(x.astype(np.float64)), 1e-6)


def test_cumsum_of_more_tiles_than_blocks(backend, rng):
    x, out = rng.integers(-9, 9, 5000).astype(np.float32), poisoned((5000,), np.float32)
    kernel = example("look_back", "cumsum")
    backend.launch(kernel, x, np.zeros(10, np.int32), *np.zeros((2, 10), np.float32), out, 512)
    check(out, x.cumsum(), 0)


@pytest.mark.parametrize("width", [1096, 1099])
def test_softmax(backend, rng, width):
    x, out = 10 * rng.standard_normal((3, 1100), np.float32), poisoned((3, width), np.float32)
    backend.launch(example("softmax"), x[:, :width], out)
    check(out, softmax_of(x[:, :width].astype(np.float64)), 1e-6)


def test_rms_norm(backend, rng):
    x, weight = (rng.standard_normal(shape).astype(np.float16) for shape in ((3, 2504), (2504,)))
    out, wide = poisoned(x.shape, np.float16), x.astype(np.float64)
    backend.launch(example("rms_norm"), x, weight, out)
    check(out, wide * weight / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6), 5e-4)


def test_transpose(backend, rng):
    x, out = rng.standard_normal((136, 72)).astype(np.float16), poisoned((72, 136), np.float16)
    backend.launch(example("transpose"), x, out)
    check(out, x.T, 0)


def attention_problem(rng):
    q, k, v = rng.standard_normal((3, 2, 200, 64)).astype(ml_dtypes.bfloat16)
    scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(1, 2) / 8
    expected = softmax_of(np.where(np.tri(200, dtype=bool), scores, -np.inf)) @ v.astype(np.float64)
    return q, k, v, poisoned(q.shape, q.dtype), expected


def test_attention(backend, rng):
    *arguments, expected = attention_problem(rng)
    backend.launch(example("attention"), *arguments)
    check(arguments[-1], expected, 4e-3)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_100a", "sm_120a"])
def test_attention_on_other_targets(rng, target):
    *arguments, expected = attention_problem(rng)
    with tw.simulate(target=target):
        example("attention")(*arguments)
    check(arguments[-1], expected, 4e-3)


def test_dropout_keeps_the_same_elements_for_any_block(backend, rng):
    x, outs = rng.uniform(1, 2, 3000).astype(np.float32), [poisoned((3000,), np.float32) for _ in range(2)]
    for out, block in zip(outs, (256, 1024), strict=True):
        backend.launch(example("dropout"), x, out, 0.5, 99, block)
        check(out, 2 * x * (outs[0] != 0), 0)
    assert 0.46 < np.mean(outs[0] != 0) < 0.54


def test_sampling_draws_from_the_nucleus_in_proportion(backend):
    rows, logits = 48, np.full(100, -9, np.float32)
    logits[[70, 3, 99, 40]] = np.log([0.6, 0.25, 0.1, 0.05])
    scratch = np.zeros((rows, 8), np.float32), np.zeros((rows, 8), np.int64), np.zeros(rows, np.int32)
    kernel, tokens = runpy.run_path(str(EXAMPLES / "sampling.py"))["sample_row"], np.zeros(rows, np.int64)
    backend.launch(kernel.options(warps=1)[2, rows], np.tile(logits, (rows, 1)), *scratch, tokens, 0.8, 5, 4, 64, 2)
    assert set(tokens) == {70, 3}
    assert abs(np.mean(tokens == 70) - 0.6 / 0.85) < 0.15
