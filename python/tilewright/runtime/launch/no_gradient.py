"""The autograd node of whatever a kernel writes: a backward pass that reaches it is refused."""

from collections.abc import Callable
from typing import NoReturn

import torch
from torch.autograd.function import FunctionCtx

# Is given the gradient that arrived. It raises, or gives a scalar zero if the refusal has to wait until a graph runs.
Refusal = Callable[[torch.Tensor], torch.Tensor]


class NoGradient(torch.autograd.Function):
    """Makes `written` depend on `sources`, in place. `writer` is how errors refer to the kernel or op."""

    @staticmethod
    def forward(written: torch.Tensor, writer: str, refusal: Refusal, *sources: torch.Tensor) -> torch.Tensor:
        return written

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        written, ctx.writer, ctx.refusal, *sources = inputs
        ctx.mark_dirty(written)
        ctx.set_materialize_grads(False)
        ctx.kinds = [(each.shape, each.dtype) for each in (written, *sources)]

    @staticmethod
    def backward(ctx: FunctionCtx, gradient: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        zero = ctx.refusal(gradient)
        own, *others = [zero.to(dtype).expand(shape) for shape, dtype in ctx.kinds]
        return own, None, None, *others

    @staticmethod
    def jvp(ctx: FunctionCtx, *tangents: torch.Tensor | None) -> NoReturn:
        raise RuntimeError(f"{ctx.writer} has no forward-mode gradient; pass it detached tensors")
