"""The kernel library. Every kernel in it is written in the public language."""

from tilewright.ops import gemm
from tilewright.ops.gemm import *  # noqa: F403

__all__: list[str] = []
__all__ += gemm.__all__
