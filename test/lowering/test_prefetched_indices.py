"""An index that a producer loads a step ahead is never one that the loop would not have loaded."""

import numpy as np

import tilewright as tw


@tw.kernel(warps=4)
def gathered_products(table, a, b, out):
    """The counter's range proves that no entry lies before the table, so nothing tests for that."""
    acc = tw.zeros((64, 16))
    for step in tw.range(3, stages=2):
        entry = table[2 - step]
        acc = tw.dot(tw.load(a, (entry[0], 0), (64, 32)), tw.load(b, (entry[1], 0), (16, 32)).T, acc)
    tw.store(out, (0, 0), acc)


def test_nothing_is_read_outside_the_table(backend, rng):
    a, b = (rng.integers(-2, 3, (96, 32)).astype(np.float16) for _ in range(2))
    table, out = rng.integers(0, 32, (3, 2), np.int32), np.ones((64, 16), np.float32)
    backend.launch(gathered_products[1], table, a, b, out)
    np.testing.assert_array_equal(out, sum(a[i : i + 64] @ b[j : j + 16].T for i, j in table))
    assert "a step ahead" in gathered_products.options(target="sm_90a").compile(table, a, b, out).explain()
