"""The layout algebra against brute force: NumPy does to whole tiles what the algebra does to digits."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tilewright_dialect.layouts.register_layout import Digit, Layout, register_sources


@st.composite
def layouts(draw, rank=None):
    """Any valid layout: digits take the axes in a random order, whatever their place in a thread's number."""
    rank = rank or draw(st.integers(1, 3))
    registers = draw(st.lists(st.sampled_from([2, 2, 3, 4, 7]), max_size=3))
    warps = draw(st.lists(st.sampled_from([2, 3]), max_size=2))
    groups = [registers, [2] * 5, warps]
    digits, covered = [[None] * len(sizes) for sizes in groups], [1] * rank
    places = [(group, index) for group, sizes in enumerate(groups) for index in range(len(sizes))]
    for group, index in draw(st.permutations(places)):
        size = groups[group][index]
        axis = draw(st.sampled_from([*range(rank), None] if group else range(rank)))
        digits[group][index] = Digit(size) if axis is None else Digit(size, axis, covered[axis])
        if axis is not None:
            covered[axis] *= size
    return Layout.of(rank, *digits)


@st.composite
def shapes_of_size(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([d for d in range(1, size + 1) if size % d == 0])))
        size //= shape[-1]
    return (*shape, size)


def numbered(shape):
    return np.arange(math.prod(shape)).reshape(shape)


def held(layout, tile):
    """The set of the tile's elements in each thread."""
    return [set(registers) for registers in tile[tuple(layout.table())].tolist()]


def test_the_documented_accumulator():
    layout = Layout.parse("reg[2x1@1, 2x8@0, 14x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]", 2)
    assert (layout.cover, layout.register_count, layout.warp_count) == ((64, 112), 56, 4)
    assert layout.table()[:, 32 + 4 * 3 + 2, 7].tolist() == [16 + 3 + 8, 8 + 2 * 2 + 1]


@given(layouts())
def test_text_round_trips(layout):
    assert Layout.parse(str(layout), layout.rank) == layout


@pytest.mark.parametrize("text", ["", "reg[] lane[32]", "reg[0] lane[32] warp[]", "reg[2x1@2] lane[32] warp[]"])
def test_malformed_text_is_refused(text):
    with pytest.raises(ValueError, match=r"reg\[|SIZE"):
        Layout.parse(text, 2)


@given(layouts())
def test_every_element_is_held_equally_often(layout):
    counts = np.bincount(numbered(layout.cover)[tuple(layout.table())].ravel())
    assert len(counts) == math.prod(layout.cover)
    assert counts.min() == counts.max()
    assert layout.has_copies == (counts[0] > 1)


@given(layouts(), st.data())
def test_describes_what_it_covers_and_no_more(layout, data):
    axis = data.draw(st.integers(0, layout.rank - 1))
    larger = tuple(extent + (index == axis) for index, extent in enumerate(layout.cover))
    assert layout.describes(layout.cover)
    assert layout.describes((1,) * layout.rank)
    assert not layout.describes(larger)


@pytest.mark.parametrize(
    "text", ["reg[2x1@0] lane[32x1@0] warp[]", "reg[2x64@0] lane[32x1@0] warp[]", "reg[2x16@0] lane[16x1@0] warp[]"]
)
def test_overlaps_gaps_and_partial_warps_describe_nothing(text):
    assert not Layout.parse(text, 1).describes((32,))


@given(layouts(), st.data())
def test_runs_are_neighbours_in_one_thread(layout, data):
    axis = data.draw(st.integers(0, layout.rank - 1))
    length, table = layout.run_along(axis), layout.table()
    assert length not in table[axis, 0]  # the run is the longest
    runs = np.array(layout.runs(axis, length))
    assert sorted(runs.ravel()) == list(range(layout.register_count))
    steps = table[:, :, runs] - table[:, :, runs[:, :1]]
    assert (steps[axis] == np.arange(length)).all()
    assert not np.delete(steps, axis, axis=0).any()


@given(layouts(), st.data())
def test_with_axes_transposes(layout, data):
    order, tile = data.draw(st.permutations(range(layout.rank))), numbered(layout.cover)
    assert held(layout.with_axes(order), tile.transpose(order)) == held(layout, tile)


@given(layouts(rank=3), st.integers(0, 2))
def test_without_gives_each_thread_the_rows_that_it_had_part_of(layout, axis):
    rows = numbered(layout.cover[:axis] + layout.cover[axis + 1 :])
    assert held(layout.without(axis), rows) == held(layout, np.broadcast_to(np.expand_dims(rows, axis), layout.cover))


@given(layouts(), st.data())
def test_reshaped_moves_nothing(layout, data):
    shape = data.draw(shapes_of_size(math.prod(layout.cover)))
    reshaped, tile = layout.reshaped(layout.cover, shape), numbered(layout.cover)
    if reshaped is None:
        assert len(shape) > 1
        assert math.prod(shape).bit_count() > 1  # over GF(2) every reshape can be expressed
    else:
        assert held(reshaped, tile.reshape(shape)) == held(layout, tile)


def test_padding_survives_only_a_reshape_of_unit_axes():
    layout = Layout.parse("reg[] lane[32x1@0] warp[]", 1)
    assert str(layout.reshaped((30,), (1, 30))) == "reg[] lane[32x1@1] warp[]"
    assert layout.reshaped((30,), (5, 6)) is None


@given(layouts(), st.integers(2, 7), st.data())
def test_thinned_keeps_every_step_in_its_thread(layout, step, data):
    axis = data.draw(st.integers(0, layout.rank - 1))
    thinned, tile = layout.thinned(axis, step), numbered(layout.cover)
    if thinned is None:
        run = [digit.size for digit in layout.digits_along(axis) if digit.stride < layout.run_along(axis)]
        assert layout.run_along(axis) % step or any(size.bit_count() > 1 for size in run)
    else:
        kept = tile.take(range(0, tile.shape[axis], step), axis)
        assert thinned.describes(kept.shape)
        assert held(thinned, kept) == [elements & set(kept.ravel().tolist()) for elements in held(layout, tile)]


def test_thinning_across_digits_of_different_radix():
    layout = Layout.parse("reg[2x3@0, 3x1@0] lane[32x6@0] warp[]", 1)
    assert str(layout.thinned(0, 3)) == "reg[2x1@0] lane[32x2@0] warp[]"
    assert layout.thinned(0, 2) is None


@given(layouts(), st.data())
def test_resized_keeps_common_elements_in_their_threads(layout, data):
    shape = tuple(data.draw(st.integers(1, 2 * extent)) for extent in layout.cover)
    resized = layout.resized(shape)
    assert resized.describes(shape)
    tile = numbered(np.maximum(layout.cover, resized.cover))
    common = set(tile[tuple(map(slice, np.minimum(layout.cover, shape)))].ravel().tolist())
    assert [own & common for own in held(resized, tile)] == [own & common for own in held(layout, tile)]


@given(layouts(), st.data())
def test_register_sources_finds_a_permutation(layout, data):
    order = data.draw(st.permutations(range(layout.register_count)))
    wanted = layout.table()[:, :, order]
    needed = np.ones(wanted.shape[1:], dtype=bool)
    needed[:, 0] = False
    assert register_sources(layout, wanted, needed) == [None, *order[1:]]


@given(layouts(rank=2), layouts(rank=2), st.integers(1, 4), st.integers(1, 4))
def test_register_sources_agrees_with_a_search(source, result, rows, columns):
    result = Layout.of(2, result.registers, result.lanes, ())
    source = Layout.of(2, source.registers, source.lanes, ())
    have, wanted = source.table(), result.table()
    needed = (wanted[0] < rows) & (wanted[1] < columns)
    serves = ((wanted[:, :, :, None] == have[:, :, None, :]).all(axis=0) | ~needed[:, :, None]).all(axis=0)
    expected = [int(row.argmax()) if used else None for row, used in zip(serves, needed.any(axis=0), strict=True)]
    assert register_sources(source, wanted, needed) == (expected if serves.any(axis=1).all() else None)
