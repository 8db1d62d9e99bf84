import triton
import triton.language as tl


@triton.jit
def rotary_halves(x, positions, cosines, sines, heads, x_stride0, HALF: tl.constexpr, HEADS: tl.constexpr):
    token, head = tl.program_id(0), tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    pair = tl.arange(0, triton.next_power_of_2(HALF))
    angle = tl.load(positions + token) * HALF + pair
    cos, sin = tl.load(cosines + angle, pair < HALF), tl.load(sines + angle, pair < HALF)
    at, inside = x + token * x_stride0 + head * 2 * HALF + pair, (head < heads) & (pair < HALF)
    left, right = tl.load(at, inside), tl.load(at + HALF, inside)
    tl.store(at, left * cos - right * sin, inside)
    tl.store(at + HALF, right * cos + left * sin, inside)


@triton.jit
def rotary_pairs(x, positions, cosines, sines, out, heads, D: tl.constexpr, HEADS: tl.constexpr):
    PAIRS: tl.constexpr = triton.next_power_of_2(D) // 2
    token, head = tl.program_id(0), tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    pair, columns = tl.arange(0, PAIRS), tl.arange(0, 2 * PAIRS)
    angle = tl.load(positions + token) * (D // 2) + pair
    cos, sin = tl.load(cosines + angle, pair < D // 2), tl.load(sines + angle, pair < D // 2)
    at, inside = (token * heads + head) * D + columns, (head < heads) & (columns < D)
    even, odd = tl.split(tl.load(x + at, inside).reshape(HEADS, PAIRS, 2))
    tl.store(out + at, tl.interleave(even * cos - odd * sin, odd * cos + even * sin), inside)


@triton.jit
def append_to_cache(k, v, slots, k_cache, v_cache, page_size, k_stride0, HEADS: tl.constexpr, D: tl.constexpr):
    token = tl.program_id(0)
    head, columns = tl.arange(0, triton.next_power_of_2(HEADS))[:, None], tl.arange(0, triton.next_power_of_2(D))
    slot, inside = tl.load(slots + token), (head < HEADS) & (columns < D)
    source = token * k_stride0 + head * D + columns
    target = ((slot // page_size * HEADS + head) * page_size + slot % page_size) * D + columns
    key, value = tl.load(k + source, inside), tl.load(v + source, inside)
    tl.store(k_cache + target, key, inside)
    tl.store(v_cache + target, value, inside)


@triton.jit
def embedding(table, ids, out, tokens, width, BM: tl.constexpr, BN: tl.constexpr):
    token, columns = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)
    row, inside = tl.load(ids + token, token < tokens), (token < tokens) & (columns < width)
    tl.store(out + token * width + columns, tl.load(table + row * width + columns, inside), inside)


@triton.jit
def embedding_backward(dy, ids, dtable, tokens, width, BM: tl.constexpr, BN: tl.constexpr):
    token, columns = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)
    row, inside = tl.load(ids + token, token < tokens), (token < tokens) & (columns < width)
    grad = tl.load(dy + token * width + columns, inside).to(tl.float32)
    tl.atomic_add(dtable + row * width + columns, grad, inside, sem="relaxed")


@triton.jit
def top_k_gate(logits, weights, chosen, tokens, EXPERTS: tl.constexpr, K: tl.constexpr, BM: tl.constexpr):
    token, expert = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, triton.next_power_of_2(EXPERTS))
    inside = (token[:, None] < tokens) & (expert < EXPERTS)
    scores = tl.load(logits + token[:, None] * EXPERTS + expert, inside, -1e30)
    scores = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    scores /= tl.sum(scores, 1, keep_dims=True)
    for k in tl.static_range(K):
        weight, best = tl.max(scores, 1, return_indices=True)
        tl.store(weights + token * K + k, weight, token < tokens)
        tl.store(chosen + token * K + k, best, token < tokens)
        scores = tl.where(expert == best[:, None], -1.0, scores)


@triton.jit
def combine_experts(results, places, weights, out, width, K: tl.constexpr, BLOCK: tl.constexpr):
    token, columns = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for k in tl.static_range(K):
        row, weight = tl.load(places + token * K + k), tl.load(weights + token * K + k)
        total += tl.load(results + row * width + columns, columns < width).to(tl.float32) * weight
    tl.store(out + token * width + columns, total, columns < width)
