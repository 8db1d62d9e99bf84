"""Only what the author asks for can make a kernel too large: the compiler's own choices give way."""

import numpy as np
import pytest

import tilewright as tw
from tilewright_dialect.targets import TARGETS

HOPPER_BYTES = TARGETS["sm_90a"].shared_bytes


def integers(rng, shape, dtype):
    """Small enough for every sum and product here to be exact."""
    return rng.integers(-4, 5, shape).astype(dtype)


def crowded(free):
    """Takes all of Hopper's shared memory but `free` bytes, until the function that it gives is called."""
    buffer = tw.shared((HOPPER_BYTES - free,), tw.uint8)
    tw.store(buffer, (0,), tw.full((16,), 7, tw.uint8))
    return lambda: tw.load(buffer, (0,)) == 7


@tw.kernel
def loops_in_sequence(x, out, HEIGHTS: tw.Const, free: tw.Const):
    is_intact = crowded(free)
    for part, height in enumerate(HEIGHTS):
        total = tw.zeros((height, 64))
        if part < len(x):
            for row in tw.range(0, x.shape[1], height, stages=2):
                total += tw.load(x, (part, row, 0), (height, 64))
        tw.store(out, (part, 0), tw.sum(total, 0))
    if not is_intact():
        out[0, 0] = -1.0


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("heights", "free", "economy"),
    [
        ((24, 24), 16384, "take turns at one ring"),
        ((24, 16), 16384, "no producer"),
        ((8, 4), 4096 + 16, "use cp.async"),
    ],
    ids=str,
)
def test_pipelined_loops_give_their_shared_memory_back(backend, rng, heights, free, economy):
    x, out = integers(rng, (2, 70, 64), np.float32), np.zeros((2, 64), np.float32)
    built = loops_in_sequence.options(target="sm_90a").compile(x, out, heights, free)
    backend.launch(built[1], x, out)
    np.testing.assert_array_equal(out, x.sum(1))
    assert economy in built.explain()


def test_a_loop_around_a_pipelined_loop_stops_prefetching_if_both_do_not_fit(backend, rng):
    @tw.kernel
    def nested(x, out):
        is_intact, total = crowded(49152), tw.zeros((64, 64))
        for part in tw.range(len(x), stages=2):
            weights = tw.load(x, (part, 0, 0), (64, 64))
            for row in tw.range(0, x.shape[1], 64, stages=2):
                total += weights * tw.load(x, (part, row, 0), (64, 64))
        if is_intact():
            tw.store(out, (0, 0), total)

    x, out = integers(rng, (2, 128, 64), np.float32), np.zeros((64, 64), np.float32)
    backend.launch(nested[1], x, out)
    np.testing.assert_array_equal(out, (x[:, :64] * (x[:, :64] + x[:, 64:])).sum(0))


def test_a_loop_that_does_not_fit_alone_is_still_refused(refusal):
    @tw.kernel
    def deep(x, out):
        total = tw.zeros((64, 64))
        for row in tw.range(0, len(x), 64, stages=16):  # here
            total += tw.load(x, (row, 0), (64, 64))
        tw.store(out, (0, 0), total)

    text = refusal(deep, tw.spec((640, 64), tw.float32), tw.spec((64, 64), tw.float32))
    assert "too much shared memory" in text and "262144 for x" in text


REARRANGEMENTS = {
    "transpose": lambda np_, x: x + x.T,
    "comparison": lambda np_, x: np_.where((x > 0).T, x, -x),
    "reshape": lambda np_, x: x[:, :39].reshape(3, 520) + 1,
    "slice": lambda np_, x: x[37:2:-2, 3:],
    "join": lambda np_, x: np_.concat((x[:13], x.T), 0),
    "scan": lambda np_, x: np_.cumsum(x, 0),
    "sum": lambda np_, x: x - np_.sum(x, 0),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_a_tile_larger_than_the_free_shared_memory_changes_threads_in_pieces(backend, rng, name):
    @tw.kernel
    def rearrange(x, out, change: tw.Const, free: tw.Const):
        is_intact = crowded(free)
        result = change(tw, tw.load(x, (0, 0), (40, 40)))
        if is_intact():
            tw.store(out, (0, 0), result)

    x = rng.choice([-0.0, *range(-9, 9)], (40, 40)).astype(np.float32)
    expected = REARRANGEMENTS[name](np, x)
    out = np.full_like(expected, np.nan, order="C")
    backend.launch(rearrange[1], x, out, REARRANGEMENTS[name], 512 if name in ("scan", "sum") else 2048)
    np.testing.assert_array_equal(out, expected)


@tw.kernel
def one_dot(a, b, out, M: tw.Const, N: tw.Const, K: tw.Const, free: tw.Const):
    is_intact = crowded(free)
    result = tw.dot(tw.load(a, (0, 0), (M, K)), tw.load(b, (0, 0), (K, N)))
    if is_intact():
        tw.store(out, (0, 0), result)


@pytest.mark.sweep
@pytest.mark.parametrize(("m", "n", "k"), [(64, 32, 112), (33, 20, 101)])
def test_operands_larger_than_the_free_shared_memory_go_in_slices(backend, rng, m, n, k):
    a, b, out = integers(rng, (m, k), np.float16), integers(rng, (k, n), np.float16), np.zeros((m, n), np.float32)
    backend.launch(one_dot[1], a, b, out, m, n, k, 8192)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_pipelined_dot_of_single_elements(rng, target):
    @tw.kernel
    def outer_products(a, b, out):
        total = tw.zeros((1, 16))
        for k in tw.range(a.shape[1], stages=3):
            total = tw.dot(tw.load(a, (0, k), (1, 1)), tw.load(b, (k, 0), (1, 16)), total)
        tw.store(out, (0, 0), total)

    a, b, out = integers(rng, (1, 8), np.float16), integers(rng, (8, 16), np.float16), np.zeros((1, 16), np.float32)
    with tw.simulate(target=target):
        outer_products[1](a, b, out)
    np.testing.assert_array_equal(out, a @ b)


def test_a_carried_tile_between_dots_of_different_layouts(rng):
    """With tensor memory, 128 x 32 and 128 x 24 accumulators give a row to different warps."""

    @tw.kernel(warps=8)
    def rescaled(a, b, out):
        top, total = tw.zeros((128, 1)), tw.zeros((128, 24))
        for k in range(0, a.shape[1], 16):
            x = tw.load(a, (0, k), (128, 16))
            top += tw.max(tw.dot(x, tw.load(b, (k, 0), (16, 32))), 1, keepdims=True)
            total = tw.dot(x, tw.load(b, (k, 0), (16, 24)), total)
        tw.store(out, (0, 0), total + top)

    a, b = integers(rng, (128, 32), np.float16), integers(rng, (32, 32), np.float16)
    with tw.simulate(target="sm_100a"):
        rescaled[1](a, b, out := np.zeros((128, 24), np.float32))
    top = sum((a[:, k : k + 16] @ b[k : k + 16]).max(1, keepdims=True) for k in (0, 16))
    np.testing.assert_array_equal(out, a @ b[:, :24] + top)


def test_accumulators_that_would_waste_tensor_memory_stay_in_registers():
    @tw.kernel(warps=8)
    def three_dots(a, b, out):
        totals = [tw.zeros((64, 176))] * 3
        for k in range(0, a.shape[1], 16):
            y = tw.load(b, (k, 0), (16, 176))
            totals = [tw.dot(tw.load(a, (64 * n, k), (64, 16)), y, total) for n, total in enumerate(totals)]
        tw.store(out, (0, 0), totals[0] * totals[1] + totals[2])

    specs = [tw.spec((256, 256), dtype) for dtype in (tw.float16, tw.float16, tw.float32)]
    scheduled = three_dots.options(target="sm_100a").compile(*specs).ir("scheduled")
    assert "full_tensor_columns" in scheduled and "tile.mma_sync" in scheduled


def test_pdl_is_ignored_where_the_target_lacks_it(backend):
    @tw.kernel(pdl=True, target="sm_80")
    def mark(out):
        out[0] = 1

    backend.launch(mark[1], out := np.zeros(1, np.int32))
    assert out.item() == 1


def test_a_left_operand_without_room_for_a_buffer_stays_in_registers(backend, rng):
    a, b, out = integers(rng, (64, 64), np.float16), integers(rng, (64, 8), np.float16), np.zeros((64, 8), np.float32)
    built = one_dot.options(target="sm_90a").compile(a, b, out, 64, 8, 64, 2048)
    backend.launch(built[1], a, b, out)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b)
    assert "the left operands of dots stay in registers" in built.explain()


def test_an_accumulator_too_large_for_wgmma_is_spilled():
    specs = [tw.spec((256, 256), dtype) for dtype in (tw.float16, tw.float16, tw.float32)]
    built = one_dot.options(target="sm_90a", warps=32).compile(*specs, 128, 384, 16, 65536)
    assert "mma.sync" in built.ptx and "wgmma" not in built.ptx
    assert "needs 74 and has 64" in built.explain()


def test_the_default_warps_hold_an_operand_that_is_far_larger_than_the_result():
    specs = [tw.spec((256, 2048), dtype) for dtype in (tw.int8, tw.int8, tw.int32)]
    assert one_dot.options(target="sm_90a").compile(*specs, 64, 8, 1152, 200_000).threads == 256
