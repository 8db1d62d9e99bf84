"""What a model asks of the library for a number of tokens, for `tw.precompile`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from transformers import PreTrainedModel
from transformers.integrations.finegrained_fp8 import FP8Linear

from tilewright import ops
from tilewright.integrations.transformers import fp8
from tilewright.integrations.transformers.experts import NAME, arguments_of


def workload(model: PreTrainedModel) -> Callable[[int], None]:
    """A function of the number of tokens in a batch, which makes the calls of inference on meta tensors.

    Layers of the same shapes are called once. The model may itself be on the meta device.
    """
    distinct = {}
    for function, arguments in _calls(model):
        arguments = pytree.tree_map_only(torch.Tensor, functools.partial(torch.empty_like, device="meta"), arguments)
        kinds = pytree.tree_map_only(torch.Tensor, lambda each: (each.shape, each.stride(), each.dtype), arguments)
        distinct[function, repr(kinds)] = functools.partial(function, **arguments)

    dtype = model.dtype

    def run(tokens: int) -> None:
        for call in distinct.values():
            call(tokens, dtype)

    return run


def _calls(model: PreTrainedModel) -> Iterator[tuple[Callable[..., None], dict[str, object]]]:
    for module in model.modules():
        if type(module) is FP8Linear and fp8.is_ours(module.weight, module.block_size, module.activation_scale):
            names = "weight", "weight_scale_inv", "block_size", "bias"
            yield _linear, {name: getattr(module, name) for name in names}
        elif hasattr(module, "has_gate") and module.config._experts_implementation == NAME:
            if (top_k := getattr(module.config, "num_experts_per_tok", None)) is None:
                raise ValueError(
                    f"{type(module.config).__name__} has no num_experts_per_tok; set that to the router's top-k"
                )
            yield _experts, {"top_k": top_k, **arguments_of(module)}


def _linear(tokens: int, dtype: torch.dtype, weight: torch.Tensor, **arguments: Any) -> None:
    fp8.fp8_linear(weight.new_empty((tokens, weight.shape[1]), dtype=dtype), weight, **arguments)


def _experts(tokens: int, dtype: torch.dtype, top_k: int, w1: torch.Tensor, **arguments: Any) -> None:
    x, ids = w1.new_empty((tokens, w1.shape[2]), dtype=dtype), w1.new_empty((tokens, top_k), dtype=torch.int64)
    for routed_in in dict.fromkeys((dtype, torch.float32)):  # some routers give the one, and some the other
        ops.fused_experts(x, w1, topk_weights=x.new_empty(ids.shape, dtype=routed_in), topk_ids=ids, **arguments)
