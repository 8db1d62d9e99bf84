"""A call of each function of the library: a function of tensors, and what makes those for a number of tokens."""

import dataclasses
import enum
import functools

import torch

import tilewright as tw
from tilewright import ops

N, K, EXPERTS, TOP_K = 48, 160, 3, 2


def whole(*shape, dtype=torch.bfloat16):
    """Small whole numbers, whose sums are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


def scales(*shape):
    return 2.0 ** torch.randint(-1, 2, shape)


def operand(name, *shape, rows=1, transposed=False):
    *groups, height, width = shape
    if "fp8" not in name:
        return whole(*shape).mT if transposed else whole(*shape)
    pair = whole(*shape, dtype=torch.float8_e4m3fn), scales(*groups, tw.cdiv(height, rows), tw.cdiv(width, 128))
    return tuple(each.mT for each in pair) if transposed else pair


def dense(name, m):
    a, b = operand(name, m, K, transposed=name[-2] == "t"), operand(name, N, K, rows=128, transposed=name[-1] == "n")
    return a, b, whole(m, N, dtype=torch.float32)


def contiguous(name, m):
    b = operand(name, EXPERTS, N, K, rows=128, transposed="_nn_" in name)
    return operand(name, m, K), b, whole(m, N), torch.randint(EXPERTS, (1,)).int().repeat(m)


def masked(name, m):
    a, b = operand(name, EXPERTS, m, K), operand(name, EXPERTS, N, K, rows=128)
    return a, b, whole(EXPERTS, m, N), torch.randint(m, (EXPERTS,)).int(), m // 2


def along_k(name, tokens):
    sizes = [tokens + 128, 112]
    a, b = (operand(name, rows, sum(sizes)) for rows in (N, 32))
    if "fp8" in name:
        a, b = ((data, scales(len(data), 3)) for data, _ in (a, b))
        a, b = ((data.flatten(), s) if "_nt_" in name else (data.T.contiguous(), s.T) for data, s in (a, b))
    else:
        a, b = a.T.contiguous(), b.T.contiguous()
    return a, b, whole(2, N, 32, dtype=torch.float32), sizes, torch.tensor(sizes).int()


def _gemm_problem(name):
    kind = along_k if name[0] == "k" else masked if "masked" in name else contiguous if name[0] == "m" else dense
    return getattr(ops, name), functools.partial(kind, name)


GEMMS = {name: _gemm_problem(name) for name in ops.gemm.__all__ if "gemm" in name}


def routes(tokens):
    return torch.rand(tokens, EXPERTS).argsort(1)[:, :TOP_K].int().contiguous()


def accumulate(a, b, d):
    total = d + 1
    ops.fp8_gemm_nt(a, b, total, c=total, recipe=(1, 128, 128))
    ops.fp8_gemm_nt(a, b, d[:, :N], d[:, :N])
    return total * 2


def gate(x):
    out = x.new_empty((x.shape[0], 32))
    tw.ops.silu_and_mul(out, x)
    return out


def quantise(x, out_q):
    given, more = ops.per_token_group_quant_fp8(x, 128, column_major_scales=True, tma_aligned_scales=True, out_q=out_q)
    assert given is out_q
    batch = ops.per_token_group_quant_fp8(x.expand(2, -1, -1), 128, column_major_scales=True)
    return more, ops.per_token_group_quant_fp8(x[None], group_size=128, eps=1e-4, dtype=tw.float8_e4m3fn), batch


def align_and_multiply(a, b, ids):
    *aligned, kept = ops.moe_align_block_size(ids, 16, EXPERTS, pad_sorted_ids=True, return_scatter_idx=True)
    out = a.new_empty((*ids.shape, N))
    ops.moe_gemm(a, b, out, *aligned, top_k=TOP_K, block_size=16)
    return out, aligned, kept


def permute_and_combine(x, ids, weights):
    rows, row_weights, handle = ops.permute(x, ids, weights, num_experts=EXPERTS)
    return ops.combine(rows, handle, row_weights, bias=x), handle


def permute_twice(x, scaled, ids):
    _, _, handle = ops.permute(x, ids, num_experts=EXPERTS)
    rows, weights, same = ops.permute(scaled, handle=handle, use_tma_aligned_col_major_sf=True)
    assert same is handle and weights is None
    return rows


class Activation(enum.Enum):
    GELU = "gelu"


@dataclasses.dataclass
class QuantConfig:
    w1_scale: torch.Tensor
    w2_scale: torch.Tensor
    block_shape: list


def experts(tokens):
    w1, w2 = operand("fp8", 2, 256, 128, rows=128), operand("fp8", 2, 128, 128, rows=128)
    return whole(tokens, 128), w1, w2, torch.rand(tokens, TOP_K), routes(tokens)


def layer(x, w1, w2, weights, ids):
    config = QuantConfig(w1[1], w2[1], [128, 128])
    return ops.fused_experts(x, w1[0], w2[0], weights, ids, Activation.GELU, quant_config=config)


def parallel_layer(x, w1, w2, weights, ids):
    return ops.expert_parallel_experts(
        x, w1[0], w2[0], weights, ids, "gelu",
        group=torch.distributed.group.WORLD, num_max_tokens_per_rank=x.shape[0], w1_scale=w1[1], w2_scale=w2[1],
    )  # fmt: skip


OTHERS = {
    "accumulate": (accumulate, functools.partial(dense, "fp8_gemm_nt")),
    "gate": (gate, lambda tokens: (whole(tokens, 64),)),
    "quantise": (quantise, lambda tokens: (whole(tokens, K), whole(tokens, K, dtype=torch.float8_e4m3fn))),
    "align": (align_and_multiply, lambda tokens: (whole(tokens, 64), whole(EXPERTS, N, 64), routes(tokens))),
    "permute": (permute_and_combine, lambda tokens: (whole(tokens, 64), routes(tokens), torch.rand(tokens, TOP_K))),
    "handle": (permute_twice, lambda tokens: (whole(tokens, 64), operand("fp8", tokens, K), routes(tokens))),
    "layer": (layer, experts),
    "parallel": (parallel_layer, experts),
}
