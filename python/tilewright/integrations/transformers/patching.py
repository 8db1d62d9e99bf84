"""`patch(model)`: all that the library has for a model, with the layers for which transformers has no argument."""

import contextlib
from collections.abc import Iterator
from functools import cache, partial
from types import MethodType
from typing import Any, TypeVar

import torch
from transformers import PreTrainedModel
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssRMSNorm

from tilewright.integrations.torch.gradients import is_plain_autograd
from tilewright.integrations.transformers import norms, rotary
from tilewright.integrations.transformers.experts import NAME, is_experts
from tilewright.ops.core.tracing import is_traced
from tilewright.runtime import simulation

Model = TypeVar("Model", bound=PreTrainedModel)

_FLOATS = torch.bfloat16, torch.float16, torch.float32
_PLAIN = torch.Tensor, torch.nn.Parameter
_their_train = PreTrainedModel.train


def patch(model: Model) -> Model:
    """Puts the model's experts, attention, RMS norms and rotary embedding on the library's kernels, and gives it back.

    Its parameters stay as they are, and so do other models, unless they share its configuration object.
    """
    check_model("patch", model)
    model.set_attn_implementation(NAME)
    if any(map(is_experts, model.modules())):
        model.set_experts_implementation(NAME)
    _replace_layers(model)
    model._has_tilewright_layers = True
    return model


def check_model(function: str, model: object) -> None:
    if not isinstance(model, PreTrainedModel):
        raise TypeError(f"{function} is given a {type(model).__name__}; pass the model of transformers inside it")


def train(self: Model, mode: bool = True) -> Model:
    """On a change of mode, transformers chooses each marked layer's kernel again, from the Hub.

    This replaces the class's method. On the instance it would be a cycle, and `del model` would free no weights.
    """
    _their_train(self, mode)
    if vars(self).get("_has_tilewright_layers"):
        _replace_layers(self)
    return self


def _replace_layers(model: PreTrainedModel) -> None:
    for module in model.modules():
        if (type(module) is GptOssRMSNorm or _is_marked(module, "RMSNorm")) and _has_stock_forward(module):
            _replace_norm(module)
    for layer in rotary_layers(model):
        if _rotates_halves(layer.__class__) and _has_stock_forward(layer):
            layer.forward = MethodType(rotary_forward, layer)


def _replace_norm(norm: torch.nn.Module) -> torch.nn.Module:
    setattr(norm, _forward_name(norm), partial(norm_forward, norm))  # a bound method could not be unpickled
    vars(norm).pop("_kernel_repo", None)
    norm._replicate_for_data_parallel = partial(_replica, norm)
    return norm


def _replica(norm: torch.nn.Module) -> torch.nn.Module:
    """DataParallel's shallow copy would go on using the original's weight."""
    replica = type(norm)._replicate_for_data_parallel(norm)
    return _replace_norm(replica) if is_patched(norm) else replica


def rotary_layers(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """transformers keeps a replaceable function in a module of its own, outside the model's tree."""
    for module in model.modules():
        yield from (
            each for each in vars(module).get("_kernel_funcs", {}).values() if _is_marked(each, "rotary_pos_emb")
        )


def _is_marked(module: torch.nn.Module, name: str) -> bool:
    """As one that a kernel may replace. A subclass inherits the mark, and may compute anything."""
    return vars(type(module)).get("kernel_layer_name") == name and module.kernel_condition(module)


def _has_stock_forward(module: torch.nn.Module) -> bool:
    """Its class's, or a kernel's from the Hub. Any other is the user's, and may compute anything."""
    function = getattr(getattr(module, _forward_name(module)), "__func__", None)
    return function is type(module).forward or (function is not None and "_kernel_repo" in vars(module))


def is_patched(module: torch.nn.Module) -> bool:
    forward = getattr(module, _forward_name(module))
    return getattr(forward, "func", None) is norm_forward or getattr(forward, "__func__", None) is rotary_forward


def _forward_name(module: torch.nn.Module) -> str:
    """With a `device_map`, accelerate has wrapped `forward`, to bring the weights and inputs together."""
    return "_old_forward" if hasattr(module, "_hf_hook") else "forward"


@cache
def _rotates_halves(kind: type[torch.nn.Module]) -> bool:
    """Models that pair neighbouring columns have the same mark, so it is tried on a few numbers."""
    x, *tables = torch.arange(3 * 16.0, dtype=torch.float32, device="cpu").sin().view(3, 1, 2, 8)
    for columns in 8, 4:
        cos, sin = (each[..., :columns] for each in tables)
        with contextlib.suppress(RuntimeError):  # it takes tables of the other width
            theirs, _ = kind()(x[None], x[None], cos, sin)
            return torch.allclose(theirs, rotary.rotated_in_torch(x[None], cos, sin), atol=1e-6)
    return False


def _can_launch(*tensors: torch.Tensor) -> bool:
    """Otherwise torch's ops do the work: a compiler fuses those with their neighbours, and DTensor shards them."""
    if is_traced() or not is_plain_autograd() or torch.jit.is_tracing():
        return False
    is_plain = all(type(each) in _PLAIN and each.dtype in _FLOATS and each.numel() for each in tensors)
    return is_plain and (tensors[0].is_cuda or simulation.active() is not None)


def norm_forward(self: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    x, weight = hidden_states, self.weight
    if _can_launch(x, weight) and norms.fit(x, weight):
        dtype = x.dtype if type(self) is GptOssRMSNorm else torch.promote_types(x.dtype, weight.dtype)
        return norms.rms_norm(x, weight, self.variance_epsilon, dtype)
    return type(self).forward(self, x)


def rotary_forward(
    self: object, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, unsqueeze_dim: int = 1
) -> rotary.Pair:
    if unsqueeze_dim == 1 and _can_launch(q, k, cos, sin) and rotary.fit(q, k, cos, sin):
        return rotary.rotated(q, k, cos, sin)
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return rotary.rotated_in_torch(q, cos, sin), rotary.rotated_in_torch(k, cos, sin)
