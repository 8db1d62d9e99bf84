"""DeepGEMM's helpers for casting and for the layout of scales. They take torch tensors on any device."""

from tilewright.compat.deep_gemm.utils import layout, math
from tilewright.compat.deep_gemm.utils.layout import *  # noqa: F403
from tilewright.compat.deep_gemm.utils.math import *  # noqa: F403

__all__ = layout.__all__ + math.__all__
