"""Sends a call to its custom op while torch traces it, and straight to the kernels otherwise."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def is_traced() -> bool:
    """Whether `torch.compile`, or a dispatch mode such as that of `torch.export`, has to see this call as one op."""
    torch = sys.modules.get("torch")
    return torch is not None and (torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() > 0)


def traceable(function: Function) -> Function:
    """A function of the library as users get it. `integrations.torch.library` declares its op."""
    name = function.__name__

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            from tilewright.integrations.torch.library import OPERATORS  # Dynamo really runs an import

            return OPERATORS[name].call(args, kwargs)
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_name=name)  # Dynamo limits the compilations of each code object
    functools.update_wrapper(call, function)
    call.__module__ = "tilewright.ops"  # where pickle finds it
    return cast(Function, call)
