"""Dense layers with quantised weights."""

from tilewright.ops.core.tracing import traceable
from tilewright.ops.gemm import settings
from tilewright.ops.linear import layer
from tilewright.runtime.launch.replay import replayed

quantised_linear = traceable(replayed(layer.quantised_linear, lambda: settings.current))

__all__ = ["quantised_linear"]
