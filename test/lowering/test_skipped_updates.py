"""`where(rows, f(x), x)` is skipped only by the warps that hold none of those rows."""

import numpy as np

import tilewright as tw


@tw.kernel(warps=4)
def rescale(a, b, factors, out):
    products = tw.dot(tw.load(a, (0, 0), (64, 16)), tw.load(b, (0, 0), (16, 64)))
    factor = tw.load(factors, (0,), (64,))[:, None]
    tw.store(out, (0, 0), tw.where(factor > 0, products * factor, products))


def test_rows_beside_an_updated_one_keep_their_values(backend, rng):
    a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((64, 16), (16, 64)))
    factors, out = np.full(64, np.nan, np.float32), np.zeros((64, 64), np.float32)
    factors[[3, 47]] = 2, 5
    backend.launch(rescale[1], a, b, factors, out)
    np.testing.assert_array_equal(out, a @ b * np.nan_to_num(factors, nan=1)[:, None])
    with tw.simulate():
        assert "update skipped by each warp" in rescale.compile(a, b, factors, out).explain()
