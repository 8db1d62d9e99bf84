"""Sends a call to its custom op while torch traces it, and straight to the kernels otherwise."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from tilewright.runtime.imports import is_imported
from tilewright.runtime.launch.autograd import active_tracer
from tilewright.runtime.simulation import dry_run

Function = TypeVar("Function", bound=Callable[..., object])


def is_traced() -> bool:
    """Whether `torch.compile`, `torch.func` or a dispatch mode, as of `torch.export`, must see a call as one op."""
    if not is_imported("torch"):
        return False
    import torch

    return (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
    )


def is_for_the_op(args: tuple[object, ...], kwargs: Mapping[str, object]) -> bool:
    """Whether the op takes a call that a launch has refused: one on meta tensors, or under a rarer tracer.

    It is asked only then, so that other calls do not pay for it.
    """
    if (torch := sys.modules.get("torch")) is None or dry_run():
        return False
    tensors = [each for each in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if tensors and torch.jit.is_tracing():
        raise RuntimeError("torch.jit.trace cannot record Tilewright's kernels; use torch.export or torch.compile")
    return bool(tensors) and (active_tracer() is not None or all(tensor.is_meta for tensor in tensors))


def traceable(function: Function) -> Function:
    """A function of the library as users get it. `integrations.torch.library` declares its op."""
    name = function.__name__

    def call(*args: object, **kwargs: object) -> object:
        if is_traced():
            return _operator(name).call(args, kwargs)
        torch = sys.modules.get("torch")
        try:
            if torch and torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs):
                return _operator(name).call_eagerly(args, kwargs)
            return function(*args, **kwargs)
        except (AttributeError, TypeError, RuntimeError):  # to `torch.jit.trace`, even a size is a tensor
            if not is_for_the_op(args, kwargs):
                raise
        return _operator(name).call(args, kwargs)

    call.__code__ = call.__code__.replace(co_name=name)  # Dynamo limits the compilations of each code object
    functools.update_wrapper(call, function)
    call.__module__ = "tilewright.ops"  # where pickle finds it
    return cast(Function, call)


def _operator(name: str) -> Any:
    """The one import from above the library. It needs torch, so it waits for a tensor; Dynamo really runs it."""
    from tilewright.integrations.torch.library import OPERATORS

    return OPERATORS[name]
