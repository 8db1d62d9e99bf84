"""Functions that reduce or scan a tile along its axes."""

import functools
import operator
from typing import Any

from tilewright.language import static, values
from tilewright.language.builtins.combiners import associative_scan
from tilewright.language.builtins.ranking import Ranking
from tilewright.language.builtins.tiles import arange, as_tile
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops
from tilewright_dialect.dtypes import BOOL, FLOAT32, INT32, INT64, UINT64, DType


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
    tile = as_tile(x, "sum")
    wide, result = _summation_types(tile, dtype)
    return _reduce("sum", tile.to(wide), axis, keepdims).to(result)


def _extreme(kind: str, x: object, axis: object, keepdims: object) -> Value:
    if isinstance(axis, Value | float):
        raise error(
            f"tw.{kind} reduces one tile along an axis",
            cause=f"its second argument is {describe(axis)}",
            remedy=f"pass a constant axis, or compare two operands with tw.{kind}imum(a, b)",
        )
    return _reduce(kind, as_tile(x, kind), axis, keepdims)


@builtin
def max(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """The largest element along an axis, a tuple of axes, or all of them; NaN if any is."""
    return _extreme("max", x, axis, keepdims)


@builtin
def min(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """The smallest element along an axis, a tuple of axes, or all of them; NaN if any is."""
    return _extreme("min", x, axis, keepdims)


def _position(kind: str, x: object, axis: object, keepdims: object) -> Value:
    tile = as_tile(x, f"arg{kind}")
    if axis is None:
        found = _position(kind, tile.reshape(-1), 0, False)
        return found.broadcast_to((1,) * tile.ndim) if static.flag(keepdims, "keepdims") else found
    along = static.axis(axis, tile.ndim)
    if tile.dtype.bits <= 16:  # an element and its position fit one word, and so take one reduction
        ranking = Ranking(tile.dtype, descending=kind == "max", nan_first=True)
        return ranking.position(_reduce("min", ranking.with_positions(tile, along)[0], along, keepdims))
    count, is_best = tile.shape[along], tile == _reduce(kind, tile, along, True)
    places = arange(count, dtype=INT32).reshape(count, *[1] * (tile.ndim - 1 - along))
    is_best = is_best | (tile != tile) if tile.dtype.is_float else is_best
    return _reduce("min", values.select(is_best, places, count - 1), along, keepdims).to(INT64)


@builtin
def argmax(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """Where the first largest element, or the first NaN, is along `axis`; with no axis, in row-major order."""
    return _position("max", x, axis, keepdims)


@builtin
def argmin(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """Where the first smallest element, or the first NaN, is along `axis`; with no axis, in row-major order."""
    return _position("min", x, axis, keepdims)


@builtin
def any(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """Whether some element is not zero, along an axis, a tuple of axes, or all of them."""
    return _reduce("max", as_tile(x, "any").to(BOOL), axis, keepdims)


@builtin
def all(x: Any, axis: Any = None, keepdims: Any = False) -> Value:
    """Whether no element is zero, along an axis, a tuple of axes, or all of them."""
    return _reduce("min", as_tile(x, "all").to(BOOL), axis, keepdims)


@builtin
def cumsum(x: Any, axis: Any = None, reverse: Any = False, *, dtype: Any = None) -> Value:
    """The inclusive running sum along `axis`, which a tile of one axis may leave out. Types are as for `sum`."""
    tile = as_tile(x, "cumsum")
    if axis is None and tile.ndim > 1:
        raise error("tw.cumsum needs an axis", cause=f"it is given {tile!r}", remedy="write, say, tw.cumsum(x, -1)")
    wide, result = _summation_types(tile, dtype)
    along = static.axis(0 if axis is None else axis, tile.ndim)
    if static.flag(reverse, "reverse"):
        return associative_scan(tile.to(wide), along, operator.add, reverse=True).to(result)
    return Value.of(ops.Cumsum.build(tile.to(wide).handle, axis=along)).to(result)
