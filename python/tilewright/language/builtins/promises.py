"""What the author tells the compiler."""

from typing import Any

from tilewright.language import static
from tilewright.language.trace import builtin, error
from tilewright.language.values import Value
from tilewright_dialect import ops


@builtin
def static_assert(condition: Any, message: Any = "") -> None:
    """Refuses to compile the kernel unless the constant `condition` holds."""
    if isinstance(condition, Value):
        raise error(
            "an asserted condition must be known at compile time",
            cause=f"it is {condition!r}",
            remedy="check it while the kernel runs, with tw.device_assert(condition, message)",
        )
    if not static.flag(condition, "an asserted condition"):
        raise error(
            f"static assertion failed: {message}" if message else "static assertion failed",
            cause="the condition is false for these constants and argument types",
            remedy="call the kernel with ones that satisfy it",
        )


@builtin
def multiple_of(x: Any, factor: Any) -> Any:
    """The integer scalar `x`, with the promise that `factor` divides it. The simulator checks the promise."""
    divisor = static.integer(factor, "the factor", 1)
    if isinstance(x, Value):
        return Value.of(ops.MultipleOf.build(x.handle, factor=divisor))
    if static.integer(x, "the subject of tw.multiple_of") % divisor:
        raise error("the promise is false", cause=f"{x} is no multiple of {divisor}", remedy="correct or remove it")
    return x
