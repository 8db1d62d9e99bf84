"""The gathering GEMM of vLLM's `fused_moe_kernel`, for use on its own."""

import math
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import FP8, start_together
from tilewright.ops.moe.arguments import (
    FLOAT32,
    FLOATS,
    INT32,
    Arguments,
    as_output_rows,
    integer,
    with_early_start,
    with_scales,
)
from tilewright.ops.moe.main_loop import MainLoop, with_bias
from tilewright.ops.moe.tiling import GATHER_WARPS, PANEL, PRODUCT_WARPS, choose_panels, rows_for_blocks, tiling_of

_BAND = 16  # blocks of rows that sweep the weights together, so that L2 serves all but the first


@tw.kernel
def gathering_gemm(
    a: Any, a_scales: Any, b: Any, b_scales: Any, bias: Any, weights: Any, out: Any,
    order: Any, experts: Any, length: Any, top_k: tw.Const, block_size: tw.Const, tiling: tw.Const,
) -> None:  # fmt: skip
    loop = MainLoop(a, a_scales, b, b_scales, tiling)
    parts, width = tw.cdiv(block_size, tiling.rows), tiling.panels * PANEL
    stored = PANEL // 2 if tiling.is_largest else PANEL  # columns at a time, through what shared memory is left
    blocks = min(tw.cdiv(tw.load(length, (0,)), block_size), len(experts))
    for j, i in tw.tiles(tw.cdiv(out.shape[1], width), blocks * parts, group=_BAND):
        expert = tw.load(experts, (i // parts,))
        block, first = order[: (i // parts + 1) * block_size], i // parts * block_size + i % parts * tiling.rows
        columns = tiling.columns(j)
        is_here = 0 <= expert < len(b)
        steps = loop.steps if is_here else 0
        with tw.role(warps=GATHER_WARPS):
            loop.feed(tw.load(block, (first,), (tiling.rows,), fill=-1) // top_k, expert, columns, steps)
        with tw.role(warps=PRODUCT_WARPS):
            totals = with_bias(loop.multiply(steps), bias, expert, columns)
            routes = tw.load(block, (first,), (tiling.rows,), fill=-1)
            for total, column in zip(totals, columns, strict=True):
                if weights is not None:
                    total *= tw.where(is_here, tw.load(weights, (routes,)), 0)[:, None]
                for at in tw.static_range(0, PANEL, stored):
                    tw.store(out, (routes, column + at), total[:, at : at + stored].to(out.dtype))


def moe_gemm(
    a: Any,
    b: Any,
    out: Any,
    sorted_token_ids: Any,
    expert_ids: Any,
    num_tokens_post_padded: Any,
    *,
    top_k: int,
    block_size: int,
    topk_weights: Any = None,
    bias: Any = None,
) -> None:
    """Writes `out[r] = (A[r // top_k] @ B[e].T + bias[e]) * topk_weights[r]` for each route r of each expert e.

    The three index arrays are what `moe_align_block_size` gave for `block_size`. `a` is `[M, K]`, `b` is `[E, N, K]`
    and `out` is `[T, k, N]` or `[T * k, N]`, where `T * k = M * top_k`. For FP8, `a` and `b` are pairs with float32
    scales `[M, cdiv(K, 128)]` and `[E, cdiv(N, 128), cdiv(K, 128)]`. Routes in a block of expert -1 get zeros.
    """
    (a, a_scales), (b, b_scales), call = with_scales("a", a), with_scales("b", b), Arguments()
    top_k, block_size = integer("top_k", top_k), integer("block_size", block_size)
    is_scaled = a_scales is not None or b_scales is not None
    lhs = call.check("a", a, FP8 if is_scaled else FLOATS, "MK")
    experts, n, _ = call.check("b", b, FP8 if is_scaled else [lhs.dtype_name], "ENK").shape
    if is_scaled:
        call.check("a_scales", a_scales, FLOAT32, "MK", K=PANEL)
        call.check("b_scales", b_scales, FLOAT32, "ENK", N=PANEL, K=PANEL)
    routes = lhs.shape[0] * top_k
    result = call.check("out", out, FLOATS)
    *leading, _ = result.shape
    if len(leading) not in (1, 2) or (math.prod(leading), result.shape[-1]) != (routes, n):
        raise ValueError(f"argument 'out' has shape {result.shape}; pass [T, k, {n}] with T * k = {routes}")
    if start_together(result, lhs):
        raise ValueError("argument 'out' is also argument 'a', which other blocks would still read; pass another array")
    call.optional("topk_weights", topk_weights, FLOATS, leading)
    call.optional("bias", bias, FLOATS, "EN")
    (slots,) = call.check("sorted_token_ids", sorted_token_ids, INT32, ["slots"]).shape
    call.check("expert_ids", expert_ids, INT32, [tw.cdiv(slots, block_size)])
    call.check("num_tokens_post_padded", num_tokens_post_padded, INT32, [1])
    where, out = call.destination(is_scaled), as_output_rows("out", out, result)
    rows = rows_for_blocks(block_size, where.target)
    panels = choose_panels(max(routes // rows, min(routes, experts)), n, where.target, where.sm_count)
    weights = None if topk_weights is None else topk_weights.reshape(routes)
    with_early_start(gathering_gemm, where)(
        a, a_scales, b, b_scales, bias, weights, out, sorted_token_ids, expert_ids, num_tokens_post_padded,
        top_k, block_size, tiling_of(rows, panels, where.target),
    )  # fmt: skip
