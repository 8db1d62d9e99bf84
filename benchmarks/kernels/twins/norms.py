import triton
import triton.language as tl


@triton.jit
def add_rms_norm(x, residual, weight, out, eps, width, x_stride0, WIDTH: tl.constexpr):
    columns = tl.arange(0, triton.next_power_of_2(WIDTH))
    at, inside = tl.program_id(0) * x_stride0 + columns, columns < width
    total = tl.load(x + at, inside, 0).to(tl.float32) + tl.load(residual + at, inside, 0)
    w = tl.load(weight + columns, inside)
    tl.store(residual + at, total, inside)
    tl.store(out + at, total * tl.rsqrt(tl.sum(total * total) / width + eps) * w, inside)


@triton.jit
def rms_norm_backward(x, weight, dy, dx, dweight, eps, rows, width, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    first, columns = tl.program_id(0) * ROWS, tl.arange(0, triton.next_power_of_2(WIDTH))
    inside = columns < width
    w = tl.load(weight + columns, inside, 0).to(tl.float32)
    dw = tl.zeros_like(w)
    for row in range(first, min(first + ROWS, rows)):
        values = tl.load(x + row * width + columns, inside, 0).to(tl.float32)
        grad = tl.load(dy + row * width + columns, inside, 0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(values * values) / width + eps)
        unit = values * scale
        along = tl.sum(grad * w * unit) / width
        tl.store(dx + row * width + columns, (grad * w - unit * along) * scale, inside)
        dw += grad * unit
    tl.atomic_add(dweight + columns, dw, inside, sem="relaxed")


@triton.jit
def layer_norm(x, weight, bias, out, eps, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, triton.next_power_of_2(WIDTH))
    at, inside = tl.program_id(0) * width + columns, columns < width
    values = tl.load(x + at, inside, 0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values) / width, 0.0)
    unit = centred * tl.rsqrt(tl.sum(centred * centred) / width + eps)
    tl.store(out + at, unit * tl.load(weight + columns, inside) + tl.load(bias + columns, inside), inside)


@triton.jit
def layer_norm_weight_gradients(x, dy, mean, scale, dweight, dbias, rows, width, BM: tl.constexpr, BN: tl.constexpr):
    columns = tl.program_id(0) * BN + tl.arange(0, BN)
    dw, db = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for first in range(0, rows, BM):
        row = first + tl.arange(0, BM)[:, None]
        at, inside = row * width + columns, (row < rows) & (columns < width)
        grad = tl.load(dy + at, inside, 0).to(tl.float32)
        centred = tl.load(x + at, inside, 0) - tl.load(mean + row, row < rows, 0)
        dw += grad * centred * tl.load(scale + row, row < rows, 0)
        db += grad
    tl.store(dweight + columns, tl.sum(dw, 0), columns < width)
    tl.store(dbias + columns, tl.sum(db, 0), columns < width)


@triton.jit
def head_norm(qkv, weight, out, eps, heads, qkv_stride0, D: tl.constexpr, HEADS: tl.constexpr):
    token, head = tl.program_id(0), tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    columns = tl.arange(0, triton.next_power_of_2(D))
    at, inside = head * D + columns, (head < heads) & (columns < D)
    values = tl.load(qkv + token * qkv_stride0 + at, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / D + eps)
    tl.store(out + token * heads * D + at, values * scale * tl.load(weight + columns, columns < D), inside)


@triton.jit
def group_norm(x, out, eps, groups, x_stride1, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    size = CHANNELS * x_stride1
    first = (tl.program_id(1) * groups + tl.program_id(0)) * size
    sums, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + at, at < size, 0).to(tl.float32)
        sums, squares = sums + values, squares + values * values
    mean = tl.sum(sums) / size
    scale = tl.rsqrt(tl.sum(squares) / size - mean * mean + eps)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + first + at, (tl.load(x + first + at, at < size).to(tl.float32) - mean) * scale, at < size)
