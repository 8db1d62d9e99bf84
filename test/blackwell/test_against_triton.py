"""The operands of our `tcgen05` instructions, against those that Triton 3.9 gives them for the same shapes.

The simulator shares our reading of the PTX ISA, so it alone could not show a mistake in that reading.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.sim.instructions.mma import tcgen05_mma
from tilewright_dialect.layouts.tensor_layout import AccumulatorCells, ScaleCells, plan_moves

F16, BF16, TF32, E4M3, E5M2 = np.float16, ml_dtypes.bfloat16, np.float32, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


class Operand(NamedTuple):
    """A descriptor's high word, its leading byte offset where the hardware reads that, and its step along K."""

    high: int
    leading: int | None
    step: int


ALONG_K = Operand(0x40004040, None, 32)

# type, M, N, the contiguous axis of A and of B; then the instruction descriptor, and those of A and B
TRITONS = [
    (F16, 128, 128, "KK", 0x08200010, ALONG_K, ALONG_K),
    (F16, 128, 128, "KN", 0x08210010, ALONG_K, Operand(0x40004040, 8192, 2048)),
    (F16, 128, 128, "MK", 0x08208010, Operand(0x40004040, 8192, 2048), ALONG_K),
    (F16, 64, 128, "KK", 0x04200010, ALONG_K, ALONG_K),
    (F16, 64, 128, "MN", 0x04218010, Operand(0x40004040, None, 2048), Operand(0x40004040, 8192, 2048)),
    (BF16, 128, 128, "KK", 0x08200490, ALONG_K, ALONG_K),
    (BF16, 64, 128, "KK", 0x04200490, ALONG_K, ALONG_K),
    (TF32, 128, 128, "KK", 0x08200910, ALONG_K, ALONG_K),
    (TF32, 64, 128, "KK", 0x04200910, ALONG_K, ALONG_K),
    (E4M3, 128, 128, "KK", 0x08200010, ALONG_K, ALONG_K),
    (E4M3, 128, 128, "MN", 0x08218010, Operand(0x40004040, None, 4096), Operand(0x40004040, None, 4096)),
    (E4M3, 64, 128, "MK", 0x04208010, Operand(0x80004020, None, 2048), ALONG_K),
    (E5M2, 64, 128, "KK", 0x04200490, ALONG_K, ALONG_K),
]


class Issued(NamedTuple):
    total: int
    a: int
    b: int
    shape: int
    adds: int
    rest: tuple[int, ...]


@pytest.fixture
def issued(monkeypatch):
    """The operands of each `tcgen05.mma` that the simulator executes."""
    seen, issue = [], tcgen05_mma._Multiply._issue

    def watched(self, group, lane, *operands):
        seen.append(Issued(*operands[:5], operands[5:]))
        issue(self, group, lane, *operands)

    monkeypatch.setattr(tcgen05_mma._Multiply, "_issue", watched)
    with tw.simulate(target="sm_100a"):
        yield seen


def check_descriptors(descriptors, wanted):
    assert {descriptor >> 32 for descriptor in descriptors} == {wanted.high}
    assert [16 * (descriptor - descriptors[0]) for descriptor in descriptors] == [wanted.step * i for i in range(4)]
    assert wanted.leading in (None, 16 * (descriptors[0] >> 16 & 0x3FFF))


@tw.kernel(warps=4)
def product(a, b, c, M: tw.Const, N: tw.Const, K: tw.Const):
    x, y = tw.load(a, (0, 0), (M, K)), tw.load(b, (0, 0), (K, N))
    tw.store(c, (0, 0), tw.dot(x, y, precision="tf32"))


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "m", "n", "majors", "shape", "lhs", "rhs"), TRITONS)
def test_descriptors(issued, rng, dtype, m, n, majors, shape, lhs, rhs):
    k = 128 // np.dtype(dtype).itemsize
    a = rng.integers(-4, 5, (m, k)).astype(dtype, order="C" if majors[0] == "K" else "F")
    b = rng.integers(-4, 5, (k, n)).astype(dtype, order="F" if majors[1] == "K" else "C")
    c = np.full((m, n), np.nan, np.float32)
    product[1](a, b, c, m, n, k)
    assert [(each.shape, each.adds) for each in issued] == [(shape, 0), (shape, 1), (shape, 1), (shape, 1)]
    check_descriptors([each.a for each in issued], lhs)
    check_descriptors([each.b for each in issued], rhs)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


@tw.kernel(cluster=2)
def joint_dot(a, b, c):
    ring = tw.ring(2, dict(x=((128, 64), a.dtype), y=((128, 64), b.dtype)))
    row = tw.cluster_rank() * 128
    with tw.role(warps=1), ring.put() as slot:
        tw.copy(a, (row, 0), slot.x)
        tw.copy(b, (0, 0), slot.y, multicast=True)
    with tw.role(warps=4), ring.take() as slot:
        tw.store(c, (row, 0), tw.dot(slot.x, slot.y.T))


def test_descriptors_of_a_pair(issued, rng):
    a, b = (rng.integers(-4, 5, (rows, 64)).astype(F16) for rows in (256, 128))
    c = np.full((256, 128), np.nan, np.float32)
    joint_dot[2](a, b, c)
    assert [each.shape for each in issued] == [0x10200010] * 4
    check_descriptors([each.a for each in issued], ALONG_K)
    check_descriptors([each.b for each in issued], ALONG_K)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


@tw.kernel
def scaled_dot(a, b, scales, c, N: tw.Const):
    x, y = tw.load(a, (0, 0), (128, 256)), tw.load(b, (0, 0), (N, 256))
    by_row, by_column = tw.load(scales, (0, 0), (128, 8)), tw.load(scales, (0, 0), (N, 8))
    tw.store(c, (0, 0), tw.dot_scaled(x, by_row, y.T, by_column.T))


@pytest.mark.sweep
@pytest.mark.parametrize(("n", "shape", "next_word"), [(64, 0x08900000, 4), (128, 0x08A00000, 4), (256, 0x08C00000, 8)])
def test_block_scales(issued, n, shape, next_word):
    ones, c = np.ones((256, 256), E4M3), np.zeros((128, n), np.float32)
    scaled_dot[1](ones, ones, np.full((256, 8), 127, np.uint8), c, n)
    assert [each.shape for each in issued] == [shape | byte for byte in (0, 0x20000010, 0x40000020, 0x60000030)] * 2
    steps = [tuple(np.subtract(each.rest, issued[0].rest)) for each in issued]
    assert steps == [(0, 0)] * 4 + [(4, next_word)] * 4
    assert (c == 256).all()


@tw.kernel
def packed_product(a, a_scales, b, b_scales, c, SCALES: tw.Const, N: tw.Const = 128):
    acc = tw.zeros((128, N))
    for k in range(tw.cdiv(a.shape[1], 128)):
        x, y = tw.load(a, (0, k * 128), (128, 128)), tw.load(b, (0, k * 128), (N, 128))
        rows, columns = (
            tw.load(a_scales, (0, k * SCALES), (128, SCALES)),
            tw.load(b_scales, (0, k * SCALES), (N, SCALES)),
        )
        acc = tw.dot_scaled(x, rows, y.T, columns.T, acc, packed=tw.float4_e2m1fn)
    tw.store(c, (0, 0), acc)


@pytest.mark.parametrize(("block", "shapes"), [(32, [0x08A00480, 0x48A004A0]), (16, [0x08200480] * 2)])
def test_fp4(issued, rng, block, shapes):
    codes, c = rng.integers(0, 16, (2, 128, 512), np.uint8), np.zeros((128, 128), np.float32)
    factors = 2.0 ** rng.integers(-2, 3, (2, 128, 512 // block)) * (1 if block == 32 else 1.5)
    scales = (np.log2(factors) + 127).astype(np.uint8) if block == 32 else factors.astype(E4M3)
    a, b = codes[..., ::2] | codes[..., 1::2] << 4
    packed_product[1](a, scales[0], b, scales[1], c, 256 // block)
    assert [each.shape for each in issued] == shapes * 4
    left, right = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * factors.repeat(block, -1)
    np.testing.assert_allclose(c, left @ right.T, rtol=1e-6)


def test_a_negative_nvfp4_scale_is_not_taken_for_its_magnitude(issued):
    twos, scales, c = np.full((128, 256), 0x44, np.uint8), np.ones((128, 32), E4M3), np.zeros((128, 128), np.float32)
    scales[:2, 0] = -1, -0.0
    packed_product[1](twos, scales, twos, np.ones_like(scales), c, 16)
    np.testing.assert_array_equal(c[:3, 0], [np.nan, 4 * 496, 4 * 512])


def test_cells():
    """Triton reads row 32 w + t of 128 with thread t of warp w by `32x32b`, and rows from 16 w of 64 at lane 32 w."""
    assert AccumulatorCells((128, 128)).cell((32 * 2 + 21, 77)) == (32 * 2 + 21, 77)
    assert AccumulatorCells((64, 128)).cell((16 * 3 + 5, 77)) == (32 * 3 + 5, 77)
    # It stores the four scales of row 32 i + t from register i of thread t, in every warp.
    assert [ScaleCells((128, 4)).cell((32 * 3 + 7, 2), warp) for warp in range(4)] == [
        (7, 3),
        (39, 3),
        (71, 3),
        (103, 3),
    ]


@pytest.mark.parametrize(("rows", "lanes"), [(64, [0]), (128, [0, 16])])
def test_fragments_are_read_as_triton_reads_them(rows, lanes):
    """For 32 columns it uses `16x256b.x4`: once for 64 rows, and again 16 lanes further for 128."""
    cells = AccumulatorCells((rows, 32))
    layout = cells.registers(warps=4)
    moves = [(move.form, move.count, cells.cell(layout.offsets[move.first])) for move in plan_moves(cells, layout, 4)]
    assert moves == [("16x256b", 4 * 4, (lane, 0)) for lane in lanes]
