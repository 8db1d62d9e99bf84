"""Floating-point arithmetic, scalar and packed, rounded exactly as IEEE 754 asks.

The approximate instructions give the correctly rounded result, which is inside their stated error.
"""

import math
import operator
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.machine.state import Step
from tilewright.sim.ptx.formats import F32, F64, ROUNDINGS, format_of, sticky_sum, to_float32, two_sum
from tilewright.sim.ptx.scalars import DTYPES, FLOATS, UNSIGNED

_PLAIN: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
}
_EXACT: dict[str, Callable[..., Fraction]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "fma": lambda a, b, c: a * b + c,
    "sqrt": lambda a: _sticky_root(a),
}
_APPROXIMATE: dict[str, Callable[..., Array]] = {
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rsqrt": lambda a: 1 / np.sqrt(a),
}
_ARITY = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3}
_MODERATE_EXPONENT = 400


def _in_float64(
    ins: Decoder, kind: str, function: Callable[..., Array], arity: int, rounding: str | None, narrow: str | None = None
) -> Step:
    """Decodes the operands, applies `function` and the .ftz, .sat and .relu modifiers, and encodes the result.

    In the mixed-precision forms, every operand but the last has the type `narrow`.
    """
    sources = [*[narrow or kind] * (arity - 1), kind]
    formats = [format_of(source) for source in sources]
    form, flushes, clamp = format_of(kind), ins.flag("ftz"), ins.take("sat", "relu")
    storage = UNSIGNED[DTYPES[kind].itemsize]

    def compute(*raw: Array) -> Array:
        values = [source.decode(operand, flushes) for source, operand in zip(formats, raw, strict=True)]
        result = function(*values)
        if rounding and form is not F64:
            result = to_float32(result, rounding) if form is F32 else form.round(result, rounding)
        if flushes:
            result = form.flush(result)
        return form.encode(clamped(result, clamp)).view(storage)

    return ins.compute(compute, kind, *sources)


def _in_float32(ins: Decoder, function: Callable[..., Array], arity: int) -> Step:
    """As `_in_float64`, for a `function` that itself rounds to float32. libdevice is made of these."""
    flushes, clamp = ins.flag("ftz"), ins.take("sat", "relu")

    def compute(*operands: Array) -> Array:
        result = F32.flush(function(*map(F32.flush, operands))) if flushes else function(*operands)
        return F32.encode(clamped(result, clamp))

    return ins.compute(compute, "f32", *["f32"] * arity)


def clamped(values: Array, clamp: str | None) -> Array:
    if clamp == "sat":
        saturated: Array = np.fmin(np.fmax(values, 0), 1) + 0  # adding zero turns -0 into +0
        return saturated
    return np.where(values <= 0, 0, values) if clamp else values


def _fused_f32(a: Array, b: Array, c: Array, rounding: str = "rn") -> Array:
    total = np.multiply(a, b, dtype=np.float64)
    total = np.add(total, c, out=total if total.size >= c.size else None)
    result = to_float32(total, rounding)
    # Rounding twice goes wrong only where the float64 sum fell on a float32 value, or halfway between two.
    is_doubtful = total.view(np.uint64).astype(np.uint32) << 4 == 0
    if rounding == "rn" and np.count_nonzero(is_doubtful):
        is_doubtful &= result != total
    if np.count_nonzero(is_doubtful):
        a, b, c = (np.broadcast_to(term, total.shape)[is_doubtful].astype(np.float64) for term in (a, b, c))
        result[is_doubtful] = to_float32(sticky_sum(a * b, c, rounding), rounding)
    return result


def _sticky_root(value: Fraction) -> Fraction:
    scaled = int(value * (1 << 2400))
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 1 << 1201)


def _round_fraction(exact: Fraction, rounding: str) -> float:
    sign = 1 if exact > 0 else -1
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = sign * math.inf
    direction = {"rn": 0, "rp": 1, "rm": -1, "rz": -sign}[rounding]
    if math.isinf(nearest):
        return sign * sys.float_info.max if direction == -sign else nearest
    return math.nextafter(nearest, direction * math.inf) if (exact - Fraction(nearest)) * direction > 0 else nearest


def _halves(values: Array) -> tuple[Array, Array]:
    """Two parts of 26 bits, whose products are exact (Veltkamp)."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _fused_f64(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, which holds while no step overflows or underflows."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    rest = (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low
    total, error = two_sum(c, product)
    return total + sticky_sum(error, rest, "rn")


def _exact_f64(name: str, rounding: str) -> Callable[..., Array]:
    """NumPy has no fused or directed float64 arithmetic, so finite lanes with no quicker way go through fractions."""

    def compute(*operands: Array) -> Array:
        operands = np.broadcast_arrays(*operands)
        finite = np.logical_and.reduce([np.isfinite(operand) for operand in operands])
        if name in ("add", "sub", "fma"):
            a = operands[0] if name != "fma" else operands[0] * operands[1]
            if name == "fma":  # a finite product cannot overflow, so it cannot cancel an infinite addend
                a = np.where(np.isfinite(operands[:2]).all(axis=0) & np.isinf(a), 1.0, a)
            b = -operands[1] if name == "sub" else operands[-1]
            result = -(-a - b) if rounding == "rm" else a + b
        else:
            result = _PLAIN[name](*operands)
            finite &= (operands[-1] > 0) if name == "sqrt" else (operands[-1] != 0)
        if (name, rounding) == ("fma", "rn"):
            is_moderate = np.logical_and.reduce([np.abs(np.frexp(each)[1]) < _MODERATE_EXPONENT for each in operands])
            fused = _fused_f64(*operands)
            result = np.where(finite & is_moderate & (fused != 0), fused, result)  # a zero already has its sign
            finite &= ~is_moderate
        for lane in np.flatnonzero(finite).tolist():
            if exact := _EXACT[name](*(Fraction(operand.flat[lane]) for operand in operands)):
                result.flat[lane] = _round_fraction(exact, rounding)
        return np.asarray(result)

    return compute


@instruction(*_PLAIN, "fma", "mad", floats=True)
def _arithmetic(ins: Decoder) -> Step:
    name, kind = ins.name.replace("mad", "fma"), ins.need(*FLOATS)
    arity = _ARITY.get(name, 1)
    if name in ("div", "sqrt", "rcp") and (quality := ins.take("approx", "full")):
        quick = _fast_divide if (name, quality) == ("div", "approx") else _PLAIN[name]
        return _in_float32(ins, quick, arity) if kind == "f32" else _approximate_with(ins, kind, quick)
    rounding = ins.take(*ROUNDINGS) or "rn"
    narrow = ins.take("f16", "bf16") if kind == "f32" and name in ("add", "sub", "fma") else None
    is_plain = not narrow and not {"ftz", "sat", "relu"} & set(ins.parsed.opcode.split("."))
    native = partial(_fused_f32, rounding=rounding) if name == "fma" else _PLAIN[name]
    if kind == "f32" and not narrow and (name == "fma" or rounding == "rn"):
        return ins.compute(native, kind, *[kind] * arity) if is_plain else _in_float32(ins, native, arity)
    if is_plain and rounding == "rn" and kind == "f64" and name != "fma":
        return ins.compute(native, kind, *[kind] * arity)
    if is_plain and rounding == "rn" and kind == "f32x2":
        return ins.compute(
            lambda *raw: native(*[x.view(np.float32) for x in raw]).view(np.uint64), kind, *[kind] * arity
        )
    sums: dict[str, Callable[..., Array]] = {
        "add": lambda a, b: sticky_sum(a, b, rounding),
        "sub": lambda a, b: sticky_sum(a, -b, rounding),
        "fma": lambda a, b, c: sticky_sum(a * b, c, rounding),
    }
    function = _exact_f64(name, rounding) if kind == "f64" else sums.get(name) or _PLAIN[name]
    return _in_float64(ins, kind, function, arity, rounding, narrow)


def _fast_divide(a: Array, b: Array) -> Array:
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)


@instruction(*_APPROXIMATE, floats=True)
def _approximate(ins: Decoder) -> Step:
    ins.need("approx")
    kind = ins.need(*FLOATS)
    if (ins.name, kind) == ("ex2", "f32"):
        return ins.compute(partial(_power_of_two, ins.flag("ftz")), kind, kind)
    return _approximate_with(ins, kind, _APPROXIMATE[ins.name])


def _power_of_two(flushes: bool, a: Array) -> Array:
    """Every softmax spends its time here, and nearly all results are normal numbers that need nothing more."""
    result: Array = np.exp2(a, dtype=np.float64).astype(np.float32)
    if result.min() >= F32.smallest_normal:
        return result
    return F32.encode(F32.flush(result) if flushes else result)


def _approximate_with(ins: Decoder, kind: str, function: Callable[..., Array]) -> Step:
    return _in_float64(ins, kind, function, _ARITY.get(ins.name, 1), "rn")


@instruction("abs", "neg", floats=True)
def _sign(ins: Decoder) -> Step:
    kind, function = ins.need(*FLOATS), np.abs if ins.name == "abs" else np.negative
    if ins.parsed.opcode.count(".") == 1 and kind in ("f32", "f64"):
        return ins.compute(function, kind, kind)
    return _in_float64(ins, kind, function, 1, None)


@instruction("copysign")
def _copysign(ins: Decoder) -> Step:
    kind = ins.need("f32", "f64")
    return ins.compute(lambda sign, magnitude: np.copysign(magnitude, sign), kind, kind, kind)


def extreme(a: Array, b: Array, is_max: bool, keeps_nan: bool = False) -> Array:
    """Orders -0 below +0, and ignores a NaN unless told to keep it."""
    a_wins = (a > b if is_max else a < b) | ((a == b) & (np.signbit(b) == is_max))
    return np.where(a_wins | np.isnan(a if keeps_nan else b), a, b)


def _extreme_f32(is_max: bool, keeps_nan: bool, a: Array, b: Array) -> Array:
    result: Array = np.maximum(a, b) if is_max else np.minimum(a, b)
    if np.abs(result).min() > 0:  # NumPy differs only in NaNs and the signs of zeros
        return result
    return F32.encode(extreme(a, b, is_max, keeps_nan))


@instruction("min", "max", floats=True)
def _extreme(ins: Decoder) -> Step:
    kind, is_max = ins.need(*FLOATS), ins.name == "max"
    keeps_nan, xors_signs, by_magnitude = ins.flag("NaN"), ins.flag("xorsign"), ins.flag("abs")

    def pick(*values: Array) -> Array:
        result, *rest = map(np.abs, values) if by_magnitude else values
        for value in rest:
            result = extreme(result, value, is_max, keeps_nan)
        if xors_signs:
            return np.where(np.signbit(values[0]) ^ np.signbit(values[1]), -result, result)
        return result

    if kind == "f32" and len(ins.operands) == 3 and not (xors_signs or by_magnitude or ".ftz" in ins.parsed.opcode):
        return ins.compute(partial(_extreme_f32, is_max, keeps_nan), kind, kind, kind)
    return _in_float64(ins, kind, pick, len(ins.expect(3, 4)) - 1, None)


@instruction("testp")
def _test_property(ins: Decoder) -> Step:
    kind = ins.need("f32", "f64")
    tiny = format_of(kind).smallest_normal
    tests: dict[str, Callable[[Array], Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= tiny) | (a == 0)),
        "subnormal": lambda a: (np.abs(a) < tiny) & (a != 0),
    }
    return ins.compute(tests[ins.need(*tests)], "pred", kind)
