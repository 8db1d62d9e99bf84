"""The kernel library. Every kernel in it is written in the public language."""

from tilewright.ops.fp8_gemm import fp8_gemm_nt

__all__ = ["fp8_gemm_nt"]
