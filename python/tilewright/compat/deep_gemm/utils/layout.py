"""The layouts of scales and of groups. The GEMMs take float32 scales with any strides, and are fastest with these."""

import torch

from tilewright.compat.deep_gemm.utils.math import align, pack_ue8m0_to_int
from tilewright.ops.core.arguments import Arguments
from tilewright.ops.core.tiling import SCALE_BLOCK
from tilewright.ops.core.tracing import is_traced
from tilewright.ops.gemm.repacking import in_columns
from tilewright.ops.gemm.settings import (
    DEFAULT_ALIGNMENT,
    get_mk_alignment_for_contiguous_layout,
    set_mk_alignment_for_contiguous_layout,
)
from tilewright.runtime.arrays.arguments import ALIGNMENT

__all__ = [
    "get_k_alignment_for_contiguous_layout", "get_m_alignment_for_contiguous_layout",
    "get_mk_alignment_for_contiguous_layout", "get_mn_major_tma_aligned_packed_ue8m0_tensor",
    "get_mn_major_tma_aligned_tensor", "get_theoretical_mk_alignment_for_contiguous_layout", "get_tma_aligned_size",
    "set_mk_alignment_for_contiguous_layout",
]  # fmt: skip

get_m_alignment_for_contiguous_layout = get_k_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout


def get_theoretical_mk_alignment_for_contiguous_layout(expected_m: int | None = None) -> int:
    """The default, which lets groups of any size use the tallest tile."""
    return DEFAULT_ALIGNMENT


def get_tma_aligned_size(x: int, element_size: int) -> int:
    """The least count from `x` on of such elements that fills a multiple of 16 bytes."""
    if element_size not in (1, 2, 4, 8, 16):
        raise ValueError(f"element_size={element_size!r} does not divide {ALIGNMENT}; pass a size in bytes that does")
    return align(x, ALIGNMENT // element_size)


def _check_scales(sf: object) -> None:
    if not isinstance(sf, torch.Tensor) or sf.dtype != torch.float32:
        raise TypeError(f"argument 'sf' is a {getattr(sf, 'dtype', type(sf).__name__)}; pass a float32 torch tensor")
    if sf.ndim not in (2, 3):
        raise ValueError(f"argument 'sf' has shape {tuple(sf.shape)}; pass a matrix, or one for each group")


def _column_major(x: torch.Tensor) -> torch.Tensor:
    rows, columns = x.shape[-2:]
    pitch = get_tma_aligned_size(rows, x.element_size())
    strides = (pitch * columns, 1, pitch)[-x.ndim :]
    if x.stride() == strides:
        return x
    if is_traced() or x.requires_grad or x.is_meta:  # Inductor can fuse torch's own copy, and autograd knows it
        return x.new_empty_strided(x.shape, strides).copy_(x)
    return in_columns(x)


def get_mn_major_tma_aligned_tensor(sf: torch.Tensor) -> torch.Tensor:
    """The same scales in columns that each start on a 16-byte boundary. They are copied only if they lie otherwise."""
    _check_scales(sf)
    return _column_major(sf)


def get_mn_major_tma_aligned_packed_ue8m0_tensor(
    sf: torch.Tensor, psum_layout: torch.Tensor | None = None
) -> torch.Tensor:
    """The scales' exponents, four along K in each int32, laid out likewise. Rows in no group of `psum_layout` get 0."""
    _check_scales(sf)
    if psum_layout is not None:
        rows = torch.arange(sf.shape[-2], device=sf.device)[:, None]
        starts = torch.nn.functional.pad(align(psum_layout, get_mk_alignment_for_contiguous_layout()), (1, -1))
        sf = sf.where(((rows >= starts) & (rows < psum_layout)).any(1, keepdim=True), 0.0)
    spare = -sf.shape[-1] % 4
    return _column_major(pack_ue8m0_to_int(torch.nn.functional.pad(sf, (0, spare)) if spare else sf))


def transform_sf_into_required_layout(
    sf: torch.Tensor,
    mn: int,
    k: int,
    recipe: tuple[int, ...],
    num_groups: int | None = None,
    is_sfa: bool | None = None,
    disable_ue8m0_cast: bool = False,
    psum_layout: torch.Tensor | None = None,
) -> torch.Tensor:
    """Checks the scales of an [mn, k] operand, and lays them out as the GEMMs like best: in float32, on every GPU."""
    if (len(recipe) == 3) == (is_sfa is None):
        raise ValueError(f"recipe={recipe!r} does not go with is_sfa={is_sfa}; pass that with a recipe of three only")
    own = (recipe[0 if is_sfa else 1], recipe[2]) if len(recipe) == 3 else tuple(recipe)
    if own not in ((1, SCALE_BLOCK), (SCALE_BLOCK, SCALE_BLOCK)):
        raise ValueError(f"recipe={recipe!r} is not supported; use one scale for 1 or 128 rows and 128 of K")
    # A traced or a meta tensor has no memory to describe, and the GEMM checks it again when it runs.
    if not (is_traced() or getattr(sf, "is_meta", False)):
        shapes = Arguments({"G": num_groups or 0, "N": mn, "K": k})
        shapes.check("sf", sf, ("float32",), "NK" if num_groups is None else "GNK", N=own[0], K=SCALE_BLOCK)
    return get_mn_major_tma_aligned_tensor(sf) if own[0] == 1 else sf
