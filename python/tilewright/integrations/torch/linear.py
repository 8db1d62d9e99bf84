"""`FP8Linear`: a linear layer whose three GEMMs, forward and backward, are in block-scaled FP8."""

import torch
from torch.autograd.function import FunctionCtx

from tilewright import ops
from tilewright.integrations.torch.casting import BLOCK, cast
from tilewright.integrations.torch.gradients import is_transformed, refuse_gradient

Tensors = tuple[torch.Tensor | None, ...]

_FLOATS = torch.bfloat16, torch.float16, torch.float32


class _Linear(torch.autograd.Function):
    """`x @ weight.T + bias` for a matrix `x`. What it saves is in FP8, and laid out for the GEMM that needs it.

    The second result is empty. Being saved too, it ties a second derivative to the inputs, which are not.
    """

    @staticmethod
    def forward(
        ctx: FunctionCtx,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        dtype: torch.dtype,
        records: bool,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        x_rows, x_columns = cast(x, rows=True, columns=records and weight.requires_grad)
        weight_rows, weight_columns = cast(weight, rows=True, columns=records and x.requires_grad, squares=True)
        out = x.new_empty((x.shape[0], weight.shape[0]), dtype=dtype)
        ops.fp8_gemm_nt(x_rows, weight_rows, out, None if bias is None else bias.expand_as(out))
        ctx.save_for_backward(*x_columns, *weight_columns, anchor := x.new_empty((0,)))
        ctx.dtypes = x.dtype, weight.dtype, None if bias is None else bias.dtype
        return out, anchor

    @staticmethod
    def backward(ctx: FunctionCtx, grad: torch.Tensor, _: torch.Tensor) -> Tensors:
        *operands, anchor = ctx.saved_tensors
        with torch.no_grad():
            gradients = _gradients(grad, operands, ctx.dtypes, ctx.needs_input_grad[2])
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():  # with create_graph=True
            for each in filter(torch.is_tensor, gradients):
                refuse_gradient("the backward pass of FP8Linear", each, [grad, anchor])
        return *gradients, None, None


def _gradients(
    grad: torch.Tensor, operands: list[torch.Tensor | None], dtypes: tuple[torch.dtype | None, ...], needs_bias: bool
) -> Tensors:
    x_data, x_scales, weight_data, weight_scales = operands
    x_dtype, weight_dtype, bias_dtype = dtypes
    grad_x = grad_weight = grad_bias = None
    if x_data is not None or weight_data is not None:
        grad_rows, grad_columns = cast(grad, rows=weight_data is not None, columns=x_data is not None)
    if weight_data is not None:
        grad_x = grad.new_empty((grad.shape[0], weight_data.shape[0]), dtype=x_dtype)
        ops.fp8_gemm_nt(grad_rows, (weight_data, weight_scales), grad_x)
    if x_data is not None:
        grad_weight = grad.new_empty((grad.shape[1], x_data.shape[0]), dtype=weight_dtype)
        ops.fp8_gemm_nt(grad_columns, (x_data, x_scales), grad_weight, recipe=(1, 1, BLOCK))
    if needs_bias:
        grad_bias = grad.sum(0, dtype=torch.float32).to(bias_dtype)
    return grad_x, grad_weight, grad_bias


class FP8Linear(torch.nn.Linear):
    """`torch.nn.Linear`, with its arguments and its parameters, whose GEMMs take their operands in FP8.

    The weight has a scale for each 128 x 128 block. Inputs and gradients have one for each 128 elements along the axis
    that a GEMM sums over. Scales come from the values at hand, so the layer has no state but its parameters.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The result has autocast's dtype if that is on, and else the input's."""
        if input.ndim == 0 or input.shape[-1] != self.in_features:
            raise ValueError(f"the input has shape {tuple(input.shape)}; pass one of shape [..., {self.in_features}]")
        for name, tensor in ("input", input), ("weight", self.weight):
            if tensor.dtype not in _FLOATS:
                raise TypeError(f"the {name} has dtype {tensor.dtype}; convert it to bfloat16, float16 or float32")
        if is_transformed():
            raise RuntimeError("FP8Linear does not run under torch.func; use torch.autograd.grad, or torch.nn.Linear")
        device = input.device.type
        is_cast = device != "meta" and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if is_cast else input.dtype
        rows = input.unsqueeze(0).flatten(0, -2)
        out, _ = _Linear.apply(rows, self.weight, self.bias, dtype, torch.is_grad_enabled())
        return out.view(*input.shape[:-1], self.out_features)
