"""Casts to FP8 with a float32 scale for each block."""

from collections.abc import Sequence

import torch

from tilewright.language.host import cdiv
from tilewright.ops.core.arguments import integer

__all__ = [
    "align", "ceil_div", "ceil_to_ue8m0", "pack_ue8m0_to_int", "per_block_cast_to_fp8", "per_channel_cast_to_fp8",
    "per_custom_dims_cast_to_fp8", "per_token_cast_to_fp8", "unpack_ue8m0_from_int",
]  # fmt: skip

Scaled = tuple[torch.Tensor, torch.Tensor]

_LARGEST_FP8, _LEAST_MAXIMUM = 448.0, 1e-4
_MANTISSA_BITS, _NAN_EXPONENT = 23, 255


def ceil_div(x: int, y: int) -> int:
    return cdiv(x, y)


def align(x: int, y: int) -> int:
    return cdiv(x, y) * y


def ceil_to_ue8m0(x: torch.Tensor) -> torch.Tensor:
    """The least normal float32 power of two that is no less than each magnitude, or else the greatest. NaN stays."""
    bits = x.float().abs().clamp(2.0**-126, 2.0**127).view(torch.int32)
    return (-(-bits >> _MANTISSA_BITS) << _MANTISSA_BITS).view(torch.float32).masked_fill(x.isnan(), torch.nan)


def pack_ue8m0_to_int(x: torch.Tensor) -> torch.Tensor:
    """The exponents of float32 powers of two, four along the last axis in each int32, with the first lowest."""
    if x.dtype != torch.float32 or x.shape[-1] % 4:
        raise ValueError(f"argument 'x' is {x.dtype} of shape {tuple(x.shape)}; pass float32 rows of a multiple of 4")
    return (x.view(torch.int32) >> _MANTISSA_BITS).to(torch.uint8).contiguous().view(torch.int32)


def unpack_ue8m0_from_int(packed_sf: torch.Tensor) -> torch.Tensor:
    exponents = packed_sf.contiguous().view(torch.uint8)
    return (exponents.int() << _MANTISSA_BITS).view(torch.float32).masked_fill(exponents == _NAN_EXPONENT, torch.nan)


def _cast(x: torch.Tensor, axes: Sequence[int], use_ue8m0: bool) -> Scaled:
    """The elements along `axes` share a scale."""
    largest = x.abs().amax(axes, keepdim=True) if axes else x.abs()
    scales = largest.float().clamp(min=_LEAST_MAXIMUM) / _LARGEST_FP8
    if use_ue8m0:  # under a finite scale, an infinity could saturate to a number
        scales = ceil_to_ue8m0(scales).masked_fill(scales.isinf(), torch.inf)
    return (x * scales.reciprocal()).to(torch.float8_e4m3fn), scales


def _check_floats(x: object) -> None:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        raise TypeError(f"argument 'x' is a {getattr(x, 'dtype', type(x).__name__)}; pass a torch tensor of floats")


def _cast_blocks(x: torch.Tensor, height: int, width: int, use_ue8m0: bool) -> Scaled:
    _check_floats(x)
    if x.ndim != 2:
        raise ValueError(f"argument 'x' has shape {tuple(x.shape)}; pass a matrix")
    (m, n), down, across = x.shape, cdiv(len(x), height), cdiv(x.shape[1], width)
    padded = torch.nn.functional.pad(x, (0, -n % width, 0, -m % height)) if m % height or n % width else x
    data, scales = _cast(padded.reshape(down, height, across, width), (1, 3), use_ue8m0)
    return data.reshape(padded.shape)[:m, :n].contiguous(), scales.reshape(down, across)


def per_token_cast_to_fp8(
    x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128, use_packed_ue8m0: bool = False
) -> Scaled:
    """One scale for each `gran_k` elements of a row. `use_ue8m0` rounds scales up to powers of two."""
    if use_packed_ue8m0 and not use_ue8m0:
        raise ValueError("use_packed_ue8m0 keeps only the scales' exponents; pass use_ue8m0=True with it")
    data, scales = _cast_blocks(x, 1, integer("gran_k", gran_k, 1), use_ue8m0)
    return data, pack_ue8m0_to_int(scales) if use_packed_ue8m0 else scales


def per_channel_cast_to_fp8(x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128) -> Scaled:
    """One scale for each `gran_k` elements of a column."""
    return _cast_blocks(x, integer("gran_k", gran_k, 1), 1, use_ue8m0)


def per_block_cast_to_fp8(x: torch.Tensor, use_ue8m0: bool, gran_k: int = 128) -> Scaled:
    """One scale for each square of side `gran_k`."""
    side = integer("gran_k", gran_k, 1)
    return _cast_blocks(x, side, side, use_ue8m0)


def per_custom_dims_cast_to_fp8(x: torch.Tensor, dims: Sequence[int], use_ue8m0: bool) -> Scaled:
    """One scale for each index along `dims`."""
    _check_floats(x)
    if not all(0 <= axis < x.ndim for axis in dims):
        raise ValueError(f"argument 'dims' is {dims!r}, and 'x' has rank {x.ndim}; pass axes from 0 to {x.ndim - 1}")
    data, scales = _cast(x, [axis for axis in range(x.ndim) if axis not in dims], use_ue8m0)
    return data, scales.squeeze()
