"""The gathering GEMM of vLLM's `fused_moe_kernel`, for use on its own."""

import math

import tilewright as tw
from tilewright.language.host import NARROW_GRID
from tilewright.ops.core.arguments import (
    FLOAT32,
    FLOATS,
    FP8,
    INT32,
    Arguments,
    Scaled,
    integer,
    start_together,
    with_scales,
)
from tilewright.ops.core.arrays import as_output_rows
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.moe.expert_gemm import ExpertGemm
from tilewright.ops.moe.tiling import GATHER_WARPS, choose_panels, panel_columns, rows_for_blocks, tiling_of

_RASTER_GROUP = 16  # blocks of rows that go through the weights together, so that L2 serves all but the first


@tw.kernel
def gathering_gemm(
    a: tw.Tensor,
    a_scales: tw.Tensor | None,
    b: tw.Tensor,
    b_scales: tw.Tensor | None,
    bias: tw.Tensor | None,
    weights: tw.Tensor | None,
    out: tw.Tensor,
    order: tw.Tensor,
    experts: tw.Tensor,
    length: tw.Tensor,
    top_k: tw.Const,
    block_size: tw.Const,
    tiling: tw.Const,
    most: tw.Const[int],
) -> None:
    """There are at `most` so many tiles along either side."""
    gemm = ExpertGemm(a, a_scales, b, b_scales, tiling)
    parts, width = tw.cdiv(block_size, tiling.rows), tiling.columns
    stored = PANEL // 2 if (tiling.rows, width) == (128, 256) else PANEL  # columns, in what shared memory is left
    blocks = min(tw.cdiv(tw.load(length, (0,)), block_size), len(experts))
    for j, i in tw.tiles(min(tw.cdiv(out.shape[1], width), most), min(blocks * parts, most), group=_RASTER_GROUP):
        expert = tw.load(experts, (i // parts,))
        block, first = order[: (i // parts + 1) * block_size], i // parts * block_size + i % parts * tiling.rows
        columns = panel_columns(tiling, j)
        is_here = 0 <= expert < len(b)
        steps = gemm.steps if is_here else 0
        with tw.role(warps=GATHER_WARPS):
            gemm.produce(tw.load(block, (first,), (tiling.rows,), fill=-1) // top_k, expert, columns, steps)
        with tw.role(warps=tiling.warps):
            accumulators = gemm.consume(bias, expert, columns, steps)
            routes = tw.load(block, (first,), (tiling.rows,), fill=-1)
            for acc, column in zip(accumulators, columns, strict=True):
                if weights is not None:
                    acc *= tw.where(is_here, tw.load(weights, (routes,)), 0)[:, None]
                for at in tw.static_range(0, PANEL, stored):
                    tw.store(out, (routes, column + at), acc[:, at : at + stored].to(out.dtype))


def moe_gemm(
    a: tw.ArrayLike | Scaled,
    b: tw.ArrayLike | Scaled,
    out: tw.ArrayLike,
    sorted_token_ids: tw.ArrayLike,
    expert_ids: tw.ArrayLike,
    num_tokens_post_padded: tw.ArrayLike,
    *,
    top_k: int,
    block_size: int,
    topk_weights: tw.ArrayLike | None = None,
    bias: tw.ArrayLike | None = None,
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
    most_tiles = max(tw.cdiv(n, PANEL), tw.cdiv(slots, block_size) * tw.cdiv(block_size, rows))
    with_early_start(gathering_gemm, where)(
        a, a_scales, b, b_scales, bias, weights, out, sorted_token_ids, expert_ids, num_tokens_post_padded,
        top_k, block_size, tiling_of(rows, panels, where.target), NARROW_GRID if most_tiles <= NARROW_GRID else 1 << 62,
    )  # fmt: skip
