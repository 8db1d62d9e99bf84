"""A transformers module of experts as a call of `fused_experts`. What that would compute otherwise is refused."""

from typing import Any, NoReturn

import torch
from transformers import activations
from transformers.integrations.finegrained_fp8 import FP8Experts
from transformers.integrations.moe import _default_apply_gate
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from tilewright import ops
from tilewright.integrations.transformers.fp8 import BLOCK, has_block_scales, is_power_of_two
from tilewright.ops.moe.activations import OAI_ALPHA, OAI_LIMIT

NAME = "tilewright"

_ACTIVATIONS = {
    torch.nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}
_FP8_GATE_OPTIONS = "gate_softcap", "swiglu_alpha", "limit"


def experts_forward(
    module: torch.nn.Module, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    arguments, x = arguments_of(module), hidden_states
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
        if "w1_scale" not in arguments:
            arguments.update(w1=arguments["w1"].to(x.dtype), w2=arguments["w2"].to(x.dtype))
    # Routers differ in how they lay these out, and each layout would be a kernel that `workload` has not listed.
    weights, ids = top_k_weights.contiguous(), top_k_index.long().contiguous()
    out: torch.Tensor = ops.fused_experts(x, topk_weights=weights, topk_ids=ids, **arguments)
    return out.to(hidden_states.dtype)


def is_experts(module: torch.nn.Module) -> bool:
    """Whether `experts_implementation` applies to it."""
    return hasattr(module, "has_gate")


def arguments_of(module: torch.nn.Module) -> dict[str, Any]:
    """Those of `fused_experts` that the module holds. Its weights are viewed, and never copied."""
    if module.has_post_expert_norm:
        _refuse(module, "a norm after each expert")
    arguments: dict[str, Any] = {"activation": _activation_of(module)}
    for ours, theirs in ("w1", "gate_up_proj" if module.has_gate else "up_proj"), ("w2", "down_proj"):
        weight = getattr(module, theirs)
        arguments[ours] = weight.mT if module.is_transposed else weight
        if module.has_bias:
            arguments[f"{ours}_bias"] = getattr(module, f"{theirs}_bias")
        if weight.itemsize == 1:  # frozen, as on transformers' own paths
            _check_fp8(module, weight)
            scales = getattr(module, f"{theirs}_scale_inv").detach()
            arguments.update({ours: arguments[ours].detach(), f"{ours}_scale": scales.float()})
            arguments["use_ue8m0"] = is_power_of_two(scales)
    return arguments


def _activation_of(module: torch.nn.Module) -> str:
    gating = type(module)._apply_gate
    if gating is GptOssExperts._apply_gate:
        if (module.alpha, module.limit) != (OAI_ALPHA, OAI_LIMIT):
            _refuse(module, f"swiglu_alpha={module.alpha} and swiglu_limit={module.limit}")
        return "swigluoai"
    if module.has_gate:
        if gating is FP8Experts._apply_gate:
            if any(getattr(module, option) is not None for option in _FP8_GATE_OPTIONS):
                _refuse(module, "a clamped or softcapped gate")
        elif gating is not _default_apply_gate or not module.is_concatenated:
            _refuse(module, "a gate of its own")
    kind = type(module.act_fn)
    if kind is activations.ReLUSquaredActivation and not module.has_gate:
        return "relu2_no_mul"
    if kind not in _ACTIVATIONS:
        _refuse(module, f"the activation {kind.__name__}")
    return _ACTIVATIONS[kind] if module.has_gate else f"{_ACTIVATIONS[kind]}_no_mul"


def _check_fp8(module: torch.nn.Module, weight: torch.Tensor) -> None:
    if not has_block_scales(weight, module.block_size):
        _refuse(module, f"{weight.dtype} weights with weight_block_size={module.block_size}")
    if module.activation_scheme != "dynamic":
        _refuse(module, f"activation_scheme={module.activation_scheme!r}")
    if module.has_gate and module.intermediate_dim % BLOCK:  # the checkpoint's blocks start afresh at the up projection
        _refuse(module, f"FP8 experts of width {module.intermediate_dim}, which is no multiple of {BLOCK}")


def _refuse(module: torch.nn.Module, what: str) -> NoReturn:
    raise NotImplementedError(
        f'{type(module).__name__} has {what}, which experts_implementation="{NAME}" does not support; '
        'call model.set_experts_implementation("auto")'
    )
