"""The dense layers of an FP8 checkpoint."""

from collections.abc import Sequence

import torch
from transformers.integrations.finegrained_fp8 import fp8_linear as their_fp8_linear

from tilewright import ops

BLOCK = 128

_DEVICES = "cuda", "cpu", "meta"  # the last two for the simulator and for a dry run


def has_block_scales(weight: torch.Tensor, block_size: Sequence[int] | None) -> bool:
    return weight.dtype == torch.float8_e4m3fn and block_size is not None and tuple(block_size) == (BLOCK, BLOCK)


def is_power_of_two(scales: torch.Tensor) -> bool:
    """A model whose weights have such scales was trained with them for its activations too."""
    return scales.dtype == torch.float8_e8m0fnu


def is_ours(weight: torch.Tensor, block_size: Sequence[int] | None, activation_scale: torch.Tensor | None) -> bool:
    return has_block_scales(weight, block_size) and activation_scale is None and weight.device.type in _DEVICES


def fp8_linear(
    input: torch.Tensor,
    weight: torch.Tensor,
    weight_scale_inv: torch.Tensor,
    block_size: Sequence[int] | None = None,
    bias: torch.Tensor | None = None,
    activation_scale: torch.Tensor | None = None,
    allow_deepgemm: bool = True,
) -> torch.Tensor:
    """Stands in for transformers' function, which still gets other formats. Its callers give the input a gradient."""
    if not is_ours(weight, block_size, activation_scale):
        return their_fp8_linear(input, weight, weight_scale_inv, block_size, bias, activation_scale, allow_deepgemm)
    rows = input.detach().reshape(-1, input.shape[-1])
    x = ops.per_token_group_quant_fp8(
        rows, BLOCK, column_major_scales=True, tma_aligned_scales=True, use_ue8m0=is_power_of_two(weight_scale_inv)
    )
    out = rows.new_empty((rows.shape[0], weight.shape[0]))
    addend = None if bias is None else bias.detach().expand_as(out)
    ops.fp8_gemm_nt(x, (weight.detach(), weight_scale_inv.detach().float()), out, addend)
    return out.view(*input.shape[:-1], weight.shape[0])
