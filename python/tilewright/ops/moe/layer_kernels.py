"""The kernels of `fused_experts`. Between them, rows lie in expert order with no padding.

A block is up to `rows` slots of one expert. Its line in the table is: the expert, its first slot, the expert's end.
"""

from typing import Any

import tilewright as tw
from tilewright.ops.moe.main_loop import BAND, MainLoop, with_bias
from tilewright.ops.moe.quantisation import EPSILON, quantised
from tilewright.ops.moe.routing import WARPS, Sort, shared_out, starts_of
from tilewright.ops.moe.tiling import GATHER_WARPS, PANEL, PRODUCT_WARPS


@tw.kernel(warps=WARPS)
def plan_blocks(
    ids: Any, expert_map: Any, experts: Any, share: Any, tallies: Any, bins: tw.Const,
    order: Any, slots: Any, table: Any, length: Any, rows: tw.Const,
) -> None:  # fmt: skip
    sort = Sort(ids, expert_map, experts, share, bins)
    earlier, counts = sort.totals(tallies)
    blocks = tw.cdiv(counts, rows)
    starts, first_blocks = starts_of(counts), starts_of(blocks)
    sort.place(starts + earlier, order, slots)
    for j in shared_out(tw.max(blocks)):
        lines = tw.where(j < blocks, first_blocks + j, -1)
        for field, values in enumerate([tw.arange(bins), starts + j * rows, starts + counts]):
            tw.store(table[:, field], (lines,), values.to(tw.int32))
    if tw.block_id(0) == 0:
        tw.store(length, (0,), tw.sum(blocks, dtype=tw.int32))


@tw.kernel
def up_projection(
    x: Any, x_scales: Any, w: Any, w_scales: Any, bias: Any, weights: Any, out: Any, out_scales: Any,
    order: Any, table: Any, length: Any,
    top_k: tw.Const, activation: tw.Const, dtype: tw.Const, ue8m0: tw.Const, straddles: tw.Const, tiling: tw.Const,
) -> None:  # fmt: skip
    """Gathers tokens, multiplies, activates and, for FP8, quantises. A tile has gate columns and their up columns."""
    loop = MainLoop(x, x_scales, w, w_scales, tiling, straddles)
    for j, i in tw.tiles(tw.cdiv(out.shape[1], PANEL), tw.load(length, (0,)), group=BAND):
        expert, first, end = [tw.load(table, (i, field)) for field in tw.static_range(3)]
        columns = [j * PANEL + half * out.shape[1] for half in tw.static_range(tiling.panels)]
        with tw.role(warps=GATHER_WARPS):
            tokens = tw.load(order[:end], (first,), (tiling.rows,), fill=-1) // top_k
            loop.feed(tokens, expert, columns, loop.steps)
        with tw.role(warps=PRODUCT_WARPS):
            totals = loop.multiply(loop.steps)
            totals = [with_bias(total, bias, expert, column) for total, column in zip(totals, columns, strict=True)]
            if weights is not None:
                factors = tw.load(weights, (tw.load(order, (first,), (tiling.rows,)),))[:, None]
                totals = [total * factors for total in totals]
            values = activation.apply(*[total.to(dtype) for total in totals])
            if out_scales is not None:
                values, scales = quantised(values, out.dtype, EPSILON, ue8m0)
                tw.store(out_scales[:end], (first, j), scales)
            tw.store(out[:end], (first, j * PANEL), values)


@tw.kernel
def down_projection(
    x: Any, x_scales: Any, w: Any, w_scales: Any, bias: Any, out: Any, table: Any, length: Any, tiling: tw.Const
) -> None:
    loop, width = MainLoop(x, x_scales, w, w_scales, tiling), tiling.panels * PANEL
    for j, i in tw.tiles(tw.cdiv(out.shape[1], width), tw.load(length, (0,)), group=BAND):
        expert, first, end = [tw.load(table, (i, field)) for field in tw.static_range(3)]
        columns = [j * width + panel * PANEL for panel in tw.static_range(tiling.panels)]
        with tw.role(warps=1):
            loop.feed(first, expert, columns, loop.steps)
        with tw.role(warps=PRODUCT_WARPS):
            for total, column in zip(loop.multiply(loop.steps), columns, strict=True):
                tw.store(out[:end], (first, column), with_bias(total, bias, expert, column).to(out.dtype))
