import triton
import triton.language as tl


@triton.jit
def softmax(x, out, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, triton.next_power_of_2(WIDTH))
    at, inside = tl.program_id(0) * width + columns, columns < width
    values = tl.load(x + at, inside, -float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values))
    tl.store(out + at, weights / tl.sum(weights), inside)


@triton.jit
def softmax_backward(y, dy, dx, width, y_stride0, WIDTH: tl.constexpr):
    columns = tl.arange(0, triton.next_power_of_2(WIDTH))
    at, inside = tl.program_id(0) * y_stride0 + columns, columns < width
    weights, grad = tl.load(y + at, inside, 0).to(tl.float32), tl.load(dy + at, inside, 0).to(tl.float32)
    tl.store(dx + at, weights * (grad - tl.sum(weights * grad)), inside)


@triton.jit
def cross_entropy(logits, labels, loss, log_total, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    peak, total = -float("inf"), 0.0
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(logits + row * width + columns, columns < width, -float("inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(values))
        peak, total = new_peak, total * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak))
    tl.store(log_total + row, peak + tl.log(total))
    tl.store(loss + row, peak + tl.log(total) - tl.load(logits + row * width + tl.load(labels + row)))


@triton.jit
def cross_entropy_backward(logits, labels, log_total, dloss, dlogits, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, inside = row * width + columns, columns < width
    weights = tl.exp(tl.load(logits + at, inside).to(tl.float32) - tl.load(log_total + row))
    weights = tl.where(columns == tl.load(labels + row), weights - 1, weights)
    tl.store(dlogits + at, weights * tl.load(dloss + row), inside)


@triton.jit
def kl_divergence(student, teacher, loss, width, BLOCK: tl.constexpr):
    row, terms = tl.program_id(0), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        target = tl.load(teacher + row * width + columns, columns < width, 0).to(tl.float32)
        terms += tl.exp(target) * (target - tl.load(student + row * width + columns, columns < width, 0))
    tl.store(loss + row, tl.sum(terms))
