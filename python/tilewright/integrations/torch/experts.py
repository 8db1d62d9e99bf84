"""The gradient of `fused_experts`: a forward op that also gives the first GEMM's output, and a backward op."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.autograd.function import FunctionCtx

from tilewright import cdiv
from tilewright.integrations.torch.registration import define, needs_op
from tilewright.ops.core.tiling import PANEL
from tilewright.ops.moe.layer import Layer, checked_layer
from tilewright.ops.moe.tiling import most_slots
from tilewright.ops.moe.training.backward import Gradients, backward
from tilewright.runtime.launch.replay import allocated, replayed

_TENSORS = (*Gradients._fields, "topk_ids", "expert_map", "w1_scale", "w2_scale")  # the differentiable ones first
_SETTINGS = {
    "activation": "str",
    "apply_router_weight_on_input": "bool",
    "global_num_experts": "SymInt",
    "block_shape": "SymInt[]?",
    "use_ue8m0": "bool",
    "use_fp8": "bool",
}
_NAMES = (*_TENSORS, *_SETTINGS)
_SCHEMA = ", ".join(f"{_SETTINGS.get(name, 'Tensor?')} {name}" for name in _NAMES)


def _layer(values: tuple[Any, ...]) -> Layer:
    return checked_layer(**dict(zip(_NAMES, values, strict=True)))


def _room_for_first(x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return x.new_empty((most_slots(weights.numel(), w1.shape[0]), w1.shape[1]))


@replayed
def _forward(*values: Any) -> tuple[torch.Tensor, torch.Tensor]:
    layer, first = _layer(values), allocated(_room_for_first(*values[:4]), is_result=True)
    return layer.forward(first), first


def _fake_forward(*values: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return values[0].new_empty(values[0].shape), _room_for_first(*values[:4])


def _room_for_gradients(grad: torch.Tensor, first: torch.Tensor, wanted: list[int], *values: Any) -> list[torch.Tensor]:
    """Weights that are given transposed get their gradients so, which spares autograd a copy."""

    def room(like: torch.Tensor) -> torch.Tensor:
        is_transposed = like.ndim == 3 and like.stride(1) < like.stride(2)
        return like.new_empty(like.mT.shape).mT if is_transposed else like.new_empty(like.shape)

    return [room(values[position]) for position in wanted]


@replayed
def _backward(grad: torch.Tensor, first: torch.Tensor, wanted: list[int], *values: Any) -> tuple[torch.Tensor, ...]:
    gradients = tuple(allocated(each, is_result=True) for each in _room_for_gradients(grad, first, wanted, *values))
    out = Gradients(**{_NAMES[position]: each for position, each in zip(wanted, gradients, strict=True)})
    backward(_layer(values), first, grad, out)
    return gradients


_OPS = {
    _forward: define(
        "fused_experts_forward", f"({_SCHEMA}) -> (Tensor, Tensor)", _forward, _fake_forward, "fused_experts_forward"
    ),
    _backward: define(
        "fused_experts_backward",
        f"(Tensor grad, Tensor first, int[] wanted, {_SCHEMA}) -> Tensor[]",
        _backward,
        _room_for_gradients,
        "the backward pass of fused_experts",
    ),
}


def _call(function: Callable[..., Any], *values: Any) -> Any:
    return (_OPS[function] if needs_op(values[0]) else function)(*values)


class _FusedExperts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, *values: Any) -> torch.Tensor:
        out, first = _call(_forward, *values)
        ctx.save_for_backward(first, *values[: len(_TENSORS)])
        ctx.settings = values[len(_TENSORS) :]
        return out

    @staticmethod
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        first, *tensors = ctx.saved_tensors
        wanted = [position for position, is_wanted in enumerate(ctx.needs_input_grad) if is_wanted]
        gradients = _call(_backward, grad.contiguous(), first, wanted, *tensors, *ctx.settings)
        return tuple(map(dict(zip(wanted, gradients, strict=True)).get, range(len(_NAMES))))


def _is_in_blocks(w: torch.Tensor | None, scales: torch.Tensor | None) -> bool:
    return w is None or scales is None or list(scales.shape[1:]) == [cdiv(extent, PANEL) for extent in w.shape[1:]]


def has_gradient(arguments: Mapping[str, Any]) -> bool:
    """Whether there is one for all that requires grad.

    FP8 weights and their scales have none, and nothing passes back through four bits or through scales not in blocks.
    """
    tensors = {name: tensor for name in _TENSORS if (tensor := arguments.get(name)) is not None}
    if "hidden_states" not in tensors or not all(isinstance(each, torch.Tensor) for each in tensors.values()):
        return False
    wanted = [name for name, tensor in tensors.items() if tensor.requires_grad]
    if any(name not in Gradients._fields or tensors[name].itemsize == 1 for name in wanted):
        return False
    if any(arguments.get(name) is not None for name in ("weight_format", "w1_zeros", "w2_zeros")):
        return False
    return all(_is_in_blocks(tensors.get(name), tensors.get(f"{name}_scale")) for name in ("w1", "w2"))


def check(arguments: Mapping[str, Any]) -> None:
    _layer(tuple(arguments[name] for name in _NAMES))


def with_gradient(arguments: Mapping[str, Any]) -> torch.Tensor | None:
    """`fused_experts` with a backward pass, or None."""
    if not has_gradient(arguments):
        return None
    arguments = {**arguments, "activation": getattr(arguments["activation"], "value", arguments["activation"])}
    return _FusedExperts.apply(*[arguments[name] for name in _NAMES])
