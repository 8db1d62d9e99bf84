"""The two products of `fused_experts`. Their results lie in expert order, and each expert's start is aligned."""

from typing import Any

import tilewright as tw
from tilewright.ops.moe.main_loop import MainLoop, with_bias
from tilewright.ops.moe.quantisation import EPSILON, quantised
from tilewright.ops.moe.schedule import DOWN, UP, Dealer, Tile
from tilewright.ops.moe.tiling import GATHER_WARPS, PANEL, PRODUCT_WARPS, Tiling


@tw.kernel
def up_projection(
    x: Any, x_scales: Any, w: Any, w_scales: Any, bias: Any, weights: Any, out: Any, out_scales: Any,
    order: Any, table: Any, counts: Any,
    top_k: tw.Const, activation: tw.Const, dtype: tw.Const, ue8m0: tw.Const, straddles: tw.Const, tiling: tw.Const,
) -> None:  # fmt: skip
    """Gathers tokens, multiplies, activates and, for FP8, quantises. A tile has gate columns and their up columns."""
    loop = MainLoop(x, x_scales, w, w_scales, tiling, straddles)
    dealer = Dealer(table, counts, UP, tw.cdiv(out.shape[1], PANEL), tiling)

    def columns(tile: Tile) -> list[Any]:
        return [tile.column * PANEL + half * out.shape[1] for half in tw.static_range(tiling.panels)]

    def routes(tile: Tile) -> Any:
        return tw.load(order[: tile.end], (tile.first,), (tiling.rows,), fill=-1)

    def feed(tile: Tile) -> None:
        loop.feed(routes(tile) // top_k, tile.expert, columns(tile), loop.steps)

    def compute(tile: Tile) -> None:
        totals = with_bias(loop.multiply(loop.steps), bias, tile.expert, columns(tile))
        if weights is not None:
            factors = tw.load(weights, (routes(tile),))[:, None]
            totals = [total * factors for total in totals]
        values = activation.apply(*[total.to(dtype) for total in totals])
        if out_scales is not None:
            values, scales = quantised(values, out.dtype, EPSILON, ue8m0)
            tw.store(_writable(out_scales, tile, tiling), (tile.first, tile.column), scales)
        tw.store(_writable(out, tile, tiling), (tile.first, tile.column * PANEL), values)

    with tw.role(warps=GATHER_WARPS):
        dealer.lead(feed)
    with tw.role(warps=PRODUCT_WARPS):
        dealer.follow(compute)


@tw.kernel
def down_projection(
    x: Any, x_scales: Any, w: Any, w_scales: Any, bias: Any, out: Any, table: Any, counts: Any, tiling: tw.Const
) -> None:
    loop = MainLoop(x, x_scales, w, w_scales, tiling)
    dealer = Dealer(table, counts, DOWN, tw.cdiv(out.shape[1], tiling.panels * PANEL), tiling)

    def feed(tile: Tile) -> None:
        loop.feed(tile.first, tile.expert, tiling.columns(tile.column), loop.steps)

    def compute(tile: Tile) -> None:
        columns = tiling.columns(tile.column)
        totals = with_bias(loop.multiply(loop.steps), bias, tile.expert, columns)
        for total, column in zip(totals, columns, strict=True):
            tw.store(_writable(out, tile, tiling), (tile.first, column), total.to(out.dtype))

    with tw.role(warps=1):
        dealer.lead(feed)
    with tw.role(warps=PRODUCT_WARPS):
        dealer.follow(compute)


def _writable(out: Any, tile: Tile, tiling: Tiling) -> Any:
    """The gap after an expert's rows is written too, so that a warp's rows go by TMA or not at all."""
    return out[: tw.cdiv(tile.end, tiling.alignment) * tiling.alignment]
