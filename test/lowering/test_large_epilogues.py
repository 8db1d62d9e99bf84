"""An epilogue with a bias, an activation and a residual fits in the registers, even beside the largest accumulator."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(target="sm_90a")
def linear(x, w, bias, residual, out):
    for i, j in tw.tiles(tw.cdiv(len(x), 128), tw.cdiv(len(w), 256)):
        acc = tw.zeros((128, 256))
        for k in tw.range(0, x.shape[1], 64, stages=3):
            acc = tw.dot(tw.load(x, (i * 128, k), (128, 64)), tw.load(w, (j * 256, k), (256, 64)).T, acc)
        acc += tw.load(bias, (j * 256,), (256,))
        total = acc * tw.sigmoid(acc) + tw.load(residual, (i * 128, j * 256), (128, 256))
        tw.store(out, (i * 128, j * 256), total.to(out.dtype))


@pytest.mark.sweep
@pytest.mark.parametrize("is_in_place", [False, True])
def test_it_is_done_in_subtiles(backend, rng, is_in_place):
    x, w, bias, residual = (rng.integers(-2, 3, s).astype(np.float16) for s in ((136, 64), (200, 64), 200, (136, 200)))
    acc = x.astype(np.float64) @ w.T + bias
    expected, out = acc / (1 + np.exp(-acc)) + residual, residual if is_in_place else np.zeros_like(residual)
    built = linear.compile(x, w, bias, residual, out)
    backend.launch(built[1], x, w, bias, residual, out)
    np.testing.assert_allclose(out, expected, rtol=2**-10, atol=2**-20)
    assert "split into 4 subtiles" in built.explain()
    assert built.spill_bytes <= (64 if is_in_place else 0)  # global loads take addresses and predicates too
    assert ("prefetched during the mainloop" in built.explain()) != is_in_place
