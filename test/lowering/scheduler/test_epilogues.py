"""Results that another warp stores, some of them a tile late."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel
def ragged_sums(a, b, steps, c, SCALED: tw.Const):
    """Tile i sums `steps[i]` MMAs."""
    for i in tw.tiles(len(steps)):
        acc = tw.zeros((64, 64), tw.float32)
        for k in tw.range(tw.load(steps, (i,)), stages=2):
            x, y = tw.load(a, (i * 64, k * 64), (64, 64)), tw.load(b, (0, k * 64), (64, 64))
            acc = acc + tw.dot(x, y.T) * 2 if SCALED else tw.dot(x, y.T, acc)
        tw.store(c, (i * 64, 0), (acc + 1).to(c.dtype))


@pytest.mark.parametrize("is_scaled", [False, True])
def test_tiles_with_any_number_of_steps(backend, rng, is_scaled):
    steps = np.int32([2, 0, 1, 0, 0, 3, 3, 0])
    a, b = (rng.integers(-2, 3, (rows, 192)).astype(np.float16) for rows in (8 * 64, 64))
    expected = (a * (np.arange(192) < 64 * steps.repeat(64)[:, None])).astype(np.float64) @ b.T * (1 + is_scaled) + 1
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
