"""Loads, stores, views, gathers, atomics and shared memory."""

import mmap

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw


def box(x, coords, shape, fill=0):
    """What a load gives. A coordinate is an offset or an array of indices."""
    axes = [at + np.arange(n) if np.isscalar(at) else np.asarray(at) for at, n in zip(coords, shape, strict=True)]
    safe = [np.where((at >= 0) & (at < extent), at, extent) for at, extent in zip(axes, x.shape, strict=True)]
    return np.pad(x, (0, 1), constant_values=fill)[np.ix_(*safe)]


def numbered(*shape, dtype=np.int32):
    return (np.arange(np.prod(shape)) % 101 + 1).reshape(shape).astype(dtype)


@tw.kernel
def move(x, out, source, target, SHAPE: tw.Const, FILL: tw.Const = 0):
    tile = tw.load(x, [tw.load(source, (axis,)) for axis in range(x.ndim)], SHAPE, fill=FILL)
    tw.store(out, [tw.load(target, (axis,)) for axis in range(x.ndim)], tile)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "dtype",
    [bool, np.uint8, np.int16, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.float32, np.uint64],
)
def test_loads_fill_and_stores_clip_at_every_edge(backend, dtype):
    x = numbered(9, 48, dtype=dtype)
    for source, target in [((0, 0), (0, 0)), ((-2, -3), (1, 16)), ((5, 32), (-3, -5)), ((2**40, 1), (4, 7))]:
        out = np.zeros((10, 32), dtype)
        backend.launch(move[1], x, out, np.array(source), np.array(target), (8, 32), FILL=1)
        expected = box(box(x, source, (8, 32), fill=1), [-at for at in target], out.shape)
        np.testing.assert_array_equal(out.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("shape", [(37,), (5, 7), (3, 4, 9), (2, 3, 2, 8), (2, 2, 3, 2, 5)])
def test_every_rank(backend, shape):
    x, out, ones = numbered(*shape), np.zeros(shape, np.int32), np.ones(len(shape), np.int64)
    backend.launch(move[1], x, out, ones, 0 * ones, shape, FILL=-1)
    np.testing.assert_array_equal(out, box(x, ones, shape, fill=-1))


LAYOUTS = {
    "transposed": lambda base: base[:24, :16].T,
    "odd pitch": lambda base: base.reshape(-1)[: 16 * 25].reshape(16, 25)[:, :24],
    "unaligned": lambda base: base[:16, 1:25],
    "stepped": lambda base: base[:32:2, :48:2],
    "reversed": lambda base: base[15::-1, 23::-1],
    "one row": lambda base: base[:1, :24],
    "one column": lambda base: base[:16, 3:4],
    "empty": lambda base: base[:0, :24],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(backend, layout):
    x, memory = LAYOUTS[layout](numbered(32, 48, dtype=np.float16)), np.zeros((32, 48), np.float16)
    expected, origin = memory.copy(), np.zeros(2, np.int64)
    LAYOUTS[layout](expected)[...] = x
    backend.launch(move[1], x, LAYOUTS[layout](memory), origin, origin, (32, 32))
    np.testing.assert_array_equal(memory, expected)


def test_a_broadcast_array_can_be_read(backend):
    x, out, origin = np.broadcast_to(numbered(16), (4, 16)), np.zeros((4, 16), np.int32), np.zeros(2, np.int64)
    backend.launch(move[1], x, out, origin, origin, (4, 16))
    np.testing.assert_array_equal(out, x)


@tw.kernel
def far_rows(x, out):
    tw.store(out, (0, 0), tw.load(x, (0, 0), (4, 16)))
    tw.store(x[2], (0,), tw.load(x, (tw.arange(2, 0, -1, dtype=tw.int32), 0), (2, 16))[1] + 1)


FAR = 2**31 + 16


@pytest.mark.parametrize("rows", [FAR, 2**32 + 1])
def test_narrow_indices_into_more_rows_than_they_can_count(rows):
    @tw.kernel
    def pick(x, indices, out):
        tw.store(out, (0, 0), tw.load(x, (tw.load(indices, (0,), (4,)), 0), (4, 16), fill=7))

    x, out = np.broadcast_to(np.ones(16, np.int8), (rows, 16)), np.zeros((4, 16), np.int8)
    with tw.simulate():
        pick[1](x, np.int32([-1, 2**31 - 1, -(2**31), 5]), out)
    assert out.T.tolist() == [[7, 1, 7, 1]] * 16


def test_offsets_past_2_to_the_32_in_the_simulator():
    sparse = np.frombuffer(mmap.mmap(-1, 2 * FAR + 16, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000), np.int8)
    x, out = np.lib.stride_tricks.as_strided(sparse, (3, 16), (FAR, 1)), np.ones((4, 16), np.int8)
    x[...] = before = numbered(3, 16, dtype=np.int8)
    with tw.simulate():
        far_rows[1](x, out)
    np.testing.assert_array_equal(out, box(before, (0, 0), (4, 16)))
    np.testing.assert_array_equal(x[2], before[1] + 1)


@pytest.mark.gpu
def test_offsets_past_2_to_the_32_on_a_gpu():
    import torch

    x = torch.empty(2 * FAR + 16, dtype=torch.int8, device="cuda").as_strided((3, 16), (FAR, 1))
    out, before = torch.ones(4, 16, dtype=torch.int8, device="cuda"), numbered(3, 16, dtype=np.int8)
    x.copy_(torch.from_numpy(before))
    far_rows[1](x, out)
    np.testing.assert_array_equal(out.cpu(), box(before, (0, 0), (4, 16)))
    np.testing.assert_array_equal(x[2].cpu(), before[1] + 1)


VIEWS = {
    "index": (lambda t, n: t[n], lambda t, n: t[n] if 0 <= n < 4 else t[0, :0]),
    "inner index": (lambda t, n: t[:, n], lambda t, n: t[:, n] if 0 <= n < 6 else t[:0, 0]),
    "ellipsis": (lambda t, n: t[..., 2], None),
    "count": (lambda t, n: t[1, :n], lambda t, n: t[1, : max(n, 0)]),
    "columns": (lambda t, n: t[2][:, n : n + 3], lambda t, n: t[2][:, max(n, 0) : max(n + 3, 0)]),
    "slice of a slice": (lambda t, n: t[3, 1:, 2:7][2:, 1:], None),
    "transpose": (lambda t, n: t[1, 1:5].T, None),
    "merged axes": (lambda t, n: t.reshape(-1, t.shape[2]), None),
    "split axis": (lambda t, n: t[1].reshape(12, 4)[3:], None),
    "reshaped slice": (lambda t, n: t[:, :, :4].reshape(24, -1), None),
}


@pytest.mark.sweep
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_has_its_own_bounds(backend, view):
    @tw.kernel
    def through_view(x, out, sizes, n, VIEW: tw.Const):
        part = VIEW(x, n)
        tw.store(out, (0, 0), tw.load(part, (-1, 0), (8, 8), fill=-1))
        tw.store(sizes, (0,), len(part) * part.shape[1])
        tw.store(part, (0, 1), tw.zeros((32, 8), tw.int32))

    ours, theirs = VIEWS[view]
    for n in (2, -1, 5) if theirs else (2,):
        x, out, sizes = numbered(4, 6, 8), np.zeros((8, 8), np.int32), np.zeros(1, np.int64)
        positions = (theirs or ours)(np.arange(x.size).reshape(x.shape), n)
        loaded, stored = box(x.reshape(-1)[positions], (-1, 0), (8, 8), fill=-1), x.copy()
        stored.reshape(-1)[positions[:, 1:]] = 0
        backend.launch(through_view[1], x, out, sizes, n, ours)
        np.testing.assert_array_equal(out, loaded)
        np.testing.assert_array_equal(x, stored)
        assert sizes[0] == positions.size


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64, np.uint8])
def test_index_tiles_on_several_axes_form_an_outer_product(backend, index_dtype):
    @tw.kernel
    def gather(x, rows, cols, out):
        i, j = tw.load(rows, (0,), (5,)), tw.load(cols, (0,), (6,))
        tw.store(out, (0, 0), tw.load(x, (1, i, j), (5, 6), fill=-7))

    x, out = numbered(2, 9, 11), np.zeros((5, 6), np.int32)
    rows, cols = np.array([8, -1, 3, 3, 9]).astype(index_dtype), np.array([0, 10, 11, 5, 4, -3]).astype(index_dtype)
    backend.launch(gather[1], x, rows, cols, out)
    np.testing.assert_array_equal(out, box(x[1], (rows, cols), (5, 6), fill=-7))


def test_a_gather_along_one_axis_needs_no_shape(backend):
    @tw.kernel
    def column(x, rows, out):
        where = tw.load(rows, (0,), (4,), fill=-1)
        tw.store(out, (tw.arange(4), 1), tw.load(x, (where, 3)))

    x, out = numbered(9, 11), np.zeros((4, 2), np.int32)
    backend.launch(column[1], x, np.uint32([8, 0, 2]), out)
    assert out.T.tolist() == [[0, 0, 0, 0], [*x[[8, 0, 2], 3], 0]]


def test_a_scatter_drops_rows_that_are_out_of_range(backend):
    @tw.kernel
    def scatter(x, rows, out, marks):
        where = tw.load(rows, (0,), (4,))
        tw.store(out, (where, 2), tw.load(x, (0, 0), (4, 16)))
        tw.store(marks, (where,), True)

    x, out, marks = numbered(4, 16), np.zeros((6, 17), np.int32), np.zeros(6, bool)
    backend.launch(scatter[1], x, np.array([5, -1, 0, 6]), out, marks)
    expected = np.zeros_like(out)
    expected[[5, 0], 2:] = x[[0, 2], :15]
    np.testing.assert_array_equal(out, expected)
    assert marks.nonzero()[0].tolist() == [0, 5]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_histogram_by_atomic_adds(backend, rng, dtype):
    @tw.kernel
    def histogram(x, counts):
        tw.atomic_add(counts, (tw.load(x, (tw.block_id(0) * 40,), (40,), fill=-1),), 1)

    x, counts = rng.integers(0, 7, 100), np.zeros(7, dtype)
    backend.launch(histogram[3], x, counts)
    np.testing.assert_array_equal(counts.astype(np.int64), np.bincount(x))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32])
def test_extremes_by_atomics(backend, rng, dtype):
    @tw.kernel
    def extremes(x, bounds):
        row = tw.load(x, (tw.block_id(0), 0), (40,))
        tw.atomic_max(bounds, (0, 0), row)
        tw.atomic_min(bounds, (1, 0), row)

    x = rng.integers(-99, 99, (4, 40)).astype(dtype)
    if dtype == np.float32:
        x[1, :4], x[2, 4] = [np.nan, -np.nan, np.inf, -np.inf], -0.0
    bounds = x[[0, 0]]
    backend.launch(extremes[3], x[1:], bounds)
    np.testing.assert_array_equal(bounds, [x.max(0), x.min(0)])


def test_atomics_of_different_kinds_keep_their_order_and_give_old_values(backend):
    @tw.kernel
    def mixed(out):
        buffer, places = tw.shared((256,), tw.int32), tw.arange(256, dtype=tw.int32)
        tw.clear(buffer)
        tw.atomic_max(buffer, (places,), places)
        tw.atomic_add(buffer, (255 - places,), -100)
        tw.store(out, (0,), tw.atomic_min(buffer, (places,), 7) * 1000 + tw.load(buffer, (0,), (256,)))

    out, old = np.zeros(256, np.int32), np.arange(256) - 100
    backend.launch(mixed[1], out)
    np.testing.assert_array_equal(out, old * 1000 + np.minimum(old, 7))


def test_one_element_by_subscripts(backend):
    @tw.kernel
    def elements(x, index, out):
        for i in range(len(index)):
            out[i] = x[index[i], 1]
            out[i] += x[0][2]
        out[len(out)] = 5

    x, out = numbered(3, 4), np.zeros(4, np.int32)
    backend.launch(elements[1], x, np.array([2, 0, 3]), out[:3])
    assert out.tolist() == [x[2, 1] + x[0, 2], x[0, 1] + x[0, 2], x[0, 2], 0]


def test_atomic_add_gives_each_caller_another_old_value(backend):
    @tw.kernel
    def tickets(counters, scalars, tiles):
        tw.store(scalars, (tw.block_id(0),), tw.atomic_add(counters, (0,), 1))
        tw.store(tiles, (tw.block_id(0), 0), tw.atomic_add(counters, (1,), tw.full((3,), 2, tw.int32)))

    counters, scalars, tiles = np.int32([0, 10, 20]), np.zeros(4, np.int32), np.ones((4, 3), np.int32)
    backend.launch(tickets[4], counters, scalars, tiles)
    assert counters.tolist() == [4, 18, 28]
    assert sorted(scalars) == [0, 1, 2, 3]
    assert np.sort(tiles, 0).T.tolist() == [[10, 12, 14, 16], [20, 22, 24, 26], [0, 0, 0, 0]]


@pytest.mark.parametrize("stages", [1, 3])
def test_accesses_to_global_memory_keep_program_order(backend, stages):
    @tw.kernel
    def recurrence(x, STAGES: tw.Const):
        for row in tw.range(1, len(x), stages=STAGES):
            tw.store(x, (row, 0), tw.load(x, (row - 1, 1), (256,)) + 1)

    x = numbered(5, 256)
    expected = x.copy()
    for row in range(1, 5):
        expected[row] = box(expected[row - 1], (1,), (256,)) + 1
    backend.launch(recurrence[1], x, stages)
    np.testing.assert_array_equal(x, expected)


def test_shared_memory_is_a_tensor_too(backend, rng):
    @tw.kernel
    def through_shared(x, keys, out, counts, n):
        buffer, bins = tw.shared((16, 32), tw.int32), tw.shared((8,), tw.int32)
        tw.store(buffer, (0, 0), tw.load(x, (0, 0), (16, 32)))
        tw.clear(buffer[n:, 8:])
        tw.store(out, (0, 0), tw.load(buffer.T, (1, 0), (32, 16), fill=-1) + tw.load(buffer[2], (n,)))
        tw.clear(bins)
        tw.atomic_add(bins, (tw.load(keys, (0,), (50,)),), 1)
        tw.store(counts, (0,), bins)

    x, keys, out, counts = numbered(16, 32), rng.integers(0, 8, 50), np.zeros((32, 16), np.int32), np.ones(8, np.int32)
    backend.launch(through_shared[1], x, keys, out, counts, 5)
    x[5:, 8:] = 0
    np.testing.assert_array_equal(out, box(x.T, (1, 0), (32, 16), fill=-1) + x[2, 5])
    np.testing.assert_array_equal(counts, np.bincount(keys, minlength=8))


@pytest.mark.parametrize("pitch", [64, 61])
def test_bulk_copies_take_any_coordinates(backend, pitch):
    @tw.kernel
    def bulk(x, out, total, row, col):
        buffer = tw.shared((16, 32), x.dtype)
        tw.copy(x, (1, row, col), buffer)
        tw.store(out, (col, row), buffer)
        tw.atomic_add(total, (0, 0), buffer)

    x = numbered(2, 20, pitch, dtype=np.float32)
    for row, col in [(0, 0), (8, 40), (3, 5), (-4, -8)]:
        out, total = np.zeros((48, pitch), np.float32), np.ones((12, 32), np.float32)
        backend.launch(bulk[1], x, out, total, row, col)
        tile = box(x[1], (row, col), (16, 32))
        np.testing.assert_array_equal(out, box(tile, (-col, -row), out.shape))
        np.testing.assert_array_equal(total, tile[:12] + 1)


def test_a_copy_gathers_rows(backend):
    @tw.kernel
    def gather(x, rows, out):
        buffer = tw.shared((8, 32), x.dtype)
        tw.copy(x, (tw.load(rows, (0,), (8,), fill=-1), 0), buffer)
        tw.store(out, (0, 0), buffer)

    x, rows, out = numbered(9, 24, dtype=np.float16), np.int32([4, 4, 9, 0, 8]), np.ones((8, 32), np.float16)
    backend.launch(gather[1], x, rows, out)
    np.testing.assert_array_equal(out, box(x, ([*rows, -1, -1, -1], 0), (8, 32)))


def test_clear_takes_run_time_extents_in_global_memory(backend):
    @tw.kernel
    def pad(x, count):
        tw.clear(x[1, count:, 3:])

    x = numbered(3, 7, 45, dtype=np.int16)
    expected = x.copy()
    expected[1, 2:, 3:] = 0
    backend.launch(pad[1], x, 2)
    np.testing.assert_array_equal(x, expected)


@tw.kernel
def hinted(x, out, offset):
    tw.store(out, (0,), tw.load(x, (tw.multiple_of(offset, 4),), (16,)))


def test_a_true_hint_changes_nothing(backend):
    x, out = numbered(32), np.zeros(16, np.int32)
    backend.launch(hinted[1], x, out, 8)
    np.testing.assert_array_equal(out, x[8:24])


def test_the_simulator_checks_hints():
    with tw.simulate(), pytest.raises(tw.HazardError, match=r"test_memory\.py"):
        hinted[1](numbered(32), np.zeros(16, np.int32), 6)


FROM_THE_END = np.s_[:-1, -3:], np.s_[1:-2, -9:-1], np.s_[-2:, :-9], np.s_[-3:-1, 2:]


@pytest.mark.parametrize("is_shared", [False, True])
def test_negative_constants_count_from_the_end(backend, is_shared):
    @tw.kernel
    def parts(x, out, rest, minus_one):
        if is_shared:
            tw.copy(x, (0, 0), x := tw.shared((4, 8), x.dtype))
        for position, key in enumerate(FROM_THE_END):
            tw.store(out[position], (0, 0), tw.load(x[key], (0, 0), (4, 8)))
        tw.store(rest[-1], (0,), tw.load(x[:-1][-1], (0,), (8,)))
        rest[0, -1], rest[0, 0], rest[0, 1], rest[0, 2] = x[-1, -2], x.T[-1, 0], x[minus_one, 0], x[-5, 0]
        tw.store(rest[1], (0,), tw.load(x, (-1, 0), (8,)) + tw.load(x[minus_one], (0,), (8,)))

    x = np.arange(1, 33, dtype=np.int32).reshape(4, 8)
    out, rest = np.zeros((4, 4, 8), np.int32), np.full((3, 8), -1, np.int32)
    backend.launch(parts[1], x, out, rest, -1)
    for part, key in zip(out, FROM_THE_END, strict=True):
        rows, columns = x[key].shape
        np.testing.assert_array_equal(part, np.pad(x[key], ((0, 4 - rows), (0, 8 - columns))))
    assert rest.tolist() == [[8, 0, 0, -1, -1, -1, -1, 31], [0] * 8, x[2].tolist()]
