"""Arguments that must be known at compile time: shapes, axes, types and counts."""

import math
from collections.abc import Sequence

from tilewright.language.promotion import as_number
from tilewright.language.trace import Traced, describe, error
from tilewright.runtime.arrays.dtypes import SUPPORTED, dtype_name, find_dtype, packed_type
from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.types import MAX_RANK, MAX_TILE_ELEMENTS

MAKE_CONSTANT = "use a literal, a tw.Const parameter or a tw.static_range variable"


def _refuse_traced(thing: object, what: str) -> None:
    if isinstance(thing, Traced):
        raise error(f"{what} must be known at compile time", cause=f"it is {thing!r}", remedy=MAKE_CONSTANT)


def integer(thing: object, what: str, low: int = -(1 << 63), high: int = (1 << 63) - 1) -> int:
    _refuse_traced(thing, what)
    number = as_number(thing)
    if not isinstance(number, int) or isinstance(number, bool):
        raise error(f"{what} must be an integer", cause=f"it is {describe(thing)}", remedy="pass an int; // gives one")
    if not low <= number <= high:
        raise error(f"{what} is out of range", cause=f"it is {number}", remedy=f"choose from {low} to {high}")
    return number


def sequence(thing: object) -> tuple[object, ...]:
    """A tuple or a list as it is, and anything else as a sequence of one."""
    return tuple(thing) if isinstance(thing, tuple | list) else (thing,)


def spread(arguments: Sequence[object]) -> tuple[object, ...]:
    """The items of `f(a, b)` and of `f((a, b))` alike."""
    return sequence(arguments[0]) if len(arguments) == 1 else tuple(arguments)


def shape(thing: object) -> Shape:
    extents = tuple(integer(extent, "a tile's extent", 1, MAX_TILE_ELEMENTS) for extent in sequence(thing))
    if len(extents) > MAX_RANK or math.prod(extents) > MAX_TILE_ELEMENTS:
        raise error(
            f"a tile cannot have shape {extents}",
            cause=f"the limits are {MAX_RANK} axes and {MAX_TILE_ELEMENTS} elements",
            remedy="work on smaller tiles in a loop",
        )
    return extents


def dtype(thing: object) -> DType:
    if packed := packed_type(dtype_name(thing)):
        raise error(
            f"no tile or tensor has the type {packed}",
            cause="its numbers are kept as fields of integers",
            remedy=f"hold them in uint8, and convert with tw.unpack(x, tw.{packed}) and tw.pack(x, tw.{packed})",
        )
    if (found := find_dtype(thing)) is None:
        raise error(
            "this is not an element type",
            cause=f"it is {describe(thing)}",
            remedy=f"pass x.dtype, or tw.<name> for one of {SUPPORTED}",
        )
    return found


def axis(thing: object, rank: int) -> int:
    """An axis from 0; a negative one counts from the last."""
    return integer(thing, f"the axis, for rank {rank},", -rank, rank - 1) % rank


def axes(things: Sequence[object], rank: int) -> tuple[int, ...]:
    found = tuple(axis(thing, rank) for thing in things)
    if len(set(found)) < len(found):
        raise error("an axis is named twice", cause=f"the axes are {found}", remedy="name each axis once")
    return found


def flag(thing: object, what: str) -> bool:
    _refuse_traced(thing, what)
    return bool(thing)


def subscripts(key: object, owner: Traced, rank: int) -> list[object]:
    """The items of `owner[key]`, with a full slice for every axis that `...` stands for or that is left out."""
    items = list(key) if isinstance(key, tuple) else [key]
    dots = [position for position, item in enumerate(items) if item is ...]
    given = sum(item is not None and item is not ... for item in items)
    if given > rank or len(dots) > 1:
        raise error(
            "too many indices",
            cause=f"{owner!r} has rank {rank}",
            remedy="give at most one index for each axis, and at most one `...`",
        )
    position = dots[0] if dots else len(items)
    items[position : position + 1] = [slice(None)] * (rank - given)
    return items
