"""Making, rearranging, reducing and multiplying tiles."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw


@tw.kernel
def transform(x, out, SHAPE: tw.Const, FUNCTION: tw.Const):
    result = FUNCTION(tw.load(x, (0,) * len(SHAPE), SHAPE), tw)
    tw.store(out, (0,) * out.ndim, result)


def check(backend, x, function, **tolerance):
    """`function` is given a tile and `tw`, and must do what it does with an array and `np`."""
    expected = np.atleast_1d(function(x, np))
    out = np.zeros([extent + 1 for extent in expected.shape], expected.dtype)
    backend.launch(transform[1], x, out, x.shape, function)
    padded = np.pad(expected, (0, 1))
    np.testing.assert_allclose(out, padded, **tolerance) if tolerance else np.testing.assert_array_equal(out, padded)


REARRANGEMENTS = {
    "transpose": ((12, 40), lambda x, lib: x.T),
    "transpose of rank 3": ((2, 5, 8), lambda x, lib: x.T),
    "reshape": ((12, 40), lambda x, lib: x.reshape(-1, 3, 16)),
    "flatten": ((7, 9), lambda x, lib: x.reshape((63,))),
    "steps": ((16, 32), lambda x, lib: x[1::2, 3:29:5]),
    "reversal": ((6, 16), lambda x, lib: x[::-1, :-3]),
    "one row": ((5, 24), lambda x, lib: x[3] + x[-1]),
    "one element": ((5, 24), lambda x, lib: x[3, 17]),
    "new axes": ((4, 6), lambda x, lib: x[:, None, ..., None] * x[None, :, :, None][..., :1]),
    "outer product": ((13,), lambda x, lib: x[:, None] * x[None, :9]),
    "broadcast across ranks": ((3, 8, 16), lambda x, lib: x + x[0, 0]),
    "concat": ((8, 12), lambda x, lib: lib.concat((x, -x, x[:, :5]), axis=1)),
    "concat of rows": ((3, 32), lambda x, lib: lib.concat([x, x[1:]])),
    "interleave": ((4, 16), lambda x, lib: lib.concat((x[:, :, None], -x[:, :, None]), axis=-1).reshape(4, 32)),
    "stack": ((4, 16), lambda x, lib: lib.stack((x, -x, x * 2), axis=-2)),
    "stack of scalars": ((5,), lambda x, lib: lib.stack([x[4], x[0]])),
    "where": ((9, 33), lambda x, lib: lib.where(lib.arange(9)[:, None] >= lib.arange(33), x, -1)),
    "arange": ((5,), lambda x, lib: lib.arange(20, 5, -3) * x + lib.arange(2, 7)),
    "full": ((2, 3), lambda x, lib: lib.full((4, 2, 3), x[1, 1]) + lib.zeros((3,), x.dtype)),
    "rank 5": ((2, 3, 2, 3, 4), lambda x, lib: x[:, ::2].T),
}


@pytest.mark.sweep
@pytest.mark.parametrize("case", REARRANGEMENTS)
def test_rearrangements(backend, rng, case):
    shape, function = REARRANGEMENTS[case]
    check(backend, rng.integers(-99, 99, shape, np.int32), function)


REDUCTIONS = {
    "rows": ((24, 112), lambda x, lib: lib.sum(x, 1)),
    "columns": ((37, 20), lambda x, lib: lib.sum(x, axis=0, keepdims=True)),
    "everything": ((5, 7, 9), lambda x, lib: lib.sum(x)),
    "two axes": ((4, 6, 8), lambda x, lib: lib.max(x, (0, -1), keepdims=True)),
    "a long vector": ((1000,), lambda x, lib: lib.min(x, 0)),
    "all negative": ((3, 50), lambda x, lib: lib.max(-abs(x) - 1, -1)),
    "centring": ((16, 48), lambda x, lib: x - lib.min(x, 1, keepdims=True)),
    "counting": ((70,), lambda x, lib: lib.sum(x > 0)),
    "any": ((6, 5), lambda x, lib: lib.max(x > 80, 1)),
    "any and all": ((6, 5), lambda x, lib: lib.stack((lib.any(x // 80, 1), (x > -80).all(1)))),
    "the first of the largest": ((9, 300), lambda x, lib: lib.argmax(x // 8, 1)),
    "the first of the smallest": ((40, 6), lambda x, lib: (x // 50).argmin(0, keepdims=True)),
    "a position among all": ((5, 24), lambda x, lib: lib.argmax(x, keepdims=True) + x.argmin()),
    "methods": ((4, 8), lambda x, lib: x.cumsum(1) + x.sum(0) + x.max() - x.min(axis=1, keepdims=True)),
    "scan": ((300,), lambda x, lib: lib.cumsum(x, 0)),
    "scan of rows": ((5, 70), lambda x, lib: lib.cumsum(x, 1)),
    "scan of columns": ((40, 12), lambda x, lib: lib.cumsum(x > 0, 0)),
}


@pytest.mark.sweep
@pytest.mark.parametrize("case", REDUCTIONS)
def test_reductions(backend, rng, case):
    shape, function = REDUCTIONS[case]
    check(backend, rng.integers(-99, 99, shape, np.int8), function)


def test_float_reductions_propagate_nan(backend, rng):
    x = rng.normal(size=(4, 40)).astype(np.float32)
    x[2, 31] = np.nan
    check(backend, x, lambda x, lib: lib.concat([lib.max(x, 1), lib.min(x, 1), lib.sum(x, 1)]), rtol=1e-5)
    check(backend, x, lambda x, lib: lib.stack([x.argmax(1), x.argmin(1)]))


def test_half_precision_sums_are_rounded_once(backend):
    x, out = np.ones(1027, ml_dtypes.bfloat16), np.zeros(1027, ml_dtypes.bfloat16)
    backend.launch(transform[1], x, out, (1027,), lambda x, lib: tw.cumsum(x))
    np.testing.assert_array_equal(out, np.arange(1, 1028).astype(out.dtype))


@tw.kernel
def product(a, b, c, SIZES: tw.Const, TRANSPOSED: tw.Const):
    m, n, k = SIZES
    x = tw.load(a, (0, 0), (m, k))
    y = tw.load(b, (0, 0), (n, k)).T if TRANSPOSED else tw.load(b, (0, 0), (k, n))
    precision = "tf32" if a.dtype == tw.float32 else None
    tw.store(c, (0, 0), tw.dot(x, y, tw.load(c, (0, 0), (m, n)), precision=precision))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "sizes", "transposed"),
    [
        (np.float16, (64, 112, 32), True),
        (np.float16, (16, 8, 16), False),
        (ml_dtypes.bfloat16, (128, 144, 48), False),
        (np.float32, (64, 24, 16), True),
        (np.int8, (64, 32, 64), True),
        (np.int8, (48, 16, 32), False),
        (ml_dtypes.float8_e4m3fn, (64, 192, 64), True),
        (ml_dtypes.float8_e5m2, (32, 16, 32), False),
        (ml_dtypes.bfloat16, (4, 64, 128), True),
        (np.float16, (60, 21, 40), False),
        (np.int8, (3, 5, 7), True),
    ],
)
def test_dot(backend, rng, dtype, sizes, transposed):
    m, n, k = sizes
    a, b = rng.integers(-4, 5, (m - 1, k)), rng.integers(-4, 5, (k, n - 3))
    c = rng.integers(-99, 99, (m - 1, n - 3)).astype(np.int32 if dtype == np.int8 else np.float32)
    expected = a @ b + c
    backend.launch(product[1], a.astype(dtype), (b.T.copy() if transposed else b).astype(dtype), c, sizes, transposed)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_a_product_of_any_size_reads_nothing_beyond_a_shared_view(launch, rng, target):
    @tw.kernel
    def corner(x, out):
        buffer = tw.shared((128, 64), x.dtype)
        tw.copy(x, (0, 0), buffer)
        tw.store(out, (0, 0), tw.dot(buffer[:125, :40], tw.load(x, (0, 0), (20, 40)).T, 1))

    x, out = rng.integers(-4, 5, (128, 64)).astype(np.float16), np.zeros((128, 32), np.float32)
    x[:, 40:] = np.nan
    launch(target, corner, 1, x, out)
    np.testing.assert_array_equal(out, np.pad(x[:125, :40] @ x[:20, :40].T + 1, ((0, 3), (0, 12))))


def test_padding_and_unit_axes_cost_a_product_no_trip_through_shared_memory(launch, rng):
    @tw.kernel
    def scores(q, pages, out):
        query = tw.load(q, (0, 0), (4, 64))
        for page in range(3):
            keys = tw.load(pages, (page, 0, 1, 0), (1, 32, 1, 64)).reshape(32, 64)
            tw.store(out, (0, page, 0), tw.dot(query, keys.T)[:, None])

    q, pages = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((4, 64), (2, 30, 2, 64)))
    out = np.ones((4, 3, 32), np.float32)
    explanation = launch("sm_90a", scores, 1, q, pages, out).explain()
    np.testing.assert_array_equal(out, np.pad(np.einsum("gd,pnd->gpn", q, pages[:, :, 1]), ((0, 0), (0, 1), (0, 2))))
    assert "scratch" not in explanation and "a copy writes 'pages'" in explanation


def test_a_product_feeds_a_scale_a_reduction_and_another_product(backend, rng):
    @tw.kernel
    def chain(a, out):
        x = tw.load(a, (0, 0), (64, 32))
        acc = 0.0
        for scale in range(1, 3):
            acc += (x @ x.T) * scale
        centred = acc - tw.max(acc, 1, keepdims=True)
        tw.store(out, (0, 0), tw.dot(centred.to(tw.float16), x, 1.0))

    a, out = rng.integers(-2, 3, (64, 32)), np.zeros((64, 32), np.float32)
    backend.launch(chain[1], a.astype(np.float16), out)
    scores = 3 * a @ a.T
    np.testing.assert_array_equal(out, (scores - scores.max(1, keepdims=True)) @ a + 1)


def test_a_reduction_over_three_warps_stays_inside_its_buffer(backend, rng):
    @tw.kernel(warps=3)
    def least(x, out):
        tw.store(out, (0,), tw.min(tw.load(x, (0,), (96,))))

    backend.launch(least[1], x := rng.random(96, np.float32), out := np.zeros(1, np.float32))
    assert out[0] == x.min()


@pytest.mark.parametrize(("target", "m", "n"), [("sm_90a", 256, 192), ("sm_100a", 192, 192)])
def test_the_largest_accumulators_assemble_without_spills(target, m, n):
    @tw.kernel(target=target)
    def large(a, c):
        acc = tw.zeros((m, n))
        for k in tw.range(0, a.shape[1], 16, stages=2):
            acc = tw.dot(tw.load(a, (0, k), (m, 16)), tw.load(a, (m, k), (n, 16)).T, acc)
        tw.store(c, (0, 0), acc)

    assert not large.compile(tw.spec((512, 64), tw.float16), tw.spec((m, n), tw.float32)).spill_bytes


def test_a_long_scan_exchanges_only_the_totals_of_its_warps(launch, rng):
    @tw.kernel
    def scan(x, out):
        tw.store(out, (0,), tw.cumsum(tw.load(x, (0,), (4096,)), dtype=tw.int32))

    x, out = rng.integers(-9, 10, 4000, np.int32), np.zeros(4000, np.int32)
    assert launch("sm_80", scan, 1, x, out).shared_bytes == 16
    np.testing.assert_array_equal(out, x.cumsum())


def test_a_scaled_product_where_the_matrix_unit_cannot_scale(launch, rng):
    @tw.kernel
    def scaled(a, a_scales, b, b_scales, c):
        lhs, rhs = (tw.load(t, (0, 0), (64, 64)).to(tw.float8_e4m3fn) for t in (a, b))
        tw.store(
            c, (0, 0), tw.dot_scaled(lhs, tw.load(a_scales, (0, 0), (64, 2)), rhs, tw.load(b_scales, (0, 0), (2, 64)))
        )

    a, b = rng.integers(-3, 4, (2, 64, 64)).astype(np.float32)
    a_scales, b_scales = rng.integers(125, 130, (64, 2), np.uint8), rng.integers(125, 130, (2, 64), np.uint8)
    launch("sm_90a", scaled, 1, a, a_scales, b, b_scales, c := np.zeros((64, 64), np.float32))
    np.testing.assert_array_equal(
        c, a * 2 ** (a_scales - 127.0).repeat(32, 1) @ (b * 2 ** (b_scales - 127.0).repeat(32, 0))
    )
