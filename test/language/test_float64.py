"""float64 tensors, tiles and scalars."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw


def test_arithmetic_and_functions_keep_every_digit(backend, rng):
    functions = {
        lambda x: x * 0.1 + 1 / x - x // 0.3: lambda x: x * 0.1 + 1 / x - x // 0.3,
        lambda x: tw.fma(x, x, 0.1) ** 3 + x**0.3 + 2**x: lambda x: (x * x + 0.1) ** 3 + x**0.3 + 2**x,
        lambda x: tw.where(x > 1, tw.minimum(x, 1.7), tw.floor(x)): lambda x: np.where(x > 1, np.minimum(x, 1.7), 0),
        lambda x: tw.exp(x, fast=True): np.exp,
        tw.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        tw.rsqrt: lambda x: x**-0.5,
        tw.erf: np.vectorize(math.erf),
        **{getattr(tw, name): getattr(np, name) for name in ("sqrt", "log", "log2", "sin", "tanh")},
    }
    ours = tuple(functions)

    @tw.kernel
    def apply(x, out):
        tile = tw.load(x, (0,), (8,), fill=0.1)
        for row in tw.static_range(len(ours)):
            tw.store(out, (row, 0), ours[row](tile))

    x, out = rng.uniform(0.1, 2, 7), np.zeros((len(ours), 8))
    backend.launch(apply[1], x, out)
    np.testing.assert_allclose(out, [each(np.append(x, 0.1)) for each in functions.values()], rtol=1e-14)


def test_reductions_scans_and_a_scalar_that_a_loop_carries(backend, rng):
    @tw.kernel
    def summarise(x, scanned, out):
        total = 0.1
        for row in range(x.shape[0]):
            tile = tw.load(x, (row, 0), (200,))
            tw.store(scanned, (row, 0), tw.cumsum(tile))
            total += tw.sum(tile)
            out[1], out[2] = float(tw.max(tile)), tw.argmin(tile).to(tw.float64)
        out[0] = total

    x, scanned, out = rng.random((3, 200)), np.zeros((3, 200)), np.zeros(3)
    backend.launch(summarise[1], x, scanned, out)
    np.testing.assert_allclose(scanned, x.cumsum(1), rtol=1e-14)
    np.testing.assert_allclose(out, [x.sum() + 0.1, x[2].max(), x[2].argmin()], rtol=1e-14)


def test_atomics(backend, rng):
    @tw.kernel
    def gather(x, sums, extremes):
        tile, buffer = tw.load(x, (tw.block_id(0), 0, 0), (16, 32)), tw.shared((16, 32), tw.float64)
        tw.store(buffer, (0, 0), tile)
        tw.atomic_add(sums[0], (0, 0), tile)
        tw.atomic_add(sums[1], (0, 0), buffer)
        tw.atomic_max(extremes[0], (0, 0), tile)
        tw.atomic_min(extremes[1], (0, 0), tile)

    x, sums, extremes = rng.normal(size=(2, 16, 32)), np.zeros((2, 16, 32)), np.zeros((2, 16, 32))
    backend.launch(gather[2], x, sums, extremes)
    np.testing.assert_array_equal(sums, [x.sum(0)] * 2)
    np.testing.assert_array_equal(extremes, [x.max(0, initial=0), x.min(0, initial=0)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_narrowing_rounds_once(backend, dtype):
    @tw.kernel
    def narrow(x, out):
        tw.store(out, (0,), tw.load(x, (0,), (4,)).to(dtype).to(tw.float64))

    ulp, out = float(ml_dtypes.finfo(dtype).eps), np.zeros(4)
    backend.launch(narrow[1], np.array([1 + ulp / 2 + 2**-40, 1 + ulp / 2, -1 - 1.5 * ulp + 2**-40, np.nan]), out)
    np.testing.assert_array_equal(out, [1 + ulp, 1, -1 - ulp, np.nan])


@pytest.mark.parametrize("target", ["sm_80", "sm_100a"])
def test_atomic_adds_assemble(target):
    """Neither `red` of a vector nor TMA adds float64."""

    @tw.kernel
    def add(x, out):
        tile, buffer = tw.load(x, (0, 0), (16, 32)), tw.shared((16, 32), tw.float64)
        tw.store(buffer, (0, 0), tile)
        tw.atomic_add(out, (0, 0), tile)
        tw.atomic_add(out, (16, 0), buffer)

    compiled = add.options(target=target).compile(np.zeros((16, 32)), np.zeros((32, 32)))
    assert compiled.cubin and "add.f64" in compiled.ptx and "cp.reduce" not in compiled.ptx


def test_a_matmul_keeps_every_digit(backend, rng):
    @tw.kernel
    def matmul(a, b, c):
        for i, j in tw.tiles(tw.cdiv(c.shape[0], 16), tw.cdiv(c.shape[1], 24)):
            acc = tw.zeros((16, 24), tw.float64)
            for k in range(0, a.shape[1], 6):
                acc = tw.dot(tw.load(a, (i * 16, k), (16, 6)), tw.load(b, (j * 24, k), (24, 6)).T, acc)
            tw.store(c, (i * 16, j * 24), acc)

    (a, b), c = (rng.integers(-(2**24), 2**24, (rows, 20)) for rows in (19, 27)), np.zeros((19, 27))
    backend.launch(matmul, a.astype(np.float64), b.astype(np.float64), c)
    np.testing.assert_array_equal(c, a @ b.T)


def test_a_narrower_accumulator_is_refused(refusal):
    @tw.kernel
    def square(x):
        tile = tw.load(x, (0, 0), (8, 8))
        tw.store(x, (0, 0), tw.dot(tile, tile, tw.zeros((8, 8))))  # here

    assert "start from float64 zeros" in refusal(square, tw.spec((8, 8), tw.float64))
