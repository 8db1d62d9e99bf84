import ml_dtypes
import numpy as np
import pytest

import tilewright as tw


@tw.kernel(warps=8)
def scaled_steps(a, b, row_scales, step_scales, c, M: tw.Const, N: tw.Const):
    acc = tw.zeros((M, N), tw.float32)
    for k in tw.range(len(step_scales), stages=2):
        x, y = tw.load(a, (0, k * 128), (M, 128)), tw.load(b, (0, k * 128), (N, 128))
        acc += tw.dot(x, y.T) * (tw.load(row_scales, (0, k), (M, 1)) * tw.load(step_scales, (k,)))
    tw.store(c, (0, 0), acc)


@pytest.mark.sweep
@pytest.mark.parametrize(("m", "n"), [(256, 128), (128, 256)])
def test_a_tile_that_does_not_fit_twice_is_right_and_does_not_spill(backend, rng, m, n):
    a, b = (rng.integers(-2, 3, (rows, 384)).astype(ml_dtypes.float8_e4m3fn) for rows in (m, n))
    row_scales, step_scales = rng.integers(1, 5, (3, m)).astype(np.float32).T, np.float32([1, -2, 3])
    c = np.full((m, n), np.nan, np.float32)
    backend.launch(scaled_steps[1], a, b, row_scales, step_scales, c, m, n)
    scaled = a.astype(np.float64) * (row_scales * step_scales).repeat(128, 1)
    np.testing.assert_array_equal(c, scaled @ b.astype(np.float64).T)
    built = scaled_steps.options(target="sm_90a").compile(a, b, row_scales, step_scales, c, m, n)
    assert built.spill_bytes == 0
    assert "step_scales" in built.explain().partition("rings:")[0]  # the scalar comes through the ring
