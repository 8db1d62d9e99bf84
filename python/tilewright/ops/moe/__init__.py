"""A mixture-of-experts layer and its parts, under the contracts of vLLM and DeepEP."""

from tilewright.ops.moe.activations import silu_and_mul
from tilewright.ops.moe.alignment import moe_align_block_size
from tilewright.ops.moe.gemm import moe_gemm
from tilewright.ops.moe.layer import fused_experts
from tilewright.ops.moe.parallel import expert_parallel_experts
from tilewright.ops.moe.permutation import PermuteHandle, combine, permute
from tilewright.ops.moe.quantisation import per_token_group_quant_fp8

__all__ = [
    "PermuteHandle",
    "combine",
    "expert_parallel_experts",
    "fused_experts",
    "moe_align_block_size",
    "moe_gemm",
    "per_token_group_quant_fp8",
    "permute",
    "silu_and_mul",
]
