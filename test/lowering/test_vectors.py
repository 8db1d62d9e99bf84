"""Vectors at the edges of views, at any alignment, and through reshapes."""

import mmap
import re

import numpy as np
import pytest

import tilewright as tw

ROWS, COLUMNS, FILL = 4, 512, 7


def numbered(shape, dtype):
    """Aligned, which NumPy does not promise."""
    count = int(np.prod(shape))
    array = np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize), dtype).reshape(shape)
    array[...] = (np.arange(count) % 59 + 1).reshape(shape)
    return array


@tw.kernel(warps=1)
def exchange(x, y, tile, first, last, at, adds: tw.Const):
    """Loads a tile of `x`, and writes another to the same place of `y`."""
    given = tw.load(tile, (0, 0), (ROWS, COLUMNS))
    tw.store(tile, (0, 0), tw.load(x[:, first:last], (0, at), (ROWS, COLUMNS), fill=FILL))
    (tw.atomic_add if adds else tw.store)(y[:, first:last], (0, at), given)


EDGES = [(0, last, 0) for last in (0, 1, 6, 15, 300, 511, 512)]
EDGES += [
    (0, 333, -32),
    (3, 333, 13),
    (3, 333, -3),
    (0, 333, 5),
    (0, 333, -2),
    (0, 640, -(2**63)),
    (0, 640, 2**63 - 16),
]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("dtype", "adds"),
    [(np.int8, False), (np.float16, False), (np.int64, False), (np.float16, True), (np.float32, True)],
)
def test_each_edge_is_kept_to_the_element(backend, dtype, adds):
    for rows, (first, last, at) in [(ROWS - 1, (0, 640, 0)), *((ROWS, each) for each in EDGES)]:
        x, y, tile = numbered((rows, 640), dtype), numbered((rows, 640), dtype), numbered((ROWS, COLUMNS), dtype)
        inside = np.array([n for n in range(COLUMNS) if 0 <= at + n < last - first], int)
        places = inside + (first + at if len(inside) else 0)
        loaded, stored = np.full_like(tile, FILL), y.copy()
        loaded[:rows, inside], stored[:, places] = x[:, places], tile[:rows, inside] + y[:, places] * adds
        backend.launch(exchange[1], x, y, tile, first, last, at, adds)
        np.testing.assert_array_equal(tile, loaded, str((first, last, at)))
        np.testing.assert_array_equal(y, stored, str((first, last, at)))


@tw.kernel(warps=1)
def shifted(x, tile, copied, at, by: tw.Const):
    start = at * 16 + by
    tw.store(tile, (0, 0), tw.load(x, (0, start), (ROWS, COLUMNS), fill=FILL))
    buffer = tw.shared((ROWS, COLUMNS), x.dtype)
    tw.copy(x, (0, start), buffer)
    tw.store(copied, (0, 0), tw.load(buffer, (0, 0), (ROWS, COLUMNS)) + 1)


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "width", "by"), [(np.int8, 643, 0), (np.float16, 643, 0), (np.float16, 640, -3)])
def test_unaligned_rows_are_read_as_the_vectors_that_they_straddle(backend, dtype, width, by):
    x, (tile, copied) = numbered((ROWS, width), dtype), numbered((2, ROWS, COLUMNS), dtype)
    for at in (-2, 0, 1, 7, 8, 30, 50):
        backend.launch(shifted[1], x, tile, copied, at, by)
        padded = np.pad(x, ((0, 0), (1024, 1024)), constant_values=-1)[:, 1024 + at * 16 + by :][:, :COLUMNS]
        np.testing.assert_array_equal(tile, np.where(padded < 0, FILL, padded), str(at))
        np.testing.assert_array_equal(copied, np.maximum(padded, 0) + 1, str(at))
    with tw.simulate():
        assert "ld.global.v4.b32" in shifted.compile(x, tile, copied, 0, by).ptx


@pytest.mark.parametrize(
    ("target", "dtype", "widest"),
    [("sm_90a", tw.bfloat16, "noftz.v4.bf16x2"), ("sm_80", tw.float16, "noftz.f16x2"), ("sm_80", tw.float32, "f32")],
)
def test_atomic_adds_are_as_wide_as_the_target_allows(target, dtype, widest):
    @tw.kernel(target=target)
    def add(x, total):
        tw.atomic_add(total, (0,), tw.load(x, (0,), (1024,)))

    built = add.compile(*[tw.spec((1024,), dtype)] * 2)
    assert max(re.findall(r"red\.relaxed\.gpu\.global\.add\.(\S+)", built.ptx), key=lambda s: (len(s), s)) == widest


def test_a_reshape_divides_positions_beyond_32_bits():
    @tw.kernel(warps=1)
    def pick(x, out, at):
        tw.store(out, (0,), tw.load(x.reshape(-1), (at,), (32,)))

    row, out, at = numbered((7,), np.int32), numbered((32,), np.int32), 5 * 2**32 + 3
    with tw.simulate():
        pick[1](np.broadcast_to(row, (2**33, 7)), out, at)
    np.testing.assert_array_equal(out, row[(at + np.arange(32)) % 7])


@tw.kernel(warps=1)
def reshaped(x, out, a, b, c):
    view = x.reshape(a, b, c)
    tw.store(out, (0, 0, 0), tw.load(view, (0, 0, 0), (8, 4, 32), fill=FILL))


@pytest.mark.parametrize(
    ("part", "shape", "has_strides"),
    [
        (np.s_[:2, :, :], (8, 2, 16), True),
        (np.s_[::2, :, :], (2, 4, 32), True),
        (np.s_[:2, :, :16], (8, 2, 8), True),
        (np.s_[:, :1, :], (2, 2, 32), True),
        (np.s_[:, :1, :], (4, 1, 32), True),
        (np.s_[:1, :, :24], (4, 2, 12), True),
        (np.s_[::2, :, :], (8, 1, 32), False),
        (np.s_[:2, :3, :8], (3, 2, 8), False),
        (np.s_[:2, :3, :12], (3, 3, 8), False),
        (np.s_[:1, :, :], (8, 4, 32), False),
    ],
)
def test_a_reshape_divides_only_where_no_strides_describe_it(part, shape, has_strides):
    x, out = numbered((4, 4, 32), np.float16)[part], numbered((8, 4, 32), np.float16)
    with tw.simulate(count_traffic=True) as simulation:
        reshaped[1](x, out, *shape)
    expected, padded = np.full_like(out, FILL), np.append(x, [FILL] * out.size)
    expected[tuple(map(slice, shape))] = padded[: np.prod(shape)].reshape(shape)
    np.testing.assert_array_equal(out, expected)
    assert any(each.space == "local" for each in simulation.reports[0].traffic) != has_strides


@pytest.mark.parametrize("columns", [64, 37])
def test_bytes_whose_k_is_not_contiguous_are_transposed_in_registers(backend, columns):
    @tw.kernel
    def product(a, b, c):
        acc = tw.zeros((64, 64), tw.int32)
        for k in tw.range(0, len(b), 64, stages=2):
            acc = tw.dot(tw.load(a, (0, k), (64, 64)), tw.load(b, (k, 0), (64, 64)), acc)
        tw.store(c, (0, 0), acc)

    a, b = numbered((64, 80), np.int8)[:, :70], numbered((70, 64), np.int8)[:, :columns]
    backend.launch(product[1], a, b, c := numbered((64, 64), np.int32)[:, :columns])
    np.testing.assert_array_equal(c, a.astype(np.int32) @ b)


@pytest.mark.parametrize("step", [1, 2], ids=["with strides", "without"])
def test_rows_are_gathered_from_a_reshaped_view(backend, step):
    @tw.kernel(warps=1)
    def gather(pages, slots, out):
        buffer = tw.shared((32, 16), out.dtype)
        tw.copy(pages.reshape(-1, 16), (tw.load(slots, (0,), (32,)), 0), buffer)
        tw.store(out, (0, 0), tw.load(buffer, (0, 0), (32, 16)) + 1)

    pages, slots = numbered((8, 4, 16), np.float16)[: 4 * step : step], numbered((32,), np.int32) * 7 % 18 - 1
    backend.launch(gather[1], pages, slots, out := numbered((32, 16), np.float16))
    np.testing.assert_array_equal(out, np.pad(pages.reshape(-1, 16), ((0, 1), (0, 0)))[slots] + 1)


@tw.kernel(warps=1)
def swap_twice(x, old, new, at):
    """The stored tile does not depend on the loaded one, so only a barrier can order the lanes."""
    before = tw.load(x, (at,), (128,))
    tw.store(x, (at,), tw.load(new, (0,), (128,)))
    tw.store(old, (0,), before + tw.load(x, (at,), (128,)))


def test_a_lane_that_writes_its_neighbours_elements_is_ordered_with_that_neighbour(backend):
    x, old, new = numbered((256,), np.float32), numbered((128,), np.float32), numbered((128,), np.float32)
    expected = x[3:131] + new
    backend.launch(swap_twice[1], x, old, new, 3)
    np.testing.assert_array_equal(old, expected)
    np.testing.assert_array_equal(x[3:131], new)
