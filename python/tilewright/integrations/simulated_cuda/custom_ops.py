"""Custom ops with a Python kernel for CUDA. Torch's dispatcher sees only CPU tensors, and would not call it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch.library import Library

from tilewright.integrations.simulated_cuda.placement import any_on_gpu

_register = Library.impl


@contextmanager
def redirected() -> Iterator[None]:
    """While this is entered, an op's CPU and CUDA kernels are registered as one for the CPU, which chooses."""
    by_op: dict[tuple[Library, str], dict[str, Callable[..., Any]]] = {}

    def impl(library: Library, op_name: Any, fn: Callable[..., Any], dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        if key not in ("CPU", "CUDA") or library.ns == "aten":
            return _register(library, op_name, fn, dispatch_key, **options)
        kernels = by_op.setdefault((library, str(op_name)), {})

        def choose(*args: Any, **kwargs: Any) -> Any:
            wanted = "CUDA" if any_on_gpu([*args, *kwargs.values()]) else "CPU"
            return kernels.get(wanted, fn)(*args, **kwargs)

        if not kernels:
            _register(library, op_name, choose, "CPU", **options)
        kernels[key] = fn

    with mock.patch.object(Library, "impl", impl):
        yield
