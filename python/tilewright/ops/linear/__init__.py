"""Dense layers with quantised weights."""

from tilewright.ops.core.tracing import traceable
from tilewright.ops.linear import layer

quantised_linear = traceable(layer.quantised_linear)

__all__ = ["quantised_linear"]
