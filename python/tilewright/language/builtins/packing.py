"""Numbers that are fields of integers: 4-bit types, E8M0 scales, and the parts of a word in a bitcast.

All of it is written in shifts, masks and rearrangements of tiles, so no pass needs to know of sizes below a byte.
"""

import functools
import itertools
import math
import operator
from typing import Any

from tilewright.language import static, values
from tilewright.language.builtins.elementwise import clamp, signbit
from tilewright.language.builtins.tiles import as_tile, stack
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value
from tilewright.runtime.arrays.dtypes import dtype_name, packed_type
from tilewright_dialect.dtypes import (
    BFLOAT16,
    BOOL,
    DTYPES,
    FLOAT4_E2M1,
    FLOAT8_E4M3,
    FLOAT8_E8M0,
    FLOAT16,
    FLOAT32,
    INT4,
    INT8,
    PACKED_TYPES,
    UINT4,
    UINT8,
    UINT32,
    DType,
    PackedType,
)
from tilewright_dialect.layouts.fragments import SCALED_DEPTH

_FRACTION_BITS, _BIAS = 23, 127  # of float32
_HALF = 1 << _FRACTION_BITS - 1  # the first bit of its fraction
_E2M1_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_E8M0_NAN, _E4M3_NAN = 0xFF, 0x7F
_INTEGER_RANGES = {INT4: (-8, 7), UINT4: (0, 15)}
_WHOLE_HALVES = {FLOAT16: (0x6400, 1024), BFLOAT16: (0x4300, 128)}  # floats whose last place is worth 1
_BLOCKS = {UINT8: SCALED_DEPTH, FLOAT8_E4M3: 16}  # the elements that share a scale, in MXFP4 and in NVFP4


def _unsigned(bits: int) -> DType:
    return DTYPES[f"uint{max(bits, 8)}"]


def _resized(tile: Value, axis: int, extent: int) -> tuple[int, ...]:
    return (*tile.shape[:axis], extent, *tile.shape[axis + 1 :])


def _split(tile: Value, bits: int, axis: int) -> Value:
    """Each element's fields of `bits` bits, lowest first along `axis`, as unsigned integers."""
    words, shifts = tile.bitcast(_unsigned(tile.dtype.bits)), range(0, tile.dtype.bits, bits)
    if words.ndim > 2:  # which leaves room for one more axis
        words = words.reshape(math.prod(tile.shape[: axis + 1]), -1)
    fields = [(words >> shift & (1 << bits) - 1).to(_unsigned(bits)) for shift in shifts]
    stacked = stack(fields, axis + 1 if tile.ndim <= 2 else 1)
    return stacked.reshape(_resized(tile, axis, tile.shape[axis] * len(shifts)))


def _joined(fields: Value, bits: int, dtype: DType, axis: int) -> Value:
    """The inverse of `_split`, for words of `dtype`."""
    count = dtype.bits // bits
    if fields.shape[axis] % count:
        raise error(
            f"these elements do not fill a whole number of {dtype}",
            cause=f"axis {axis} has {fields.shape[axis]} elements of {bits} bits, and each {dtype} takes {count}",
            remedy=f"make that extent a multiple of {count}",
        )
    parts = (fields[(*[slice(None)] * axis, slice(first, None, count))] for first in range(count))
    placed = (part.to(_unsigned(dtype.bits)) << position * bits for position, part in enumerate(parts))
    return functools.reduce(operator.or_, placed).bitcast(dtype)


def regrouped(value: Value, dtype: DType) -> Value:
    """`value.bitcast(dtype)`, for a type of another width."""
    old, summary = value.dtype, f"cannot bitcast {value.dtype} to {dtype}"
    if BOOL in (old, dtype):
        raise error(summary, cause="a bool has no fixed bits in a register", remedy="convert with .to()")
    if not value.shape:
        raise error(
            summary,
            cause=f"one has {old.bits} bits and the other {dtype.bits}, and a scalar has no axis to take up the change",
            remedy="make a tile of it with x[None], or convert with .to()",
        )
    if dtype.bits < old.bits:
        return _split(value, dtype.bits, value.ndim - 1).bitcast(dtype)
    return _joined(value.bitcast(_unsigned(old.bits)), old.bits, dtype, value.ndim - 1)


def _packed_type(thing: object) -> PackedType:
    if (found := packed_type(dtype_name(thing))) is None:
        raise error(
            "this is not a packed type",
            cause=f"it is {describe(thing)}",
            remedy=f"pass tw.<name> for one of {', '.join(PACKED_TYPES)}; for other types use .to() or .bitcast()",
        )
    return found


def _from_minifloat(codes: Value, exponent_bits: int, fraction_bits: int) -> Value:
    """Lines the fields up with those of float32, subnormals included, and makes up for the bias."""
    word, size = codes.to(UINT32), exponent_bits + fraction_bits
    bits = (word & (1 << size) - 1) << _FRACTION_BITS - fraction_bits | word >> size << 31
    own_bias = (1 << exponent_bits - 1) - 1
    return bits.bitcast(FLOAT32) * 2.0 ** (_BIAS - own_bias)


def _from_e8m0(codes: Value) -> Value:
    """Both ends of the range need one bit of the fraction: a subnormal, and NaN."""
    bits = codes.to(UINT32) << _FRACTION_BITS
    return values.select((codes == 0) | (codes == _E8M0_NAN), bits | _HALF, bits).bitcast(FLOAT32)


def _from_e4m3(scales: Value) -> Value:
    """From the bits, since not every target has the conversion."""
    codes = scales.bitcast(UINT8)
    return values.select(codes & _E4M3_NAN == _E4M3_NAN, math.nan, _from_minifloat(codes, 4, 3))


def _decoded(codes: Value, packed: PackedType) -> Value:
    if packed in _INTEGER_RANGES:
        return (codes.to(INT8) ^ 8) - 8 if packed == INT4 else codes
    return _from_minifloat(codes, 2, 1) if packed == FLOAT4_E2M1 else _from_e8m0(codes)


def _nibbles_as_halves(tile: Value, packed: PackedType, dtype: DType, axis: int) -> Value:
    """A byte's two numbers at once, with no conversion: each becomes the last bits of a larger float."""
    (bits, base), least = _WHOLE_HALVES[dtype], _INTEGER_RANGES[packed][0]
    pairs = tile.bitcast(UINT8).to(UINT32) * 0x1001 & 0x000F000F ^ (bits - least) * 0x10001
    return _split(pairs, 16, axis).bitcast(dtype) - (base - least)


def _to_e2m1(x: Value) -> Value:
    """Counts the midpoints that the magnitude has passed. On one, it goes to the even code."""
    size, code = abs(x), signbit(x).to(UINT8) << 3
    for below, neighbours in enumerate(itertools.pairwise(_E2M1_MAGNITUDES)):
        midpoint = sum(neighbours) / 2
        code += (~(size < midpoint if below % 2 else size <= midpoint)).to(UINT8)
    return code


def _to_e8m0(x: Value) -> Value:
    bits = abs(x.to(FLOAT32)).bitcast(UINT32)
    nearest = values.select(bits == _HALF, 0, (bits + _HALF) >> _FRACTION_BITS)  # that subnormal is 2 ** -127 itself
    return values.select(nearest > _E8M0_NAN, _E8M0_NAN, nearest).to(UINT8)


def _encoded(x: Value, packed: PackedType) -> Value:
    real = x if x.dtype.is_float and not x.dtype.is_fp8 else x.to(FLOAT32)
    if packed in _INTEGER_RANGES:
        whole: Value = clamp(real, *_INTEGER_RANGES[packed]) if x.dtype.is_float else x
        return whole.to(INT8).to(UINT8) & 15
    return _to_e2m1(real) if packed == FLOAT4_E2M1 else _to_e8m0(real)


def _check_words(dtype: DType) -> None:
    if not dtype.is_integer:
        raise error(
            "packed numbers are kept in integers",
            cause=f"the type given for them is {dtype}",
            remedy="use uint8, as torch does, or a wider integer type",
        )


@builtin
def unpack(x: Any, packed: Any, dtype: Any = None, *, axis: Any = -1) -> Value:
    """The numbers of type `packed` in a tile of integers, lowest bits first along `axis`, converted to `dtype`.

    By default they are int8 for int4, uint8 for uint4 and float32 for the floats, all of which are exact.
    """
    tile, kind = as_tile(x, "unpack"), _packed_type(packed)
    _check_words(tile.dtype)
    along = static.axis(axis, tile.ndim)
    if kind in _INTEGER_RANGES and dtype is not None and (half := static.dtype(dtype)) in _WHOLE_HALVES:
        return _nibbles_as_halves(tile if tile.dtype.bits == 8 else _split(tile, 8, along), kind, half, along)
    numbers = _decoded(_split(tile, kind.bits, along), kind)
    return numbers if dtype is None else numbers.to(dtype)


@builtin
def pack(x: Any, packed: Any, dtype: Any = UINT8, *, axis: Any = -1) -> Value:
    """Converts a tile to the type `packed`, and joins neighbours along `axis` into integers of type `dtype`."""
    tile, kind, words = as_tile(x, "pack"), _packed_type(packed), static.dtype(dtype)
    _check_words(words)
    return _joined(_encoded(tile, kind), kind.bits, words, static.axis(axis, tile.ndim))


def _numbers_in(tile: Value, packed: object, axis: int) -> Value:
    if packed is None and tile.dtype.is_fp8 and tile.ndim == 2:
        return tile.to(FLOAT32)
    if packed is None:
        raise error(
            "tw.dot_scaled cannot multiply this operand with FP4",
            cause=f"it is {tile!r}",
            remedy="pass an FP8 matrix with its scales, or a bfloat16 one with None for them",
        )
    if _packed_type(packed) != FLOAT4_E2M1 or tile.dtype != UINT8 or tile.ndim != 2:
        raise error(
            "tw.dot_scaled cannot unpack this operand",
            cause=f"it is {tile!r}, said to hold {describe(packed)}",
            remedy="pass uint8 matrices and packed=tw.float4_e2m1fn, or give tw.dot what tw.unpack makes of it",
        )
    return unpack(tile, FLOAT4_E2M1, axis=axis)


def scaled_operand(tile: Value, scales: object, packed: object, axis: int) -> Value:
    """An operand of `tw.dot_scaled`, with K along `axis`, times its scales. bfloat16 has the digits for the product."""
    if packed is None and scales is None and tile.dtype == BFLOAT16:
        return tile
    numbers, factors = _numbers_in(tile, packed, axis), as_tile(scales, "dot_scaled")
    block = _BLOCKS.get(factors.dtype)
    depth = numbers.shape[axis]
    if block is None or depth % block or factors.shape != _resized(tile, axis, depth // block):
        raise error(
            "the scales do not match their operand",
            cause=f"they are {factors!r}, and the operand unpacks to shape {numbers.shape}",
            remedy="along K, pass one uint8 for each 32 elements (MXFP4), or one float8_e4m3fn for each 16 (NVFP4)",
        )
    wide = unpack(factors, FLOAT8_E8M0) if factors.dtype == UINT8 else _from_e4m3(factors)
    by_block = wide[:, :, None] if axis else wide[:, None, :]
    spread = by_block.broadcast_to(_resized(by_block, axis + 1, block)).reshape(numbers.shape)
    return (numbers * spread).to(BFLOAT16)
