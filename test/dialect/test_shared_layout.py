"""Shared-memory layouts against the PTX ISA's swizzle modes, and bank conflicts against a plain count."""

import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright_dialect.layouts.shared_layout import SharedLayout, bank_conflicts


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 8, 16, 24, 56, 64]), min_size=1, max_size=3))
    inner = draw(st.integers(0, len(shape) - 1))
    itemsize, limit = draw(st.sampled_from([1, 2, 4, 8])), draw(st.sampled_from([16, 32, 64, 128]))
    return SharedLayout.widest(tuple(shape), itemsize, inner, limit)


def offsets(layout):
    return layout.offset(np.indices(layout.shape))


def passes_beyond_the_first(addresses, width):
    """The hardware serves 128 bytes' worth of lanes at a time, and each bank gives one word a pass."""
    extra, lanes = 0, min(32, 128 // width)
    for first in range(0, len(addresses), lanes):
        words_in_bank = defaultdict(set)
        for address in addresses[first : first + lanes]:
            for byte in range(address, address + width):
                words_in_bank[byte // 4 % 32].add(byte // 4)
        extra += max(map(len, words_in_bank.values())) - 1
    return extra


@pytest.mark.parametrize(("width", "rows_a_step", "steps"), [(128, 1, 8), (64, 2, 4), (32, 4, 2)])
@pytest.mark.parametrize("itemsize", [1, 2, 4])
def test_swizzle_modes(width, rows_a_step, steps, itemsize):
    layout = SharedLayout.widest((32, width // itemsize), itemsize, 1)
    row, column = np.indices(layout.shape)
    chunk, within = np.divmod(column * itemsize, 16)
    assert (layout.swizzle, layout.alignment) == (width, 8 * width)
    np.testing.assert_array_equal(offsets(layout), row * width + (chunk ^ row // rows_a_step % steps) * 16 + within)


def test_panels_follow_one_another():
    wide, panel = SharedLayout.widest((16, 192), 2, 1), SharedLayout.widest((16, 64), 2, 1)
    np.testing.assert_array_equal(offsets(wide), np.hstack([offsets(panel) + n * panel.size for n in range(3)]))


def test_a_shape_that_admits_no_panels_is_row_major():
    layout = SharedLayout.widest((2, 5, 64), 2, 2)
    np.testing.assert_array_equal(offsets(layout).ravel(), np.arange(0, layout.size, 2))


@given(layouts())
def test_elements_fill_the_buffer_with_no_padding(layout):
    np.testing.assert_array_equal(np.sort(offsets(layout), axis=None), np.arange(0, layout.size, layout.itemsize))


@given(layouts())
def test_16_byte_chunks_stay_whole(layout):
    vector = math.gcd(layout.shape[layout.inner], 16 // layout.itemsize)
    chunks = np.moveaxis(offsets(layout), layout.inner, -1).reshape(-1, vector)
    assert (chunks - chunks[:, :1] == np.arange(vector) * layout.itemsize).all()
    assert not (chunks[:, 0] % (vector * layout.itemsize)).any()


@given(layouts())
def test_a_period_adds_a_constant(layout):
    for axis in range(len(layout.shape)):
        table, period = np.moveaxis(offsets(layout), axis, 0), layout.period(axis)
        assert len(np.unique(table[period:] - table[:-period])) <= 1


@pytest.mark.parametrize("columns", [8, 64, 112, 128, 144, 192])
def test_every_8_by_8_matrix_is_free_of_conflicts(columns):
    rows_of_matrices = offsets(SharedLayout.widest((64, columns), 2, 1))[:, ::8].T
    assert passes_beyond_the_first(rows_of_matrices.ravel().tolist(), 16) == 0


def test_plain_rows_of_128_bytes_conflict_eight_ways():
    assert bank_conflicts(offsets(SharedLayout((32, 64), 2, 1))[:, 0], 16) == 4 * 7


@given(st.sampled_from([1, 2, 4, 8, 16]), st.lists(st.integers(0, 300), min_size=64, max_size=64))
def test_bank_conflicts_agrees_with_a_plain_count(width, elements):
    addresses = np.array(elements) * width
    assert bank_conflicts(addresses.reshape(2, 32), width) == passes_beyond_the_first(addresses.tolist(), width)
