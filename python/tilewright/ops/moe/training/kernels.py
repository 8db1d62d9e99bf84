"""The kernels of the backward pass. Each sum has one owner and one order, so none needs an atomic."""

import tilewright as tw
from tilewright.ops.core.mainloop import Index, Mainloop
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.moe import halves
from tilewright.ops.moe.expert_gemm import ExpertGemm
from tilewright.ops.moe.scheduler import UP, DynamicScheduler, WorkTile
from tilewright.ops.moe.tiling import GATHER_WARPS

ROUTES = 64  # that a block of `route_gradients` takes
_SUMMED_ROWS, _DOT_COLUMNS = 32, 64  # at a time


@tw.kernel
def activation_gradients(
    grad: tw.Tensor,
    grad_scales: tw.Tensor | None,
    w: tw.Tensor,
    w_scales: tw.Tensor | None,
    weights: tw.Tensor,
    first: tw.Tensor,
    grad_first: tw.Tensor,
    middle: tw.Tensor | None,
    partials: tw.Tensor,
    order: tw.Tensor,
    table: tw.Tensor,
    counts: tw.Tensor,
    top_k: tw.Const,
    activation: tw.Const,
    weights_on_input: tw.Const,
    tiling: tw.Const,
) -> None:
    """Takes the tokens' gradients back through the second GEMM, and in its epilogue through the activation.

    The activations are made again from `first`, and go to `middle` as the second GEMM's weights saw them. A routing
    weight's gradient is their dot product with the accumulator, so the second GEMM's output is never needed;
    `partials` gets each tile's share of it.
    """
    gemm = ExpertGemm(grad, grad_scales, w, w_scales, tiling)
    scheduler = DynamicScheduler(table, counts, UP, tw.cdiv(w.shape[1], PANEL), tiling)
    count = PANEL // 2 if tiling.rows == 128 else PANEL  # columns at a time, for the registers' sake

    def produce(tile: WorkTile) -> None:
        gemm.produce(tile.routes(order, tiling) // top_k, tile.expert, [tile.column * PANEL], gemm.steps)

    def first_output(tile: WorkTile, column: Index) -> list[tw.Tile]:
        places = halves.places(activation, column, count)
        return [tw.load(first[:, part], (tile.first, at), (tiling.rows, count)) for part, at in places]

    def epilogue(tile: WorkTile, column: Index, acc: tw.Tile, panels: list[tw.Tile], factors: tw.Tile) -> tw.Tile:
        places = halves.places(activation, column, count)
        kept = halves.separated(activation, panels)
        inputs = [(each * factors).to(first.dtype) for each in kept] if weights_on_input else kept
        values = activation.apply(*inputs).to(tw.float32)
        unweighted = [acc * slope for slope in activation.slopes(*inputs)]
        gradients = halves.as_panels(activation, [(each * factors).to(first.dtype) for each in unweighted])
        for (part, at), panel in zip(places, gradients, strict=True):
            tw.store(tile.writable(grad_first[:, part], tiling), (tile.first, at), panel)
        if middle is not None:
            weighted = values if weights_on_input else values * factors
            tw.store(tile.writable(middle, tiling), (tile.first, column), weighted.to(middle.dtype))
        if weights_on_input:
            terms = [each * half for each, half in zip(unweighted, kept, strict=True)]
            return tw.sum(sum(terms[1:], terms[0]), 1)
        return tw.sum(acc * values, 1)

    def consume(tile: WorkTile) -> None:
        column = tile.column * PANEL
        factors = tw.load(weights, (tile.routes(order, tiling),)).to(tw.float32)[:, None]
        pieces = {at: first_output(tile, column + at) for at in tw.static_range(0, PANEL, count)}  # under the mainloop
        [acc] = gemm.consume(None, tile.expert, [column], gemm.steps)
        dots = [epilogue(tile, column + at, acc[:, at : at + count], each, factors) for at, each in pieces.items()]
        tw.store(partials[tile.column, : tile.end], (tile.first,), sum(dots))

    with tw.role(warps=GATHER_WARPS):
        scheduler.lead(produce)
    with tw.role(warps=tiling.warps):
        scheduler.follow(consume)


@tw.kernel
def weight_gradients(
    tokens: tw.Tensor,
    rows: tw.Tensor,
    order: tw.Tensor,
    spans: tw.Tensor,
    out: tw.Tensor,
    top_k: tw.Const,
    tokens_first: tw.Const,
    tiling: tw.Const,
) -> None:
    """`out[e]` is the sum, over expert e's slots, of the outer product of the slot's token and its row, in an order."""
    mainloop = Mainloop(tiling, tokens.dtype, rows.dtype, 0)
    k_step, down, across = mainloop.k_step, tw.cdiv(out.shape[1], tiling.rows), tw.cdiv(out.shape[2], tiling.columns)
    for expert, i, j in tw.tiles(len(out), down, across):
        start, end = tw.load(spans, (expert, 0)), tw.load(spans, (expert, 1))
        steps, row, column = tw.cdiv(end - start, k_step), i * tiling.rows, j * tiling.columns
        with tw.role(warps=GATHER_WARPS):
            for step in range(steps):
                at = start + step * k_step
                gathered = tw.load(order[:end], (at,), (k_step,), fill=-1) // top_k
                with mainloop.ring.put() as slot:
                    tw.copy(rows[:end].T, (column if tokens_first else row, at), slot.b if tokens_first else slot.a)
                    tw.copy(tokens.T, (row if tokens_first else column, gathered), slot.a if tokens_first else slot.b)
        with tw.role(warps=tiling.warps):
            for (top, left), acc in zip(tiling.subtile_origins, mainloop.consume(steps), strict=True):
                tw.store(out[expert], (row + top, column + left), acc.to(out.dtype))


@tw.kernel(warps=4)
def bias_gradients(
    rows: tw.Tensor,
    order: tw.Tensor | None,
    weights: tw.Tensor | None,
    spans: tw.Tensor,
    out: tw.Tensor,
    top_k: tw.Const,
) -> None:
    """`out[e]` is the sum of the rows of expert e's slots or, with an `order`, of their tokens."""
    expert, column = tw.block_id(1), tw.block_id(0) * PANEL
    end, acc = tw.load(spans, (expert, 1)), tw.zeros((_SUMMED_ROWS, PANEL))
    for at in range(tw.load(spans, (expert, 0)), end, _SUMMED_ROWS):
        if order is None:
            acc += tw.load(rows[:end], (at, column), acc.shape)
        else:
            routes = tw.load(order[:end], (at,), (_SUMMED_ROWS,), fill=-1)
            terms = tw.load(rows, (routes // top_k, column), acc.shape).to(tw.float32)
            acc += terms if weights is None else terms * tw.load(weights, (routes,))[:, None]
    tw.store(out, (expert, column), tw.sum(acc, 0).to(out.dtype))


@tw.kernel(warps=4)
def route_gradients(
    partials: tw.Tensor,
    slots: tw.Tensor,
    grad: tw.Tensor,
    bias: tw.Tensor | None,
    ids: tw.Tensor,
    expert_map: tw.Tensor | None,
    out: tw.Tensor,
    top_k: tw.Const,
) -> None:
    """Adds up each route's partials, and what the second GEMM's `bias` gave its token. A dropped route gets zero."""
    first = tw.block_id(0) * ROUTES
    places, acc = tw.load(slots, (first,), (ROUTES,), fill=-1), tw.zeros((ROUTES,))
    for part in range(len(partials)):
        acc += tw.load(partials[part], (places,))
    if bias is not None:
        tokens, experts = (first + tw.arange(ROUTES)) // top_k, tw.load(ids, (first,), (ROUTES,)).to(tw.int64)
        if expert_map is not None:
            experts = tw.load(expert_map, (experts,), fill=-1).to(tw.int64)
        for column in range(0, grad.shape[1], _DOT_COLUMNS):
            lines = tw.load(bias, (experts, column), (ROUTES, _DOT_COLUMNS)).to(tw.float32)
            acc += tw.sum(lines * tw.load(grad, (tokens, column), lines.shape), 1)
    tw.store(out, (first,), tw.where(places >= 0, acc, 0).to(out.dtype))
