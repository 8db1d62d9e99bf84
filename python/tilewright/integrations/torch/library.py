"""The library's custom ops: what each writes, and the shapes of what it gives.

A shape is a formula with no branch on a size, since each branch would be a reason to compile again.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tilewright import cdiv, ops
from tilewright.integrations.torch import experts, parallel
from tilewright.integrations.torch.attention import AttentionOperator
from tilewright.integrations.torch.operators import Operator
from tilewright.integrations.torch.schemas import torch_dtype
from tilewright.ops.linear.layer import output_features


def _least(first: int, second: int) -> int:
    """Dynamo makes `min` symbolic by itself, and in torch 2.11 it refuses `sym_min` of plain numbers."""
    return min(first, second) if torch.compiler.is_dynamo_compiling() else torch.sym_min(first, second)


def _indices(like: torch.Tensor, *shape: int) -> torch.Tensor:
    return like.new_empty(shape, dtype=torch.int32)


def _column_major(like: torch.Tensor, shape: tuple[int, ...], multiple: int, dtype: torch.dtype) -> torch.Tensor:
    *batch, rows, columns = shape
    strides = [1, cdiv(rows, multiple) * multiple]
    step = strides[-1] * columns
    for extent in reversed(batch):
        strides, step = [step, *strides], step * extent
    return like.new_empty_strided(shape, strides, dtype=dtype)


def _like_tokens(hidden_states: torch.Tensor, **_: object) -> torch.Tensor:
    return hidden_states.new_empty(hidden_states.shape)


def _linear(x: torch.Tensor, weight: torch.Tensor, weight_format: str | None, **_: object) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], output_features(weight.shape, weight_format)))


def _aligned(
    topk_ids: torch.Tensor,
    block_size: int,
    num_experts: int,
    pad_sorted_ids: bool,
    return_scatter_idx: bool,
    **_: object,
) -> tuple[object, ...]:
    routes = topk_ids.numel()
    slots = routes + num_experts * (block_size - 1)
    slots = _least(cdiv(slots, block_size) * block_size if pad_sorted_ids else slots, routes * block_size)
    results = _indices(topk_ids, slots), _indices(topk_ids, cdiv(slots, block_size)), _indices(topk_ids, 1)
    return (*results, _indices(topk_ids, routes, 1)) if return_scatter_idx else results


def _quantised(
    x: torch.Tensor,
    group_size: int,
    dtype: object,
    column_major_scales: bool,
    tma_aligned_scales: bool,
    out_q: torch.Tensor | None,
    **_: object,
) -> tuple[object, ...]:
    q = x.new_empty(x.shape, dtype=torch_dtype(dtype) or torch.float8_e4m3fn) if out_q is None else out_q
    groups = cdiv(x.shape[-1], group_size)
    if column_major_scales and x.ndim > 1:
        return q, _column_major(x, (*x.shape[:-1], groups), 4 if tma_aligned_scales else 1, torch.float32)
    return q, x.new_empty((*x.shape[:-1], groups), dtype=torch.float32)


def _handle(topk_idx: torch.Tensor, experts: int, alignment: int) -> ops.PermuteHandle:
    routes = topk_idx.numel()
    rows = (routes + _least(experts, routes) * (alignment - 1)) // alignment * alignment
    slots, ends, counts = _indices(topk_idx, *topk_idx.shape), _indices(topk_idx, experts), _indices(topk_idx, experts)
    return ops.PermuteHandle(slots, ends, counts, None, alignment, rows)


def _permuted(
    x: torch.Tensor | Sequence[torch.Tensor],
    topk_idx: torch.Tensor | None,
    topk_weights: torch.Tensor | None,
    num_experts: int | None,
    expert_alignment: int | None,
    handle: ops.PermuteHandle | None,
    use_tma_aligned_col_major_sf: bool,
    **_: object,
) -> tuple[object, ...]:
    if handle is None:
        if topk_idx is None or num_experts is None:
            raise TypeError("permute is given no routing; pass topk_idx and num_experts, or an earlier handle")
        handle = _handle(topk_idx, num_experts, 1 if expert_alignment is None else expert_alignment)
    (data, scales), rows = x if isinstance(x, (tuple, list)) else (x, None), handle.num_rows
    out = data.new_empty((rows, data.shape[-1]))
    if scales is not None and use_tma_aligned_col_major_sf:
        out = out, _column_major(scales, (rows, scales.shape[-1]), 4, scales.dtype)
    elif scales is not None:
        out = out, scales.new_empty((rows, scales.shape[-1]))
    return out, None if topk_weights is None else topk_weights.new_empty((rows,)), handle


def _combined(
    x: torch.Tensor, handle: ops.PermuteHandle, topk_weights: torch.Tensor | None, **_: object
) -> tuple[object, ...]:
    weights = None if topk_weights is None else topk_weights.new_empty(handle.slots.shape)
    return x.new_empty((handle.slots.shape[0], x.shape[-1])), weights


_DECLARATIONS: dict[str, dict[str, Any]] = {
    **{name: {"writes": "d"} for name in ops.gemm.__all__ if "gemm" in name},
    "combine": {"results": _combined, "returns": "Tensor[]", "one_or_two": ["bias"]},
    "expert_parallel_experts": {"results": _like_tokens, "returns": "Tensor", "with_gradient": parallel.with_gradient},
    "fused_experts": {"results": _like_tokens, "returns": "Tensor", "with_gradient": experts.with_gradient},
    "moe_align_block_size": {"results": _aligned, "returns": "Tensor[]"},
    "moe_gemm": {"writes": "out", "one_or_two": ["a", "b"]},
    "per_token_group_quant_fp8": {"writes": "out_q", "results": _quantised, "returns": "(Tensor, Tensor)"},
    "permute": {"results": _permuted, "returns": "Tensor[]", "one_or_two": ["x"]},
    "quantised_linear": {"results": _linear, "returns": "Tensor"},
    "silu_and_mul": {"writes": "out"},
}

OPERATORS = {
    "attention": AttentionOperator(),
    **{name: Operator(getattr(ops, name), **declaration) for name, declaration in _DECLARATIONS.items()},
}
