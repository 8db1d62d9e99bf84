import triton
import triton.language as tl


@triton.jit
def running_sum(x, out, width, BLOCK: tl.constexpr):
    row, carry = tl.program_id(0), 0.0
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * width + columns, columns < width, 0)
        tl.store(out + row * width + columns, tl.cumsum(values, 0) + carry, columns < width)
        carry += tl.sum(values)


@triton.jit
def gated_recurrence(x, gates, out, length, width, BLOCK: tl.constexpr):
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state, inside = tl.zeros((BLOCK,), tl.float32), columns < width
    for time in tl.range(length, num_stages=4):
        at = (tl.program_id(1) * length + time) * width + columns
        gate = tl.sigmoid(tl.load(gates + at, inside).to(tl.float32))
        state = gate * state + (1 - gate) * tl.load(x + at, inside)
        tl.store(out + at, state, inside)


@triton.jit
def causal_conv1d(
    x, weight, out, channels, length, x_stride1, x_stride2, TAPS: tl.constexpr, BC: tl.constexpr, BT: tl.constexpr
):
    channel, time = tl.program_id(1) * BC + tl.arange(0, BC)[:, None], tl.program_id(0) * BT + tl.arange(0, BT)
    at = tl.program_id(2) * channels * length + channel * x_stride1 + time * x_stride2
    total, inside = tl.zeros((BC, BT), tl.float32), (channel < channels) & (time < length)
    for tap in tl.static_range(TAPS):
        values = tl.load(x + at - (TAPS - 1 - tap) * x_stride2, inside & (time >= TAPS - 1 - tap), 0).to(tl.float32)
        total += values * tl.load(weight + channel * TAPS + tap, channel < channels)
    tl.store(out + at, total * tl.sigmoid(total), inside)


@triton.jit
def conv3x3(
    x,
    weight,
    out,
    side,
    channels,
    filters,
    BH: tl.constexpr,
    BN: tl.constexpr,
    BW: tl.constexpr = 16,
    BK: tl.constexpr = 64,
):
    across, pixel = tl.cdiv(side, BW), tl.arange(0, BH * BW)[:, None]
    row, column = tl.program_id(1) // across * BH + pixel // BW, tl.program_id(1) % across * BW + pixel % BW
    at, filter = (tl.program_id(2) * side + row) * side + column, tl.program_id(0) * BN + tl.arange(0, BN)
    acc = tl.zeros((BH * BW, BN), tl.float32)
    for step in range(9 * tl.cdiv(channels, BK)):
        tap, channel = step % 9, step // 9 * BK + tl.arange(0, BK)
        down, right = tap // 3 - 1, tap % 3 - 1
        inside = (row + down >= 0) & (row + down < side) & (column + right >= 0) & (column + right < side)
        patch = tl.load(x + (at + down * side + right) * channels + channel, inside & (channel < channels), 0)
        taps = weight + (filter * 9 + tap) * channels + channel[:, None]
        acc = tl.dot(patch, tl.load(taps, (filter < filters) & (channel[:, None] < channels), 0), acc)
    tl.store(out + at * filters + filter, acc, (row < side) & (column < side) & (filter < filters))
