import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def attend(scores, values, peak, total, acc):
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    return new_peak, total * decay + tl.sum(weights, 1), tl.dot(weights.to(values.dtype), values, acc * decay[:, None])


@triton.jit
def window_attention(
    q, k, v, out, window, length, heads, q_stride0, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    WIDE: tl.constexpr = triton.next_power_of_2(D)
    first, lane = tl.program_id(0) * BM, tl.arange(0, WIDE)
    row, at = first + tl.arange(0, BM)[:, None], tl.program_id(1) * D + lane
    query = tl.load(q + row * q_stride0 + at, (row < length) & (lane < D), 0)
    peak, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, WIDE), tl.float32)
    for start in range(max(first - window + 1, 0) // BN * BN, min(first + BM, length), BN):
        column = start + tl.arange(0, BN)
        tokens, inside = column[:, None] * q_stride0 + at, (column[:, None] < length) & (lane < D)
        scores = tl.dot(query, tl.load(k + tokens, inside, 0).T) * (LOG2_E / D**0.5)
        scores = tl.where((row >= column) & (row - column < window), scores, -float("inf"))
        peak, total, acc = attend(scores, tl.load(v + tokens, inside, 0), peak, total, acc)
    tl.store(out + row * heads * D + at, acc / total[:, None], (row < length) & (lane < D))


@triton.jit
def paged_attention(
    q,
    k_cache,
    v_cache,
    pages,
    lengths,
    out,
    heads,
    group,
    pages_stride0,
    D: tl.constexpr,
    PAGE: tl.constexpr,
    BN: tl.constexpr,
):
    batch, head, row, lane = tl.program_id(1), tl.program_id(0), tl.arange(0, 16)[:, None], tl.arange(0, D)
    mine = ((batch * heads + head) * group + row) * D + lane
    query, length = tl.load(q + mine, row < group, 0), tl.load(lengths + batch)
    peak, total, acc = tl.full((16,), -1e30, tl.float32), tl.zeros((16,), tl.float32), tl.zeros((16, D), tl.float32)
    for start in range(0, length, BN):
        places = start + tl.arange(0, BN)
        slots = tl.load(pages + batch * pages_stride0 + places // PAGE, places < length, 0) * PAGE + places % PAGE
        at = (slots[:, None] * heads + head) * D + lane
        scores = tl.dot(query, tl.load(k_cache + at).T) * (LOG2_E / D**0.5)
        scores = tl.where(places < length, scores, -float("inf"))
        peak, total, acc = attend(scores, tl.load(v_cache + at), peak, total, acc)
    tl.store(out + mine, acc / total[:, None], row < group)


@triton.jit
def linear_attention(q, k, v, out, length, D: tl.constexpr, BV: tl.constexpr, CHUNK: tl.constexpr = 64):
    WIDE: tl.constexpr = triton.next_power_of_2(D)
    lane, column, time = tl.arange(0, WIDE), tl.program_id(0) * BV + tl.arange(0, BV), tl.arange(0, CHUNK)
    state = tl.zeros((WIDE, BV), tl.float32)
    for start in range(0, length, CHUNK):
        at, inside = (tl.program_id(1) * length + start + time[:, None]) * D, start + time[:, None] < length
        query, key = tl.load(q + at + lane, inside & (lane < D), 0), tl.load(k + at + lane, inside & (lane < D), 0)
        value = tl.load(v + at + column, inside & (column < D), 0)
        scores = tl.where(time[:, None] >= time, tl.dot(query, key.T), 0.0)
        result = tl.dot(scores.to(value.dtype), value, tl.dot(query, state.to(query.dtype)))
        tl.store(out + at + column, result, inside & (column < D))
        state = tl.dot(key.T, value, state)
