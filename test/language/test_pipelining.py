"""`stages`: a `cp.async` pipeline on sm_80, and a producer role with a ring where there is TMA."""

import re

import numpy as np
import pytest

import tilewright as tw

both_kinds = pytest.mark.parametrize("target", ["sm_80", "sm_90a"])


def numbers(rng, *shape, dtype=np.int32):
    return rng.integers(-9, 10, shape).astype(dtype)


def role_count(built):
    return built.ir("scheduled").count("scf.execute_region")


def assert_is_pipelined(built, stages):
    if built.target == "sm_80":
        assert "cp.async.c" in built.ptx and role_count(built) == 1
        assert max(map(int, re.findall(r"cp\.async\.wait_group\s+(\d+)", built.ptx))) >= stages - 2
    else:
        assert role_count(built) == 2 and f"stages = {stages}" in built.ir("scheduled")


@tw.kernel
def weighted_sum(x, y, out, trips, STAGES: tw.Const):
    total = tw.zeros((16, 64), x.dtype)
    for i in tw.range(trips, stages=STAGES):
        total += tw.load(x, (i * 16, 0), (16, 64)) * tw.load(y, (i, 0), (64,))
    tw.store(out, (0, 0), total)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"])
def test_any_trip_count(launch, rng, target):
    x, y, out = numbers(rng, 9 * 16, 64), numbers(rng, 9, 64), np.ones((16, 64), np.int32)
    for trips in (-1, 0, 1, 3, 4, 9):
        built = launch(target, weighted_sum, 1, x, y, out, trips, STAGES=4)
        np.testing.assert_array_equal(out, (x.reshape(9, 16, 64) * y[:, None])[: max(trips, 0)].sum(0))
    assert ("cp.async.bulk.tensor" in built.ptx) == (role_count(built) == 2) == (target not in ("sm_80", "sm_89"))


@both_kinds
def test_the_bits_never_depend_on_the_stages(launch, rng, target):
    @tw.kernel
    def squares(x, out, STAGES: tw.Const):
        total = tw.zeros((8,), tw.float32)
        for k in tw.range(0, x.shape[1], 128, stages=STAGES):
            tile = tw.load(x, (0, k), (8, 128))
            total += tw.sum(tile * tile + tile, 1)
        tw.store(out, (0,), total)

    x, outs = rng.normal(size=(8, 700)).astype(np.float32), np.zeros((3, 8), np.float32)
    for stages, out in zip((1, 2, 5), outs, strict=True):
        launch(target, squares, 1, x, out, STAGES=stages)
    assert outs[0].tobytes() == outs[1].tobytes() == outs[2].tobytes()
    np.testing.assert_allclose(outs[0], (x * x + x).sum(1), rtol=1e-5)


def test_several_commit_groups_in_an_iteration(launch, rng):
    @tw.kernel
    def mixed(x, y, out):
        total, buffer = tw.zeros((8, 64), x.dtype), tw.shared((8, 64), x.dtype)
        for i in tw.range(0, len(x), 8, stages=3):
            total += tw.load(x, (i, 0), (8, 64))
            tw.copy(y, (i, 0), buffer)
            total = 2 * total - tw.load(buffer, (0, 0), (8, 64))[::-1]
        tw.store(out, (0, 0), total)

    x, y, out, expected = numbers(rng, 40, 64), numbers(rng, 40, 64), np.ones((8, 64), np.int32), 0
    built = launch("sm_80", mixed, 1, x, y, out)
    for i in range(0, 40, 8):
        expected = 2 * (expected + x[i : i + 8]) - y[i : i + 8][::-1]
    np.testing.assert_array_equal(out, expected)
    assert built.ptx.count("cp.async.commit_group") >= 4


@both_kinds
def test_loads_under_an_if(launch, rng, target):
    @tw.kernel
    def chosen(x, y, kinds, out):
        total = tw.zeros((8, 64), x.dtype)
        for i in tw.range(len(kinds), stages=3):
            if (kind := tw.load(kinds, (i,))) == 0:
                continue
            if kind == 1:
                total += tw.load(x, (i, 0, 0), (8, 64))
            else:
                total -= tw.load(y, (i, 0, 0), (8, 64))
        tw.store(out, (0, 0), total)

    x, y, kinds = numbers(rng, 8, 8, 64), numbers(rng, 8, 8, 64), np.array([0, 1, 2, 0, 0, 0, 1, 2])
    built = launch(target, chosen, 1, x, y, kinds, out := np.ones((8, 64), np.int32))
    np.testing.assert_array_equal(out, x[kinds == 1].sum(0) - y[kinds == 2].sum(0))
    assert_is_pipelined(built, 3)


@both_kinds
def test_a_gather_whose_indices_are_loaded_in_the_loop(launch, rng, target):
    @tw.kernel
    def gathered(x, index, out):
        total = tw.zeros((16, 64), x.dtype)
        for i in tw.range(0, len(index), 16, stages=3):
            total += tw.load(x, (tw.load(index, (i,), (16,), fill=-1), 0), (16, 64))
        tw.store(out, (0,), tw.sum(total, 0).to(out.dtype))

    x, index, out = numbers(rng, 30, 64), rng.integers(-2, 33, 70), np.ones(64, np.int32)
    built = launch(target, gathered, 1, x, index, out)
    np.testing.assert_array_equal(out, x[index[(index >= 0) & (index < 30)]].sum(0))
    assert_is_pipelined(built, 3)
    assert "cp.async.cg" in built.ptx


@both_kinds
def test_an_inner_loop_gathers_by_what_the_outer_one_prefetches(launch, rng, target):
    @tw.kernel
    def nested(x, index, out):
        for i in tw.range(0, len(index), 32, stages=2):
            rows, total = tw.load(index, (i,), (32,)), tw.zeros((32, 16), x.dtype)
            for k in tw.range(0, x.shape[1], 16, stages=3):
                total += tw.load(x, (rows, k), (32, 16))
            tw.store(out, (i, 0), total)

    x, index, out = numbers(rng, 30, 64), rng.integers(0, 30, 90), np.ones((90, 16), np.int32)
    assert_is_pipelined(launch(target, nested, 1, x, index, out), 3)
    np.testing.assert_array_equal(out, x[index].reshape(90, 4, 16).sum(1))


@both_kinds
def test_a_persistent_loop_whose_tiles_have_different_trip_counts(launch, rng, target):
    @tw.kernel
    def segments(x, ends, out):
        for s in tw.tiles(len(out)):
            rows, total = x[tw.load(ends, (s - 1,)) : tw.load(ends, (s,))], tw.zeros((8, 64), x.dtype)
            for i in tw.range(0, len(rows), 8, stages=3):
                total += tw.load(rows, (i, 0), (8, 64))
            tw.store(out, (s, 0), tw.sum(total, 0).to(out.dtype))

    x, ends, out = numbers(rng, 100, 64), np.array([0, 5, 45, 45, 61, 62, 100]), np.ones((7, 64), np.int32)
    assert_is_pipelined(launch(target, segments, None, x, ends, out), 3)
    np.testing.assert_array_equal(out, [part.sum(0) for part in np.split(x, ends[:-1])])


@pytest.mark.sweep
@both_kinds
@pytest.mark.parametrize("gathers", [False, True])
def test_a_load_with_another_fill(launch, rng, target, gathers):
    @tw.kernel
    def row_maxima(x, out, first):
        best, rows = tw.full((8, 64), -99.0), 7 - tw.arange(8) if gathers else 0
        for k in tw.range(first, x.shape[1], 64, stages=3):
            best = tw.maximum(best, tw.load(x[:7], (rows, k), (8, 64), fill=-50.0))
        tw.store(out, (0,), tw.max(best, 1))

    x, out = -1 - rng.random((8, 200), np.float32), np.ones(8, np.float32)
    assert_is_pipelined(launch(target, row_maxima, 1, x, out, -8), 3)
    np.testing.assert_array_equal(out[:: -1 if gathers else 1], [*x[:7].max(1), -50])


@both_kinds
def test_an_offset_that_the_loop_carries(launch, rng, target):
    @tw.kernel
    def hopping(x, hops, out):
        total, row = tw.zeros((4, 64), x.dtype), 0
        for i in tw.range(len(hops), stages=3):
            total += tw.load(x, (row, 0), (4, 64))
            row += tw.load(hops, (i,))
        tw.store(out, (0, 0), total + row)

    x, hops, out = numbers(rng, 40, 64), np.array([3, 9, 1, 0, 7, 5]), np.ones((4, 64), np.int32)
    assert_is_pipelined(launch(target, hopping, 1, x, hops, out), 3)
    np.testing.assert_array_equal(out, sum(x[row : row + 4] for row in np.cumsum(hops) - hops) + hops.sum())


@both_kinds
def test_a_loop_with_nothing_to_prefetch(launch, target):
    @tw.kernel
    def fifth_rank(x, out):
        for i in tw.range(3, stages=2):
            pass
        for i in tw.range(len(x), stages=2):
            tw.store(out, (i, 0, 0, 0, 0), tw.load(x, (i, 0, 0, 0, 0), (1, 2, 2, 2, 8)) + 1)

    x = np.arange(3 * 64, dtype=np.int32).reshape(3, 2, 2, 2, 8)
    launch(target, fifth_rank, 1, x, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, x + 1)


@tw.kernel
def with_any_hint(a, b, c, STAGES: tw.Const):
    acc = tw.zeros((64, 32), tw.float32)
    for k in tw.range(0, a.shape[1], 32, stages=STAGES):
        acc = tw.dot(tw.load(a, (0, k), (64, 32)), tw.load(b, (0, k), (32, 32)).T, acc)
    tw.store(c, (0, 0), acc)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_mainloop_is_pipelined_unless_told_not_to_be(backend, rng, target):
    a, b = (rng.integers(-2, 3, (rows, 200)).astype(np.float16) for rows in (64, 32))
    c, kernel = np.zeros((64, 32), np.float32), with_any_hint.options(target=target)
    backend.launch(kernel[1], a, b, c, None)
    np.testing.assert_array_equal(c, a.astype(float) @ b.T)
    assert "pipelined over 4 stages" in kernel.compile(a, b, c, None).explain()
    assert "pipelined" not in kernel.compile(a, b, c, 1).explain()


def test_a_hint_leaves_alone_a_load_that_it_could_only_slow():
    @tw.kernel(target="sm_90a")
    def column_sums(x, out):
        sums = tw.zeros((64,), tw.float32)
        for row in tw.range(0, len(x), 16, stages=3):
            sums += tw.sum(tw.load(x, (row, 0), (16, 64)).to(tw.float32), 0)
        tw.store(out, (0,), sums)

    explanation = column_sums.compile(np.zeros((64, 61), np.float16), np.zeros(61, np.float32)).explain()
    assert "load of 'x' not prefetched" in explanation and "pad its rows" in explanation
    assert "rings:" not in explanation
