"""The kernel library. Every kernel in it is written in the public language."""

from tilewright.ops import gemm, moe
from tilewright.ops.gemm import *  # noqa: F403
from tilewright.ops.moe import *  # noqa: F403

__all__ = gemm.__all__ + moe.__all__
