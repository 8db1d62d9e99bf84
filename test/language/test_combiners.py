"""Reductions and scans with the author's own function."""

import itertools
import operator

import numpy as np
import pytest

import tilewright as tw


def then(a, b, c, d):
    """Composes the maps x -> a x + b and x -> c x + d, which depends on their order."""
    return a * c, b * c + d


@tw.kernel
def recurrence(a, b, scanned, total, SHAPE: tw.Const, AXIS: tw.Const, REVERSE: tw.Const):
    maps = tw.load(a, (0, 0), SHAPE), tw.load(b, (0, 0), SHAPE)
    tw.store(scanned, (0, 0), tw.associative_scan(maps, AXIS, then, REVERSE)[1])
    tw.store(total, (0, 0), tw.reduce(maps, AXIS, then, keepdims=True)[1])


def composed(a, b, axis):
    steps = zip(np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0), strict=True)
    return np.stack([b for _, b in itertools.accumulate(steps, lambda x, y: then(*x, *y))], axis)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("shape", "axis", "warps", "reverse"),
    [((1, 1024), 1, 4, False), ((1, 300), 1, 3, True), ((5, 7), 1, 2, True), ((13, 40), 0, 4, False)],
)
def test_a_function_that_is_not_commutative_keeps_its_order(backend, rng, shape, axis, warps, reverse):
    a, b = rng.integers(0, 1 << 32, (2, *shape), dtype=np.uint32) | np.uint32(1)
    scanned, total = np.zeros_like(a), np.zeros_like(a.take([0], axis))
    backend.launch(recurrence.options(warps=warps)[1], a, b, scanned, total, SHAPE=shape, AXIS=axis, REVERSE=reverse)
    flipped = (lambda x: np.flip(x, axis)) if reverse else (lambda x: x)
    np.testing.assert_array_equal(scanned, flipped(composed(flipped(a), flipped(b), axis)))
    np.testing.assert_array_equal(total, composed(a, b, axis).take([-1], axis))


def welford(n, mean, m2, other_n, other_mean, other_m2):
    count, delta = n + other_n, other_mean - mean
    share = other_n / count
    return count, mean + delta * share, m2 + other_m2 + delta * delta * n * share


def test_tiles_of_mixed_types_give_scalars(backend, rng):
    @tw.kernel
    def moments(x, out):
        row = tw.load(x, (0,), (200,))
        _, out[0], out[1] = tw.reduce((tw.full((), 1, tw.int32), row, 0.0), 0, welford, commutative=True)

    x, out = rng.normal(100, 1, 200).astype(np.float32), np.zeros(2, np.float32)
    backend.launch(moments[1], x, out)
    np.testing.assert_allclose(out, [x.mean(), 200 * x.astype(np.float64).var()], rtol=1e-4)


def test_a_combiner_may_branch_and_use_the_scalars_around_it(backend, rng):
    @tw.kernel
    def clipped_sums(x, limits, out, products):
        for row in range(len(x)):

            def saturating(a, b):
                if a + b > limits[row]:  # noqa: B023
                    return limits[row]  # noqa: B023
                return a + b

            tile = tw.load(x, (row, 0), (24,))
            tw.store(out, (row, 0), tw.associative_scan(tile, 0, saturating))
            products[row] = tw.reduce(tile.reshape(4, 6), None, operator.xor) + tw.reduce(tile, 0, max)

    x, limits = rng.integers(0, 9, (2, 24)), np.array([30, 70])
    out, products = np.zeros_like(x), np.zeros(2, np.int64)
    backend.launch(clipped_sums[1], x, limits, out, products)
    np.testing.assert_array_equal(out, np.minimum(x.cumsum(1), limits[:, None]))
    np.testing.assert_array_equal(products, np.bitwise_xor.reduce(x, 1) + x.max(1))


def test_running_products_and_sums_in_reverse(backend, rng):
    @tw.kernel
    def running(x, out):
        tile = tw.load(x, (0,), (12,))
        tw.store(out, (0, 0), tw.cumprod(tile))
        tw.store(out, (1, 0), tw.cumsum(tile, reverse=True))
        tw.store(out, (2, 0), tw.flip(tile))

    x, out = rng.integers(1, 5, 12), np.zeros((3, 12), np.int64)
    backend.launch(running[1], x, out)
    np.testing.assert_array_equal(out, [x.cumprod(), x[::-1].cumsum()[::-1], x[::-1]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (3, "must be a function"),
        (lambda a: a, "the arguments do not fit"),
        (lambda a, b: (a, b), "a value for each tile | it returns 2, for 1"),
        (lambda a, b: a < b, "convert the result with .to(tw.float32)"),
        (lambda a, b: a + tw.zeros(4), "pass each tile that it needs as an input"),
        (lambda a, b: None, "what a combiner returns"),
    ],
)
def test_a_bad_combiner_is_refused(refusal, function, message):
    @tw.kernel
    def faulty(x):
        x[0] = tw.reduce(tw.load(x, (0,), (8,)), 0, function)  # here

    assert message in refusal(faulty, np.zeros(8, np.float32))


def test_a_combiner_cannot_reach_memory(refusal):
    @tw.kernel
    def faulty(x):
        def looking_up(a, b):
            return x[a + b]  # here

        x[0] = tw.reduce(tw.load(x, (0,), (8,)), 0, looking_up)

    assert "a combiner may only compute on scalars" in refusal(faulty, np.zeros(8, np.int64))


def test_an_online_softmax_of_a_product_in_a_loop(backend, rng):
    def merged(peak, total, other_peak, other_total):
        both = tw.maximum(peak, other_peak)
        return both, total * tw.exp(peak - both) + other_total * tw.exp(other_peak - both)

    @tw.kernel
    def log_sum_exp(q, k, out):
        state = tw.full(64, -1e30), tw.zeros(64)
        for first in range(0, len(k), 32):
            scores = tw.dot(tw.load(q, (0, 0), (64, 32)), tw.load(k, (first, 0), (32, 32)).T)
            state = merged(*state, *tw.reduce((scores, 1.0), 1, merged))
        tw.store(out, (0,), state[0] + tw.log(state[1]))

    (q, k), out = rng.standard_normal((2, 64, 32)).astype(np.float16), np.zeros(64, np.float32)
    backend.launch(log_sum_exp[1], q, k, out)
    np.testing.assert_allclose(out, np.logaddexp.reduce(q.astype(float) @ k.T.astype(float), 1), rtol=1e-5)


def test_several_scalar_results_reach_a_role_and_survive_as_stored_ir(backend):
    @tw.kernel
    def ends(x, out):
        tile = tw.load(x, (0,), (300,))
        first, last = tw.reduce((tile, tile), 0, lambda a, _, __, d: (a, d))
        with tw.role(warps=1):
            out[0], out[1] = first, last
        with tw.role(warps=4):
            tw.store(x, (0,), tw.zeros(300, x.dtype))

    x, out = np.arange(5, 305), np.zeros(2, np.int64)
    built = tw.compile_ir(ends.options(target="sm_80").compile(x, out).ir("tile"), target="sm_80")
    backend.launch(built[1], x, out)
    assert out.tolist() == [5, 304]
