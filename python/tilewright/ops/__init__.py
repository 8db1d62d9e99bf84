"""The kernel library. Every kernel in it is written in the public language."""

from tilewright.ops import attention, gemm, linear, moe
from tilewright.ops.attention import *  # noqa: F403
from tilewright.ops.gemm import *  # noqa: F403
from tilewright.ops.linear import *  # noqa: F403
from tilewright.ops.moe import *  # noqa: F403

__all__ = attention.__all__ + gemm.__all__ + linear.__all__ + moe.__all__
