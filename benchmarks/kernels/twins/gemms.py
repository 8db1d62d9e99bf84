import triton
import triton.language as tl
from benchmarks.kernels.twins.elementwise import gelu


@triton.jit
def my_tile(m, n, BM: tl.constexpr, BN: tl.constexpr):
    """A column of row numbers and a row of column numbers. Blocks walk 8 rows of tiles together, for the L2 cache."""
    across = tl.cdiv(n, BN)
    i, j = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, tl.cdiv(m, BM), across, 8)
    return i * BM + tl.arange(0, BM)[:, None], j * BN + tl.arange(0, BN)[None, :]


@triton.jit
def product(a, b, a_step, b_step, a_inside, b_inside, k, BK: tl.constexpr, dtype: tl.constexpr = tl.float32):
    """`a` and `b` point to the first element of each row and column, and the steps are their strides along K."""
    along = tl.arange(0, BK)
    acc = tl.zeros((a.shape[0], b.shape[1]), dtype)
    a, b = a + along[None, :] * a_step, b + along[:, None] * b_step
    for start in range(0, k, BK):
        x = tl.load(a, a_inside & (along[None, :] < k - start), 0)
        y = tl.load(b, b_inside & (along[:, None] < k - start), 0)
        acc = tl.dot(x, y.to(x.dtype), acc, out_dtype=dtype)
        a, b = a + BK * a_step, b + BK * b_step
    return acc


@triton.jit
def linear_gelu_residual(
    a, b, bias, residual, out, m, n, k, b_stride0, b_stride1, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    row, column = my_tile(m, n, BM, BN)
    acc = product(a + row * k, b + column * b_stride0, 1, b_stride1, row < m, column < n, k, BK)
    at, inside = row * n + column, (row < m) & (column < n)
    tl.store(out + at, gelu(acc + tl.load(bias + column, column < n)) + tl.load(residual + at, inside), inside)


@triton.jit
def gated_linear(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = my_tile(m, n, BM, BN)
    gate, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        along = start + tl.arange(0, BK)
        x = tl.load(a + row * k + along, (row < m) & (along < k), 0)
        weights, inside = b + column * k + along[:, None], (column < n) & (along[:, None] < k)
        gate = tl.dot(x, tl.load(weights, inside, 0), gate)
        up = tl.dot(x, tl.load(weights + n * k, inside, 0), up)
    tl.store(out + row * n + column, gate * tl.sigmoid(gate) * up, (row < m) & (column < n))


@triton.jit
def int8_linear(a, b, a_scales, b_scales, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = my_tile(m, n, BM, BN)
    acc = product(a + row * k, b + column * k, 1, 1, row < m, column < n, k, BK, tl.int32)
    scaled = acc * tl.load(a_scales + row, row < m) * tl.load(b_scales + column, column < n)
    tl.store(out + row * n + column, scaled, (row < m) & (column < n))


@triton.jit
def int8_weights(a, b, b_scales, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = my_tile(m, n, BM, BN)
    acc = product(a + row * k, b + column * k, 1, 1, row < m, column < n, k, BK)
    tl.store(out + row * n + column, acc * tl.load(b_scales + column, column < n), (row < m) & (column < n))


@triton.jit
def int4_weights(a, b, b_scales, out, m, n, k, b_stride0, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = my_tile(m, n, BM, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(k // BK):
        packed = tl.load(b + column.T * b_stride0 + step * (BK // 2) + tl.arange(0, BK // 2), n > column.T, 0)
        levels = tl.interleave(packed & 15, packed >> 4).to(tl.float32)
        weights = (levels - 8) * tl.load(b_scales + column.T * (k // BK) + step, n > column.T, 0)
        x = tl.load(a + row * k + step * BK + tl.arange(0, BK), row < m, 0)
        acc = tl.dot(x, weights.to(x.dtype).T, acc)
    tl.store(out + row * n + column, acc, (row < m) & (column < n))


@triton.jit
def batched_transposed(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    batch = tl.program_id(1)
    row, column = my_tile(m, n, BM, BN)
    acc = product(a + (batch * m + row) * k, b + (batch * n + column) * k, 1, 1, row < m, column < n, k, BK)
    tl.store(out + (batch * n + column) * m + row, acc, (row < m) & (column < n))


@triton.jit
def grouped_linear(a, arena, starts, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    group = tl.program_id(1)
    row, column = my_tile(m, n, BM, BN)
    row, last = row + tl.load(starts + group), tl.load(starts + group + 1)
    if tl.min(row) < last:
        acc = product(a + row * k, arena + (group * n + column) * k, 1, 1, row < last, column < n, k, BK)
        tl.store(out + row * n + column, acc, (row < last) & (column < n))


@triton.jit
def split_k(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    row, column = my_tile(m, n, BM, BN)
    share = tl.cdiv(k, tl.num_programs(1) * BK) * BK
    first = tl.program_id(1) * share
    acc = product(a + first * m + row, b + first * n + column, m, n, row < m, column < n, min(share, k - first), BK)
    tl.atomic_add(out + row * n + column, acc, (row < m) & (column < n), sem="relaxed")
