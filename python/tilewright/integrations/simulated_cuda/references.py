"""Torch's own ops that tests compare their kernels with, where its CPU kernels are far from a GPU's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NARROW = (torch.float16, torch.bfloat16)
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}


def _product(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Sums in float32, as a GPU does. Torch's 16-bit products for a CPU can take minutes, and have no `out_dtype`."""
    dtype, *others = {each.dtype for each in (*args, *kwargs.values()) if isinstance(each, Tensor)} or [None]
    is_narrow = dtype in _NARROW and not others and not torch.is_autocast_enabled("cpu")
    if not (result_dtype := kwargs.pop("out_dtype", None) or (is_narrow and dtype)):
        return func(*args, **kwargs)
    return _computed_in(torch.float32, result_dtype, func, args, kwargs)


def _normalisation(func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Rounds once. A CPU's kernel sums nearly in order, or in 16 bits, which can put a gradient 5% off."""
    has_dtype = any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values()))
    if has_dtype or (dtype := args[0].dtype) not in _WIDER or torch.is_autocast_enabled("cpu"):
        return func(*args, **kwargs)
    return _computed_in(_WIDER[dtype], dtype, func, args, kwargs)


def _computed_in(
    wide: torch.dtype,
    result_dtype: torch.dtype,
    func: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    def widened(value: object) -> object:
        return value.to(wide) if isinstance(value, Tensor) and value.is_floating_point() else value

    out = kwargs.pop("out", None)
    result = func(*map(widened, args), **{name: widened(value) for name, value in kwargs.items()})
    return result.to(result_dtype) if out is None else out.resize_(result.shape).copy_(result)


def _spellings(*names: str) -> list[Callable[..., Any]]:
    return [getattr(owner, name) for owner in (torch, Tensor, functional) for name in names if hasattr(owner, name)]


_PRODUCTS = "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "linear", "conv1d", "conv2d", "conv3d"
_NORMALISATIONS = "softmax", "log_softmax", "logsumexp", "cross_entropy", "layer_norm", "group_norm"
AS_ON_GPU = {
    **dict.fromkeys(_spellings(*_PRODUCTS), _product),
    **dict.fromkeys(_spellings(*_NORMALISATIONS), _normalisation),
}
