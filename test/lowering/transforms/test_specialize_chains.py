"""The last dot of a chain runs in a role of its own, and no bit of the result changes for it."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(warps=8)
def normalised(x, up, down, steps, out, totals, ROWS: tw.Const, STAGES: tw.Const, CENTRES: tw.Const = False):
    """A weighted mean of the rows of `down`, with weights that fade by a factor for each row."""
    for i in tw.tiles(len(steps)):
        rows = tw.load(x, (i * ROWS, 0), (ROWS, 32))
        acc, total = tw.zeros((ROWS, 64)), tw.full((ROWS, 1), 1.0)
        for j in tw.range(0, steps[i] * 32, 32, stages=STAGES):
            weights = abs(tw.dot(rows, tw.load(up, (j, 0), (32, 32)).T))
            fading = 1 / (1 + tw.max(weights, 1, keepdims=True))
            total = total * fading + tw.sum(weights, 1, keepdims=True)
            acc = tw.dot(weights.to(x.dtype), tw.load(down, (j, 0), (32, 64)), acc * fading)
        tw.store(out, (i * ROWS, 0), (acc - tw.sum(acc, 0) if CENTRES else acc) / total)
        tw.store(totals, (i * ROWS, 0), total)


def problem(rng, rows):
    x, up, down = (rng.standard_normal(shape).astype(np.float16) for shape in [(4 * rows, 32), (160, 32), (160, 64)])
    return (
        x,
        up,
        down,
        np.int32([2, 0, 5, 1]),
        np.zeros((4 * rows, 64), np.float32),
        np.zeros((4 * rows, 1), np.float32),
    )


@pytest.mark.parametrize(("target", "rows"), [("sm_90a", 64), ("sm_100a", 128)])
def test_two_roles_give_the_bits_of_one(rng, target, rows):
    x, up, down, steps, *outs = problem(rng, rows)
    alone = [np.zeros_like(each) for each in outs]
    with tw.simulate(target):
        normalised[2](x, up, down, steps, *outs, rows, 2)
        normalised[2](x, up, down, steps, *alone, rows, 1)
        assert "dot given a role of its own" in normalised.compile(x, up, down, steps, *outs, rows, 2).explain()
    assert all(map(np.array_equal, outs, alone))
    for i, count in enumerate(steps):
        acc, total = np.zeros((rows, 64)), 1
        for part in (slice(32 * j, 32 * j + 32) for j in range(count)):
            weights = abs(x[i * rows :][:rows].astype(float) @ up[part].T)
            fading = 1 / (1 + weights.max(1, keepdims=True))
            acc, total = acc * fading + weights @ down[part], total * fading + weights.sum(1, keepdims=True)
        np.testing.assert_allclose(outs[0][i * rows :][:rows], acc / total, atol=1e-3)


def test_a_reduction_stays_on_its_warps(rng):
    built = normalised.options(target="sm_100a").compile(*problem(rng, 128), 128, 2, CENTRES=True)
    assert "a reduction would move to other warps" in built.explain()


@pytest.mark.gpu
def test_two_roles_on_a_gpu(rng):
    import torch

    given = [torch.from_numpy(each).cuda() for each in problem(rng, 64)]
    alone = [torch.zeros_like(each) for each in given[4:]]
    normalised[2](*given, 64, 2)
    normalised[2](*given[:4], *alone, 64, 1)
    assert all(map(torch.equal, given[4:], alone)) and alone[0].any()
