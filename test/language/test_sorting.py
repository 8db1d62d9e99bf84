"""Sorting, selecting and counting, against torch's stable sort."""

import numpy as np
import pytest
import torch

import tilewright as tw


def awkward(rng, shape, dtype):
    """Many ties, and the ends of the type."""
    x = rng.integers(-9, 9, shape).astype(dtype)
    if x.dtype.kind == "f":
        ends = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        ends = [False, True] if dtype is bool else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(ends, dtype), shape), x)


@tw.kernel
def sort(x, values, order, SHAPE: tw.Const, AXIS: tw.Const, DESCENDING: tw.Const):
    tile = tw.load(x, (0, 0), SHAPE)
    tw.store(values, (0, 0), tw.sort(tile, AXIS, DESCENDING))
    tw.store(order, (0, 0), tw.argsort(tile, AXIS, DESCENDING))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("shape", "axis", "warps", "dtype", "descending"),
    [
        ((1, 256), 1, 4, np.float32, False),
        ((1, 100), 1, 3, np.float16, True),
        ((6, 32), 0, 4, np.int8, False),
        ((3, 10), 1, 2, np.int64, True),
    ],
)
def test_sort_and_argsort(backend, rng, shape, axis, warps, dtype, descending):
    x = awkward(rng, shape, dtype)
    values, order = np.zeros_like(x), np.zeros(shape, np.int64)
    backend.launch(sort.options(warps=warps)[1], x, values, order, SHAPE=shape, AXIS=axis, DESCENDING=descending)
    expected = torch.sort(torch.from_numpy(x), dim=axis, descending=descending, stable=True)
    np.testing.assert_array_equal(values, expected.values)
    np.testing.assert_array_equal(order, expected.indices)


@tw.kernel
def topk(x, values, order, first, SHAPE: tw.Const, K: tw.Const, LARGEST: tw.Const):
    tile = tw.load(x, (0, 0), SHAPE)
    best, places = tw.topk(tile, K, largest=LARGEST)
    tw.store(values, (0, 0), best)
    tw.store(order, (0, 0), places)
    tw.store(first, (0,), (tw.argmax if LARGEST else tw.argmin)(tile, 1))


@pytest.mark.parametrize(
    ("shape", "k", "dtype", "largest"),
    [((1, 512), 5, np.float32, True), ((4, 20), 20, np.float16, False), ((1, 150), 1, np.int64, True)],
)
def test_topk_and_argmax(backend, rng, shape, k, dtype, largest):
    x = awkward(rng, shape, dtype)
    values, order = np.zeros((shape[0], k), dtype), np.zeros((shape[0], k), np.int64)
    first = np.zeros(shape[0], np.int64)
    backend.launch(topk[1], x, values, order, first, SHAPE=shape, K=k, LARGEST=largest)
    expected = torch.sort(torch.from_numpy(x), descending=largest, stable=True).indices[:, :k].numpy()
    np.testing.assert_array_equal(order, expected)
    chosen = np.take_along_axis(x, expected, 1)
    np.testing.assert_array_equal(values, chosen)
    np.testing.assert_array_equal(np.signbit(values)[chosen == 0], np.signbit(chosen)[chosen == 0])
    np.testing.assert_array_equal(first, x.argmax(1) if largest else x.argmin(1))


def test_a_histogram_ignores_what_is_masked_or_out_of_range(backend, rng):
    @tw.kernel
    def count(x, out):
        total = tw.zeros(10, tw.int32)
        for row in range(0, len(x), 3):
            tile = tw.load(x, (row, 0), (3, 20), fill=-1)
            total += tw.histogram(tile, 10, mask=tile != 4)
        tw.store(out, (0,), total)

    x, out = rng.integers(-2, 13, (7, 20), dtype=np.int8), np.zeros(10, np.int32)
    backend.launch(count[1], x, out)
    np.testing.assert_array_equal(out, [np.sum(x == n) * (n != 4) for n in range(10)])


def test_classifying_floats(backend, rng):
    @tw.kernel
    def classify(x, out):
        for row, test in enumerate((tw.isnan, tw.isinf, tw.isfinite, tw.signbit)):
            tw.store(out, (row, 0), test(tw.load(x, (0,), (64,))))

    x, out = awkward(rng, 64, np.float16), np.zeros((4, 64), bool)
    backend.launch(classify[1], x, out)
    np.testing.assert_array_equal(out, [np.isnan(x), np.isinf(x), np.isfinite(x), np.signbit(x)])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("k", "k is out of range | it is 9 | choose from 1 to 8"),
        ("run-time k", "k must be known at compile time"),
        ("tensor", "tw.sort takes a tile"),
        ("floats", "tw.histogram counts integers"),
        ("flip", "tw.flip needs an axis"),
    ],
)
def test_misuse(refusal, use, message):
    @tw.kernel
    def faulty(x, USE: tw.Const):
        tile = tw.load(x, (0,), (8,))
        if USE == "tensor":
            tw.sort(x)  # here
        if USE == "floats":
            tw.histogram(tile, 4)  # here
        if USE == "flip":
            tw.flip(tile.reshape(2, 4))  # here
        tw.topk(tile, 9 if USE == "k" else len(x))  # here

    assert message in refusal(faulty, np.zeros(8, np.float32), USE=use)
