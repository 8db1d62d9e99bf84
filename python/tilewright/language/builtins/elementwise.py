"""Functions that work on each element of their operands, which may be literals, scalars or tiles."""

import builtins
import math
from typing import Any

from tilewright.language import promotion, values
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Operand, Value, as_value, operand
from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import BOOL, DTYPES, FLOAT32, DType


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


def _widened(dtype: DType) -> DType:
    """The type in which a function of several steps is computed. FP8 is left to be refused."""
    return dtype if dtype.is_fp8 else promotion.computed_in(dtype)


@builtin
def fma(a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, in which the product is not rounded. 16-bit floats are computed in float32."""
    operands = operand(a), operand(b), operand(c)
    dtype = values.common_dtype(*operands)
    if not dtype.is_float:
        x, y, z = (values.convert(given, dtype, values.shape_of(given)) for given in operands)
        return x * y + z
    return values.apply(ops.Fma, _widened(dtype), *operands).to(dtype)


@builtin
def abs(x: Any) -> Any:
    """The magnitude of `x`."""
    return builtins.abs(operand(x))


def _rounded(op: type[ops.Unary], x: object) -> Value:
    value = as_value(x)
    return values.apply(op, value.dtype, value) if value.dtype.is_float else value


@builtin
def floor(x: Any) -> Value:
    """`x` rounded towards minus infinity, in its own type."""
    return _rounded(ops.Floor, x)


@builtin
def ceil(x: Any) -> Value:
    """`x` rounded towards plus infinity, in its own type."""
    return _rounded(ops.Ceil, x)


@builtin
def round(x: Any) -> Value:
    """`x` rounded to the nearest whole number, and a half to the even one, in its own type."""
    return _rounded(ops.Round, x)


def _with_accuracy(result: Value, fast: object) -> Value:
    """Marks the op that has just made `result`, or the float32 from which that was rounded."""
    if fast is not None:
        if not isinstance(fast, bool):
            raise error("fast must be a constant", cause=f"it is {describe(fast)}", remedy="pass True, False or None")
        op = defining_op(result.handle)
        op = defining_op(op.source) if isinstance(op, ops.Cast) else op
        assert isinstance(op, ops.Approximable)
        op.accuracy = "fast" if fast else "exact"
    return result


def _real(op: type[ops.Unary], x: object, fast: object = None) -> Value:
    given = operand(x)
    dtype = values.common_dtype(given)
    return _with_accuracy(values.apply(op, dtype if dtype.is_float else FLOAT32, given), fast)


@builtin
def divide(a: Any, b: Any, *, fast: bool | None = None) -> Value:
    """`a / b`. With `fast=True` it is within 2 ulp, and with `fast=False` always correctly rounded."""
    return _with_accuracy(values.binary(ops.Div, a, b), fast)


@builtin
def sqrt(x: Any, *, fast: bool | None = None) -> Value:
    """The square root."""
    return _real(ops.Sqrt, x, fast)


@builtin
def rsqrt(x: Any) -> Value:
    """The reciprocal of the square root."""
    return _real(ops.Rsqrt, x)


@builtin
def exp(x: Any, *, fast: bool | None = None) -> Value:
    """e to the power of `x`."""
    return _real(ops.Exp, x, fast)


@builtin
def exp2(x: Any) -> Value:
    """2 to the power of `x`."""
    return _real(ops.Exp2, x)


@builtin
def expm1(x: Any) -> Value:
    """`exp(x) - 1`, which keeps its precision near zero."""
    return _real(ops.Expm1, x)


@builtin
def log(x: Any, *, fast: bool | None = None) -> Value:
    """The natural logarithm."""
    return _real(ops.Log, x, fast)


@builtin
def log2(x: Any) -> Value:
    """The logarithm to base 2."""
    return _real(ops.Log2, x)


@builtin
def log1p(x: Any) -> Value:
    """`log(1 + x)`, which keeps its precision near zero."""
    return _real(ops.Log1p, x)


@builtin
def sin(x: Any, *, fast: bool | None = None) -> Value:
    """The sine of an angle in radians."""
    return _real(ops.Sin, x, fast)


@builtin
def cos(x: Any, *, fast: bool | None = None) -> Value:
    """The cosine of an angle in radians."""
    return _real(ops.Cos, x, fast)


@builtin
def sigmoid(x: Any, *, fast: bool | None = None) -> Value:
    """`1 / (1 + exp(-x))`. 16-bit floats are computed in float32 and rounded once."""
    value = as_value(x)
    wide = value.to(_widened(value.dtype))
    result = divide(1, 1 + exp(-wide, fast=fast), fast=fast)
    return result.to(value.dtype) if value.dtype.is_float else result


@builtin
def tanh(x: Any, *, fast: bool | None = None) -> Value:
    """The hyperbolic tangent."""
    return _real(ops.Tanh, x, fast)


@builtin
def erf(x: Any) -> Value:
    """The error function."""
    return _real(ops.Erf, x)


def _classified(x: object) -> Value:
    """`x` in a type that has comparisons, and holds all its values."""
    value = as_value(x)
    return value.to(FLOAT32) if value.dtype.is_fp8 else value


@builtin
def isnan(x: Any) -> Value:
    """Whether `x` is NaN. No integer is."""
    value = _classified(x)
    return value != value


@builtin
def isinf(x: Any) -> Value:
    """Whether `x` is infinite, of either sign."""
    value = _classified(x)
    return builtins.abs(value) == math.inf if value.dtype.is_float else values.convert(False, BOOL, value.shape)


@builtin
def isfinite(x: Any) -> Value:
    """Whether `x` is neither infinite nor NaN."""
    value = _classified(x)
    return builtins.abs(value) < math.inf if value.dtype.is_float else values.convert(True, BOOL, value.shape)


@builtin
def signbit(x: Any) -> Value:
    """Whether the sign bit of `x` is set, as it is for -0.0."""
    value = as_value(x)
    return (value.bitcast(DTYPES[f"int{value.dtype.bits}"]) if value.dtype.is_float else value) < 0
