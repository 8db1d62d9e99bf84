"""The rotary embedding of queries and keys in one launch, forward and backward.

Column `i` of a head turns with column `i + size / 2`. The tables have a column for each pair, or for each of a head's.
"""

import torch
from torch.autograd.function import FunctionCtx

import tilewright as tw
from tilewright.integrations.torch.gradients import is_differentiated
from tilewright.runtime.launch.replay import allocated, replayed

Pair = tuple[torch.Tensor, torch.Tensor]

_WIDEST = 512
_TOKENS, _HEADS = 4, 8  # of a block


@tw.kernel(warps=8)
def rotate_heads(
    q: tw.Tensor,
    k: tw.Tensor,
    q_out: tw.Tensor,
    k_out: tw.Tensor,
    cos: tw.Tensor,
    sin: tw.Tensor,
    half: tw.Const[int],
    second: tw.Const[int],
    transposed: tw.Const[bool],
) -> None:
    """Heads are [batch, heads, tokens, size]. In the tables, the columns for their second half start at `second`."""
    q_groups, k_groups, rows = [tw.cdiv(*each).to(tw.uint32) for each in _extents(q, k)]
    rest, group = divmod(tw.block_id(0).to(tw.uint32), q_groups + k_groups)
    batch, row = divmod(rest, rows)
    token, width = row.to(tw.int64) * _TOKENS, max(1 << (half - 1).bit_length(), 16)
    cos_a, cos_b, sin_a, sin_b = [
        tw.load(table[batch, :, at : at + half], (token, 0), (_TOKENS, width)).to(tw.float32)[:, None]
        for table in (cos, sin)
        for at in (0, second)
    ]
    if transposed:
        sin_a, sin_b = -sin_b, -sin_a

    def rotate(x: tw.Tensor, out: tw.Tensor, group: tw.Scalar) -> None:
        at, shape = (token, group.to(tw.int64) * _HEADS, 0), (_TOKENS, _HEADS, width)
        a, b = [tw.load(each, at, shape).to(tw.float32) for each in _halves(x[batch], half)]
        for each, turned in zip(_halves(out[batch], half), (a * cos_a - b * sin_a, b * cos_b + a * sin_b), strict=True):
            tw.store(each, at, turned.to(out.dtype))

    if group < q_groups:
        rotate(q, q_out, group)
    else:
        rotate(k, k_out, group - q_groups)


def _extents(q: tw.Tensor, k: tw.Tensor) -> list[tuple[tw.Scalar, int]]:
    """What the blocks of one sequence divide among them, and a block's share of each."""
    return [(q.shape[1], _HEADS), (k.shape[1], _HEADS), (q.shape[2], _TOKENS)]


def _halves(heads: tw.Tensor, half: int) -> list[tw.Tensor]:
    return [heads.permute(1, 0, 2)[:, :, at : at + half] for at in (0, half)]


@replayed
def _launch(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, transposed: bool) -> Pair:
    q_out, k_out = (allocated(torch.empty_like(each), is_result=True) for each in (q, k))
    results, half = (q_out, k_out), q.shape[3] // 2
    q_groups, k_groups, rows = (tw.cdiv(*each) for each in _extents(q, k))
    tables = (each.expand(len(q), -1, -1) for each in (cos, sin))
    rotate_heads[len(q) * rows * (q_groups + k_groups)](q, k, *results, *tables, half, cos.shape[2] - half, transposed)
    return results


class _Rotation(torch.autograd.Function):
    """It is linear, so its gradient is its transpose."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, transposed: bool
    ) -> Pair:
        ctx.save_for_backward(cos, sin)
        ctx.transposed = transposed
        return _launch(q, k, cos, sin, transposed)

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k = (each if each.stride(-1) == 1 else each.contiguous() for each in grads)
        cos, sin = ctx.saved_tensors
        return *rotated(q, k, cos, sin, not ctx.transposed), None, None, None


def rotated(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, transposed: bool = False) -> Pair:
    """For arguments that `fit`."""
    return (_Rotation.apply if is_differentiated(q, k) else _launch)(q, k, cos, sin, transposed)


def fit(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> bool:
    """Heads of [batch, heads, tokens, size], and tables of [batch or 1, tokens, columns] that need no gradient."""
    if (q.ndim, k.ndim, cos.ndim) != (4, 4, 3) or cos.shape != sin.shape or cos.requires_grad or sin.requires_grad:
        return False
    (batch, _, tokens, size), (tables, rows, columns) = q.shape, cos.shape
    is_alike = k.shape == (batch, k.shape[1], rows, size) and tables in (1, batch) and rows == tokens
    return is_alike and size % 2 == 0 and size <= _WIDEST and columns in (size, size // 2)


def rotated_in_torch(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """The same for any shapes that broadcast, and in ops that torch can trace."""
    if 2 * cos.shape[-1] == x.shape[-1]:
        cos, sin = (torch.cat([each, each], -1) for each in (cos, sin))
    a, b = x.chunk(2, -1)
    return (x * cos + torch.cat([-b, a], -1) * sin).to(x.dtype)
