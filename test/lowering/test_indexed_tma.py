"""An index into the outer axes is left to TMA's own clipping, but only where that gives the view's answer."""

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(warps=2)
def move(x, y, source, target, count, SLICED: tw.Const):
    buffer = tw.shared((8, 32), x.dtype)
    tw.copy((x[:count] if SLICED else x)[source], (0, 0), buffer)
    tw.store((y[:count] if SLICED else y)[target], (0, 0), buffer)


@pytest.mark.parametrize("is_sliced", [False, True])
def test_an_index_out_of_range_gives_an_empty_view(backend, is_sliced):
    x, count = np.arange(1, 1 + 3 * 8 * 32, dtype=np.int32).reshape(3, 8, 32), 2 if is_sliced else 3
    for source, target in [(1, 0), (2, 1), (-1, 0), (1 << 32, 1), (0, 2), (0, -1), (0, 1 << 32)]:
        y, expected = np.full((2, 3, 8, 32), -1, np.int32)
        backend.launch(move[1], x, y, source, target, count, is_sliced)
        if 0 <= target < count:
            expected[target] = x[source] if 0 <= source < count else 0
        np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("is_sliced", [False, True])
def test_only_a_slice_needs_a_test_at_run_time(is_sliced):
    x = tw.spec((3, 8, 32), tw.int32)
    assert ("the view's edge" in move.options(target="sm_90a").compile(x, x, 0, 0, 0, is_sliced).explain()) == is_sliced
