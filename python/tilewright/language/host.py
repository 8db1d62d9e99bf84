"""The parts of the language that host code uses too."""

from typing import Annotated, Any, TypeAlias

# Marks a kernel parameter as known at compile time.
Const: TypeAlias = Annotated[Any, "tilewright.Const"]


def cdiv(dividend: Any, divisor: Any) -> Any:
    """`dividend / divisor` rounded up, for a positive `divisor`. Works on the host and in kernels."""
    return (dividend + (divisor - 1)) // divisor
