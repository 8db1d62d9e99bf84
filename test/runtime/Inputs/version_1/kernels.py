"""The source of the files beside it, as it was when they were written. Only their locations still refer to it."""

import tilewright as tw

FUNCTIONS = "floor ceil round sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf".split()  # noqa: SIM905


@tw.kernel
def arithmetic(x, n, floats, integers, gain):
    a, i = tw.load(x, (0,), (32,)), tw.load(n, (0,), (32,))
    results = [getattr(tw, name)(a) for name in FUNCTIONS]
    results += [a * gain + 1, 1 / a - a, tw.abs(-a), tw.clamp(a, 1, 2), tw.where(a > 1, a, i.to(tw.float32))]
    for row, result in enumerate(results):
        tw.store(floats, (row, 0), result)
    flags = (i < 0) + 2 * (i <= 1) + 4 * (i == 2) + 8 * (i != 3) + 16 * (i >= 4)
    for row, result in enumerate([i // 3, i % 3, (i & 6 | 9) ^ ~i, i << 2, i >> 1, a.bitcast(tw.int32), flags]):
        tw.store(integers, (row, 0), result.to(tw.int32))


@tw.kernel
def shapes(x, index, out, totals, extremes):
    tile = tw.load(x, (0, 0), (8, 8))
    buffer = tw.shared((8, 8), x.dtype)
    tw.copy(x, (0, 0), buffer)
    tw.store(out[0], (0, 0), buffer)
    tw.store(out[1], (0, 0), tw.concat([tile.T[1::2], tile.reshape(4, 16)[:, :8]]) + tw.arange(8, dtype=tw.int32))
    tw.store(out[2], (0, 0), tw.cumsum(tile, 1, dtype=tw.int32) - tw.max(tile, 0) + tw.min(tile, 1, keepdims=True))
    tw.store(out[3], (0, 0), tw.load(x.T[2:7], (tw.load(index, (0,), (8,)), 0), (8, 8), fill=-1))
    tw.store(out[4].reshape(-1), (0,), tw.full((64,), tw.sum(tile, dtype=tw.int32) + x[1, 2]))
    tw.clear(out[5, : len(x) - 3])
    tw.atomic_add(totals, (0, 0), tile)
    tw.atomic_max(extremes[0], (0, 0), tile)
    tw.atomic_min(extremes[1], (0, 0), tile)


@tw.kernel(cluster=2, pdl=True)
def control(x, out, counts, step):
    for i in tw.tiles(len(x), per_cluster=True):
        total = tw.zeros((32,), tw.int32)
        for start in tw.range(0, x.shape[1], 32, stages=2):
            total += tw.load(x, (i, tw.multiple_of(start, 32)), (32,))
        tw.store(out, (i, tw.cluster_rank(), 0), total)
    if tw.block_id(0) == tw.num_blocks(0) - 1:
        number, steps = step + 3, 0
        while number != 1:
            number = number // 2 if number % 2 == 0 else 3 * number + 1
            steps += 1
        for down in range(40, 0, -step):
            if down < 30:
                break
            steps += 100
        counts[0] = steps


@tw.kernel
def products(a, b, out, bytes_a, bytes_b, scales, scaled):
    ring = tw.ring(2, {"a": ((16, 16), a.dtype), "b": ((16, 16), b.dtype)})
    with tw.role(warps=1):
        for k in range(0, a.shape[1], 16):
            with ring.put() as slot:
                tw.copy(a, (0, k), slot.a, evict="first")
                tw.copy(b, (k, 0), slot.b)
    with tw.role(warps=1):
        total = tw.zeros((16, 16))
        for _ in range(0, a.shape[1], 16):
            with ring.take() as slot:
                total = tw.dot(slot.a, slot.b, total)
        tw.store(out, (0, 0), total)
    left, right = tw.load(bytes_a, (0, 0), (16, 32)), tw.load(bytes_b.T, (0, 0), (32, 8))
    product = tw.dot_scaled(left, tw.load(scales, (0, 0), (16, 1)), right, tw.load(scales.T, (0, 0), (1, 8)))
    tw.store(scaled, (0, 0), product)


@tw.kernel
def reports(x):
    tile = tw.load(x, (0,), (2,))
    tw.device_print("got", f"{tile:#x}")
    tw.device_assert(tile < 100, f"{tile} is too large")


@tw.kernel(cluster=2, pdl=True, warps=1)
def in_place(x, out, bias=1, ROWS: tw.Const = (4, "rows"), TYPE: tw.Const = tw.int32, LIMIT: tw.Const = float("inf")):
    for i in tw.tiles(tw.cdiv(len(x), ROWS[0])):
        tile = tw.load(x, (i * ROWS[0], 0), (ROWS[0], 8)).to(TYPE)
        tw.store(out, (i * ROWS[0], 0), (tile * 2 + bias).to(out.dtype))
