"""Reads and functional updates of parts of a tile, by NumPy's rules.

A thread cannot index its registers by a run-time value, so such an index sends the tile through a shared buffer.
"""

import math
from typing import Any

from tilewright.language import static, values
from tilewright.language.builtins import memory
from tilewright.language.builtins.accesses import Paired, index_of
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.builtins.tiles import arange, as_tile, concat, zeros
from tilewright.language.promotion import broadcast_shapes
from tilewright.language.trace import Traced, builtin, describe, error
from tilewright.language.values import Value, pick
from tilewright_dialect.layouts.register_layout import Shape


class _Buffered:
    """A tile in shared memory, with the axes that are indexed ahead of those that are taken whole."""

    def __init__(self, tile: Value, items: list[object]) -> None:
        """`items` has an index or a full slice for each axis."""
        indexed = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
        self._order = indexed + [axis for axis in range(tile.ndim) if axis not in indexed]
        indices = [_index(items[axis], tile.shape[axis]) for axis in indexed]
        self.coords = Paired(indices + [0] * (tile.ndim - len(indexed)))
        self._arranged = tile.permute(self._order)
        leading = broadcast_shapes(index.shape for index in indices)
        self.shape = leading + self._arranged.shape[len(indexed) :]
        # The axes of the indices stay in place if they stood side by side, and otherwise come first.
        before = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
        axes = list(range(len(self.shape)))
        self.result_order = axes[len(leading) :][:before] + axes[: len(leading)] + axes[len(leading) + before :]
        self.buffer: Tensor = memory.shared(self._arranged.shape, tile.dtype)
        memory.store(self.buffer, (0,) * tile.ndim, self._arranged)

    def whole(self) -> Value:
        shape = self._arranged.shape
        return memory.load(self.buffer, (0,) * len(shape), shape).permute(_inverse(self._order))


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _index(item: object, extent: int) -> Value:
    return index_of(item if isinstance(item, Value) else pick(item, extent).start, "an index into a tile")


def _slices(items: list[object]) -> tuple[object, ...]:
    return tuple(item if item is None or isinstance(item, slice) else slice(None) for item in items)


def _indices(items: list[object]) -> list[object]:
    return [slice(None) if item is None or isinstance(item, slice) else item for item in items]


def taken(tile: Value, items: list[object]) -> Value:
    """`tile[items]`, of which some are scalars or tiles. One that is out of range gives zero."""
    held = _Buffered(tile[_slices(items)], _indices(items))
    return memory.load(held.buffer, held.coords, held.shape).permute(held.result_order)


@builtin
def gather(x: Any, index: Any, axis: Any) -> Value:
    """Picks from `x` along `axis` at each element of `index`, as `torch.gather` and NumPy's `take_along_axis` do."""
    tile, chosen = as_tile(x, "gather"), as_tile(index, "gather")
    along = static.axis(axis, tile.ndim)
    others = [each for each in range(tile.ndim) if each != along]
    if chosen.ndim != tile.ndim or any(chosen.shape[each] != tile.shape[each] for each in others):
        raise error(
            "the index of tw.gather does not match the tile",
            cause=f"it is {chosen!r}, for {tile!r}",
            remedy=f"give it the tile's extents on every axis but {along}, with index[:, None] or .broadcast_to(shape)",
        )
    return taken(tile, [chosen if each == along else _positions(tile.shape, each) for each in range(tile.ndim)])


def _positions(shape: Shape, axis: int) -> Value:
    return arange(shape[axis]).reshape([-1 if each == axis else 1 for each in range(len(shape))])


class At(Traced):
    """`x.at`, which takes the subscripts of the part to be replaced."""

    def __init__(self, tile: Value) -> None:
        super().__init__(tile.handle)

    def __getitem__(self, key: object) -> "Part":
        return Part(Value.of(self.handle), key)

    def __setitem__(self, key: object, value: object) -> None:
        Value.of(self.handle)[key] = value

    def __repr__(self) -> str:
        return "the .at of a tile"


class Part(Traced):
    """`x.at[key]`."""

    public = ("set",)

    def __init__(self, tile: Value, key: object) -> None:
        super().__init__(tile.handle)
        self._items = static.subscripts(key, tile, tile.ndim)
        if any(item is None for item in self._items):
            raise error("an update cannot add an axis", cause="one of its subscripts is None", remedy="leave that out")

    def set(self, value: object) -> Value:
        """A tile like `x`, but with `value` in this part. An index that is out of range changes nothing."""
        tile, given = Value.of(self.handle), values.operand(value, "the new value")
        if isinstance(given, Value) and given.dtype != tile.dtype:
            raise error(
                "the new value does not have the tile's type",
                cause=f"it is {describe(given)}, for {tile!r}",
                remedy=f"convert it with .to(tw.{tile.dtype})",
            )
        new = given if isinstance(given, Value) else values.constant(given, tile.dtype)
        if any(isinstance(item, Value) and item.shape for item in self._items):
            return _selected(tile, list(_slices(self._items)), _scattered(tile, self._items, new))
        return _selected(tile, self._items, new)

    def __repr__(self) -> str:
        return "a part of a tile that awaits its .set(value)"


def _scattered(tile: Value, items: list[object], new: Value) -> Value:
    """The part of `tile` that the slices among `items` select, with `new` at the indices among them."""
    held = _Buffered(tile[_slices(items)], _indices(items))
    shape = [held.shape[axis] for axis in held.result_order]
    memory.store(held.buffer, held.coords, new.broadcast_to(shape).permute(_inverse(held.result_order)))
    return held.whole()


def _selected(tile: Value, items: list[object], new: Value) -> Value:
    """An update by slices and scalars, which stays in registers."""
    picks = {axis: pick(item, tile.shape[axis]) for axis, item in enumerate(items) if isinstance(item, slice)}
    if new.shape:
        part = new.broadcast_to([len(each) for each in picks.values()])
        new = part.reshape([len(picks[axis]) if axis in picks else 1 for axis in range(tile.ndim)])
    is_inside = values.as_value(True)
    for axis, extent in enumerate(tile.shape):
        positions = _positions(tile.shape, axis)
        if axis not in picks:
            is_inside &= positions == _index(items[axis], extent)
        elif (chosen := picks[axis]) != range(extent):
            low, high = sorted((chosen[0], chosen[-1]))
            is_inside &= (positions >= low) & (positions <= high) & ((positions - low) % abs(chosen.step) == 0)
            new = _spread(new, axis, chosen, extent) if new.shape and len(chosen) > 1 else new
    return values.select(is_inside, new, tile)


def _spread(part: Value, axis: int, chosen: range, extent: int) -> Value:
    """A tile of `extent` along `axis` that has the elements of `part` at `chosen`, and anything elsewhere."""
    before, after, whole = part.shape[:axis], part.shape[axis + 1 :], (slice(None),) * axis
    if chosen.step < 0:
        part, chosen = part[(*whole, slice(None, None, -1))], chosen[::-1]
    if chosen.step > 1:
        repeated = part.reshape(math.prod(before), len(chosen), 1, math.prod(after))
        repeated = repeated.broadcast_to(repeated.shape[0], len(chosen), chosen.step, repeated.shape[-1])
        part = repeated.reshape(*before, -1, *after)[(*whole, slice(extent - chosen.start))]
    gaps = chosen.start, extent - chosen.start - part.shape[axis]
    front, back = ([zeros((*before, gap, *after), part.dtype)] if gap else [] for gap in gaps)
    return concat([*front, part, *back], axis)
