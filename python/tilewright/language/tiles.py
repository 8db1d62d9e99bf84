"""Functions that make, join, reduce and multiply tiles."""

import functools
from collections.abc import Sequence
from typing import Any

from tilewright.language import promotion, static, values
from tilewright.language.tensors import Tensor
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value, as_value, operand
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, INT8, INT32, INT64, UINT64, DType


@builtin
def full(shape: Any, value: Any, dtype: Any = None) -> Value:
    """A tile with `value` everywhere; shape `()` gives a scalar. The type is by default that of `value`."""
    given = operand(value, "the value")
    wanted = values.common_dtype(given) if dtype is None else static.dtype(dtype)
    return values.convert(given, wanted, static.shape(shape))


@builtin
def zeros(shape: Any, dtype: Any = FLOAT32) -> Value:
    """A tile of zeros."""
    return full(shape, 0, dtype)


@builtin
def arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: Any = INT64) -> Value:
    """The numbers of `range(start, stop, step)`, or of `range(start)`, as a tile. All three are constants."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if any(isinstance(bound, Value) for bound in bounds):
        raise error(
            "the bounds of tw.arange must be known at compile time",
            cause="they give the tile's extent",
            remedy="add the offset afterwards, as in first + tw.arange(N)",
        )
    first, last, stride = (static.integer(bound, "a bound of tw.arange") for bound in bounds)
    if not stride or not (numbers := range(first, last, stride)):
        raise error(
            "tw.arange is empty", cause=f"it runs from {first} to {last} by {stride}", remedy="give it an element"
        )
    wanted = static.dtype(dtype)
    counted = wanted if wanted.is_integer else INT64
    if not all(promotion.fits(end, counted) for end in (first, numbers[-1])):
        raise error(
            f"tw.arange does not fit {counted}",
            cause=f"it runs from {first} to {numbers[-1]}",
            remedy="use a wider type",
        )
    if not promotion.fits(len(numbers) - 1, counted) or not promotion.fits(stride, counted):
        counted = INT64
    tile = Value.of(ops.Arange.build(type=types.tile_type(static.shape(len(numbers)), counted)))
    tile = tile if stride == 1 else tile * stride
    return (tile + first if first else tile).to(wanted)


def _tile(thing: object, function: str) -> Value:
    if not isinstance(thing, Value) or not thing.shape:
        remedy = "read one with tw.load" if isinstance(thing, Tensor) else "pass a tile; x[None] makes one of a scalar"
        raise error(f"tw.{function} takes a tile", cause=f"it is given {describe(thing)}", remedy=remedy)
    return thing


@builtin
def concat(tiles: Sequence[Any], axis: Any = 0) -> Value:
    """Joins a list or tuple of tiles along `axis`."""
    if not isinstance(tiles, tuple | list) or not tiles:
        raise error(
            "tw.concat takes a list or tuple of tiles",
            cause=f"it is given {describe(tiles)}",
            remedy="write tw.concat((x, y), axis)",
        )
    parts = [_tile(tile, "concat") for tile in tiles]
    along, dtype = static.axis(axis, parts[0].ndim), values.common_dtype(*parts)
    handles = [part.to(dtype).handle for part in parts]
    while len(handles) > 1:  # in pairs, so that equal parts keep extents that are powers of two
        pairs = [handles[first : first + 2] for first in range(0, len(handles), 2)]
        handles = [ops.Concat.build(*pair, axis=along) if len(pair) == 2 else pair[0] for pair in pairs]
    return Value.of(handles[0])


def _reduce(kind: str, tile: Value, axis: object, keepdims: object) -> Value:
    axes = range(tile.ndim) if axis is None else static.axes(static.sequence(axis), tile.ndim)
    handle = functools.reduce(
        lambda source, along: ops.Reduce.build(source, axis=along, kind=kind), sorted(axes, reverse=True), tile.handle
    )
    if static.flag(keepdims, "keepdims"):
        return Value.of(handle).reshape([1 if along in axes else extent for along, extent in enumerate(tile.shape)])
    return Value.of(handle)


def _summation_types(tile: Value, dtype: object) -> tuple[DType, DType]:
    """The type that a sum is accumulated in, and that of its result."""
    natural = tile.dtype if tile.dtype.is_float or tile.dtype == UINT64 else INT64
    result = natural if dtype is None else static.dtype(dtype)
    return FLOAT32 if result.is_float and result.bits == 16 else result, result


@builtin
def sum(x: Any, axis: Any = None, keepdims: Any = False, *, dtype: Any = None) -> Value:
    """The sum along an axis, a tuple of axes, or all of them.

    Integers and bools give int64 unless `dtype` says otherwise. 16-bit floats are added in float32 and rounded once.
    """
    tile = _tile(x, "sum")
    wide, result = _summation_types(tile, dtype)
    return _reduce("sum", tile.to(wide), axis, keepdims).to(result)


@builtin
def max(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """The largest element along an axis, a tuple of axes, or all of them; NaN if any is."""
    return _reduce("max", _tile(x, "max"), axis, keepdims)


@builtin
def min(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """The smallest element along an axis, a tuple of axes, or all of them; NaN if any is."""
    return _reduce("min", _tile(x, "min"), axis, keepdims)


@builtin
def cumsum(x: Any, axis: Any = None, *, dtype: Any = None) -> Value:
    """The inclusive running sum along `axis`, which a tile of one axis may leave out. Types are as for `sum`."""
    tile = _tile(x, "cumsum")
    if axis is None and tile.ndim > 1:
        raise error("tw.cumsum needs an axis", cause=f"it is given {tile!r}", remedy="write, say, tw.cumsum(x, -1)")
    wide, result = _summation_types(tile, dtype)
    along = static.axis(0 if axis is None else axis, tile.ndim)
    return Value.of(ops.Cumsum.build(tile.to(wide).handle, axis=along)).to(result)


def _matrix(thing: object) -> Value | Tensor:
    return thing if isinstance(thing, Tensor) and thing.is_shared else _tile(thing, "dot")


@builtin
def dot(a: Any, b: Any, acc: Any = None, *, precision: str | None = None) -> Value:
    """`a @ b + acc` on the matrix unit, in float32, or in int32 for int8. `a` and `b` are tiles or shared buffers.

    Float32 operands keep only 10 bits of their mantissas, which `precision="tf32"` must acknowledge.
    """
    lhs, rhs = _matrix(a), _matrix(b)
    if not isinstance(precision, str | None) or precision not in (None, "tf32"):
        raise error("there is no such precision", cause=f"it is {describe(precision)}", remedy='pass "tf32" or none')
    if precision is None and lhs.dtype == rhs.dtype == FLOAT32:
        raise error(
            "tw.dot would lose precision on float32 operands",
            cause="the matrix unit reads float32 as tf32, with a 10-bit mantissa",
            remedy='pass precision="tf32" to accept that, or convert both with .to(tw.bfloat16)',
        )
    return Value.of(ops.Dot.build(lhs.handle, rhs.handle, _accumulator(acc, lhs, rhs)))


@builtin
def dot_scaled(a: Any, a_scales: Any, b: Any, b_scales: Any, acc: Any = None) -> Value:
    """`tw.dot` in MXFP8: each 32 elements along K are first multiplied by 2 ** (their scale - 127).

    `a` is M x K and `b` K x N, in FP8. The scales are uint8 tiles, M x K/32 and K/32 x N; a scale of 255 is NaN.
    """
    lhs, rhs = _matrix(a), _matrix(b)
    scales = [as_value(operand(each, "the scales")).handle for each in (a_scales, b_scales)]
    return Value.of(ops.DotScaled.build(lhs.handle, rhs.handle, *scales, _accumulator(acc, lhs, rhs)))


def _accumulator(acc: object, lhs: Any, rhs: Any) -> Any:
    start = None if acc is None else operand(acc, "the accumulator")
    if start is not None and not values.shape_of(start):
        start = full((lhs.shape[0], rhs.shape[-1]), start, INT32 if lhs.dtype == INT8 else FLOAT32)
    return None if start is None else as_value(start).handle
