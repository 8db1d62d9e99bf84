"""Kernels that run anywhere, compiled for sm_100a. Inputs are small integers, so every sum is exact."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples"
E4M3 = ml_dtypes.float8_e4m3fn


def integers(rng, *shape, dtype=np.float16):
    return rng.integers(-3, 4, shape).astype(dtype)


def problem(rng, m, n, k, dtype=np.float16):
    a, b = integers(rng, m, k, dtype=dtype), integers(rng, n, k, dtype=dtype)
    return a, b, np.full((m, n), np.nan, np.float32), a.astype(np.float64) @ b.astype(np.float64).T


def run(kernel, grid, *args, seed=0):
    """Gives the built kernel, which has run with no hazard and no warning, and assembles with no spill."""
    with tw.simulate(target="sm_100a", seed=seed) as simulation:
        (kernel[grid] if grid else kernel)(*args)
        built = kernel.compile(*args)
    assert [str(warning) for report in simulation.reports for warning in report.warnings] == []
    assert built.spill_bytes == 0
    assert "tcgen05.mma" in built.ptx
    return built


def check_ten_schedules(name, inputs, expected, *constants):
    kernel = runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]
    results = np.full((10, *expected.shape), np.nan, np.float16)
    for seed, out in enumerate(results):
        built = run(kernel, None, *inputs, out, *constants, seed=seed)
    assert np.linalg.norm(results[0] - expected) < 5e-4 * np.linalg.norm(expected)
    assert (results.view(np.uint16) == results[0].view(np.uint16)).all()
    assert "mma.sync" not in built.ptx


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["matmul", "matmul_roles"])
def test_the_matmuls_give_the_same_bits_under_ten_schedules(rng, name):
    a, b = (rng.standard_normal((rows, 200)).astype(np.float16) for rows in (300, 128))
    check_ten_schedules(name, (a, b), a.astype(np.float64) @ b.astype(np.float64).T)


def quantised(rng, shape, scale_rows):
    """FP8 data, its scales for blocks of `scale_rows` x 128, and the values that they stand for."""
    data = rng.standard_normal(shape).astype(E4M3)
    scales = rng.random((*shape[:-2], shape[-2] // scale_rows, shape[-1] // 128), np.float32) + 0.5
    return data, scales, data.astype(np.float64) * scales.repeat(scale_rows, -2).repeat(128, -1)


def test_the_fp8_gemm_gives_the_same_bits_under_ten_schedules(rng):
    (*a, lhs), (*b, rhs) = quantised(rng, (140, 384), 1), quantised(rng, (128, 384), 128)
    results = np.full((10, 140, 128), np.nan, np.float32)
    for seed, out in enumerate(results):
        with tw.simulate(target="sm_100a", seed=seed) as simulation:
            tw.ops.fp8_gemm_nt(tuple(a), tuple(b), out)
        assert not any(report.warnings for report in simulation.reports)
    np.testing.assert_allclose(results[0], lhs @ rhs.T, atol=1e-4)
    assert (results.view(np.uint32) == results[0].view(np.uint32)).all()


def test_the_gathering_gemm_gives_the_same_bits_under_ten_schedules(rng):
    (*a, lhs), (*b, rhs) = quantised(rng, (40, 384), 1), quantised(rng, (2, 128, 384), 128)
    blocks, experts = np.split(rng.permutation(80), [37, 66]), np.int32([1, 0, -1])
    routes, expected = np.full((3, 64), 80, np.int32), np.zeros((80, 128))
    for padded, block, expert in zip(routes, blocks, experts, strict=True):
        padded[: len(block)] = block
        expected[block] = lhs[block // 2] @ rhs[expert].T * (expert >= 0)
    check_ten_schedules("moe_gemm", (*a, *b, routes.ravel(), experts), expected, 2)


@tw.kernel
def accumulate(a, b, c, M: tw.Const, N: tw.Const, K: tw.Const = 64):
    for i, j in tw.tiles(tw.cdiv(c.shape[0], M), tw.cdiv(c.shape[1], N)):
        acc = tw.zeros((M, N), tw.float32)
        for k in tw.range(0, a.shape[1], K, stages=2):
            acc = tw.dot(tw.load(a, (i * M, k), (M, K)), tw.load(b, (j * N, k), (N, K)).T, acc, precision="tf32")
        tw.store(c, (i * M, j * N), acc)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("m", "n", "warps"),
    [(64, 8, 4), (64, 144, 8), (128, 24, 4), (128, 112, 12), (192, 64, 12), (256, 128, 16), (64, 384, 8)],
)
def test_tile_shapes(rng, m, n, warps):
    a, b, c, expected = problem(rng, m + 5, 2 * n, 136)
    run(accumulate.options(warps=warps), None, a, b, c, m, n)
    np.testing.assert_array_equal(c, expected)


def test_tf32_with_m_and_n_contiguous(rng):
    a, b, c, expected = problem(rng, 64, 32, 40, np.float32)
    run(accumulate, None, np.asfortranarray(a), np.asfortranarray(b), c, 64, 32, 32)
    np.testing.assert_array_equal(c, expected)


def test_no_steps_along_k_give_zeros(rng):
    a, b, c, _ = problem(rng, 200, 64, 64)
    run(accumulate, None, a[:, :0], b[:, :0], c, 128, 64)
    assert (c == 0).all()


@tw.kernel
def sparse_sum(a, b, keep, c, START: tw.Const):
    acc = tw.full((128, 64), START, tw.float32)
    for step in tw.range(len(keep), stages=2):
        x, y = tw.load(a, (0, step * 64), (128, 64)), tw.load(b, (0, step * 64), (64, 64))
        if tw.load(keep, (step,)) > 0:
            acc = tw.dot(x, y.T, acc)
    tw.store(c, (0, 0), acc)


@pytest.mark.sweep
@pytest.mark.parametrize("start", [0, 2])
def test_an_accumulator_stays_through_a_branch(rng, start):
    a, b, c, _ = problem(rng, 128, 64, 192)
    for keep in np.array([[0, 1, 1], [0, 0, 0], [1, 0, 1]], np.int32):
        built = run(sparse_sum, 1, a, b, keep, c, start)
        np.testing.assert_array_equal(c, start + (a * keep.repeat(64)).astype(np.float64) @ b.T)
    assert built.ir("scheduled").count('"tile.tmem_load"') == 1


@tw.kernel
def until_marked(a, b, marks, c):
    acc, step = tw.zeros((64, 64), tw.float32), 0
    while tw.load(marks, (step,)) == 0:
        acc = tw.dot(tw.load(a, (0, step * 64), (64, 64)), tw.load(b, (0, step * 64), (64, 64)).T, acc)
        step += 1
    tw.store(c, (0, 0), acc)


def test_an_accumulator_stays_through_a_while_loop(rng):
    a, b, c, _ = problem(rng, 64, 64, 192)
    for steps in (0, 2):
        built = run(until_marked, 1, a, b, np.eye(3, dtype=np.int32)[steps], c)
        np.testing.assert_array_equal(c, a[:, : 64 * steps].astype(np.float64) @ b[:, : 64 * steps].T)
    assert "tcgen05.st" not in built.ptx


@tw.kernel
def decayed_attention(q, v, c):
    query, out = tw.load(q, (0, 0), (128, 64)), tw.zeros((128, 64), tw.float32)
    for k in tw.range(0, len(v), 64, stages=2):
        values = tw.load(v, (k, 0), (64, 64))
        out = tw.dot(tw.dot(query, values.T).to(tw.float16), values, out * 0.5)
    tw.store(c, (0, 0), out)


def test_an_accumulator_that_is_computed_on_goes_through_registers_in_pairs(rng):
    q, v, _, scores = problem(rng, 128, 128, 64)
    c = np.full((128, 64), np.nan, np.float32)
    built = run(decayed_attention, 1, q, v, c)
    np.testing.assert_array_equal(c, 0.5 * scores[:, :64] @ v[:64] + scores[:, 64:] @ v[64:])
    assert "tcgen05.st" in built.ptx
    assert "mul.rn.f32x2" in built.ptx


@tw.kernel(cluster=2)
def shared_weights(a, b, c, N: tw.Const):
    ring = tw.ring(3, dict(x=((128, 64), a.dtype), y=((N, 64), b.dtype)))
    for i, j in tw.tiles(tw.cdiv(c.shape[0], 256), tw.cdiv(c.shape[1], N), per_cluster=True):
        row = (2 * i + tw.cluster_rank()) * 128
        with tw.role(warps=1):
            for k in tw.range(0, a.shape[1], 64):
                with ring.put() as slot:
                    tw.copy(a, (row, k), slot.x)
                    tw.copy(b, (j * N, k), slot.y, multicast=True)
        with tw.role(warps=8):
            acc = tw.zeros((128, N), tw.float32)
            for _ in tw.range(0, a.shape[1], 64):
                with ring.take() as slot:
                    acc = tw.dot(slot.x, slot.y.T, acc)
            tw.store(c, (row, j * N), acc)


@pytest.mark.sweep
@pytest.mark.parametrize(("n", "order", "blocks"), [(128, "C", 2), (256, "F", 2), (48, "C", 1)])
def test_blocks_that_share_an_operand_pair_up_if_its_halves_suit(rng, n, order, blocks):
    a, b, c, expected = problem(rng, 600, n + 8, 264)
    for seed in range(2):
        built = run(shared_weights, None, a, np.asarray(b, order=order), c, n, seed=seed)
        np.testing.assert_array_equal(c, expected)
    assert f"tcgen05.mma.cta_group::{blocks}" in built.ptx


def test_too_much_tensor_memory_is_refused():
    a, b, c = tw.spec((512, 64), tw.float16), tw.spec((256, 64), tw.float16), tw.spec((512, 256), tw.float32)
    with pytest.raises(tw.CompileError, match="too much tensor memory") as caught:
        accumulate.options(target="sm_100a", warps=16).compile(a, b, c, 512, 144, 16)
    assert "576 columns at once and there are 512: 576 for 512 x 144 accumulator" in caught.value.cause
    assert "128 x 512 elements" in caught.value.remedy
    assert caught.value.where.file == __file__


@pytest.mark.sweep
@pytest.mark.parametrize("order", ["C", "F"])
def test_int8_accumulates_in_tensor_memory_where_the_target_allows(rng, order):
    @tw.kernel
    def product(a, b, out):
        acc = tw.zeros((128, 128), tw.int32)
        for k in tw.range(0, a.shape[1], 128, stages=2):
            acc = tw.dot(tw.load(a, (0, k), (128, 128)), tw.load(b, (0, k), (128, 128)).T, acc)
        tw.store(out, (0, 0), acc)

    a, b = (rng.integers(-128, 128, (128, 272)).astype(np.int8, order=each) for each in ("C", order))
    out = np.zeros((128, 128), np.int32)
    assert "kind::i8" in run(product, 1, a, b, out).ptx
    np.testing.assert_array_equal(out, a.astype(np.int32) @ b.astype(np.int32).T)
    assert "tcgen05" not in product.options(target="sm_100f").compile(a, b, out).ptx
