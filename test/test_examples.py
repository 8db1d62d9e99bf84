"""The examples and the FP8 GEMM, on every target that has their types."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

sys.path.append(str(Path(__file__).parent / "faults"))

from target_sample import sampled_on_targets
from workloads import EXAMPLES, GPU_TARGETS, check_in_simulator, on_targets

AS_PRINTED = {
    name: replace(EXAMPLES[name], constants={}, grid=grid)
    for name, grid in (("matmul", None), ("matmul_roles", None), ("gather_rows", 1))
}


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "target"), sampled_on_targets(EXAMPLES))
def test_with_small_tiles(name, target):
    check_in_simulator(name, target)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "target"), sampled_on_targets(AS_PRINTED))
def test_with_their_own_tiles(name, target):
    with tw.simulate(target):
        built = AS_PRINTED[name].compile(target)
        AS_PRINTED[name].check(built, lambda launcher, *arguments: launcher(*arguments))
    assert built.cubin


@pytest.mark.parametrize("backend", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize(("name", "target"), on_targets(EXAMPLES, GPU_TARGETS))
def test_on_the_gpu(backend, name, target):
    """The PTX of an older target is assembled for the card."""
    for workload in dict.fromkeys([EXAMPLES[name], AS_PRINTED.get(name, EXAMPLES[name])]):
        built = workload.compile(target)
        assert f".target {target}" in built.ptx
        workload.check(built, backend.launch)


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_a_product_in_flight_is_drained_after_any_number_of_steps(backend, rng, steps):
    matmul = EXAMPLES["matmul"].kernel.options(target="sm_90a")
    a, b = (rng.integers(-3, 4, (rows, 256)).astype(np.float16)[:, : 32 * steps] for rows in (200, 16))
    c = np.full((200, 16), np.nan, np.float32)
    built = matmul.compile(np.ones((200, 256), np.float16), np.ones((16, 256), np.float16), c, 64, 16, 32)
    assert "wgmma.wait_group.sync.aligned \t1;" in built.ptx
    backend.launch(built[1], a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_attention_with_huge_scores_gives_each_query_the_value_of_its_best_key(backend, rng):
    q, k, v = (rng.integers(-30, 30, (1, 64, 16)).astype(np.float16) for _ in range(3))
    q, k, out = q * 2000, k * 2000, np.zeros_like(v)
    backend.launch(EXAMPLES["attention"].kernel[1], q, k, v, out, 16, 64, 32)
    scores = np.where(np.tri(64), q[0].astype(np.float64) @ k[0].astype(np.float64).T, -np.inf)
    is_best = scores == scores.max(1, keepdims=True)
    np.testing.assert_allclose(out[0], is_best @ v[0].astype(np.float64) / is_best.sum(1, keepdims=True), rtol=2e-3)


@pytest.mark.parametrize(("name", "target"), [("attention", "sm_86"), ("fp8_gemm_short", "sm_120f")])
def test_the_largest_default_tiles_shrink_for_a_gpu_with_little_shared_memory(name, target):
    matrix, heads = tw.spec((512, 512), tw.float8_e4m3fn), tw.spec((2, 512, 128), tw.bfloat16)
    scales = tw.spec((512, 4), tw.float32, (1, 512)), tw.spec((4, 4), tw.float32)
    arguments = {
        "attention": (heads, heads, heads, heads, 128),
        "fp8_gemm_short": (matrix, scales[0], matrix, scales[1], tw.spec((512, 512), tw.bfloat16)),
    }
    built = EXAMPLES[name].kernel.options(target=target).compile(*arguments[name])
    assert 64 << 10 <= built.shared_bytes <= 99 << 10


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_the_int4_gemm_splits_k_and_keeps_its_producer_warp(rng, target):
    kernel = runpy.run_path(str(Path(__file__).parents[1] / "examples/int4_gemm.py"))["multiply"].options(target=target)
    x, levels = rng.integers(-2, 3, (5, 640)).astype(np.float16), rng.integers(0, 16, (72, 640), np.uint8)
    scales, out = np.asfortranarray(rng.integers(1, 4, (72, 5)), np.float32), np.zeros((5, 72), np.float32)
    arguments = x, levels[:, ::2] | levels[:, 1::2] << 4, scales, np.stack([out] * 3), np.zeros(2, np.int32), out
    with tw.simulate(target):
        kernel[2, 3](*arguments)
        assert ("by a producer warp" in kernel.compile(*arguments).explain()) == (target != "sm_80")
    np.testing.assert_array_equal(out, x @ ((levels - 8.0) * scales.repeat(128, 1)).T)
