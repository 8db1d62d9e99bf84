"""The gradient of `expert_parallel_experts`. Sending rows out and summing them back are each other's transposes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.distributed.distributed_c10d import _resolve_process_group

from tilewright.integrations.torch import experts
from tilewright.integrations.torch.registration import define, needs_op
from tilewright.ops.core.tracing import is_traced
from tilewright.ops.moe.exchange import Exchange, plan_exchange
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.devices import destination

_SCHEMA = "(Tensor rows, bool outwards, str group, Tensor slots, SymInt[] sent, SymInt[] received) -> Tensor"


def _move(rows: torch.Tensor, outwards: bool, group: str, *plan: Any) -> torch.Tensor:
    exchange = Exchange(_resolve_process_group(group), *plan)
    where = destination({"the rows": describe_array("the rows", rows)})
    return exchange.send(where, rows, fill=0) if outwards else exchange.sum_back(where, rows.contiguous())


def _fake_move(
    rows: torch.Tensor, outwards: bool, group: str, slots: torch.Tensor, sent: list[int], received: list[int]
) -> torch.Tensor:
    return rows.new_empty((sum(received) if outwards else slots.shape[0], rows.shape[1]))


_OP = define("expert_parallel_exchange", _SCHEMA, _move, _fake_move, "the backward pass of expert_parallel_experts")


def _moved(rows: torch.Tensor, outwards: bool, exchange: Exchange) -> torch.Tensor:
    return (_OP if needs_op(rows) else _move)(rows, outwards, exchange.group.group_name, *exchange[1:])


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, rows: torch.Tensor, outwards: bool, exchange: Exchange) -> torch.Tensor:
        ctx.way_back = not outwards, exchange
        return _moved(rows, outwards, exchange)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _moved(grad, *ctx.way_back), None, None


def with_gradient(arguments: Mapping[str, Any]) -> torch.Tensor | None:
    """None unless `fused_experts` has a gradient for all that requires one."""
    if not experts.has_gradient(arguments):
        return None
    layer: dict[str, Any] = {**arguments, "expert_map": None, "global_num_experts": -1}
    if not is_traced():
        experts.check(layer)  # before anything is sent
    ids, local = layer["topk_ids"].long(), layer["w1"].shape[0]
    exchange = plan_exchange(layer["group"], ids // local, layer["num_max_tokens_per_rank"], layer["do_cpu_sync"])
    numbers = torch.arange(local * len(exchange.sent), device=ids.device) - exchange.rank * local
    layer["expert_map"] = numbers.where((numbers >= 0) & (numbers < local), -1)
    layer["topk_ids"] = _Move.apply(ids + 1, True, exchange) - 1  # a row that carries no token holds zeros
    for name in "hidden_states", "topk_weights":
        layer[name] = _Move.apply(layer[name], True, exchange)
    return _Move.apply(experts.with_gradient(layer), False, exchange)
