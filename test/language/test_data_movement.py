"""Each target moves data with the instructions that it has, and gives the same result."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

TARGETS = ("sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a")


def numbered(*shape, dtype=np.float16):
    return (np.arange(np.prod(shape)) % 101 + 1).reshape(shape).astype(dtype)


def has(built, instruction):
    return bool(re.search(rf"(?m)^\s*(@\S+ )?{re.escape(instruction)}", built.ptx))


@tw.kernel
def over_stale_data(x, index, out, row, column, GATHERS: tw.Const):
    buffer = tw.shared((8, 32), x.dtype)
    tw.store(buffer, (0, 0), tw.full((8, 32), -1, x.dtype))
    tw.copy(x, (tw.load(index, (0,), (8,)) if GATHERS else row, column), buffer)
    tw.store(out, (0, 0), tw.load(buffer, (0, 0), (8, 32)) + 1)


@pytest.mark.parametrize(("target", "gathers"), [("sm_80", False), ("sm_89", True), ("sm_90a", True)])
def test_cp_async_fills_with_zeros_also_where_a_vector_straddles_the_edge(launch, target, gathers):
    x, out = numbered(6, 48)[:, :27], np.zeros((8, 32), np.float16)
    for row, column in [(0, 0), (-3, 8), (4, -8), (2, 3), (1, 32)]:
        rows = np.array([5, -1, 0, 6, 2, 2, 1 << 40, 3]) if gathers else row + np.arange(8)
        built = launch(target, over_stale_data, 1, x, rows, out, row, column, GATHERS=gathers)
        padded = np.pad(x, ((0, 1), (8, 64)))[np.where((rows >= 0) & (rows < 6), rows, 6), 8 + column :]
        np.testing.assert_array_equal(out, padded[:, :32] + 1)
    copies = re.findall(r"(?m)^\s*(@\S+ )?cp\.async\.cg\S+ (.*);", built.ptx)
    assert copies and all(not predicate and operands.count(",") == 3 for predicate, operands in copies)


@tw.kernel
def padded_row(x, out, count, SIZE: tw.Const):
    buffer = tw.shared((SIZE,), x.dtype)
    tw.copy(x, (0,), buffer)
    tw.clear(buffer[:count])
    tw.store(out, (0,), buffer)


@pytest.mark.parametrize("target", TARGETS)
def test_clear_takes_any_size_and_is_fenced_before_a_bulk_store(launch, target):
    x, out = numbered(4096, dtype=np.uint8), np.zeros(4096, np.uint8)
    for count in (0, 1, 8, 23, 4095, 5000):
        built = launch(target, padded_row, 1, x, out, count, SIZE=4096)
        np.testing.assert_array_equal(out, np.where(np.arange(4096) < count, 0, x))
    if target in ("sm_100a", "sm_120a"):
        assert re.search(r"(?s)elect\.sync.*st\.bulk.*fence\.proxy\.async.*cp\.async\.bulk\.global", built.ptx)
    else:
        assert not has(built, "st.bulk") and re.search(r"st\.shared\.v(4\.b32|2\.b64)", built.ptx)


def test_st_bulk_at_the_very_start_of_shared_memory_assembles(launch):
    @tw.kernel
    def zeros(out):
        tw.clear(buffer := tw.shared((8, 16), out.dtype))
        tw.store(out, (0, 0), buffer)

    assert has(launch("sm_100a", zeros, 1, out := numbered(8, 16)), "st.bulk")
    assert not out.any()


@pytest.mark.sweep
@pytest.mark.parametrize("target", TARGETS[1:])
def test_a_row_that_is_only_stored_bypasses_the_registers(launch, target):
    @tw.kernel
    def replicate(x, places, out):
        row = tw.load(x, (tw.block_id(0), 0), (1024,))
        for copy in tw.static_range(2):
            tw.store(out, (tw.load(places, (tw.block_id(0), copy)), 0), row)

    x, places, out = numbered(2, 1024), np.array([[3, 0], [-1, 2]]), np.zeros((4, 1024), np.float16)
    built = launch(target, replicate, 2, x, places, out)
    np.testing.assert_array_equal(out, [x[0], 0 * x[0], x[1], x[0]])
    uses_bulk = target != "sm_89"
    assert has(built, "cp.async.bulk.shared") == uses_bulk
    assert built.ptx.count("cp.async.bulk.global.shared") == 2 * uses_bulk
    assert ("tensor<1024xf16" not in built.ir("scheduled")) == uses_bulk


@pytest.mark.parametrize("target", TARGETS[2:])
def test_a_tile_that_is_only_stored_goes_by_tma_both_ways(launch, target):
    @tw.kernel
    def twice(x, first, second):
        tile = tw.load(x, (0, 0), (32, 64))
        tw.store(first, (0, 0), tile)
        tw.store(second, (8, 0), tile)

    x, first, second = numbered(30, 56), np.ones((32, 64), np.float16), np.ones((32, 64), np.float16)
    built = launch(target, twice, 1, x, first, second)
    np.testing.assert_array_equal(first, np.pad(x, ((0, 2), (0, 8))))
    np.testing.assert_array_equal(second[8:], first[:24])
    assert built.ptx.count("cp.async.bulk.tensor.2d") == 3


@tw.kernel
def add_buffer(x, out):
    tw.copy(x, (tw.block_id(0) * 16, 0), buffer := tw.shared((16, 32), x.dtype))
    tw.atomic_add(out, (0, 0), buffer)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("sm_80", ml_dtypes.bfloat16), ("sm_90a", np.float32), ("sm_100a", np.float16), ("sm_120a", np.int32)],
)
def test_adding_a_buffer_is_a_reduce_store_where_there_is_tma(launch, target, dtype):
    x, out = (numbered(48, 32) % 16).astype(dtype), np.ones((13, 32), dtype)[:, :29]
    built = launch(target, add_buffer, 3, x, out)
    np.testing.assert_array_equal(out.astype(int), 1 + x.astype(int).reshape(3, 16, 32).sum(0)[:13, :29])
    assert has(built, "cp.reduce.async.bulk.tensor") == (target != "sm_80")


def test_a_copy_gathers_on_two_axes(launch):
    @tw.kernel
    def corners(x, out):
        tw.copy(x, (tw.arange(24) * 3 % 7, 5 - tw.arange(2)), buffer := tw.shared((24, 2), x.dtype))
        tw.store(out, (23 - tw.arange(24), tw.arange(2)), buffer)

    launch("sm_80", corners, 1, x := numbered(7, 8), out := np.zeros((24, 2), np.float16))
    np.testing.assert_array_equal(out[::-1], x[np.arange(24) * 3 % 7][:, [5, 4]])


@tw.kernel
def product(a, b, c, K: tw.Const):
    precision = "tf32" if a.dtype == tw.float32 else None
    tw.store(c, (0, 0), tw.dot(tw.load(a, (0, 0), (32, K)), tw.load(b, (0, 0), (16, K)).T, precision=precision))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "dtype", "form"),
    [
        ("sm_80", np.float16, "m16n8k16.row.col.f32.f16.f16"),
        ("sm_80", ml_dtypes.bfloat16, "m16n8k16.row.col.f32.bf16.bf16"),
        ("sm_80", np.float32, "m16n8k8.row.col.f32.tf32.tf32"),
        ("sm_80", np.int8, "m16n8k32.row.col.s32.s8.s8"),
        ("sm_89", ml_dtypes.float8_e4m3fn, "m16n8k32.row.col.f32.e4m3.e4m3"),
        ("sm_100a", ml_dtypes.float8_e5m2, "m16n8k32.row.col.f32.e5m2.e5m2"),
        ("sm_120a", ml_dtypes.bfloat16, "m16n8k16.row.col.f32.bf16.bf16"),
    ],
)
def test_mma_sync_takes_its_operands_by_ldmatrix(launch, rng, target, dtype, form):
    a, b = rng.integers(-4, 5, (32, 64)), rng.integers(-4, 5, (16, 64))
    c = np.zeros((32, 16), np.int32 if dtype == np.int8 else np.float32)
    built = launch(target, product, 1, a.astype(dtype), b.astype(dtype), c, K=64)
    np.testing.assert_array_equal(c, a @ b.T)
    assert has(built, f"mma.sync.aligned.{form}") and has(built, "ldmatrix")


@pytest.mark.parametrize(("stages", "is_turned"), [(2, True), (3, False)])
def test_scattered_rows_of_a_product_go_out_as_vectors_if_there_is_room_to_turn_them(stages, is_turned):
    @tw.kernel(target="sm_89")
    def scattered(a, rows, c):
        acc = tw.zeros((128, 128))
        for k in tw.range(0, a.shape[1], 64, stages=stages):
            acc = tw.dot(tw.load(a, (0, k), (128, 64)), tw.load(a, (128, k), (128, 64)).T, acc)
        tw.store(c, (tw.load(rows, (0,), (128,)), 0), acc.to(c.dtype))

    matrix = tw.spec((256, 128), tw.float16)
    assert has(scattered.compile(matrix, tw.spec((128,), tw.int32), matrix), "st.global.v4.b32") == is_turned
