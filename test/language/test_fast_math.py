"""Approximations move no 16-bit result by more than a unit in the last place, and division stays correctly rounded.

The simulator rounds the approximate instructions correctly, so it checks the formulas. Only a GPU checks the rest.
"""

import math

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
BLOCK = 4096
EDGES = [0, 1e-45, 1e-40, 2.0**-126, 1e-35, 1e-30, 1 / 3, 1, 2 - 2.0**-23, 7, 1e30, 2.0**126, 2e38, 3.4e38, math.inf]
erf = np.vectorize(math.erf)


@tw.kernel(warps=8)
def apply_each(x, out, FUNCTIONS: tw.Const):
    start = tw.block_id(0) * BLOCK
    for row, function in enumerate(FUNCTIONS):
        values = tw.load(x, (start,), (BLOCK,)).to(tw.float32)
        tw.store(out, (row, start), function(values).to(out.dtype))


def applied(backend, x, functions, dtype):
    out = np.zeros((len(functions), len(x)), dtype)
    backend.launch(apply_each[tw.cdiv(len(x), BLOCK)], x, out, tuple(functions))
    return out


def ulps_apart(found, expected):
    """Zero where both are NaN, and vast where one is."""

    def rank(x):
        bits = x.view(f"int{8 * x.itemsize}").astype(np.int64)
        return np.where(np.isnan(x), 1 << 40, np.where(bits < 0, -(bits + (1 << 8 * x.itemsize - 1)) - 1, bits))

    return np.abs(rank(found) - rank(expected))


def exp32(x):
    """Overflows where float32 does."""
    return np.exp(x).astype(np.float32).astype(np.float64)


APPROXIMATED = {
    (lambda x: tw.exp(x)): np.exp,
    (lambda x: tw.exp(x) * 2.0**100): lambda x: exp32(x) * 2.0**100,
    (lambda x: tw.sigmoid(x)): lambda x: 1 / (1 + exp32(-x)),
    (lambda x: x * tw.sigmoid(x)): lambda x: x * (1 / (1 + exp32(-x))),
    (lambda x: x / (1 + tw.exp(-x))): lambda x: x / (1 + exp32(-x)),
    (lambda x: tw.tanh(x)): np.tanh,
    (lambda x: tw.sqrt(x)): np.sqrt,
    (lambda x: 3 / x): lambda x: 3 / x,
    (lambda x: x / 7): lambda x: x / 7,
    (lambda x: x / (tw.sqrt(abs(x)) + 0.125)): lambda x: x / (np.sqrt(abs(x)) + 0.125),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", HALVES)
def test_every_16_bit_input_gives_a_result_within_an_ulp(backend, name):
    x = np.arange(1 << 16, dtype=np.uint16).view(HALVES[name])
    results = applied(backend, x, APPROXIMATED, x.dtype)
    with np.errstate(all="ignore"):
        for row, (found, reference) in enumerate(zip(results, APPROXIMATED.values(), strict=True)):
            wide = x.astype(np.float64)
            apart = ulps_apart(found, reference(wide).astype(np.float32).astype(x.dtype))
            if row == 1:  # a subnormal float32 of a few bits is itself only good to 2 ulp
                apart[(wide > -104) & (wide < -94)] = 0
            assert apart.max() <= 1, (row, x[apart.argmax()], found[apart.argmax()])


def test_one_plus_tanh_or_erf_is_as_close_as_float32_would_be(backend):
    x = np.concatenate([np.linspace(-12, 12, 2 * BLOCK - 31), EDGES, np.negative(EDGES), [math.nan]]).astype(np.float32)
    functions = (lambda x: 1 + tw.tanh(x)), (lambda x: tw.erf(x) + 1), (lambda x: 0.5 + 0.5 * tw.tanh(x))
    results, wide = applied(backend, x, functions, np.float32), x.astype(np.float64)
    for found, expected in zip(results, (1 + np.tanh(wide), 1 + erf(wide), 0.5 + 0.5 * np.tanh(wide)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=2**-21)
        np.testing.assert_allclose(found[x < -2], expected[x < -2], rtol=0, atol=2**-24)


def test_fast_functions_keep_to_their_stated_errors(backend):
    x = np.linspace(0.5, 3, BLOCK, dtype=np.float32)
    stated = {  # the reference, and the relative and absolute errors
        (lambda x: tw.sqrt(x, fast=True)): (np.sqrt, 2**-22, 0),
        (lambda x: tw.exp(x * 16, fast=True)): (lambda x: np.exp(x * 16), 2**-16, 0),
        (lambda x: tw.sigmoid(-x, fast=True)): (lambda x: 1 / (1 + np.exp(x)), 2**-16, 0),
        (lambda x: tw.tanh(x, fast=True)): (np.tanh, 2**-10.9, 0),
        (lambda x: tw.log(x, fast=True)): (np.log, 0, 2**-21),
        (lambda x: tw.sin(x, fast=True)): (np.sin, 0, 2**-20),
        (lambda x: tw.cos(x, fast=True)): (np.cos, 0, 2**-20),
    }
    for found, (reference, rtol, atol) in zip(applied(backend, x, stated, np.float32), stated.values(), strict=True):
        np.testing.assert_allclose(found, reference(x.astype(np.float64)), rtol=rtol, atol=atol)


@tw.kernel(warps=4)
def divide_by_each(x, divisors, out, WIDTH: tw.Const):
    row, start = tw.block_id(1), tw.block_id(0) * WIDTH
    tw.store(out, (row, start), tw.load(x, (start,), (WIDTH,)) / divisors[row])


def check_quotients(backend, x, divisors):
    for width in 1024, 1408:  # the fallback is unrolled, or a loop
        out = np.zeros((len(divisors), len(x)), x.dtype)
        backend.launch(divide_by_each[tw.cdiv(len(x), width), len(divisors)], x, divisors, out, width)
        with np.errstate(all="ignore"):
            assert not ulps_apart(out, x / divisors[:, None]).any()


def test_a_common_divisor_gives_correctly_rounded_quotients(backend, rng):
    edges = np.array([*EDGES, *np.negative(EDGES), math.nan, 3], np.float32)
    # A thread falls back for all its elements or none, so each edge fills whole threads.
    x = np.concatenate(
        [np.tile(np.repeat(edges, 16), 2), rng.standard_normal(1024), np.exp2(rng.uniform(-149, 127, 1024))]
    )
    check_quotients(backend, x.astype(np.float32), np.concatenate([edges, rng.standard_normal(16, np.float32)]))
    for edge in edges[-8:]:  # alone, with no other to send its thread to the fallback
        check_quotients(backend, np.full(1024, edge), edges)


def test_a_subnormal_quotient_that_is_a_tie_goes_to_the_even_side(backend):
    for odd in 3, 7, 49, 8191:
        check_quotients(backend, np.float32(np.arange(1, 2048, 2) * odd * 2.0**-140), np.float32([odd * 2**10]))


def test_reciprocals_are_correctly_rounded(backend, rng):
    x = np.concatenate([np.tile(np.repeat([*EDGES, math.nan], 64), 2), rng.standard_normal(2048)]).astype(np.float32)
    with np.errstate(all="ignore"):
        assert not ulps_apart(applied(backend, x, [lambda x: 1 / x], np.float32)[0], 1 / x).any()


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
def test_every_significand_divides_correctly(backend, rng):
    x = (np.arange(1 << 23, dtype=np.uint32) + np.float32(1).view(np.uint32)).view(np.float32)
    assert not ulps_apart(applied(backend, x, [lambda x: 1 / x], np.float32)[0], 1 / x).any()
    check_quotients(backend, x, np.concatenate([x[-2:], x[1:2], rng.choice(x, 5)]))


@pytest.mark.parametrize(
    ("function", "dtype", "is_approximate"),
    [
        (lambda x: tw.tanh(x) * x, tw.bfloat16, True),
        (lambda x: tw.tanh(x), tw.float16, False),
        (lambda x: tw.tanh(x), tw.float32, False),
        (lambda x: tw.tanh(x), tw.float8_e4m3fn, False),
        (lambda x: tw.tanh(x) - x, tw.bfloat16, False),
        (lambda x: tw.tanh(x).to(tw.bfloat16) * 3, tw.bfloat16, False),
        (lambda x: tw.tanh(x, fast=False), tw.bfloat16, False),
        (lambda x: tw.tanh(x, fast=True) - x, tw.float32, True),
    ],
)
def test_only_an_error_that_rounding_hides_is_made_unasked(function, dtype, is_approximate):
    built = apply_each.options(target="sm_90a").compile(
        tw.spec((BLOCK,), tw.float32), tw.spec((1, BLOCK), dtype), (function,)
    )
    assert ("tanh.approx" in built.ptx) == is_approximate


def test_fast_is_a_constant(refusal):
    @tw.kernel
    def choose(x):
        x[0] = tw.exp(x[0], fast=x[1] > 0)  # here

    assert refusal(choose, tw.spec((2,), tw.float32)).startswith("fast must be a constant")


def test_masks_compare_int64_by_value(backend):
    @tw.kernel(warps=1)
    def masks(limits, out):
        row = tw.block_id(0)
        indices = row * (1 << 30) - 100 + tw.arange(256)
        for which, mask in enumerate((indices < limits[row], limits[row] <= indices, indices == limits[row])):
            tw.store(out, (which, row, 0), mask)

    limits = np.array([-7, (1 << 30) + 9, 5, -(1 << 63), (1 << 63) - 1, (5 << 30) + (1 << 32)])
    backend.launch(masks[len(limits)], limits, out := np.zeros((3, len(limits), 256), bool))
    indices, limits = (np.arange(len(limits))[:, None] << 30) - 100 + np.arange(256), limits[:, None]
    np.testing.assert_array_equal(out, [indices < limits, limits <= indices, indices == limits])
