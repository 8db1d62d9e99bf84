"""vLLM's `fused_experts`."""

from collections.abc import Sequence
from typing import NamedTuple

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, SIGNED, Arguments, integer
from tilewright.ops.moe.experts import Experts, checked_experts
from tilewright.ops.moe.routing import check_routes
from tilewright.runtime.devices import Destination


def fused_experts(
    hidden_states: tw.ArrayLike,
    w1: tw.ArrayLike,
    w2: tw.ArrayLike,
    topk_weights: tw.ArrayLike,
    topk_ids: tw.ArrayLike,
    activation: object = "silu",
    apply_router_weight_on_input: bool = False,
    global_num_experts: int = -1,
    expert_map: tw.ArrayLike | None = None,
    quant_config: object = None,
    *,
    w1_scale: tw.ArrayLike | None = None,
    w2_scale: tw.ArrayLike | None = None,
    block_shape: Sequence[int] | None = None,
    w1_bias: tw.ArrayLike | None = None,
    w2_bias: tw.ArrayLike | None = None,
    use_ue8m0: bool = False,
    use_fp8: bool = False,
    weight_format: str | None = None,
    w1_zeros: tw.ArrayLike | None = None,
    w2_zeros: tw.ArrayLike | None = None,
) -> tw.ArrayLike:
    """Gives `out[t] = sum over j of topk_weights[t, j] * W2[e] @ (silu(gate) * up)`, where `e = topk_ids[t, j]`.

    `gate` and `up` are the halves of `W1[e] @ hidden_states[t]`. `hidden_states` is `[T, H]`, `w1` is `[E, 2 * I, H]`
    and `w2` is `[E, H, I]`. FP8 weights need a float32 scale for each 128 x 128 block, channel or expert, as keywords
    or in vLLM's `quant_config`. Others are as a checkpoint of their `weight_format` has them: "mxfp4", "awq", "gptq",
    "gptq_v2" or "int8". `expert_map` turns global ids into local ones. A route that has no expert here adds nothing.

    In torch it has gradients. `use_fp8` casts plain weights to FP8 in each call, which is how to train in FP8.
    """
    return checked_layer(
        hidden_states, w1, w2, topk_weights, topk_ids, activation, apply_router_weight_on_input, global_num_experts,
        expert_map, use_ue8m0, use_fp8, quant_config, weight_format, (w1_zeros, w2_zeros),
        w1_scale=w1_scale, w2_scale=w2_scale, block_shape=block_shape, w1_bias=w1_bias, w2_bias=w2_bias,
    ).forward()  # fmt: skip


class Layer(NamedTuple):
    """A call of `fused_experts`, checked."""

    experts: Experts
    where: Destination
    x: tw.ArrayLike
    weights: tw.ArrayLike
    ids: tw.ArrayLike
    expert_map: tw.ArrayLike | None
    total: int  # of experts, here and elsewhere

    def forward(self, first: tw.ArrayLike | None = None) -> tw.ArrayLike:
        """`first`, with `most_slots` rows, keeps the first GEMM's output for a backward pass."""
        return self.experts.run(self.where, self.x, None, self.weights, self.ids, self.expert_map, self.total, first)


def checked_layer(
    hidden_states: tw.ArrayLike,
    w1: tw.ArrayLike,
    w2: tw.ArrayLike,
    topk_weights: tw.ArrayLike,
    topk_ids: tw.ArrayLike,
    activation: object,
    apply_router_weight_on_input: bool,
    global_num_experts: int,
    expert_map: tw.ArrayLike | None,
    use_ue8m0: bool,
    use_fp8: bool,
    quant_config: object = None,
    weight_format: str | None = None,
    zeros: tuple[tw.ArrayLike | None, tw.ArrayLike | None] = (None, None),
    **keywords: object,
) -> Layer:
    call = Arguments()
    check_tokens(call, hidden_states, topk_weights, topk_ids)
    experts = checked_experts(
        call,
        w1,
        w2,
        activation,
        apply_router_weight_on_input,
        use_ue8m0,
        quant_config,
        use_fp8,
        weight_format,
        zeros,
        **keywords,
    )
    total = integer("global_num_experts", global_num_experts, -1)
    if expert_map is not None:
        (total,) = call.check("expert_map", expert_map, SIGNED, ["global_num_experts" if total == -1 else total]).shape
    elif total not in (-1, len(w1)):
        raise ValueError(f"argument 'global_num_experts' is {total}, and w1 has {len(w1)}; pass an expert_map too")
    where = call.destination(experts.is_fp8)
    return Layer(experts, where, hidden_states, topk_weights, topk_ids, expert_map, max(total, len(w1)))


def check_tokens(call: Arguments, hidden_states: object, topk_weights: object, topk_ids: object) -> None:
    call.check("hidden_states", hidden_states, FLOATS, "TH")
    check_routes(call, "topk_ids", topk_ids)
    call.check("topk_weights", topk_weights, FLOATS, "Tk")
