"""Functions that make and join tiles."""

from collections.abc import Sequence
from typing import Any

from tilewright.language import promotion, static, values
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value, operand
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, INT64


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


def as_tile(thing: object, function: str) -> Value:
    if not isinstance(thing, Value) or not thing.shape:
        remedy = "read one with tw.load" if isinstance(thing, Tensor) else "pass a tile; x[None] makes one of a scalar"
        raise error(f"tw.{function} takes a tile", cause=f"it is given {describe(thing)}", remedy=remedy)
    return thing


def _listed(tiles: object, function: str) -> Sequence[object]:
    if not isinstance(tiles, tuple | list) or not tiles:
        raise error(
            f"tw.{function} takes a list or tuple of tiles",
            cause=f"it is given {describe(tiles)}",
            remedy=f"write tw.{function}((x, y), axis)",
        )
    return tiles


@builtin
def concat(tiles: Sequence[Any], axis: Any = 0) -> Value:
    """Joins a list or tuple of tiles along `axis`."""
    parts = [as_tile(tile, "concat") for tile in _listed(tiles, "concat")]
    along, dtype = static.axis(axis, parts[0].ndim), values.common_dtype(*parts)
    handles = [part.to(dtype).handle for part in parts]
    while len(handles) > 1:  # in pairs, so that equal parts keep extents that are powers of two
        pairs = [handles[first : first + 2] for first in range(0, len(handles), 2)]
        handles = [ops.Concat.build(*pair, axis=along) if len(pair) == 2 else pair[0] for pair in pairs]
    return Value.of(handles[0])


@builtin
def stack(tiles: Sequence[Any], axis: Any = 0) -> Value:
    """Joins a list or tuple of tiles of one shape, or of scalars, along a new axis."""
    parts = [operand(tile, "an item of tw.stack") for tile in _listed(tiles, "stack")]
    shape, *others = dict.fromkeys(map(values.shape_of, parts))
    if others:
        raise error(
            "tw.stack takes tiles of one shape",
            cause=f"it is given {shape} and {others[0]}",
            remedy="broadcast them to one with .broadcast_to(shape), or join them with tw.concat",
        )
    along, dtype = static.axis(axis, len(shape) + 1), values.common_dtype(*parts)
    widened = (*shape[:along], 1, *shape[along:])
    return concat([values.convert(part, dtype, shape).reshape(widened) for part in parts], along)


@builtin
def flip(x: Any, axis: Any = None) -> Value:
    """`x` with its elements in reverse order along an axis, or a tuple of axes. Only a row may leave that out."""
    tile = as_tile(x, "flip")
    if axis is None and tile.ndim > 1:  # NumPy would flip every axis, and Triton the last
        raise error("tw.flip needs an axis", cause=f"it is given {tile!r}", remedy="write, say, tw.flip(x, -1)")
    axes = static.axes(static.sequence(0 if axis is None else axis), tile.ndim)
    return tile[tuple(slice(None, None, -1 if along in axes else 1) for along in range(tile.ndim))]
