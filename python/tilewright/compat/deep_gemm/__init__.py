"""DeepGEMM's GEMMs: `import tilewright.compat.deep_gemm as deep_gemm`. What is left out is refused by name."""

import functools
from collections.abc import Callable
from typing import NoReturn

import tilewright as tw
from tilewright.compat.deep_gemm import utils
from tilewright.compat.deep_gemm.utils import *  # noqa: F403
from tilewright.compat.deep_gemm.utils.layout import get_mn_major_tma_aligned_tensor, transform_sf_into_required_layout
from tilewright.ops import gemm
from tilewright.ops.core.arguments import Scaled
from tilewright.ops.gemm import (
    bf16_gemm_nn,
    bf16_gemm_nt,
    bf16_gemm_tn,
    bf16_gemm_tt,
    fp8_gemm_nn,
    fp8_gemm_nt,
    fp8_gemm_tn,
    fp8_gemm_tt,
    get_num_sms,
    get_pdl,
    m_grouped_bf16_gemm_nt_masked,
    set_num_sms,
    set_pdl,
)
from tilewright.ops.gemm.checks import check_hints, span_of_b
from tilewright.ops.gemm.m_grouped import signalling_masked_gemm
from tilewright.ops.gemm.settings import get_compile_mode, set_compile_mode

_LEFT_OUT = {
    "cuBLASLt's GEMMs": ("cublaslt",),
    "the einsum kernels": ("einsum",),
    "the attention kernels": ("mqa_logits", "skip_head_mid"),
    "the hyper-connection kernel": ("hc_prenorm",),
    "the fused multi-GPU MoE": ("mega", "SymmBuffer"),
    "FP4": ("fp4",),
    "the packing of scales for groups along K": ("get_k_grouped",),
    "its tools for tests and process groups": ("testing", "legacy", "init_dist", "uneven_all_gather"),
}


def _also_taking(function: Callable[..., None], **new_names: str) -> Callable[..., None]:
    """`function`, which then takes some keywords under their names of version 2.1 too."""

    @functools.wraps(function)
    def renaming(*args: object, **kwargs: object) -> None:
        for old, new in new_names.items():
            if old in kwargs:
                if new in kwargs:
                    raise TypeError(f"{function.__name__} is given both '{new}' and its old name '{old}'; pass one")
                kwargs[new] = kwargs.pop(old)
        function(*args, **kwargs)

    return renaming


_along_m = functools.partial(_also_taking, m_indices="grouped_layout")
_along_k = functools.partial(_also_taking, ks="ks_cpu", ks_tensor="grouped_layout")

m_grouped_fp8_gemm_nt_contiguous = _along_m(gemm.m_grouped_fp8_gemm_nt_contiguous)
m_grouped_fp8_gemm_nn_contiguous = _along_m(gemm.m_grouped_fp8_gemm_nn_contiguous)
m_grouped_bf16_gemm_nt_contiguous = _along_m(gemm.m_grouped_bf16_gemm_nt_contiguous)
m_grouped_bf16_gemm_nn_contiguous = _along_m(gemm.m_grouped_bf16_gemm_nn_contiguous)
k_grouped_fp8_gemm_nt_contiguous = _along_k(gemm.k_grouped_fp8_gemm_nt_contiguous)
k_grouped_fp8_gemm_tn_contiguous = _along_k(gemm.k_grouped_fp8_gemm_tn_contiguous)
k_grouped_bf16_gemm_tn_contiguous = _along_k(gemm.k_grouped_bf16_gemm_tn_contiguous)


def m_grouped_fp8_gemm_nt_masked(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    masked_m: tw.ArrayLike,
    expected_m: int,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    epilogue: None = None,
    *,
    enable_overlap: bool = False,
    max_block_n: int = 256,
    signal: tw.ArrayLike | None = None,
) -> tuple[int, int] | None:
    """The library's function of this name, and SGLang's way to overlap it with communication.

    With `enable_overlap`, it gives `(block_m, threshold)`. Each group has a counter in `signal` for each `block_m`
    rows of `d`, which has risen by `threshold` once those rows are written.
    """
    if not enable_overlap:
        hints = compiled_dims, disable_ue8m0_cast, epilogue
        gemm.m_grouped_fp8_gemm_nt_masked(a, b, d, masked_m, expected_m, recipe, recipe_a, recipe_b, *hints)
        return None
    check_hints(compiled_dims, None, epilogue)
    span = span_of_b(recipe, recipe_a, recipe_b)
    return signalling_masked_gemm(a, b, d, masked_m, expected_m, span, signal, max_block_n)


# These names serve FP8 operands; FP4 ones are refused for their dtype.
fp8_fp4_gemm_nt, fp8_fp4_gemm_nn, fp8_fp4_gemm_tn, fp8_fp4_gemm_tt = fp8_gemm_nt, fp8_gemm_nn, fp8_gemm_tn, fp8_gemm_tt
m_grouped_fp8_fp4_gemm_nt_contiguous = m_grouped_fp8_gemm_nt_contiguous
m_grouped_fp8_fp4_gemm_nn_contiguous = m_grouped_fp8_gemm_nn_contiguous
m_grouped_fp8_fp4_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked

# Names from earlier versions.
fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked
bf16_m_grouped_gemm_nt_masked = m_grouped_bf16_gemm_nt_masked
_version_1 = functools.partial(_also_taking, lhs="a", rhs="b", out="d")
gemm_fp8_fp8_bf16_nt = _version_1(fp8_gemm_nt)
m_grouped_gemm_fp8_fp8_bf16_nt_contiguous = _version_1(m_grouped_fp8_gemm_nt_contiguous)
m_grouped_gemm_fp8_fp8_bf16_nt_masked = _version_1(gemm.m_grouped_fp8_gemm_nt_masked)
get_col_major_tma_aligned_tensor = get_mn_major_tma_aligned_tensor


def set_tc_util(percent: int) -> None:
    """The tensor cores are never held back, so only 100, or 0 for the default, is taken."""
    if percent not in (0, 100):
        raise ValueError(f"set_tc_util({percent!r}) is not supported; to leave room for other work, use set_num_sms")


def get_tc_util() -> int:
    return 100


def set_ignore_compile_dims(ignore: bool) -> None:
    """Sizes are never compiled into a kernel, so there is nothing to switch."""


def set_block_size_multiple_of(multiple: int | tuple[int, int]) -> None:
    """Only multiples that every tile's sides have are taken."""
    if any(each not in (1, 2, 4, 8) for each in (multiple if isinstance(multiple, tuple | list) else [multiple])):
        raise ValueError(f"set_block_size_multiple_of({multiple!r}) is not supported; pass 1, 2, 4 or 8")


def __getattr__(name: str) -> NoReturn:
    """An AttributeError, so that code which asks `hasattr` takes its other path."""
    for what, marks in _LEFT_OUT.items():
        if any(mark in name for mark in marks):
            raise AttributeError(f"Tilewright has no '{name}', as it leaves out {what}; take that from DeepGEMM itself")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


__all__ = [
    "bf16_gemm_nn", "bf16_gemm_nt", "bf16_gemm_tn", "bf16_gemm_tt", "bf16_m_grouped_gemm_nt_masked", "fp8_fp4_gemm_nn",
    "fp8_fp4_gemm_nt", "fp8_fp4_gemm_tn", "fp8_fp4_gemm_tt", "fp8_gemm_nn", "fp8_gemm_nt", "fp8_gemm_tn", "fp8_gemm_tt",
    "fp8_m_grouped_gemm_nt_masked", "gemm_fp8_fp8_bf16_nt", "get_col_major_tma_aligned_tensor", "get_compile_mode",
    "get_num_sms", "get_pdl", "get_tc_util", "k_grouped_bf16_gemm_tn_contiguous", "k_grouped_fp8_gemm_nt_contiguous",
    "k_grouped_fp8_gemm_tn_contiguous", "m_grouped_bf16_gemm_nn_contiguous", "m_grouped_bf16_gemm_nt_contiguous",
    "m_grouped_bf16_gemm_nt_masked", "m_grouped_fp8_fp4_gemm_nn_contiguous", "m_grouped_fp8_fp4_gemm_nt_contiguous",
    "m_grouped_fp8_fp4_gemm_nt_masked", "m_grouped_fp8_gemm_nn_contiguous", "m_grouped_fp8_gemm_nt_contiguous",
    "m_grouped_fp8_gemm_nt_masked", "m_grouped_gemm_fp8_fp8_bf16_nt_contiguous",
    "m_grouped_gemm_fp8_fp8_bf16_nt_masked", "set_block_size_multiple_of", "set_compile_mode",
    "set_ignore_compile_dims", "set_num_sms", "set_pdl", "set_tc_util", "transform_sf_into_required_layout", "utils",
]  # fmt: skip
__all__ += utils.__all__
