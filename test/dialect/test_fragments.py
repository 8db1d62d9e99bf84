"""Fragment layouts against the PTX ISA's formulas, in which g is lane // 4 and t is lane % 4."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright_dialect.layouts.fragments import WarpGrid, coalesced, is_accumulator, wgmma_columns

ONE_WARP = WarpGrid(1, 1, 1)
ITEMSIZES = (1, 2, 4)


def threads(warps):
    """Warp, g and t, as columns that broadcast against a row of registers."""
    thread = np.arange(32 * warps)[:, None]
    return thread // 32, thread % 32 // 4, thread % 4


def times_held(layout, shape):
    table = layout.table().reshape(len(shape), -1)
    inside = table[:, (table < np.array(shape)[:, None]).all(axis=0)]
    return np.bincount(np.ravel_multi_index(tuple(inside), shape), minlength=math.prod(shape))


def by_warp(layout, axis):
    return [set(warp.tolist()) for warp in layout.table()[axis].reshape(layout.warp_count, -1)]


@pytest.mark.parametrize("n", [8, 64, 112, 144, 192, 256])
def test_wgmma_accumulator(n):
    (w, g, t), i = threads(4), np.arange(n // 2)
    rows, columns = WarpGrid.for_wgmma(64, n, 4).accumulator(64, n).table()
    np.testing.assert_array_equal(rows, 16 * w + g + 8 * (i // 2 % 2))
    np.testing.assert_array_equal(columns, 8 * (i // 4) + 2 * t + i % 2)


def test_mma_sync_accumulator():
    (_, g, t), i = threads(1), np.arange(4)
    np.testing.assert_array_equal(ONE_WARP.accumulator(16, 8).table(), [g + 8 * (i // 2), 2 * t + i % 2])


@pytest.mark.parametrize("itemsize", ITEMSIZES)
@pytest.mark.parametrize("warps", [1, 4])
def test_lhs(itemsize, warps):
    (w, g, t), e = threads(warps), 4 // itemsize
    r, j = np.divmod(np.arange(4 * e), e)
    expected = [16 * w + g + 8 * (r % 2), e * t + j + 4 * e * (r // 2)]
    np.testing.assert_array_equal(WarpGrid(warps, 1, 1).lhs(16 * warps, 8 * e, itemsize).table(), expected)


@pytest.mark.parametrize("itemsize", ITEMSIZES)
def test_rhs(itemsize):
    (_, g, t), e = threads(1), 4 // itemsize
    r, j = np.divmod(np.arange(2 * e), e)
    expected = np.broadcast_arrays(e * t + j + 4 * e * r, g)
    np.testing.assert_array_equal(ONE_WARP.rhs(8 * e, 8, itemsize).table(), expected)


def test_an_accumulator_is_the_next_16_bit_lhs():
    grid = WarpGrid.for_wgmma(128, 64, 8)
    assert grid.accumulator(128, 64) == grid.lhs(128, 64, 2)
    assert grid.accumulator(128, 64) != grid.lhs(128, 64, 1)


@given(st.integers(1, 8), st.integers(1, 16), st.integers(1, 12), st.sampled_from(ITEMSIZES), st.booleans())
def test_each_warp_has_the_operands_of_its_part(subtiles, blocks, warps, itemsize, whole_rows):
    m, n, k = 16 * subtiles, 8 * blocks, 64 // itemsize
    grid = WarpGrid.for_mma_sync(m, n, warps, whole_rows)
    accumulator, lhs, rhs = grid.accumulator(m, n), grid.lhs(m, k, itemsize), grid.rhs(k, n, itemsize)
    assert accumulator.warp_count == warps
    assert (times_held(accumulator, (m, n)) == grid.copies).all()
    assert by_warp(lhs, 0) == by_warp(accumulator, 0)
    assert by_warp(rhs, 1) == by_warp(accumulator, 1)
    assert by_warp(lhs, 1) == by_warp(rhs, 0) == [set(range(k))] * warps
    assert WarpGrid.of(accumulator) == grid
    assert is_accumulator(accumulator, (m, n))


@given(st.integers(1, 4), st.integers(1, 32), st.integers(1, 4))
def test_a_warpgroup_holds_whole_64_row_mmas(subtiles, blocks, groups):
    m, n = 64 * subtiles, 8 * blocks
    grid = WarpGrid.for_wgmma(m, n, 4 * groups)
    layout = grid.accumulator(m, n)
    assert (times_held(layout, (m, n)) == grid.copies).all()
    rows, columns = layout.table().reshape(2, groups, 4, -1)
    assert (rows[:, 0] % 64 < 16).all()
    assert (rows - rows[:, :1] == 16 * np.arange(4)[:, None]).all()
    assert (columns == columns[:, :1]).all()


def test_other_layouts_are_not_accumulators():
    assert not is_accumulator(coalesced((64, 64), 1, 4, 4), (64, 64))
    assert not is_accumulator(ONE_WARP.lhs(16, 32, 1), (16, 32))
    assert not is_accumulator(ONE_WARP.accumulator(16, 16), (16, 8))


@pytest.mark.parametrize(("width", "columns"), [(8, 8), (112, 112), (256, 256), (264, 88), (384, 192), (512, 256)])
def test_wgmma_columns(width, columns):
    assert wgmma_columns(width) == columns


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=3), st.sampled_from([1, 2, 4, 8]), st.integers(1, 12), st.data()
)
def test_coalesced_holds_every_element_once_but_for_copies(shape, itemsize, warps, data):
    layout = coalesced(tuple(shape), data.draw(st.integers(0, len(shape) - 1)), itemsize, warps)
    copies = math.prod(digit.size for digit in layout.lanes + layout.warps if digit.axis is None)
    assert layout.warp_count == warps
    assert layout.describes(tuple(shape))
    assert (times_held(layout, shape) == copies).all()


@pytest.mark.parametrize("columns", [64, 112, 128, 144, 192])
@pytest.mark.parametrize("itemsize", [2, 4])
def test_coalesced_vectors_fill_whole_sectors(columns, itemsize):
    layout, vector = coalesced((128, columns), 1, itemsize, 4), 16 // itemsize
    assert layout.cover == (128, columns)
    assert layout.run_along(1) % vector == 0
    row, column = layout.table()[:, :32, 0]
    assert len(set(((row * columns + column) * itemsize // 32).tolist())) == 32 * 16 // 32
