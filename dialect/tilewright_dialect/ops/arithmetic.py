"""Element-by-element ops. They take scalars and tiles alike, and never broadcast or promote."""

from typing import ClassVar

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import RAW, one_of
from tilewright_dialect.definition import Attribute, Op, Result, operand
from tilewright_dialect.dtypes import BOOL, DType
from tilewright_dialect.kinds import SCALAR, VALUE

_NUMBERS = ("int", "uint", "float")
_INTEGERS = ("int", "uint")
_BITS = ("bool", "int", "uint")
_ANY = ("bool", *_NUMBERS)


class Constant(Op, name="constant"):
    """A scalar known at compile time. `value` has the result's type."""

    value = Attribute(RAW)
    result = Result(SCALAR)

    @classmethod
    def of(cls, number: float, dtype: DType) -> ir.Value:
        """An integer wraps to the width of `dtype`."""
        type_ = types.scalar_type(dtype)
        if dtype.is_float:
            return cls.build(value=ir.FloatAttr.get(type_, float(number)))
        half = 1 << dtype.bits - 1
        return cls.build(value=ir.IntegerAttr.get(type_, (int(number) + half) % (2 * half) - half))

    @property
    def number(self) -> int | float:
        value = self.value
        if isinstance(value, ir.FloatAttr):
            return value.value
        low, high = types.dtype_of(self.result.type).int_range
        return (int(value.value) - low) % (high - low + 1) + low

    def infer(self) -> ir.Type:
        if not isinstance(self.value, ir.FloatAttr | ir.IntegerAttr | ir.BoolAttr):
            raise self.error("a constant must be a number", cause=f"it is {self.value}", remedy="write, say, 1 : i32")
        return self.value.type


class Elementwise(Op):
    """All operands have the result's shape and layout."""

    kinds: ClassVar[tuple[str, ...]] = _ANY

    def _same_type(self, *values: ir.Value) -> ir.Type:
        first = values[0].type
        for other in values[1:]:
            if other.type != first:
                raise self.error(
                    f"the operands of {self.name} differ in type",
                    cause=f"one is {first} and another {other.type}",
                    remedy="cast, broadcast or convert one to match the other",
                )
        return first

    def _computed_type(self, *values: ir.Value) -> ir.Type:
        type_ = self._same_type(*values)
        dtype = types.dtype_of(type_)
        if dtype.kind not in self.kinds or dtype.is_fp8:
            raise self.error(
                f"{self.name} is not defined on {dtype}",
                cause="FP8 is for storage and for tw.dot"
                if dtype.is_fp8
                else f"it takes {', '.join(self.kinds)} types",
                remedy=f"convert first, as in x.to(tw.{'float32' if 'float' in self.kinds else 'int32'})",
            )
        return type_


class Unary(Elementwise):
    source = operand(VALUE)
    result = Result(VALUE)

    def infer(self) -> ir.Type:
        return self._computed_type(self.source)


class Binary(Elementwise):
    lhs = operand(VALUE)
    rhs = operand(VALUE)
    result = Result(VALUE)

    def infer(self) -> ir.Type:
        return self._computed_type(self.lhs, self.rhs)


class Approximable(Elementwise):
    """With `accuracy` "auto", a pass may choose an approximation: "fast", or "close" if that keeps subnormals too."""

    accuracy = Attribute(one_of("auto", "exact", "close", "fast"), "auto")


class Add(Binary, name="add"):
    """`lhs + rhs`. Integers wrap."""

    kinds = _NUMBERS


class Sub(Binary, name="sub"):
    """`lhs - rhs`. Integers wrap."""

    kinds = _NUMBERS


class Mul(Binary, name="mul"):
    """`lhs * rhs`. Integers wrap."""

    kinds = _NUMBERS


class Div(Binary, Approximable, name="div"):
    """`lhs / rhs`, correctly rounded. Fast: to 2 ulp."""

    kinds = ("float",)


class FloorDiv(Binary, name="floordiv"):
    """`lhs // rhs`, rounded towards minus infinity. Integers wrap, and give zero for a divisor of zero."""

    kinds = _NUMBERS


class CeilDiv(Binary, name="ceildiv"):
    """`lhs / rhs`, rounded towards plus infinity. Only the result can wrap, and a divisor of zero gives zero."""

    kinds = _INTEGERS


class Mod(Binary, name="mod"):
    """`lhs % rhs`, with the sign of `rhs`. Integers give zero for a divisor of zero."""

    kinds = _NUMBERS


class Pow(Binary, name="pow"):
    """`lhs` to the power of `rhs`, to 4 ulp. Zeros, infinities and NaN give what C's `pow` gives."""

    kinds = ("float",)


class Minimum(Binary, name="minimum"):
    """The smaller operand, or NaN if either is."""


class Maximum(Binary, name="maximum"):
    """The larger operand, or NaN if either is."""


class And(Binary, name="and"):
    """Bitwise and."""

    kinds = _BITS


class Or(Binary, name="or"):
    """Bitwise or."""

    kinds = _BITS


class Xor(Binary, name="xor"):
    """Bitwise exclusive or."""

    kinds = _BITS


class ShiftLeft(Binary, name="shl"):
    """`lhs << rhs`. A count that is negative, or the width or more, shifts every bit out."""

    kinds = _INTEGERS


class ShiftRight(Binary, name="shr"):
    """`lhs >> rhs`, arithmetic for signed types. A count that is negative, or the width or more, shifts all out."""

    kinds = _INTEGERS


class Neg(Unary, name="neg"):
    """`-source`."""

    kinds = _NUMBERS


class Abs(Unary, name="abs"):
    """The magnitude."""

    kinds = _NUMBERS


class Not(Unary, name="not"):
    """Inverts every bit."""

    kinds = _BITS


class FloatFunction(Unary):
    """16-bit types are computed in float32 and rounded once."""

    kinds = ("float",)


class Floor(FloatFunction, name="floor"):
    """Rounds towards minus infinity."""


class Ceil(FloatFunction, name="ceil"):
    """Rounds towards plus infinity."""


class Round(FloatFunction, name="round"):
    """Rounds to the nearest whole number, and a half to the even one."""


class Sqrt(FloatFunction, Approximable, name="sqrt"):
    """The square root, correctly rounded. Fast: to 2 ulp."""


class Rsqrt(FloatFunction, name="rsqrt"):
    """The reciprocal of the square root, to 2 ulp."""


class Reciprocal(FloatFunction, name="reciprocal"):
    """`1 / source` in one instruction, to 1 ulp. Subnormal operands and results are taken for zero."""

    internal = True


class Exp(FloatFunction, Approximable, name="exp"):
    """e to the power of `source`, to 2 ulp. Close: to 2 ^ -16 of itself. Fast: likewise, but zero below 2 ^ -126."""


class Exp2(FloatFunction, name="exp2"):
    """2 to the power of `source`, to 2 ulp. Results below 2 ^ -126 become zero."""


class Expm1(FloatFunction, name="expm1"):
    """e to the power of `source`, less 1, to 1 ulp."""


class Log(FloatFunction, Approximable, name="log"):
    """The natural logarithm, to 1 ulp. Fast: to within 2 ^ -21 between 0.5 and 2, and 3 ulp elsewhere."""


class Log2(FloatFunction, name="log2"):
    """The logarithm to base 2, to 1 ulp."""


class Log1p(FloatFunction, name="log1p"):
    """The natural logarithm of 1 + `source`, to 1 ulp."""


class Sin(FloatFunction, Approximable, name="sin"):
    """The sine of an angle in radians, to 2 ulp. Fast: to within 2 ^ -20 up to pi, and less closely beyond."""


class Cos(FloatFunction, Approximable, name="cos"):
    """The cosine of an angle in radians, to 2 ulp. Fast: to within 2 ^ -20 up to pi, and less closely beyond."""


class Tanh(FloatFunction, Approximable, name="tanh"):
    """The hyperbolic tangent, to 2 ulp. Fast: to about 2 ^ -11 of itself."""


class Erf(FloatFunction, name="erf"):
    """The error function, to 2 ulp."""


class Fma(Elementwise, name="fma"):
    """`lhs * rhs + addend` with one rounding."""

    kinds = ("float",)
    lhs = operand(VALUE)
    rhs = operand(VALUE)
    addend = operand(VALUE)
    result = Result(VALUE)

    def infer(self) -> ir.Type:
        return self._computed_type(self.lhs, self.rhs, self.addend)


class Compare(Binary, name="compare"):
    """Compares to bool. Only `ne` holds for NaN."""

    predicate = Attribute(one_of("eq", "ne", "lt", "le", "gt", "ge"))

    def infer(self) -> ir.Type:
        return types.with_dtype(super().infer(), BOOL)


class Select(Elementwise, name="select"):
    """`if_true` where `condition` holds, else `if_false`."""

    condition = operand(VALUE)
    if_true = operand(VALUE)
    if_false = operand(VALUE)
    result = Result(VALUE)

    def infer(self) -> ir.Type:
        type_ = self._same_type(self.if_true, self.if_false)
        if self.condition.type != types.with_dtype(type_, BOOL):
            raise self.error(
                "the condition does not match the values",
                cause=f"it is {types.describe(self.condition.type)}, to choose for {types.describe(type_)}",
                remedy="pass a bool condition of the same shape",
            )
        return type_


class Conversion(Elementwise):
    source = operand(VALUE)
    result = Result(VALUE)

    @classmethod
    def to(cls, source: ir.Value, dtype: DType) -> ir.Value:
        return cls.build(source, type=types.with_dtype(source.type, dtype))

    def verify(self) -> None:
        if types.shape_of(self.source.type) != types.shape_of(self.result.type):
            raise self.error(
                f"{self.name} cannot change the shape",
                cause=f"it turns {types.describe(self.source.type)} into {types.describe(self.result.type)}",
                remedy="reshape or broadcast separately",
            )


class Cast(Conversion, name="cast"):
    """Converts each element.

    Floats round to nearest even, and saturate when the result is FP8. A float becomes an integer by truncating and
    saturating, with NaN as 0. Integers wrap. Anything but zero is true.
    """


class Bitcast(Conversion, name="bitcast"):
    """Reads each element's bits as another type of the same width."""

    def verify(self) -> None:
        super().verify()
        old, new = types.dtype_of(self.source.type), types.dtype_of(self.result.type)
        if old.bits != new.bits:
            raise self.error(
                f"cannot bitcast {old} to {new}",
                cause=f"one has {old.bits} bits and the other {new.bits}",
                remedy="choose a type of the same width, or convert with .to()",
            )
