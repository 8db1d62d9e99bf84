"""Symbolic integers for addresses and bounds, on which the layouts' own formulas run unchanged."""

import math
from dataclasses import dataclass, replace

from mlir import ir

from tilewright_lowering.patterns.emit.emitter import Emitter, Flag

_BEYOND_ANY_SIZE = 1 << 62
_SIGN_BIT = 1 << 31


@dataclass(frozen=True, eq=False, slots=True)
class Int:
    """`base + addend`, with the range and a factor of `base`. The addend is kept apart to end up as an immediate.

    `//` and `%` are unsigned. Whatever turns out to be constant becomes a plain int.
    """

    emitter: Emitter
    base: ir.Value
    bits: int
    low: int
    high: int
    factor: int = 1
    addend: int = 0

    @property
    def value(self) -> ir.Value:
        emitter = self.emitter
        return emitter.binary("add", self.base, emitter.constant(self.addend, self.bits)) if self.addend else self.base

    def _derived(self, base: ir.Value, low: int, high: int, factor: int = 1, addend: int = 0) -> "Int":
        limit = 1 << self.bits - 1
        if low < -limit or high >= limit:
            low, high, factor = -limit, limit - 1, math.gcd(factor, limit)
        return Int(self.emitter, base, self.bits, low, high, factor, addend)

    def _apply(self, name: str, base: ir.Value, other: "Number") -> ir.Value:
        return self.emitter.binary(name, base, value_of(self.emitter, other, self.bits))

    def _alike(self, other: "Int") -> tuple["Int", "Int"]:
        return (self, other) if self.bits == other.bits else (self.wide(), other.wide())

    def wide(self) -> "Int":
        if self.bits == 64:
            return self
        return replace(
            self, base=self.emitter.convert("zext" if self.low >= 0 else "sext", self.base, self.emitter.i64), bits=64
        )

    def narrow(self) -> "Int":
        """The low 32 bits."""
        base = self.emitter.convert("trunc", self.base, self.emitter.i32)
        return replace(self, bits=32)._derived(base, self.low, self.high, self.factor, self.addend)

    def __add__(self, other: "Number") -> "Int":
        if isinstance(other, int):
            return Int(self.emitter, self.base, self.bits, self.low, self.high, self.factor, self.addend + other)
        a, b = self._alike(other)
        total = a.emitter.binary("add", a.base, b.base)
        return a._derived(total, a.low + b.low, a.high + b.high, math.gcd(a.factor, b.factor), a.addend + b.addend)

    __radd__ = __add__

    def __sub__(self, other: "Number") -> "Number":
        return self + other * -1

    def __rsub__(self, other: int) -> "Number":
        return self * -1 + other

    def __mul__(self, other: "Number") -> "Number":
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else 0
            low, high = sorted((self.low * other, self.high * other))
            return self._derived(
                self._apply("mul", self.base, other), low, high, self.factor * abs(other), self.addend * other
            )
        a, b = self._alike(other)
        corners = [x * y for x in (a.low, a.high) for y in bounds(b)]
        return (
            a._derived(a._apply("mul", a.base, b), min(corners), max(corners), a.factor * factor_of(b)) + b * a.addend
        )

    __rmul__ = __mul__

    def __floordiv__(self, other: "Number") -> "Number":
        low, high = bounds(self)
        if not isinstance(other, int):
            a, b = self._alike(other)
            return a._derived(a._apply("udiv", a.value, b), 0 if low >= 0 else -(1 << 64), high)
        if other == 1:
            return self
        if low >= 0 and low // other == high // other:
            return low // other
        if self.low >= 0 and self.addend >= 0 and (self.factor % other == 0 or self.addend % other == 0):
            quotient = self._apply("udiv", self.base, other)
            return self._derived(quotient, self.low // other, self.high // other, 1, self.addend // other)
        return self._derived(
            self._apply("udiv", self.value, other), 0, high // other if low >= 0 else (1 << self.bits) // other
        )

    def __mod__(self, other: "Number") -> "Number":
        low, high = bounds(self)
        if not isinstance(other, int):
            a, b = self._alike(other)
            return a._derived(a._apply("urem", a.value, b), 0, bounds(b)[1])
        if self.factor % other == 0:
            return self.addend % other
        if low >= 0 and high < other:
            return self
        reduced = replace(self, addend=self.addend % other) if self.low >= 0 else self
        factor = math.gcd(factor_of(self), other) if low >= 0 or other & other - 1 == 0 else 1
        return self._derived(self._apply("urem", reduced.value, other), 0, other - factor, factor)

    def __xor__(self, other: "Number") -> "Int":
        if isinstance(other, int) and not other:
            return self
        (low, high), (least, most) = bounds(self), bounds(other)
        top = (1 << max(high, most).bit_length()) - 1 if min(low, least) >= 0 else 1 << 64
        factor = math.gcd(factor_of(self), factor_of(other), 1 << 30)
        return self._derived(self._apply("xor", self.value, other), 0, top, factor)

    __rxor__ = __xor__


Number = Int | int


def bounds(number: Number) -> tuple[int, int]:
    if isinstance(number, int):
        return number, number
    low, high, limit = number.low + number.addend, number.high + number.addend, 1 << number.bits - 1
    return (low, high) if -limit <= low and high < limit else (-limit, limit - 1)


def factor_of(number: Number) -> int:
    return abs(number) if isinstance(number, int) else math.gcd(number.factor, number.addend)


def wide(number: Number) -> Number:
    return number if isinstance(number, int) else number.wide()


def narrow(number: Number) -> Number:
    return number if isinstance(number, int) else number.narrow()


def value_of(emitter: Emitter, number: Number, bits: int = 32) -> ir.Value:
    if isinstance(number, int):
        return emitter.constant(number, bits)
    return (number if number.bits == bits else number.wide() if bits == 64 else number.narrow()).value


def _fits_32_bits(number: Number) -> bool:
    low, high = bounds(number)
    return low >= -_SIGN_BIT and high < _SIGN_BIT


def _compare(predicate: str, lhs: Number, rhs: Number) -> ir.Value:
    symbols = [number for number in (lhs, rhs) if isinstance(number, Int)]
    is_small = _fits_32_bits(lhs) and _fits_32_bits(rhs)
    emitter, bits = symbols[0].emitter, max(s.bits for s in symbols) if is_small else 64
    return emitter.compare(predicate, value_of(emitter, lhs, bits), value_of(emitter, rhs, bits))


def less(lhs: Number, rhs: Number) -> Flag:
    (a, b), (c, d) = bounds(lhs), bounds(rhs)
    return b < c if b < c or a >= d else _compare("slt", lhs, rhs)


def equal(lhs: Number, rhs: Number) -> Flag:
    (a, b), (c, d) = bounds(lhs), bounds(rhs)
    return a == d if a == b == c == d else False if b < c or d < a else _compare("eq", lhs, rhs)


def within(index: Number, size: Number) -> Flag:
    """`0 <= index < size`, for a size that is not negative."""
    low, high = bounds(index)
    return False if high < 0 else less(index, size) if low >= 0 else _compare("ult", index, size)


def within_by_words(index: Number, size: Number) -> Flag:
    """`within` for one of many indices that share a size: if they fit 32 bits, each then takes a single register."""
    if isinstance(index, int) or not _fits_32_bits(index) or bounds(size)[1] < _SIGN_BIT:
        return within(index, size)
    e = index.emitter
    return e.compare("ult", value_of(e, index), value_of(e, clamped(size, 0, _SIGN_BIT)))


def divides(factor: int, number: Number) -> Flag:
    """For a power of two."""
    return equal(number % factor, 0)


def capped_product(lhs: Number, rhs: Number) -> Number:
    """The product of two sizes, or where that may wrap, a number beyond the size of any tensor."""
    lhs, rhs = wide(lhs), wide(rhs)
    if max(map(abs, bounds(lhs))) * max(map(abs, bounds(rhs))) <= _BEYOND_ANY_SIZE:
        return lhs * rhs
    if not (symbols := [number for number in (lhs, rhs) if isinstance(number, Int)]):
        return _BEYOND_ANY_SIZE
    e = symbols[0].emitter
    x, y, cap = (value_of(e, number, 64) for number in (lhs, rhs, _BEYOND_ANY_SIZE))
    wraps = e.compare("ne", e.intrinsic("llvm.nvvm.mulhi.ull", e.i64, x, y), e.constant(0, 64))
    return Int(e, e.select(wraps, cap, e.binary("intr.umin", e.binary("mul", x, y), cap)), 64, 0, _BEYOND_ANY_SIZE)


def clamped(number: Number, least: int, most: int) -> Number:
    low, high = bounds(number)
    if isinstance(number, int) or high <= least or low >= most:
        return min(max(low, least), most)
    value = number.value
    for name, limit, is_needed in (("smax", least, low < least), ("smin", most, high > most)):
        if is_needed:
            value = number.emitter.binary(f"intr.{name}", value, number.emitter.constant(limit, number.bits))
    return Int(number.emitter, value, number.bits, max(low, least), min(high, most))
