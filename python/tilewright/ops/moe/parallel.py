"""A layer whose experts are divided among the processes of a `torch.distributed` group."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import tilewright as tw
from tilewright.ops.core.arguments import Arguments
from tilewright.ops.core.tracing import Function
from tilewright.ops.moe.exchange import plan_exchange
from tilewright.ops.moe.experts import checked_experts
from tilewright.ops.moe.layer import check_tokens
from tilewright.runtime.imports import is_imported

if TYPE_CHECKING:
    import torch
    from torch.distributed import ProcessGroup

_PER_EXPERT = ("w1", "w2", "w1_scale", "w2_scale", "w1_bias", "w2_bias")


def expert_parallel_experts(
    hidden_states: "torch.Tensor",
    w1: tw.ArrayLike,
    w2: tw.ArrayLike,
    topk_weights: "torch.Tensor",
    topk_ids: "torch.Tensor",
    activation: object = "silu",
    apply_router_weight_on_input: bool = False,
    quant_config: object = None,
    *,
    group: "ProcessGroup | None" = None,
    num_max_tokens_per_rank: int | None = None,
    do_cpu_sync: bool = False,
    w1_scale: tw.ArrayLike | None = None,
    w2_scale: tw.ArrayLike | None = None,
    block_shape: Sequence[int] | None = None,
    w1_bias: tw.ArrayLike | None = None,
    w2_bias: tw.ArrayLike | None = None,
    use_ue8m0: bool = False,
    use_fp8: bool = False,
) -> "torch.Tensor":
    """`fused_experts` for this process's tokens, where rank r holds the E experts from `r * E`. All ranks call it.

    A token goes once to each rank that has one of its experts, in FP8 if the weights are. Either give every rank the
    same `num_max_tokens_per_rank`, which fixes the size of each message so that the host never waits, or pass
    `do_cpu_sync=True`, which waits for the counts and sends only the rows that are needed.

    It has the gradients of `fused_experts`. The weights may be DTensors, sharded by expert.
    """
    import torch

    call = Arguments()
    check_tokens(call, hidden_states, topk_weights, topk_ids)
    experts = checked_experts(
        call, w1, w2, activation, apply_router_weight_on_input, use_ue8m0, quant_config, use_fp8,
        w1_scale=w1_scale, w2_scale=w2_scale, block_shape=block_shape, w1_bias=w1_bias, w2_bias=w2_bias,
    )  # fmt: skip
    for name, value in {"hidden_states": hidden_states, "topk_weights": topk_weights, "topk_ids": topk_ids}.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"argument '{name}' is a {type(value).__name__}; torch.distributed needs a torch tensor")
    where, ids, local = call.destination(experts.is_fp8), topk_ids.long(), len(w1)
    exchange = plan_exchange(group, ids // local, num_max_tokens_per_rank, do_cpu_sync)
    x, scales = experts.prepare(where, hidden_states)
    x, scales = exchange.send(where, x), None if scales is None else exchange.send(where, scales)
    weights, ids = exchange.send(where, topk_weights), exchange.send(where, ids, fill=-1) - exchange.rank * local
    # With fixed sizes every rank's routes arrive. Otherwise those of the tokens that came here do, at least one each.
    ranks = len(exchange.sent)
    total = local * (min(ranks, ids.shape[1]) if do_cpu_sync else ranks)
    return exchange.sum_back(where, experts.run(where, x, scales, weights, ids, None, total))


def taking_shards(function: Function) -> Function:
    """`function`, which then also takes experts as DTensors that are sharded over the ranks of their mesh."""

    @functools.wraps(function)
    def call(hidden_states: object, w1: object, w2: object, *args: object, **kwargs: Any) -> object:
        if not is_imported("torch.distributed.tensor"):
            return function(hidden_states, w1, w2, *args, **kwargs)
        from torch.distributed.tensor import DTensor

        kwargs = {**kwargs, "w1": w1, "w2": w2}
        for name in _PER_EXPERT:
            if isinstance(shards := kwargs.get(name), DTensor):
                if len(shards.placements) != 1 or not shards.placements[0].is_shard(0):
                    raise ValueError(
                        f"argument '{name}' is a DTensor placed as {shards.placements}; "
                        "shard it by expert over one dimension of the mesh, as (Shard(0),)"
                    )
                if shards.shape[0] % (ranks := shards.device_mesh.size()):
                    raise ValueError(f"argument '{name}' has {shards.shape[0]} experts; pass a multiple of {ranks}")
                kwargs[name] = shards.to_local()
                if kwargs.get("group") is None:
                    kwargs["group"] = shards.device_mesh.get_group()
        return function(hidden_states, kwargs.pop("w1"), kwargs.pop("w2"), *args, **kwargs)

    return cast(Function, call)
