"""The two GEMMs of `fused_experts`. Their results lie in expert order, and each expert's start is aligned."""

import tilewright as tw
from tilewright.ops.core.mainloop import Index
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.moe import halves
from tilewright.ops.moe.expert_gemm import ExpertGemm
from tilewright.ops.moe.quantisation import EPSILON, quantised
from tilewright.ops.moe.scheduler import DOWN, UP, DynamicScheduler, WorkTile
from tilewright.ops.moe.tiling import GATHER_WARPS, panel_columns


@tw.kernel
def up_projection(
    x: tw.Tensor,
    x_scales: tw.Tensor | None,
    w: tw.Tensor,
    w_scales: tw.Tensor | None,
    w_zeros: tw.Tensor | None,
    packing: tw.Const,
    bias: tw.Tensor | None,
    weights: tw.Tensor | None,
    out: tw.Tensor,
    out_scales: tw.Tensor | None,
    first: tw.Tensor | None,
    order: tw.Tensor,
    table: tw.Tensor,
    counts: tw.Tensor,
    top_k: tw.Const,
    activation: tw.Const,
    dtype: tw.Const,
    ue8m0: tw.Const,
    straddles: tw.Const,
    tiling: tw.Const,
) -> None:
    """Gathers tokens, multiplies, activates and, for FP8, quantises. A tile has gate columns and their up columns.

    For a backward pass, `first` keeps the product as it was before the routing weights and the activation.
    """
    gemm = ExpertGemm(x, x_scales, w, w_scales, tiling, straddles, packing, w_zeros)
    scheduler = DynamicScheduler(table, counts, UP, tw.cdiv(out.shape[1], PANEL), tiling)

    def columns(tile: WorkTile) -> list[Index]:
        return [at + part * out.shape[1] for part, at in halves.places(activation, tile.column * PANEL, PANEL)]

    def produce(tile: WorkTile) -> None:
        gemm.produce(tile.routes(order, tiling) // top_k, tile.expert, columns(tile), gemm.steps)

    def consume(tile: WorkTile) -> None:
        accumulators = gemm.consume(bias, tile.expert, columns(tile), gemm.steps)
        if first is not None:
            places = halves.places(activation, tile.column * PANEL, PANEL)
            for (part, at), acc in zip(places, accumulators, strict=True):
                tw.store(tile.writable(first[:, part], tiling), (tile.first, at), acc.to(dtype))
        if weights is not None:
            factors = tw.load(weights, (tile.routes(order, tiling),))[:, None]
            accumulators = [acc * factors for acc in accumulators]
        values = activation.apply(*[acc.to(dtype) for acc in halves.separated(activation, accumulators)])
        if out_scales is not None:
            values, scales = quantised(values, out.dtype, EPSILON, ue8m0)
            tw.store(tile.writable(out_scales, tiling), (tile.first, tile.column), scales)
        tw.store(tile.writable(out, tiling), (tile.first, tile.column * PANEL), values)

    with tw.role(warps=GATHER_WARPS):
        scheduler.lead(produce)
    with tw.role(warps=tiling.warps):
        scheduler.follow(consume)


@tw.kernel
def down_projection(
    x: tw.Tensor,
    x_scales: tw.Tensor | None,
    w: tw.Tensor,
    w_scales: tw.Tensor | None,
    w_zeros: tw.Tensor | None,
    packing: tw.Const,
    bias: tw.Tensor | None,
    out: tw.Tensor,
    table: tw.Tensor,
    counts: tw.Tensor,
    tiling: tw.Const,
) -> None:
    gemm = ExpertGemm(x, x_scales, w, w_scales, tiling, packing=packing, b_zeros=w_zeros)
    scheduler = DynamicScheduler(table, counts, DOWN, tw.cdiv(out.shape[1], tiling.columns), tiling)

    def produce(tile: WorkTile) -> None:
        gemm.produce(tile.first, tile.expert, panel_columns(tiling, tile.column), gemm.steps)

    def consume(tile: WorkTile) -> None:
        columns = panel_columns(tiling, tile.column)
        accumulators = gemm.consume(bias, tile.expert, columns, gemm.steps)
        for acc, column in zip(accumulators, columns, strict=True):
            tw.store(tile.writable(out, tiling), (tile.first, column), acc.to(out.dtype))

    with tw.role(warps=1 if packing is None else GATHER_WARPS):
        scheduler.lead(produce)
    with tw.role(warps=tiling.warps):
        scheduler.follow(consume)
