"""Binary floating-point formats, and exact rounding into them from float64."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.ptx.scalars import UNSIGNED

ROUNDINGS = ("rn", "rz", "rm", "rp")
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


@dataclass(frozen=True)
class Format(Shared):
    """A format stored as `dtype`, with `precision` fraction bits. `nan` is the bit pattern that a GPU produces."""

    dtype: np.dtype[Any]
    precision: int
    nan: int

    @cached_property
    def bits(self) -> np.dtype[Any]:
        return UNSIGNED[self.dtype.itemsize]

    @cached_property
    def largest(self) -> float:
        info = ml_dtypes.finfo(self.dtype)
        return (
            float(info.max) if self.precision == info.nmant else (2 - 2.0**-self.precision) * 2.0 ** (info.maxexp - 1)
        )

    @cached_property
    def smallest_normal(self) -> float:
        return float(ml_dtypes.finfo(self.dtype).smallest_normal)

    @cached_property
    def _table(self) -> Array:
        codes = np.arange(1 << 8 * self.dtype.itemsize) % (1 << ml_dtypes.finfo(self.dtype).bits)
        with np.errstate(invalid="ignore"):
            return codes.astype(self.bits).view(self.dtype).astype(np.float64)

    def decode(self, raw: Array, flushes: bool = False) -> Array:
        """The float64 values of any array of this format's bits; packed pairs come out side by side."""
        raw = np.ascontiguousarray(raw)
        if self.dtype == ml_dtypes.bfloat16:
            values = np.left_shift(raw.view(self.bits), 16, dtype=np.uint32).view(np.float32)
        else:
            values = self._table[raw.view(self.bits)] if self.dtype.itemsize == 1 else raw.view(self.dtype)
        return (self.flush(values) if flushes else values).astype(np.float64, copy=False)

    def flush(self, values: Array) -> Array:
        is_tiny = np.abs(values) < self.smallest_normal
        return values * ~is_tiny if np.count_nonzero(is_tiny) else values

    def round(self, values: Array, mode: str = "rn", saturate: bool = False) -> Array:
        """The nearest values that the format holds, in the given direction, still as float64."""
        exponent = np.maximum(np.frexp(values)[1], np.frexp(self.smallest_normal)[1])
        unit = np.ldexp(1.0, exponent - 1 - self.precision)
        rounded: Array = TO_INTEGER[mode](values / unit) * unit
        overflows = np.abs(rounded) > self.largest
        if overflows.any():
            inward = {"rz": True, "rm": values > 0, "rp": values < 0}.get(mode, False)
            limit = np.where(saturate | (inward & np.isfinite(values)), self.largest, np.inf)
            rounded = np.where(overflows, np.copysign(limit, values), rounded)
        return rounded

    def encode(self, values: Array) -> Array:
        """The bits of values that the format holds exactly."""
        raw = values.astype(self.dtype).view(self.bits)
        if np.count_nonzero(is_nan := np.isnan(values)):
            raw[is_nan] = self.nan
        return raw


F64 = Format(np.dtype(np.float64), 52, 0x7FFFFFFFFFFFFFFF)
F32 = Format(np.dtype(np.float32), 23, 0x7FFFFFFF)
FORMATS = {
    "f64": F64,
    "f32": F32,
    "tf32": Format(np.dtype(np.float32), 10, 0x7FFFE000),
    "f16": Format(np.dtype(np.float16), 10, 0x7FFF),
    "bf16": Format(np.dtype(ml_dtypes.bfloat16), 7, 0x7FFF),
    "e4m3": Format(np.dtype(ml_dtypes.float8_e4m3fn), 3, 0x7F),
    "e5m2": Format(np.dtype(ml_dtypes.float8_e5m2), 2, 0x7F),
    "e2m3": Format(np.dtype(ml_dtypes.float6_e2m3fn), 3, 0x1F),
    "e3m2": Format(np.dtype(ml_dtypes.float6_e3m2fn), 2, 0x1F),
    "e2m1": Format(np.dtype(ml_dtypes.float4_e2m1fn), 1, 0x7),
    "ue8m0": Format(np.dtype(ml_dtypes.float8_e8m0fnu), 0, 0xFF),
}


def format_of(type_name: str) -> Format:
    return FORMATS[type_name.removesuffix("x2")]


def to_float32(values: Array, mode: str) -> Array:
    """Rounds float64 values. Where the nearest lies the wrong way, its neighbour is one unit away in its bits."""
    nearest = values.astype(np.float32)
    if mode == "rn":
        return nearest
    bits = nearest.view(np.int32)
    if mode == "rz":
        bits -= np.abs(nearest) > np.abs(values)
    elif mode == "rm":
        bits -= (nearest > values) * (bits >> 31 | 1)
    else:
        bits += (nearest < values) * (bits >> 31 | 1)
    return nearest


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def sticky_sum(a: Array, b: Array, mode: str) -> Array:
    """`a + b` rounded to odd, so that rounding it again into a narrower format gives the exact sum's result."""
    total, error = two_sum(a, b)
    if np.count_nonzero(is_inexact := np.abs(error) > 0):  # an infinite sum has a NaN for its error
        toward_zero = total.view(np.uint64) - (is_inexact & (np.signbit(error) != np.signbit(total)))
        total = (toward_zero | is_inexact).view(np.float64)
    return np.where(total == 0, -(-a - b), total) if mode == "rm" else total


def decode_operand(raw: Array, type_name: str) -> Array:
    """The values of a matrix operand's bytes. tf32 drops its low bits."""
    if type_name in ("s8", "u8"):
        return raw.view(np.int8 if type_name == "s8" else np.uint8).astype(np.float64)
    if type_name == "tf32":
        raw = raw.view(np.uint32) & 0xFFFFE000
    return FORMATS[type_name].decode(raw)
