"""Functions that work on each element of their operands, which may be literals, scalars or tiles."""

import builtins
import math
from typing import Any

from tilewright.language import values
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Operand, Value, as_value, operand
from tilewright_dialect import ops
from tilewright_dialect.dtypes import BOOL, FLOAT32


@builtin
def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    """`if_true` where the bool `condition` holds, else `if_false`. Both are computed."""
    test = as_value(condition, "the condition")
    if test.dtype != BOOL:
        raise error("the condition must be bool", cause=f"it is {describe(condition)}", remedy="compare it: x != 0")
    return values.select(test, operand(if_true), operand(if_false))


def _extreme(op: type[ops.Binary], a: Operand, b: Operand) -> Operand:
    if isinstance(a, Value) or isinstance(b, Value):
        return values.binary(op, a, b)
    return math.nan if math.isnan(a) or math.isnan(b) else (min if op is ops.Minimum else max)(a, b)


@builtin
def minimum(a: Any, b: Any) -> Any:
    """The smaller of `a` and `b`, or NaN if either is. Constants give a constant."""
    return _extreme(ops.Minimum, operand(a), operand(b))


@builtin
def maximum(a: Any, b: Any) -> Any:
    """The larger of `a` and `b`, or NaN if either is. Constants give a constant."""
    return _extreme(ops.Maximum, operand(a), operand(b))


@builtin
def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x`, raised to `min` and then lowered to `max`. Either may be left out."""
    raised = operand(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


@builtin
def abs(x: Any) -> Any:
    """The magnitude of `x`."""
    return builtins.abs(operand(x))


def _rounded(op: type[ops.Unary], x: object) -> Value:
    value = as_value(x)
    return Value.of(op.build(value.handle)) if value.dtype.is_float else value


@builtin
def floor(x: Any) -> Value:
    """`x` rounded towards minus infinity, in its own type."""
    return _rounded(ops.Floor, x)


@builtin
def ceil(x: Any) -> Value:
    """`x` rounded towards plus infinity, in its own type."""
    return _rounded(ops.Ceil, x)


def _real(op: type[ops.Unary], x: object) -> Value:
    value = as_value(x)
    return Value.of(op.build((value if value.dtype.is_float else value.to(FLOAT32)).handle))


@builtin
def sqrt(x: Any) -> Value:
    """The square root."""
    return _real(ops.Sqrt, x)


@builtin
def rsqrt(x: Any) -> Value:
    """The reciprocal of the square root."""
    return _real(ops.Rsqrt, x)


@builtin
def exp(x: Any) -> Value:
    """e to the power of `x`."""
    return _real(ops.Exp, x)


@builtin
def exp2(x: Any) -> Value:
    """2 to the power of `x`."""
    return _real(ops.Exp2, x)


@builtin
def log(x: Any) -> Value:
    """The natural logarithm."""
    return _real(ops.Log, x)


@builtin
def log2(x: Any) -> Value:
    """The logarithm to base 2."""
    return _real(ops.Log2, x)


@builtin
def tanh(x: Any) -> Value:
    """The hyperbolic tangent."""
    return _real(ops.Tanh, x)


@builtin
def erf(x: Any) -> Value:
    """The error function."""
    return _real(ops.Erf, x)
