"""A mainloop's loads from a view that the kernel reshapes go by TMA, through maps that it makes."""

import numpy as np

import tilewright as tw


@tw.kernel(warps=4)
def packed_products(flat, spans, b, out):
    """Each tile has a matrix of its own width, somewhere in `flat`."""
    for i in tw.tiles(len(spans)):
        start, width, acc = spans[i, 0], spans[i, 1], tw.zeros((64, 16))
        a = flat[start : start + 50 * width].reshape(50, width)
        for k in range(0, width, 32):
            acc = tw.dot(tw.load(a, (0, k), (64, 32)), tw.load(b, (0, k), (16, 32)).T, acc)
        tw.store(out[i], (0, 0), acc)


def test_more_views_than_maps_with_some_beyond_tma(backend, rng):
    widths = [8, 72, 0, 21, *[16, 24] * 8, 40]
    spans = np.array([(8 * i + 3 * (i == 5), width) for i, width in enumerate(widths)])
    flat, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in (4096, (16, 72)))
    backend.launch(packed_products[2], flat, spans, b, out := np.ones((len(spans), 50, 16), np.float32))
    expected = [flat[start:][: 50 * width].reshape(50, width) @ b[:, :width].T for start, width in spans]
    np.testing.assert_array_equal(out, expected)
    with tw.simulate():
        assert "tensormap.replace" in packed_products.compile(flat, spans, b, out).ptx
