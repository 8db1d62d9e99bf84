"""A mask that is written for every iteration is applied only in those that need it."""

import numpy as np
import pytest

import tilewright as tw

MASKS = {
    "causal": lambda rows, keys, reach: keys <= rows,
    "window": lambda rows, keys, reach: (keys <= rows) & (rows - keys < reach),
    "wrapping": lambda rows, keys, reach: ~(keys + reach < rows),
}


@tw.kernel(warps=4)
def masked_sums(q, k, first_rows, reach, out, MASK: tw.Const):
    query, total = tw.load(q, (0, 0), (64, 16)), tw.zeros((64, 32))
    rows = first_rows[tw.block_id(0)] + tw.arange(64, dtype=tw.int32)[:, None]
    for j in range(0, len(k), 32):
        keys = j.to(tw.int32) + tw.arange(32, dtype=tw.int32)
        total += tw.where(MASK(rows, keys, reach.to(tw.int32)), tw.dot(query, tw.load(k, (j, 0), (32, 16)).T), -1)
    tw.store(out[tw.block_id(0)], (0, 0), total)


@pytest.mark.parametrize(("name", "reach"), [("causal", 0), ("window", 130), ("wrapping", 2**31 - 100)])
def test_each_element_is_masked_as_written(backend, rng, name, reach):
    q, k = (rng.integers(-2, 3, (rows, 16)).astype(np.float16) for rows in (64, 224))
    first_rows = np.int32([-70, 30, 31, 159, 2**31 - 9])
    arguments = q, k, first_rows, reach, (out := np.zeros((5, 64, 32), np.float32)), MASKS[name]
    backend.launch(masked_sums[5], *arguments)
    rows = first_rows[:, None, None] + np.arange(64, dtype=np.int32)[:, None]
    expected = np.where(MASKS[name](rows, np.arange(224, dtype=np.int32), reach), q.astype(float) @ k.T, -1)
    np.testing.assert_array_equal(out, expected.reshape(5, 64, 7, 32).sum(2))
    with tw.simulate():
        explained = masked_sums.compile(*arguments).explain()
    assert "mask skipped where it hides nothing" in explained and "peeled into a loop of their own" in explained
