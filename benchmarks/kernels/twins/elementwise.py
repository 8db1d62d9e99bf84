import triton
import triton.language as tl


@triton.jit
def gelu(x):
    """(1 + tanh(y)) / 2 is sigmoid(2y)."""
    return x * tl.sigmoid(2 * 0.7978845608 * (x + 0.044715 * x * x * x))


@triton.jit
def swiglu(x, out, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + 2 * row * width + columns, columns < width).to(tl.float32)
    up = tl.load(x + (2 * row + 1) * width + columns, columns < width)
    tl.store(out + row * width + columns, gate * tl.sigmoid(gate) * up, columns < width)


@triton.jit
def swiglu_backward(gate, up, dy, dgate, dup, width, BLOCK: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(1) * width + columns, columns < width
    g, u = tl.load(gate + at, inside).to(tl.float32), tl.load(up + at, inside).to(tl.float32)
    grad, s = tl.load(dy + at, inside).to(tl.float32), tl.sigmoid(g)
    tl.store(dgate + at, grad * u * s * (1 + g * (1 - s)), inside)
    tl.store(dup + at, grad * g * s, inside)


@triton.jit
def bias_gelu(x, bias, out, width, BLOCK: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(1) * width + columns, columns < width
    tl.store(out + at, gelu(tl.load(x + at, inside).to(tl.float32) + tl.load(bias + columns, inside)), inside)


@triton.jit
def add_transposed(x, y, out, rows, width, y_stride0, y_stride1, BM: tl.constexpr, BN: tl.constexpr):
    row, column = tl.program_id(1) * BM + tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)
    inside = (row < rows) & (column < width)
    turned = tl.load(x + column * rows + row, inside).to(tl.float32)
    tl.store(out + row * width + column, turned + tl.load(y + row * y_stride0 + column * y_stride1, inside), inside)


@triton.jit
def quantise_rows(x, out, scales, width, WIDTH: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, triton.next_power_of_2(WIDTH))
    values = tl.load(x + row * width + columns, columns < width, 0).to(tl.float32)
    scale = tl.max(tl.abs(values)) / 127
    tl.store(scales + row, scale)
    tl.store(out + row * width + columns, tl.floor(values / scale + 0.5).to(tl.int8), columns < width)


@triton.jit
def quantise_groups(x, out, scales, width, BLOCK: tl.constexpr):
    row, group = tl.program_id(1), tl.program_id(0) * (BLOCK // 128) + tl.arange(0, BLOCK // 128)[:, None]
    at, inside = row * width + group * 128 + tl.arange(0, 128), group < width // 128
    values = tl.load(x + at, inside, 0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1, keep_dims=True), 1e-10) / 448
    tl.store(scales + row * (width // 128) + group, scale, inside)
    tl.store(out + at, (values / scale).to(tl.float8e4nv), inside)


@triton.jit
def adamw(weights, grads, means, squares, rate, beta1, beta2, decay, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < size
    weight, grad = tl.load(weights + at, inside), tl.load(grads + at, inside).to(tl.float32)
    mean = beta1 * tl.load(means + at, inside) + (1 - beta1) * grad
    square = beta2 * tl.load(squares + at, inside) + (1 - beta2) * grad * grad
    tl.store(weights + at, weight * (1 - rate * decay) - rate * mean / (tl.sqrt(square) + 1e-8), inside)
    tl.store(means + at, mean, inside)
    tl.store(squares + at, square, inside)


@triton.jit
def squared_norm(grads, total, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(grads + at, at < size, 0).to(tl.float32)
    tl.atomic_add(total, tl.sum(values * values), sem="relaxed")
