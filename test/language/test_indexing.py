"""Masks, element-wise gathers, run-time indices into tiles, and views with strides of their own."""

import numpy as np
import pytest

import tilewright as tw

MATRIX = tw.spec((8, 16), tw.float32)


def numbered(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)


def masks(rows, columns, n):
    """One of each form that a mask is lowered to."""
    return [
        (rows[:, None] + 1 < n) & (columns <= n),
        (rows % 3 == 0)[:, None],
        (rows[:, None] + columns) % 2 == 0,
        n > 100,
    ]


def test_masks_on_loads_stores_and_atomics(backend):
    @tw.kernel(warps=1)
    def masked(x, n, loaded, stored, added):
        for k, mask in enumerate(masks(tw.arange(6), 2 + tw.arange(8), n)):
            tw.store(loaded, (k, 0, 0), tw.load(x, (1, 2), (6, 8), mask=mask, fill=-1))
            tw.store(stored, (k, 0, 0), tw.full((6, 8), 7.0), mask=mask)
            tw.atomic_add(added, (k, 0, 0), tw.full((6, 8), 7.0), mask=mask)

    x, (loaded, stored, added) = numbered(8, 8), np.ones((3, 4, 6, 8), np.float32)
    backend.launch(masked[1], x, 5, loaded, stored, added)
    wanted = np.stack([np.broadcast_to(mask, (6, 8)) for mask in masks(np.arange(6), 2 + np.arange(8), 5)])
    np.testing.assert_array_equal(loaded, np.where(wanted, np.pad(x, (0, 2), constant_values=-1)[1:7, 2:], -1))
    np.testing.assert_array_equal(stored, np.where(wanted, 7, 1))
    np.testing.assert_array_equal(added, np.where(wanted, 8, 1))


def test_a_bound_as_a_mask_keeps_its_vectors_and_a_hint_reaches_the_load(backend):
    @tw.kernel(warps=1)
    def head(x, n, out):
        start = tw.block_id(0) * 128
        mask = start + tw.arange(128) < n
        tw.store(out, (start,), tw.load(x, (start,), mask=mask, evict="first"), mask=mask)

    x, out = numbered(256), np.zeros(256, np.float32)
    backend.launch(head[2], x, 131, out)
    np.testing.assert_array_equal(out, np.where(np.arange(256) < 131, x, 0))
    ptx = head.options(target="sm_80").compile(x, 131, out).ptx
    assert "ld.global.L2::cache_hint.v4" in ptx and "st.global.v4" in ptx and "L2::evict_first" in ptx


def test_elementwise_gathers_and_scatters(backend, rng):
    @tw.kernel(warps=2)
    def move(x, index, pairs, grid, rows, scattered, counts):
        i, j = tw.load(index, (0, 0, 0), (3, 5)), tw.load(index, (1, 0, 0), (3, 5))
        tw.store(pairs, (0,), x[i[0], j[0]])
        tw.store(grid, (0, 0), tw.load(x, (i, j), mask=i != 2, fill=-1))
        tw.store(rows, (0, 0, 0), tw.load(x, (i, 4), (3, 5, 4)))
        scattered[tw.arange(3)[:, None], 4 - tw.arange(5)] = i
        tw.atomic_add(counts, (i, j), 1)

    x, index = numbered(6, 8), rng.integers(0, 6, (2, 3, 5)).astype(np.int32)
    index[1, 2, 4] = 8
    outputs = [np.zeros(shape, np.float32) for shape in (5, (3, 5), (3, 5, 4))]
    scattered, counts, wanted = np.zeros((3, 5), np.int32), np.zeros((6, 8), np.int32), np.zeros((6, 9), np.int32)
    backend.launch(move[1], x, index, *outputs, scattered, counts)
    (i, j), padded = index, np.pad(x, (0, 1), constant_values=-1)
    np.add.at(wanted, (i, j), 1)
    expected = x[i[0], j[0]], np.where(i != 2, padded[i, j], -1), x[i, 4:], i[:, ::-1], wanted[:, :8]
    for actual, each in zip([*outputs, scattered, counts], expected, strict=True):
        np.testing.assert_array_equal(actual, each)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_a_masked_operand_in_a_pipelined_loop(launch, rng, target):
    @tw.kernel
    def product(a, b, out):
        acc = tw.zeros((64, 16))
        for k in range(0, len(b), 16):
            lower = tw.load(a, (0, k), (64, 16), mask=k + tw.arange(16) <= tw.arange(64)[:, None])
            acc = tw.dot(lower, tw.load(b[::-1], (k, 0), (16, 16), evict="last"), acc)
        tw.store(out, (0, 0), acc)

    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((64, 48), (48, 16)))
    launch(target, product, 1, a, b, out := np.zeros((64, 16), np.float32))
    np.testing.assert_array_equal(out, np.tril(a) @ b[::-1])


def keys(i, some):
    return [
        (i, -1, i),
        (slice(None), i),
        (slice(1, None), some),
        (some, slice(None, None, -2), some),
        (0, 1, slice(1, 4)),
    ]


def test_a_tile_is_read_and_updated_as_in_numpy(backend):
    @tw.kernel(warps=1)
    def index(x, i, taken, updated):
        tile = tw.load(x, (0, 0, 0), (3, 4, 5))
        for k, key in enumerate(keys(i, i - 2 * tw.arange(2))):
            tw.store(taken, (k, 0), tile[key].reshape(-1))
            tw.store(updated, (k, 0, 0, 0), tile.at[key].set(-tile[key]))

    x, taken, updated = numbered(3, 4, 5), np.zeros((5, 20), np.float32), np.zeros((5, 3, 4, 5), np.float32)
    backend.launch(index[1], x, 2, taken, updated)
    for k, key in enumerate(keys(2, np.array([2, 0]))):
        wanted = x.copy()
        wanted[key] *= -1
        np.testing.assert_array_equal(taken[k, : x[key].size], x[key].ravel())
        np.testing.assert_array_equal(updated[k], wanted)


def test_gather_along_an_axis_and_indices_out_of_range(backend, rng):
    @tw.kernel(warps=1)
    def pick(x, index, out, edges):
        tile = tw.load(x, (0, 0), (4, 8))
        tw.store(out, (0, 0), tw.gather(tile, tw.load(index, (0, 0), (4, 3)), 1))
        for i in range(-1, 9, 3):
            tw.store(edges, ((i + 1) // 3, 0), tile[0].at[i].set(0) + tile[1, i])

    x, index = numbered(4, 8), rng.integers(0, 8, (4, 3))
    backend.launch(pick[1], x, index, out := np.zeros((4, 3), np.float32), edges := np.zeros((4, 8), np.float32))
    np.testing.assert_array_equal(out, np.take_along_axis(x, index, 1))
    wanted = [np.where(np.arange(8) == i, 0, x[0]) + (x[1, i] if 0 <= i < 8 else 0) for i in (-1, 2, 5, 8)]
    np.testing.assert_array_equal(edges, wanted)


def stepped(x):
    return [x[::2], x[1::3, ::-1], x[5:0:-2, 1:-1:3], x[::-1][::2].T, x.reshape(14, 4)[::-3]]


def test_stepped_views(backend):
    @tw.kernel(warps=1)
    def copy(x, out, buffered, target):
        for k, view in enumerate(stepped(x)):
            tw.store(out, (k, 0, 0), tw.load(view, (0, 0), (8, 8)))
        tw.copy(x, (0, 0), buffer := tw.shared((7, 8), x.dtype))
        tw.store(buffered, (0, 0), tw.load(buffer[::-2, 1::2], (0, 0), (4, 4)))
        tw.store(target[::2], (0,), tw.full((8,), 1.0))

    x, out = numbered(7, 8), np.ones((5, 8, 8), np.float32)
    backend.launch(copy[1], x, out, buffered := np.zeros((4, 4), np.float32), target := np.zeros(5, np.float32))
    np.testing.assert_array_equal(out, [np.pad(view, [(0, 8 - n) for n in view.shape]) for view in stepped(x)])
    np.testing.assert_array_equal(buffered, x[::-2, 1::2])
    np.testing.assert_array_equal(target, [1, 0, 1, 0, 1])


def test_a_tensor_viewed_as_other_types(backend):
    @tw.kernel(warps=1)
    def unpack(cache, scales, out):
        tw.store(cache[:, 16:].view(tw.float32), (0, 0), tw.load(scales, (0, 0), (3, 4)))
        tw.store(out, (0, 0), tw.load(cache, (0, 16), (3, 8)))
        tw.store(out, (0, 8), tw.load(scales.view(tw.uint8), (0, 0), (3, 8)))

    cache, scales, out = np.zeros((3, 24), np.uint8), numbered(3, 2), np.zeros((3, 16), np.uint8)
    backend.launch(unpack[1], cache, scales, out)
    np.testing.assert_array_equal(cache, np.pad(scales.view(np.uint8), ((0, 0), (16, 0))))
    np.testing.assert_array_equal(out, np.tile(scales.view(np.uint8), 2))


def test_batched_dots_of_a_tensor_of_rank_six(backend, rng):
    @tw.kernel
    def products(x, out):
        a, b = tw.load(x, (0, 1, 0, 0, 0, 0), (2, 16, 16)), tw.load(x, (1, 0, 1, 0, 0, 0), (2, 16, 16))
        tw.store(out, (0, 0, 0), tw.dot(a, b, a @ tw.load(x, (1, 1, 1, 1, 0, 0), (16, 16))) + x[1, 1, 1, 1, 1, 1])

    x, out = rng.integers(-3, 4, (2, 2, 2, 2, 16, 16)).astype(np.float16), np.zeros((2, 16, 16), np.float32)
    backend.launch(products[1], x, out)
    np.testing.assert_array_equal(out, x[0, 1, 0] @ (x[1, 0, 1] + x[1, 1, 1, 1]) + x[1, 1, 1, 1, 1, 1])


MISUSES = {
    "a mask must be bool": lambda t, x, i: tw.load(t, (0, 0), (4, 8), mask=i),  # here
    "the mask does not match": lambda t, x, i: tw.store(t, (0, 0), x, mask=i > 0),  # here
    "under a mask": lambda t, x, i: tw.store(t, (0, 0), tw.shared((4, 8), t.dtype), mask=True),  # here
    "must hold integers": lambda t, x, i: x[x > 0],  # here
    "do not broadcast": lambda t, x, i: t[i, tw.arange(3)],  # here
    "do not match the tile": lambda t, x, i: tw.load(t, (0, i[None]), (1, 4, 8)),  # here
    "an index for every other axis": lambda t, x, i: t[i],  # here
    "one axis here": lambda t, x, i: tw.copy(t, (i[None], 0), tw.shared((1, 4), t.dtype)),  # here
    "tw.gather does not match": lambda t, x, i: tw.gather(x, i, 1),  # here
    "does not have the tile's type": lambda t, x, i: x.at[:, 0].set(i),  # here
    "cannot broadcast": lambda t, x, i: x.at[0].set(x),  # here
    "the step of a view": lambda t, x, i: t[:: len(t)],  # here
    "not contiguous": lambda t, x, i: t.T.view(tw.uint8),  # here
    "takes an element type": lambda t, x, i: t.view(-1),  # here
    "no such eviction": lambda t, x, i: tw.load(t, (0, 0), evict="soon"),  # here
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse(refusal, message):
    @tw.kernel
    def faulty(t, misuse: tw.Const):
        misuse(t, tw.load(t, (0, 0), (4, 8)), tw.arange(4))

    assert message in refusal(faulty, MATRIX, MISUSES[message])
