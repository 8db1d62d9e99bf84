"""Dense and grouped GEMMs, in block-scaled FP8 and in 16 bits, under DeepGEMM's names and contracts."""

from tilewright.ops.core.tracing import traceable
from tilewright.ops.gemm import dense, k_grouped, m_grouped
from tilewright.ops.gemm.settings import (
    get_batch_invariant,
    get_mk_alignment_for_contiguous_layout,
    get_num_sms,
    get_pdl,
    set_batch_invariant,
    set_mk_alignment_for_contiguous_layout,
    set_num_sms,
    set_pdl,
)

bf16_gemm_nn = traceable(dense.bf16_gemm_nn)
bf16_gemm_nt = traceable(dense.bf16_gemm_nt)
bf16_gemm_tn = traceable(dense.bf16_gemm_tn)
bf16_gemm_tt = traceable(dense.bf16_gemm_tt)
fp8_gemm_nn = traceable(dense.fp8_gemm_nn)
fp8_gemm_nt = traceable(dense.fp8_gemm_nt)
fp8_gemm_tn = traceable(dense.fp8_gemm_tn)
fp8_gemm_tt = traceable(dense.fp8_gemm_tt)
k_grouped_bf16_gemm_tn_contiguous = traceable(k_grouped.k_grouped_bf16_gemm_tn_contiguous)
k_grouped_fp8_gemm_nt_contiguous = traceable(k_grouped.k_grouped_fp8_gemm_nt_contiguous)
k_grouped_fp8_gemm_tn_contiguous = traceable(k_grouped.k_grouped_fp8_gemm_tn_contiguous)
m_grouped_bf16_gemm_nn_contiguous = traceable(m_grouped.m_grouped_bf16_gemm_nn_contiguous)
m_grouped_bf16_gemm_nt_contiguous = traceable(m_grouped.m_grouped_bf16_gemm_nt_contiguous)
m_grouped_bf16_gemm_nt_masked = traceable(m_grouped.m_grouped_bf16_gemm_nt_masked)
m_grouped_fp8_gemm_nn_contiguous = traceable(m_grouped.m_grouped_fp8_gemm_nn_contiguous)
m_grouped_fp8_gemm_nt_contiguous = traceable(m_grouped.m_grouped_fp8_gemm_nt_contiguous)
m_grouped_fp8_gemm_nt_masked = traceable(m_grouped.m_grouped_fp8_gemm_nt_masked)

__all__ = [
    "bf16_gemm_nn", "bf16_gemm_nt", "bf16_gemm_tn", "bf16_gemm_tt", "fp8_gemm_nn", "fp8_gemm_nt", "fp8_gemm_tn",
    "fp8_gemm_tt", "get_batch_invariant", "get_mk_alignment_for_contiguous_layout", "get_num_sms", "get_pdl",
    "k_grouped_bf16_gemm_tn_contiguous", "k_grouped_fp8_gemm_nt_contiguous", "k_grouped_fp8_gemm_tn_contiguous",
    "m_grouped_bf16_gemm_nn_contiguous", "m_grouped_bf16_gemm_nt_contiguous", "m_grouped_bf16_gemm_nt_masked",
    "m_grouped_fp8_gemm_nn_contiguous", "m_grouped_fp8_gemm_nt_contiguous", "m_grouped_fp8_gemm_nt_masked",
    "set_batch_invariant", "set_mk_alignment_for_contiguous_layout", "set_num_sms", "set_pdl",
]  # fmt: skip
