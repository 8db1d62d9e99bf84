"""Functions that sort, select and count the elements of a tile."""

from typing import Any

from tilewright.language import static, values
from tilewright.language.builtins import memory
from tilewright.language.builtins.elementwise import where
from tilewright.language.builtins.ranking import Ranking
from tilewright.language.builtins.tiles import as_tile, zeros
from tilewright.language.trace import builtin, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT32, INT64, UINT32


def _least(words: list[Value], axis: int, count: int) -> list[Value]:
    shape = [count if along == axis else extent for along, extent in enumerate(words[0].shape)]
    first, *rest = (word.handle for word in words)
    results = [types.tile_type(shape, word.dtype) for word in words]
    return list(map(Value.of, ops.Sort.build_all(first, rest, types=results, axis=axis)))


@builtin
def sort(x: Any, axis: Any = -1, descending: Any = False) -> Value:
    """The elements in order along `axis`. NaN is greater than any number, and -0.0 less than 0.0."""
    tile = as_tile(x, "sort")
    along, ranking = static.axis(axis, tile.ndim), Ranking(tile.dtype, static.flag(descending, "descending"))
    key = ranking.key(tile)
    [least] = _least([key.to(UINT32) if key.dtype.bits < 32 else key], along, tile.shape[along])
    return ranking.element(least)


@builtin
def argsort(x: Any, axis: Any = -1, descending: Any = False, stable: Any = True) -> Value:
    """The int64 positions that put `x` in order along `axis`. Equal elements keep theirs, whatever `stable` says."""
    tile = as_tile(x, "argsort")
    static.flag(stable, "stable")
    along, ranking = static.axis(axis, tile.ndim), Ranking(tile.dtype, static.flag(descending, "descending"))
    return ranking.position(_least(ranking.with_positions(tile, along), along, tile.shape[along])[-1])


@builtin
def topk(x: Any, k: Any, axis: Any = -1, largest: Any = True) -> tuple[Value, Value]:
    """The `k` largest elements along `axis`, or the smallest, in order, and their int64 positions.

    Of equal elements the first comes first. NaN is greater than any number.
    """
    tile = as_tile(x, "topk")
    along, ranking = static.axis(axis, tile.ndim), Ranking(tile.dtype, static.flag(largest, "largest"))
    count = static.integer(k, "k", 1, tile.shape[along])
    words = _least(ranking.with_positions(tile, along, keeps_zeros=True), along, count)
    return ranking.elements(words), ranking.position(words[-1])


@builtin
def histogram(x: Any, bins: Any, mask: Any = None) -> Value:
    """How often each integer from 0 to `bins - 1` occurs in `x`, where `mask` holds, as int32. Others are ignored."""
    tile = as_tile(x, "histogram")
    if not tile.dtype.is_integer:
        raise error(
            "tw.histogram counts integers",
            cause=f"it is given {tile!r}",
            remedy="give each element its bin, as in tw.floor((x - low) / width).to(tw.int32)",
        )
    count = static.integer(bins, "the number of bins", 1, types.MAX_TILE_ELEMENTS)
    places = tile if mask is None else where(mask, tile.to(INT64 if tile.dtype.bits >= 32 else INT32), -1)
    counts = memory.shared((count,), INT32)
    memory.store(counts, (0,), zeros((count,), INT32))
    memory.atomic_add(counts, (places.reshape(-1),), values.constant(1, INT32))
    return memory.load(counts, (0,), (count,))
