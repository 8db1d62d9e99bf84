"""What a launch owes to torch, whose dispatcher never sees it: autograd's rules for in-place ops, and tracers' refusal.

Importing this does not load torch. A caller that holds a tensor has already done so.
"""

import sys
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from tilewright.runtime.arrays.descriptions import is_plain_tensor
from tilewright.runtime.arrays.lists import TensorList
from tilewright.runtime.arrays.nesting import label, leaves
from tilewright.runtime.launch.torch_internals import has_modes

if TYPE_CHECKING:
    from torch import Tensor

_GIVE_A_GRADIENT = "launch it in a torch.autograd.Function to give it one"


def tensors_among(values: Mapping[str, object], names: Iterable[str]) -> "dict[str, Tensor]":
    """Those of a `tw.TensorList` are named as `xs.tensors[0]`."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    tensors: dict[str, Any] = {}
    for name in names:
        if isinstance(value := values[name], TensorList):
            tensors |= {f"{name}.tensors[{index}]": tensor for index, tensor in enumerate(value.tensors)}
        elif isinstance(value, torch.Tensor):
            tensors[name] = value
    return tensors


def active_tracer() -> str | None:
    """The tracer that records this thread's ops on real tensors. Others give a launch tensors that it refuses."""
    if sys.modules["torch"].jit.is_tracing():
        return "torch.jit.trace"
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return "make_fx or torch.export" if proxies and has_modes() and proxies.get_proxy_mode() else None


def is_being_followed() -> bool:
    """Whether a tracer or forward-mode differentiation needs to see each launch."""
    return bool(active_tracer()) or getattr(sys.modules["torch"].autograd.forward_ad, "_current_level", 0) >= 0


def is_making_a_graph(values: Iterable[object]) -> bool:
    """Whether `make_fx` or `torch.export` is recording what is done with these values."""
    torch = sys.modules.get("torch")
    if torch is None or not active_tracer() or torch.jit.is_tracing():
        return False
    return any(isinstance(value, torch.Tensor) for value in values)


def refuse_tracers(kernel: str, values: Iterable[object]) -> None:
    """For a launch that is not becoming an op of a graph."""
    if sys.modules.get("torch") and (tracer := active_tracer()) and any(map(is_plain_tensor, leaves(values))):
        remedy = (
            "use torch.export or torch.compile" if "jit" in tracer else "pass each tensor as an argument of its own"
        )
        raise RuntimeError(
            f"{kernel} is launched while {tracer} is tracing, and the graph would leave it out; {remedy}"
        )


def record_writes(kernel: str, tensors: "Mapping[str, Tensor]", written: Collection[str]) -> None:
    """Does for a launch what autograd does for an in-place op whose derivative is not implemented."""
    outputs = {name: each for name, each in tensors.items() if name in written or name.rpartition("[")[0] in written}
    if not outputs:
        return
    torch = sys.modules["torch"]
    has_duals = getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0  # a list may have thousands to ask
    for name, tensor in tensors.items() if has_duals else ():
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
            raise RuntimeError(
                f"{label(name)} has a forward-mode gradient, and {kernel} has no derivative; {_GIVE_A_GRADIENT}"
            )
    sources = {name: each for name, each in tensors.items() if each.requires_grad} if torch.is_grad_enabled() else {}
    for name, tensor in outputs.items():
        if tensor.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{label(name)} is an inference tensor, and {kernel} writes it outside inference mode; "
                "launch inside torch.inference_mode(), or pass a clone"
            )
        if name in sources and tensor.is_leaf:
            raise RuntimeError(
                f"{label(name)} is a leaf that requires grad, and {kernel} writes it in place; "
                "launch inside torch.no_grad(), as an optimiser does, or pass a clone"
            )
    for name, tensor in outputs.items():
        if sources and tensor.is_floating_point():
            _cut_gradient(kernel, name, tensor, sources)
    torch.autograd.graph.increment_version(tuple({id(tensor): tensor for tensor in outputs.values()}.values()))


def _cut_gradient(kernel: str, name: str, tensor: "Tensor", sources: "Mapping[str, Tensor]") -> None:
    from tilewright.runtime.launch.no_gradient import NoGradient  # it needs torch

    cause = f"{label(name if name in sources else next(iter(sources)))} requires grad"
    remedy = "if none is wanted, launch inside torch.no_grad() or pass a detached tensor"
    message = f"{kernel} wrote {label(name)} while {cause}, and has no gradient; {_GIVE_A_GRADIENT}, or {remedy}"

    def refuse(gradient: "Tensor") -> NoReturn:
        raise RuntimeError(message)

    try:
        NoGradient.apply(tensor, kernel, refuse, *(each for each in sources.values() if each is not tensor))
    except RuntimeError as refusal:  # a view of a leaf, or one of several that an op returned
        raise RuntimeError(f"{kernel} cannot write {label(name)} while {cause}; {remedy}. {refusal}") from None
