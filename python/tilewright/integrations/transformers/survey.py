"""What a model hands to attention, norms and the rotary embedding. A twin with no data is run to see."""

import copy
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, PreTrainedModel

from tilewright.integrations.transformers.attention import is_causal_without_mask
from tilewright.integrations.transformers.experts import is_experts
from tilewright.integrations.transformers.patching import is_patched, rotary_layers

_NAME = "tilewright_survey"  # which has no mask, as making one reads values
_READING_POSITIONS = "dynamic", "longrope"


class Heads(NamedTuple):
    """Of a call of attention."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    causal: bool
    scale: float | None
    softcap: float
    sink_dtype: torch.dtype | None


class Norm(NamedTuple):
    width: int
    dtype: torch.dtype
    weight_dtype: torch.dtype
    result_dtype: torch.dtype


class Rotation(NamedTuple):
    size: int
    columns: int
    dtype: torch.dtype
    table_dtype: torch.dtype


class Survey:
    """Each kind of call, once. Norms and rotations count only where they are patched."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.attention: dict[Heads, None] = {}
        self.norms: dict[Norm, None] = {}
        self.rotations: dict[Rotation, None] = {}
        twin, modules = _twin_of(model), dict(model.named_modules())
        for name, module in twin.named_modules():
            vars(module)["_survey"] = self
            if name in modules and is_patched(modules[name]):
                module.register_forward_hook(self._see_norm)
        for layer in rotary_layers(twin) if any(map(is_patched, rotary_layers(model))) else ():
            layer.register_forward_pre_hook(self._see_rotation)
        try:
            with torch.no_grad():  # with a cache, it does not search the positions for packed sequences
                twin(**{name: each.to("meta") for name, each in twin.dummy_inputs.items()}, use_cache=True)
        except Exception as error:
            raise ValueError(
                f"{type(model).__name__} does not run on meta tensors of tokens, so its kernels cannot be listed "
                f"({error}); write a workload that calls the model itself"
            ) from error

    def _see_norm(self, norm: Any, arguments: tuple[torch.Tensor], result: torch.Tensor) -> None:
        self.norms[Norm(len(norm.weight), arguments[0].dtype, norm.weight.dtype, result.dtype)] = None

    def _see_rotation(self, _: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        q, _, cos, *_ = arguments
        self.rotations[Rotation(q.shape[-1], cos.shape[-1], q.dtype, cos.dtype)] = None


def _twin_of(model: PreTrainedModel) -> PreTrainedModel:
    """On the meta device, and without the usual code that reads values."""
    config, dtypes = copy.deepcopy(model.config), {name: each.dtype for name, each in model.named_parameters()}
    config._attn_implementation = _NAME
    with torch.device("meta"):
        twin = type(model)(config).to(model.dtype).eval()
    for name, parameter in twin.named_parameters():
        if dtypes.get(name) == torch.float32:
            parameter.data = parameter.data.float()
    for module in twin.modules():
        module.warn_if_padding_and_no_attention_mask = lambda *_: None
        if is_experts(module):
            module.forward = lambda x, *_, **__: x
        if isinstance(rope := getattr(module, "rope_type", None), dict):
            module.rope_type = dict.fromkeys(rope, "default")
        elif rope in _READING_POSITIONS:
            module.rope_type = "default"
    return twin


def _see_attention(
    module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: object, **options: Any
) -> tuple[torch.Tensor, None]:
    causal = is_causal_without_mask(module, options.get("is_causal"))
    scoring = options.get("scaling"), options.get("softcap") or 0.0, getattr(options.get("s_aux"), "dtype", None)
    module._survey.attention[Heads(q.shape[1], k.shape[1], q.shape[3], v.shape[3], causal, *scoring)] = None
    return q.new_empty((len(q), q.shape[2], q.shape[1], v.shape[3])), None


AttentionInterface.register(_NAME, _see_attention)
