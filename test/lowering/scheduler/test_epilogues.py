"""Results that another warp stores, some of them a tile late."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel
def ragged_sums(a, b, steps, c, SCALED: tw.Const):
    """Tile i sums `steps[i]` MMAs, or as many as the ith hexadecimal digit of a scalar says."""
    for i in tw.tiles(8):
        acc = tw.zeros((64, 64), tw.float32)
        for k in tw.range(steps[i] if steps.ndim else steps >> 4 * i & 15, stages=2):
            x, y = tw.load(a, (i * 64, k * 64), (64, 64)), tw.load(b, (0, k * 64), (64, 64))
            acc = acc + tw.dot(x, y.T) * 2 if SCALED else tw.dot(x, y.T, acc)
        tw.store(c, (i * 64, 0), (acc + 1).to(c.dtype))


@pytest.mark.parametrize("is_scaled", [False, True])
def test_tiles_with_any_number_of_steps(backend, rng, is_scaled):
    steps = np.int32([2, 0, 1, 0, 0, 3, 3, 0])
    a, b = (rng.integers(-2, 3, (rows, 192)).astype(np.float16) for rows in (8 * 64, 64))
    expected = (a * (np.arange(192) < 64 * steps.repeat(64)[:, None])).astype(np.float64) @ b.T * (1 + is_scaled) + 1
    if is_scaled:
        loading = ragged_sums.options(target="sm_90a").compile(a, b, steps, a.copy(), is_scaled)
        assert "each tile loads its number of steps" in loading.explain()
        steps = 0x03300102
    for blocks, columns in [(1, 64), (3, 61), (9, 64)]:  # the last leaves a block with no tile
        guarded = np.full((8 * 64, 72), np.nan, np.float16)
        backend.launch(ragged_sums[blocks], a, b, steps, guarded[:-5, :columns], is_scaled)
        np.testing.assert_array_equal(guarded[:-5, :columns], expected[:-5, :columns])
        assert np.isnan(guarded).sum() == guarded.size - (8 * 64 - 5) * columns
    built = ragged_sums.options(target="sm_90a").compile(a, b, steps, guarded, is_scaled)
    assert "drained" in (scheduled := built.ir("scheduled"))
    assert "tile.overlapped" in scheduled
    assert built.explain().count("puts and takes are proved equal") == 2
    # A loop that waits for each MMA has its first iteration peeled, so that the others do not test for the epilogue.
    assert built.ptx.count("wgmma.commit_group") == 1 + is_scaled


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_buffers_for_stores_leave_room_for_a_scratch_buffer(target):
    @tw.kernel(target=target)
    def centred(a, b, c):
        for i in tw.tiles(tw.cdiv(len(c), 128)):
            acc = tw.zeros((128, 128), tw.float32)
            for k in tw.range(0, a.shape[1], 64, stages=6):
                acc = tw.dot(tw.load(a, (i * 128, k), (128, 64)), tw.load(b, (0, k), (128, 64)).T, acc)
            tw.store(c, (i * 128, 0), (acc - tw.max(acc, 0, keepdims=True)).to(c.dtype))

    built = centred.compile(*[tw.spec((1024, 1024), tw.float16)] * 3)
    assert "scratch" in built.explain()
    assert "cp.async.bulk.tensor.2d.global" in built.ptx


def test_the_store_warp_takes_the_innermost_writes_and_atomic_additions_too(backend, rng):
    @tw.kernel
    def both_gradients(x, y, dx, dy):
        for i in tw.tiles(tw.cdiv(len(x), 64)):
            rows, acc = tw.load(x, (i * 64, 0), (64, 64)), tw.zeros((64, 64))
            for j in range(0, len(y), 64):
                columns = tw.load(y, (j, 0), (64, 64))
                acc = tw.dot(rows, columns, acc)
                tw.atomic_add(dy, (j, 0), tw.dot(columns, rows))
            tw.store(dx, (i * 64, 0), acc)

    x, y = rng.integers(-2, 3, (2, 192, 64)).astype(np.float16)
    backend.launch(both_gradients[2], x, y, *(outs := np.zeros((2, 192, 64), np.float32)))
    for out, (own, other) in zip(outs, [(x, y), (y, x)], strict=True):
        np.testing.assert_array_equal(out, own.astype(float) @ other.reshape(3, 64, 64).sum(0))
    explained = both_gradients.options(target="sm_90a").compile(x, y, *outs).explain()
    line = both_gradients.__wrapped__.__code__.co_firstlineno + 7
    assert f":{line}: stores given to a store warp" in explained and f":{line + 1}: store staged" in explained
