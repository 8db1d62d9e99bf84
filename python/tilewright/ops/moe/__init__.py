"""A mixture-of-experts layer and its parts, under the contracts of vLLM and DeepEP."""

from tilewright.ops.core.tracing import traceable
from tilewright.ops.moe import activations, alignment, gemm, layer, parallel, permutation, quantisation
from tilewright.ops.moe.permutation import PermuteHandle
from tilewright.runtime.launch.replay import replayed

silu_and_mul = traceable(activations.silu_and_mul)
moe_align_block_size = traceable(alignment.moe_align_block_size)
moe_gemm = traceable(gemm.moe_gemm)
fused_experts = traceable(replayed(layer.fused_experts))
expert_parallel_experts = parallel.taking_shards(traceable(parallel.expert_parallel_experts))
combine = traceable(permutation.combine)
permute = traceable(permutation.permute)
per_token_group_quant_fp8 = traceable(quantisation.per_token_group_quant_fp8)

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
