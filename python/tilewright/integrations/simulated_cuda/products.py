"""Torch's own products of 16-bit floats, which tests compare their kernels with."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NAMES = ("matmul", "mm", "bmm", "addmm", "baddbmm")
FUNCTIONS = {
    *(getattr(owner, name) for owner in (torch, Tensor) for name in _NAMES),
    *(Tensor.__matmul__, torch.einsum, functional.linear, functional.conv1d, functional.conv2d, functional.conv3d),
}
_NARROW = (torch.float16, torch.bfloat16)


def as_on_gpu(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Sums in float32, as a GPU does. Torch's 16-bit products for a CPU can take minutes, and have no `out_dtype`."""
    dtype, *others = {each.dtype for each in (*args, *kwargs.values()) if isinstance(each, Tensor)} or [None]
    is_narrow = dtype in _NARROW and not others and not torch.is_autocast_enabled("cpu")
    if not (result_dtype := kwargs.pop("out_dtype", None) or (is_narrow and dtype)):
        return func(*args, **kwargs)
    out = kwargs.pop("out", None)
    result = func(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})
    return result.to(result_dtype) if out is None else out.resize_(result.shape).copy_(result)


def _widened(value: object) -> object:
    return value.float() if isinstance(value, Tensor) else value
