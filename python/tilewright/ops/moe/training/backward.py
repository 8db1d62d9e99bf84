"""The launches of the backward pass. Of the forward one it needs only the arguments and the first GEMM's output."""

from dataclasses import replace
from typing import NamedTuple

import tilewright as tw
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.moe import halves
from tilewright.ops.moe.layer import Layer
from tilewright.ops.moe.row_kernels import launch_sum
from tilewright.ops.moe.scheduler import Plan, Quantising, make_plan
from tilewright.ops.moe.tiling import choose_panels, tallest, tiling_of
from tilewright.ops.moe.training import kernels
from tilewright.runtime.arrays.descriptions import describe_array


class Gradients(NamedTuple):
    """Where to write the gradient of each argument of that name, or None. That of `topk_weights` is contiguous."""

    hidden_states: tw.ArrayLike | None = None
    w1: tw.ArrayLike | None = None
    w2: tw.ArrayLike | None = None
    topk_weights: tw.ArrayLike | None = None
    w1_bias: tw.ArrayLike | None = None
    w2_bias: tw.ArrayLike | None = None


def backward(layer: Layer, first: tw.ArrayLike, grad: tw.ArrayLike, out: Gradients) -> None:
    """`first` is what `layer.forward` was given to keep, and `grad` the gradient of its result.

    With FP8 weights the two GEMMs that read them are in FP8. The weights' own gradients never are.
    """
    experts, where, x, weights, ids, expert_map, total = layer
    (tokens, top_k), (count, _, width) = ids.shape, experts.shape
    weights, rows = weights.reshape(tokens * top_k), experts.tile_rows(tokens * top_k / total, where.target)
    tiling = tiling_of(rows, 1, where.target)
    plan = make_plan(where, ids, expert_map, count, tiling, Quantising(), with_spans=True)  # the forward pass's again
    slots, weights_after = len(plan.order), None if experts.weights_on_input else weights

    grad_first = empty(x, (slots, first.shape[1]), experts.dtype)
    middle = None if out.w2 is None else empty(x, (slots, width), experts.dtype)
    partials = empty(x, (tw.cdiv(width, PANEL), slots), "float32")  # wanted or not: another variant would save little
    with_early_start(kernels.activation_gradients, where)[where.sm_count](
        *experts.prepare(where, grad), *experts.transposed(where, experts.w2)[:2], weights,
        halves.in_parts(first, experts.activation), halves.in_parts(grad_first, experts.activation), middle, partials,
        plan.order, plan.table, plan.counts, top_k, experts.activation, experts.weights_on_input, tiling,
    )  # fmt: skip

    if out.topk_weights is not None:
        with_early_start(kernels.route_gradients, where)[tw.cdiv(len(weights), kernels.ROUTES)](
            partials, plan.slots, grad, None if experts.weights_on_input else experts.w2_bias, ids.reshape(-1),
            expert_map, out.topk_weights.reshape(-1), top_k,
        )  # fmt: skip
    if out.w2 is not None and middle is not None:
        _launch_weights(layer, plan, grad, middle, out.w2)
    del middle
    if out.w1 is not None:
        _launch_weights(layer, plan, x, grad_first, out.w1.mT)
    for bias, terms in (out.w1_bias, (grad_first, None, None)), (out.w2_bias, (grad, plan.order, weights_after)):
        if bias is not None:
            grid = tw.cdiv(bias.shape[1], PANEL), count
            with_early_start(kernels.bias_gradients, where)[grid](*terms, plan.spans, bias, top_k)
    if out.hidden_states is not None:
        w1 = experts.transposed(where, experts.w1)
        results = experts.launch_down(where, plan, experts.prepare(where, grad_first), w1, None, rows, total)
        launch_sum(where, results, plan.slots.reshape(tokens, top_k), None, out.hidden_states)


def _launch_weights(layer: Layer, plan: Plan, tokens: tw.ArrayLike, rows: tw.ArrayLike, out: tw.ArrayLike) -> None:
    """`out` is `[E, tokens' width, rows' width]`. A tile is narrow on the side of the tokens, which TMA cannot load."""
    (count, height, width), (_, target, sm_count) = out.shape, layer.where
    panels = choose_panels(count * tw.cdiv(height, tallest(target)), width, target, sm_count)
    tiling = tiling_of(tallest(target), panels, target)
    if not (tokens_first := describe_array("a gradient", out).unit_axis != 1):  # so that it is stored in rows
        out, tiling = out.mT, replace(tiling, rows=tiling.columns, columns=tiling.rows, subtiles=(panels, 1))
    with_early_start(kernels.weight_gradients, layer.where)(
        tokens, rows, plan.order, plan.spans, out, layer.ids.shape[1], tokens_first, tiling
    )
