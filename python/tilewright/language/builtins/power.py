"""`**`: products and square roots where they serve, and otherwise the general power."""

import math

from tilewright.language import promotion, values
from tilewright.language.builtins import elementwise
from tilewright.language.trace import error
from tilewright.language.values import Operand, Value, convert, operand, shape_of
from tilewright_dialect import ops
from tilewright_dialect.dtypes import BOOL, FLOAT32, INT64, DType

_MOST_MULTIPLIED = 64  # beyond this, rounding errors outgrow those of the general power


def power(left: object, right: object) -> Value:
    base, exponent = operand(left), operand(right)
    dtype = values.common_dtype(base, exponent)
    shape = promotion.broadcast_shapes(map(shape_of, (base, exponent)))
    if dtype.is_fp8 or dtype == BOOL:
        raise error(f"** is not defined on {dtype}", cause="the type has no arithmetic", remedy="convert with .to()")
    if dtype.is_float:
        return convert(_of_floats(base, exponent, promotion.computed_in(dtype)), dtype, shape)
    if isinstance(exponent, Value):
        return convert(_of_integers(base, exponent, dtype), dtype, shape)
    if exponent < 0:
        raise error(
            "an integer has no negative powers",
            cause=f"the exponent is {exponent}",
            remedy="convert the base to a float",
        )
    return convert(_by_squaring(convert(base, dtype, shape), int(exponent)), dtype, shape)


def _by_squaring(base: Value, exponent: int) -> Operand:
    if exponent < 2:
        return base if exponent else 1
    rest = _by_squaring(base * base, exponent // 2)
    return base * rest if exponent % 2 else rest


def _of_integers(base: Operand, exponent: Value, dtype: DType) -> Value:
    """A negative exponent gives the quotient rounded towards zero, as in torch."""
    if not isinstance(base, Value) and base == 2:
        return values.constant(1, dtype) << exponent.to(dtype)
    first = square = convert(base, dtype, shape_of(base))
    count, result = exponent.to(INT64), values.constant(1, dtype)
    for bit in range(exponent.dtype.bits):
        result = values.select((count >> bit) & 1 == 1, result * square, result)
        square = square * square
    return values.select((exponent < 0) & (abs(first) != 1), 0, result)


def _of_floats(base: Operand, exponent: Operand, dtype: DType) -> Operand:
    def real(given: Operand) -> Value:
        return values.real(given) if dtype == FLOAT32 else convert(given, dtype, shape_of(given))

    x = real(base)
    if not isinstance(exponent, Value):
        if abs(exponent) == 0.5:
            x = values.select((x == 0) | (x == -math.inf), abs(x), x)  # a power drops these signs, unlike a root
            return elementwise.sqrt(x) if exponent > 0 else elementwise.rsqrt(x)
        if abs(exponent) <= _MOST_MULTIPLIED and exponent == int(exponent):
            product = _by_squaring(x, abs(int(exponent)))
            return product if exponent >= 0 else 1 / product
    if not isinstance(base, Value) and base == 2:
        return elementwise.exp2(real(exponent))
    return values.apply(ops.Pow, dtype, x, exponent)
