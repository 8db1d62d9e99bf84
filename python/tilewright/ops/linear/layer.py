"""`quantised_linear`: its checks, and FP8 weights, which the scaled GEMM multiplies."""

from collections.abc import Sequence

import tilewright as tw
from tilewright.ops.core.arguments import FLOAT32, FLOATS, FP8, HALVES, Arguments
from tilewright.ops.core.arrays import as_rows, empty, expanded
from tilewright.ops.core.tiling import SCALE_BLOCK
from tilewright.ops.formats.packings import PER_WORD
from tilewright.ops.formats.weights import check_format, packed
from tilewright.ops.gemm.dense import fp8_gemm_nt
from tilewright.ops.linear.unpacking import launch_unpacking
from tilewright.ops.moe.quantisation import per_token_group_quant_fp8


def output_features(shape: Sequence[int], weight_format: str | None) -> int:
    if weight_format in ("awq", "gptq", "gptq_v2"):
        return shape[-1] * (PER_WORD if weight_format == "awq" else 1)
    return shape[0]


def quantised_linear(
    x: tw.ArrayLike,
    weight: tw.ArrayLike,
    weight_scale: tw.ArrayLike,
    weight_zeros: tw.ArrayLike | None = None,
    bias: tw.ArrayLike | None = None,
    *,
    weight_format: str | None = None,
) -> tw.ArrayLike:
    """Gives `x @ W.T + bias` in the type of `x`, whose last axis is K, for a weight as its checkpoint lays it out.

    With no `weight_format` it is FP8 `[N, K]`, with a float32 scale for each 128 x 128 block, each channel or all.
    The other formats are those of `fused_experts`, without the axis of experts.
    """
    call = Arguments()
    tokens = call.check("x", x, FLOATS if weight_format is None else HALVES)
    k = call.extents["K"] = tokens.shape[-1]
    if weight_format is None:
        n = call.check("weight", weight, FP8, "NK").shape[0]
        scales = _fp8_scales(call, weight_scale, weight_zeros, n, k)
    else:
        check_format(weight_format)
        n = output_features(call.check("weight", weight, ("uint8", "int8", "int32")).shape, weight_format)
        weights = packed(call, weight_format, "weight", (weight, weight_scale, weight_zeros), n, k)
    call.optional("bias", bias, FLOATS, [n])
    where, out = call.destination(needs_fp8=weight_format is None), empty(x, (*tokens.shape[:-1], n), tokens.dtype_name)
    rows, out_rows = as_rows(x), as_rows(out)
    if weight_format is None:
        a = per_token_group_quant_fp8(rows, SCALE_BLOCK, column_major_scales=True, tma_aligned_scales=True)
        c = None if bias is None else expanded(bias, (len(rows), n))
        fp8_gemm_nt(a, (weight, scales), out_rows, c, (1, 1 if len(scales) == n else SCALE_BLOCK, SCALE_BLOCK))
    else:
        launch_unpacking(where, rows, weights, bias, out_rows)
    return out


def _fp8_scales(call: Arguments, scales: tw.ArrayLike, zeros: object, n: int, k: int) -> tw.ArrayLike:
    """A view with one for each 128 of K, and for each row or each 128 rows."""
    if zeros is not None:
        raise TypeError("argument 'weight_zeros' is given with no weight_format; pass that too")
    scales = scales[None] if getattr(scales, "ndim", None) == 0 else scales
    shape = call.check("weight_scale", scales, FLOAT32).shape
    blocks = tw.cdiv(n, SCALE_BLOCK), tw.cdiv(k, SCALE_BLOCK)
    if shape in ((1,), (1, 1), blocks):
        return expanded(scales, blocks)
    if shape in ((n,), (n, 1)):
        return expanded(scales.reshape(n, 1), (n, blocks[1]))
    raise ValueError(
        f"argument 'weight_scale' has shape {shape}; pass {blocks} for blocks, ({n}, 1) for channels, or one number"
    )
