"""Counter-based random numbers: a function of a seed and an offset alone, and so the same for any tiling or target.

The generator is Philox4x32, from "Parallel random numbers: as easy as 1, 2, 3" by Salmon, Moraes, Dror and Shaw.
"""

import math
from typing import Any

from tilewright.language import promotion, static, values
from tilewright.language.builtins.elementwise import cos, floor, isnan, log, maximum, sin, sqrt, where
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value
from tilewright_dialect.dtypes import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, FLOAT32, UINT32, UINT64, DType

Four = tuple[Value, Value, Value, Value]

_ROUNDS, _MOST_ROUNDS = 10, 16
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_FRACTION_BITS, _BIAS = 23, 127  # of float32
# The bits of the fraction, and the exponent of the least normal number.
_NARROW_FLOATS = {BFLOAT16: (7, -126), FLOAT16: (10, -14), FLOAT8_E4M3: (3, -6), FLOAT8_E5M2: (2, -14)}


def _bits(thing: object, what: str, dtype: DType) -> Value:
    """An integer, modulo the range of the unsigned `dtype`."""
    given = values.operand(thing, what)
    if not (given.dtype.is_integer if isinstance(given, Value) else isinstance(given, int)):
        raise error(
            f"{what} must be an integer",
            cause=f"it is {describe(thing)}",
            remedy="pass an integer seed, and each element's position as its offset, as in first + tw.arange(N)",
        )
    return given.to(dtype) if isinstance(given, Value) else values.constant(given % (1 << dtype.bits), dtype)


def _halves(word: Value) -> tuple[Value, Value]:
    return word.to(UINT32), (word >> 32).to(UINT32)


@builtin
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: Any = _ROUNDS) -> Four:
    """Four uint32 values from a 64-bit `seed` and four 32-bit words of a counter, which are broadcast."""
    keys = _halves(_bits(seed, "the seed", UINT64))
    words = [_bits(word, "a counter", UINT32) for word in (c0, c1, c2, c3)]
    shape = promotion.broadcast_shapes(each.shape for each in (*keys, *words))
    a, b, c, d = words
    for _ in range(static.integer(n_rounds, "n_rounds", 1, _MOST_ROUNDS)):
        low_a, high_a = _halves(a.to(UINT64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(c.to(UINT64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ keys[0], low_c, high_a ^ d ^ keys[1], low_a
        keys = keys[0] + _KEY_STEPS[0], keys[1] + _KEY_STEPS[1]
    a, b, c, d = (values.convert(word, UINT32, shape) for word in (a, b, c, d))
    return a, b, c, d


@builtin
def randint4x(seed: Any, offset: Any, n_rounds: Any = _ROUNDS) -> Four:
    """Four independent uint32 values for each offset, at the cost of one."""
    low, high = _halves(_bits(offset, "the offset", UINT64))
    return philox(seed, low, high, 0, 0, n_rounds)


@builtin
def randint(seed: Any, offset: Any, n_rounds: Any = _ROUNDS) -> Value:
    """32 random bits for each offset, as uint32. Both `seed` and `offset` are integers of up to 64 bits."""
    return randint4x(seed, offset, n_rounds)[0]


def _uniform(bits: Value) -> Value:
    """From as many of the top bits as float32 holds exactly."""
    return (bits >> 31 - _FRACTION_BITS).to(FLOAT32) * 2.0 ** -(_FRACTION_BITS + 1)


@builtin
def rand4x(seed: Any, offset: Any, n_rounds: Any = _ROUNDS) -> Four:
    """Four independent values of `rand` for each offset, at the cost of one."""
    a, b, c, d = map(_uniform, randint4x(seed, offset, n_rounds))
    return a, b, c, d


@builtin
def rand(seed: Any, offset: Any, n_rounds: Any = _ROUNDS) -> Value:
    """A float32 for each offset, uniform from 0 up to but not including 1."""
    return _uniform(randint(seed, offset, n_rounds))


def _normals(first: Value, second: Value) -> tuple[Value, Value]:
    """Box and Muller's transform. Small numbers keep all 32 bits, so the tails reach 6.7 standard deviations."""
    radius = sqrt(-2 * log((first.to(FLOAT32) + 0.5) * 2.0**-32, fast=False), fast=False)
    angle = (_uniform(second) - 0.5) * math.tau  # within the range in which the fast functions are accurate
    return radius * cos(angle, fast=True), radius * sin(angle, fast=True)


@builtin
def randn4x(seed: Any, offset: Any, n_rounds: Any = _ROUNDS) -> Four:
    """Four independent values of `randn` for each offset."""
    a, b, c, d = randint4x(seed, offset, n_rounds)
    return *_normals(a, b), *_normals(c, d)


@builtin
def randn(seed: Any, offset: Any, n_rounds: Any = _ROUNDS) -> Value:
    """A float32 for each offset, normal with mean 0 and variance 1."""
    return _normals(*randint4x(seed, offset, n_rounds)[:2])[0]


@builtin
def stochastic_round(x: Any, dtype: Any, bits: Any) -> Value:
    """The float32 `x` as a narrower float: either neighbour, with the chances that make the mean `x`.

    `bits` are 32 random bits for each element, as `randint` gives.
    """
    value, wanted = values.as_value(x), static.dtype(dtype)
    if value.dtype != FLOAT32 or wanted not in _NARROW_FLOATS:
        raise error(
            "tw.stochastic_round goes from float32 to a narrower float",
            cause=f"this rounds {value!r} to {wanted}",
            remedy="convert x with .to(tw.float32); for integers, use tw.floor(x + tw.rand(seed, offsets))",
        )
    if not isinstance(bits, Value) or not bits.dtype.is_integer or bits.dtype.bits != 32:
        raise error(
            "tw.stochastic_round needs 32 random bits for each element",
            cause=f"it is given {describe(bits)}",
            remedy="pass tw.randint(seed, offsets)",
        )
    noise, word, (fraction, least) = bits.to(UINT32), value.bitcast(UINT32), _NARROW_FLOATS[wanted]
    if wanted == BFLOAT16:  # the top half of a float32, so a carry into it rounds away from zero
        return where(isnan(value), value, (word + (noise >> 16) & 0xFFFF0000).bitcast(FLOAT32)).to(wanted)
    exponent = maximum(word >> _FRACTION_BITS & 0xFF, least + _BIAS) - fraction
    spacing, inverse = ((each << _FRACTION_BITS).bitcast(FLOAT32) for each in (exponent, 2 * _BIAS - exponent))
    steps = abs(value) * inverse
    below = floor(steps)
    size = where(_uniform(noise) < steps - below, below + 1, below) * spacing
    return (size.bitcast(UINT32) | word & 1 << 31).bitcast(FLOAT32).to(wanted)
