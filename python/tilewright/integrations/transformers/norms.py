"""RMS normalisation in one pass over memory, forward and backward. transformers' own makes seven, most in float32."""

from typing import NamedTuple

import torch
from torch.autograd.function import FunctionCtx

import tilewright as tw
from tilewright.integrations.torch.gradients import is_differentiated, refuse_gradient
from tilewright.runtime.launch.replay import allocated, replayed

_WIDEST = 16384  # a row stays in a block's registers
_TILE, _PER_WARP, _MOST_WARPS = 4096, 512, 16  # the first two in elements
_SUMMING_BLOCKS = 512  # the same on every GPU, and so is the order of the sum
_SUMMED_COLUMNS = 16


class Tiling(NamedTuple):
    shape: tuple[int, int]
    warps: int

    @classmethod
    def of(cls, width: int) -> "Tiling":
        step = min(1 << (width - 1).bit_length(), _TILE // 2)
        columns = tw.cdiv(width, step) * step
        rows = max(_TILE // columns, 1)
        return cls((rows, columns), min(rows * columns // _PER_WARP, 8 if columns <= 2 * _TILE else _MOST_WARPS))


def _inverse_rms(values: tw.Tile, width: tw.Scalar, eps: tw.Scalar) -> tw.Tile:
    return tw.rsqrt(tw.sum(values * values, 1, keepdims=True) / width + eps)


@tw.kernel
def normalise_rows(x: tw.Tensor, weight: tw.Tensor, out: tw.Tensor, eps: tw.Scalar, shape: tw.Const) -> None:
    at = tw.block_id(0) * shape[0], 0
    values, gains = tw.load(x, at, shape).to(tw.float32), tw.load(weight, (0,), shape[1:]).to(tw.float32)
    tw.store(out, at, (values * _inverse_rms(values, x.shape[1], eps) * gains).to(out.dtype))


@tw.kernel
def norm_gradients(
    x: tw.Tensor,
    weight: tw.Tensor,
    grad: tw.Tensor,
    grad_x: tw.Tensor,
    partials: tw.Tensor,
    eps: tw.Scalar,
    shape: tw.Const,
) -> None:
    """Each block leaves its share of the weight's gradient in a row of `partials`."""
    gains, acc = tw.load(weight, (0,), shape[1:]).to(tw.float32), tw.zeros(shape)
    for row in range(tw.block_id(0) * shape[0], len(x), tw.num_blocks(0) * shape[0]):
        values, incoming = [tw.load(each, (row, 0), shape).to(tw.float32) for each in (x, grad)]
        is_real = (row + tw.arange(shape[0]) < len(x))[:, None]  # with no eps, a row of zeros would give NaN
        factor = tw.where(is_real, _inverse_rms(values, x.shape[1], eps), 0.0)
        normal, scaled = values * factor, incoming * gains
        along = tw.sum(scaled * normal, 1, keepdims=True) / x.shape[1]
        tw.store(grad_x, (row, 0), ((scaled - normal * along) * factor).to(grad_x.dtype))
        acc += incoming * normal
    tw.store(partials, (tw.block_id(0), 0), tw.sum(acc, 0))


@tw.kernel(warps=8)
def add_partials(partials: tw.Tensor, out: tw.Tensor) -> None:
    column = tw.block_id(0) * _SUMMED_COLUMNS
    tw.store(
        out, (column,), tw.sum(tw.load(partials, (0, column), (_SUMMING_BLOCKS, _SUMMED_COLUMNS)), 0).to(out.dtype)
    )


@replayed
def _forward(x: torch.Tensor, weight: torch.Tensor, eps: float, dtype: torch.dtype) -> torch.Tensor:
    (shape, warps), out = Tiling.of(len(weight)), allocated(x.new_empty(x.shape, dtype=dtype), is_result=True)
    rows = x.reshape(-1, len(weight))
    normalise_rows.options(warps=warps)[tw.cdiv(len(rows), shape[0])](rows, weight, out.view(rows.shape), eps, shape)
    return out


@replayed
def _backward(x: torch.Tensor, weight: torch.Tensor, grad: torch.Tensor, eps: float) -> tuple[torch.Tensor, ...]:
    (shape, warps), rows = Tiling.of(len(weight)), x.reshape(-1, len(weight))
    blocks = min(tw.cdiv(len(rows), shape[0]), _SUMMING_BLOCKS)
    grad_x, grad_weight = (allocated(each.new_empty(each.shape), is_result=True) for each in (x, weight))
    partials = allocated(x.new_empty((blocks, len(weight)), dtype=torch.float32))
    norm_gradients.options(warps=warps)[blocks](
        rows, weight, grad.view(rows.shape), grad_x.view(rows.shape), partials, eps, shape
    )
    add_partials[tw.cdiv(len(weight), _SUMMED_COLUMNS)](partials, grad_weight)
    return grad_x, grad_weight


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, x: torch.Tensor, weight: torch.Tensor, eps: float, dtype: torch.dtype
    ) -> torch.Tensor:
        ctx.save_for_backward(x, weight)
        ctx.eps = eps
        return _forward(x, weight, eps, dtype)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        with torch.no_grad():
            gradients = _backward(x, weight, grad.contiguous(), ctx.eps)
        if torch.is_grad_enabled():  # with create_graph=True
            for each in gradients:
                refuse_gradient("the backward pass of a patched norm", each, [grad, x, weight])
        return *gradients, None, None


def fit(x: torch.Tensor, weight: torch.Tensor) -> bool:
    return weight.shape == x.shape[-1:] and x.shape[-1] <= _WIDEST


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float, dtype: torch.dtype) -> torch.Tensor:
    """Along the last axis. It is computed in float32, and rounded once, to `dtype`."""
    return (_Norm.apply if is_differentiated(x, weight) else _forward)(x, weight, float(eps), dtype)
