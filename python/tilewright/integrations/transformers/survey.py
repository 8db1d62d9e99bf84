"""What a model hands to attention and to the rotary embedding. Only running it tells, so a twin with no data runs."""

import copy
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, PreTrainedModel

from tilewright.integrations.transformers.experts import is_experts
from tilewright.integrations.transformers.patching import rotary_layers

_NAME = "tilewright_survey"  # which has no mask, as making one reads values


class Heads(NamedTuple):
    """Of a call of attention."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    causal: bool
    scale: float | None
    softcap: float
    has_sinks: bool


class Rotation(NamedTuple):
    size: int
    columns: int
    table_dtype: torch.dtype


class Survey:
    def __init__(self, model: PreTrainedModel) -> None:
        self.attention: dict[Heads, None] = {}
        self.rotations: dict[Rotation, None] = {}
        config = copy.deepcopy(model.config)
        config._attn_implementation = _NAME
        with torch.device("meta"):
            twin = type(model)(config).to(model.dtype).eval()
        for module in twin.modules():
            vars(module)["_survey"] = self
            if is_experts(module):
                module.forward = lambda x, *_, **__: x
            if getattr(module, "rope_type", None) in ("dynamic", "longrope"):  # they read the positions
                module.rope_type = "default"
        for layer in rotary_layers(twin):
            layer.register_forward_pre_hook(self._see_rotation)
        try:
            with torch.no_grad():  # with a cache, it does not search the positions for packed sequences
                twin(**{name: each.to("meta") for name, each in twin.dummy_inputs.items()}, use_cache=True)
        except (RuntimeError, NotImplementedError) as error:
            raise ValueError(
                f"{type(model).__name__} does not run on meta tensors, so the kernels of its attention cannot be "
                f"listed ({error}); write a workload that calls the model itself"
            ) from error

    def _see_rotation(self, _: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        q, _, cos, *_ = arguments
        self.rotations[Rotation(q.shape[-1], cos.shape[-1], cos.dtype)] = None


def _see_attention(
    module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: object, **options: Any
) -> tuple[torch.Tensor, None]:
    causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    scoring = options.get("scaling"), options.get("softcap") or 0.0, options.get("s_aux") is not None
    module._survey.attention[Heads(q.shape[1], k.shape[1], q.shape[3], v.shape[3], causal, *scoring)] = None
    return q.new_empty((len(q), q.shape[2], q.shape[1], v.shape[3])), None


AttentionInterface.register(_NAME, _see_attention)
