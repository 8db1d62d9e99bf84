import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@tw.kernel
def mxfp8(a, a_scales, b, b_scales, c, M: tw.Const, N: tw.Const, K: tw.Const):
    acc = tw.zeros((M, N), tw.float32)
    for k in tw.range(tw.cdiv(a.shape[1], K), stages=2):
        x, y = tw.load(a, (0, k * K), (M, K)), tw.load(b, (0, k * K), (N, K))
        by_row, by_column = (
            tw.load(a_scales, (0, k * K // 32), (M, K // 32)),
            tw.load(b_scales, (0, k * K // 32), (N, K // 32)),
        )
        acc = tw.dot_scaled(x, by_row, y.T, by_column.T, acc)
    tw.store(c, (0, 0), acc)


def problem(rng, m, n, k):
    """Small integers and exponents, so that every sum is exact."""
    a, b = rng.integers(-3, 4, (m, k)).astype(E4M3), rng.integers(-3, 4, (n, k)).astype(E5M2)
    a_scales, b_scales = (rng.integers(125, 130, (rows, k // 32)).astype(np.uint8) for rows in (m, n))
    return a, a_scales, b, b_scales, np.full((m, n), -1, np.float32)


def product(a, a_scales, b, b_scales):
    def scaled(x, exponents):
        return x.astype(np.float64) * exponents.view(ml_dtypes.float8_e8m0fnu).astype(np.float64).repeat(32, 1)

    return scaled(a, a_scales) @ scaled(b, b_scales).T


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "tile", "in_hardware"),
    [
        ("sm_100a", (128, 64, 128), True),
        ("sm_100a", (256, 32, 256), True),
        ("sm_100a", (64, 32, 64), False),
        ("sm_89", (64, 32, 64), False),
        ("sm_120a", (32, 24, 32), False),
    ],
)
def test_every_target_gives_the_same(rng, target, tile, in_hardware):
    *operands, c = problem(rng, tile[0] - 3, tile[1], 288)
    with tw.simulate(target=target) as simulation:
        mxfp8[1](*operands, c, *tile)
        assert ("block_scale" in mxfp8.compile(*operands, c, *tile).ptx) == in_hardware
    np.testing.assert_array_equal(c, product(*operands))
    assert not simulation.reports[0].warnings


def with_extreme_scales(rng):
    a, a_scales, b, b_scales, c = problem(rng, 128, 64, 128)
    a_scales[:], b_scales[:] = 0, 254  # a subnormal, and the largest
    a_scales[5, 2] = 255
    expected = product(a, a_scales, b, b_scales)
    assert np.isnan(expected).sum() == 64
    return (a, a_scales, b, b_scales, c, 128, 64, 128), expected


def test_the_ends_of_the_range(backend, rng):
    arguments, expected = with_extreme_scales(rng)
    backend.launch(mxfp8[1], *arguments)
    np.testing.assert_array_equal(arguments[4], expected)


def test_the_ends_of_the_range_in_hardware(rng):
    arguments, expected = with_extreme_scales(rng)
    with tw.simulate(target="sm_100a"):
        mxfp8[1](*arguments)
    np.testing.assert_array_equal(arguments[4], expected)


def test_scales_of_another_type_are_refused(refusal):
    @tw.kernel
    def faulty(a, scales, c):
        x, s = tw.load(a, (0, 0), (64, 64)), tw.load(scales, (0, 0), (64, 2))
        tw.store(c, (0, 0), tw.dot_scaled(x, s, x.T, s.T))  # here

    a, floats = tw.spec((64, 64), tw.float8_e4m3fn), tw.spec((64, 64), tw.float32)
    assert "pass a 64 x 2 uint8 tile" in refusal(faulty, a, floats, floats)
