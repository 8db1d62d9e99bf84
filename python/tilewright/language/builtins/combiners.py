"""Reductions and scans with the author's own function, over one tile or several."""

import operator
from typing import Any

from mlir import ir

from tilewright.language import promotion, static, values
from tilewright.language.builtins.tiles import as_tile
from tilewright.language.frontend.regions import scratch_blocks
from tilewright.language.trace import Region, builtin, current, describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, INT64, UINT64, DType
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.ops.combining import MAX_SCALARS, MAX_TILES
from tilewright_lowering.builders.combiners import outline


def _tiles(x: object, function: str) -> list[Value]:
    """The items of `x` in one shape. A scalar or a literal beside a tile is repeated."""
    items = static.sequence(x)
    if not 0 < len(items) <= MAX_TILES:
        raise error(
            f"tw.{function} takes from 1 to {MAX_TILES} tiles",
            cause=f"it is given {len(items)}",
            remedy="pass a tile, or a tuple of the tiles that must be combined together",
        )
    given = [values.as_value(item, f"an input of tw.{function}") for item in items]
    shape = promotion.broadcast_shapes(each.shape for each in given)
    return [as_tile(values.convert(each, each.dtype, shape), function) for each in given]


def _returned(result: object, dtypes: list[DType]) -> list[ir.Value]:
    items = [values.operand(item, "what a combiner returns") for item in static.sequence(result)]
    if len(items) != len(dtypes):
        raise error(
            "the combiner must return a value for each tile",
            cause=f"it returns {len(items)}, for {len(dtypes)}",
            remedy="return them as a tuple, in the order of the tiles",
        )
    for item, dtype in zip(items, dtypes, strict=True):
        if isinstance(item, Value) and (item.shape or item.dtype != dtype):
            raise error(
                "the combiner must return scalars of the types that it is given",
                cause=f"it returns {item!r} for a tile of {dtype}",
                remedy="pass each tile that it needs as an input"
                if item.shape
                else f"convert the result with .to(tw.{dtype}), or the tile with .to(tw.{item.dtype})",
            )
    return [values.convert(item, dtype).handle for item, dtype in zip(items, dtypes, strict=True)]


def _combined(
    op: type[ops.Combining], tiles: list[Value], shape: Shape, function: object, **attributes: object
) -> list[Value]:
    if not callable(function):
        raise error(
            "the combiner must be a function",
            cause=f"it is {describe(function)}",
            remedy="pass the input, the axis and then a function such as tw.maximum or lambda a, b: a * b",
        )
    trace, dtypes = current(), [tile.dtype for tile in tiles]
    with scratch_blocks(1) as [body]:
        handles = [body.add_argument(types.scalar_type(dtype), ir.Location.current) for dtype in dtypes * 2]
        with trace.inside(Region(body, "combiner", trace.region)):
            results = _returned(trace.call(function, *map(Value.of, handles)), dtypes)
        combiner, scalars = outline(body, trace.region.block, results)
    if len(scalars) > MAX_SCALARS:
        raise error(
            "the combiner uses too many of the kernel's scalars",
            cause=f"it uses {len(scalars)}, and the limit is {MAX_SCALARS}",
            remedy="make some of them constants, or apply them to the tiles first",
        )
    first, *rest = (tile.handle for tile in tiles)
    wanted = [types.tile_type(shape, dtype) for dtype in dtypes]
    return list(map(Value.of, op.build_all(first, rest + scalars, types=wanted, combiner=combiner.name, **attributes)))


def _shaped_like(x: object, results: list[Value]) -> Any:
    return tuple(results) if isinstance(x, tuple | list) else results[0]


@builtin
def reduce(x: Any, axis: Any, combine_fn: Any, keepdims: Any = False, *, commutative: Any = False) -> Any:
    """Combines a tile, or a tuple of tiles, along `axis`; with None, all elements in row-major order.

    `combine_fn` takes a scalar of each tile from an earlier run, then one of each from the next, and returns those of
    both runs together. It must be associative. `commutative` promises that order does not matter, which is faster.
    """
    tiles = _tiles(x, "reduce")
    kept = [1] * tiles[0].ndim
    if axis is None:
        tiles, along = [tile.reshape(-1) for tile in tiles], 0
    else:
        along = static.axis(axis, tiles[0].ndim)
        kept = [1 if each == along else extent for each, extent in enumerate(tiles[0].shape)]
    shape = tiles[0].shape[:along] + tiles[0].shape[along + 1 :]
    is_free = static.flag(commutative, "commutative")
    results = _combined(ops.ReduceWith, tiles, shape, combine_fn, axis=along, commutative=is_free)
    return _shaped_like(x, [each.reshape(kept) for each in results] if static.flag(keepdims, "keepdims") else results)


@builtin
def associative_scan(x: Any, axis: Any, combine_fn: Any, reverse: Any = False) -> Any:
    """The inclusive scan of a tile, or a tuple of tiles, along `axis`. `combine_fn` is as for `reduce`.

    With `reverse` it runs from the far end, as if the input and the result were both flipped.
    """
    tiles = _tiles(x, "associative_scan")
    along, is_reversed = static.axis(axis, tiles[0].ndim), static.flag(reverse, "reverse")
    return _shaped_like(x, _combined(ops.ScanWith, tiles, tiles[0].shape, combine_fn, axis=along, reverse=is_reversed))


@builtin
def cumprod(x: Any, axis: Any = None, reverse: Any = False) -> Value:
    """The inclusive running product along `axis`, which a tile of one axis may leave out. Types are as for `sum`."""
    tile = as_tile(x, "cumprod")
    if axis is None and tile.ndim > 1:
        raise error("tw.cumprod needs an axis", cause=f"it is given {tile!r}", remedy="write, say, tw.cumprod(x, -1)")
    result = tile.dtype if tile.dtype.is_float or tile.dtype == UINT64 else INT64
    wide = tile.to(FLOAT32 if result.is_float and result.bits == 16 else result)
    return associative_scan(wide, 0 if axis is None else axis, operator.mul, reverse).to(result)
