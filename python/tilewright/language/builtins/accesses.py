"""The arguments that loads, stores and atomics have in common: a tensor, coordinates, a value and a mask."""

import math
from collections.abc import Sequence

from mlir import ir

from tilewright.language import promotion, static, values
from tilewright.language.builtins import masks
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import describe, error
from tilewright.language.values import Value, operand
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.layouts.register_layout import Shape


def as_tensor(thing: object, what: str) -> Tensor:
    if not isinstance(thing, Tensor):
        raise error(
            f"{what} must be a tensor",
            cause=f"it is {describe(thing)}",
            remedy="pass an array argument of the kernel, a shared buffer, or a view of either",
        )
    return thing


def _is_tile(thing: object) -> bool:
    return isinstance(thing, Value) and bool(thing.shape)


def _places(tensor: Tensor, coords: object, rank: int) -> list[Value]:
    """For each axis, an int64 scalar or an index tile."""
    places = static.sequence(coords)
    if len(places) != tensor.ndim or rank > tensor.ndim:
        raise error(
            "the access does not match the tensor's rank",
            cause=f"{tensor!r} is given {len(places)} coordinates" + (f" and a tile of rank {rank}" if rank else ""),
            remedy=f"give {tensor.ndim} coordinates and at most as many extents, or take a view first, as in t[i]",
        )
    return [index_of(place, "a coordinate") for place in places] or [values.constant(0, INT64)]


def index_of(thing: object, what: str) -> Value:
    if not isinstance(thing, Value) or not thing.shape:
        return values.index(thing, what)
    if not thing.dtype.is_integer:
        raise error(
            "an index tile must hold integers",
            cause=f"it is {thing!r}",
            remedy="convert it with .to(tw.int32); to choose by a condition, use tw.where or mask=",
        )
    return thing


def _with_rank(tensor: Tensor, places: list[Value], rank: int) -> tuple[Tensor, list[Value]]:
    """Indexes away the first axes that are not gathered, until `rank` are left."""
    scalar_axes = [axis for axis, place in enumerate(places) if not place.shape]
    if tensor.ndim - rank > len(scalar_axes):
        raise error(
            "an index tile has no axis in the result",
            cause=f"{tensor.ndim - len(scalar_axes)} coordinates are tiles, and the access has rank {rank}",
            remedy="give the shape, or the stored tile, an extent for each of them",
        )
    if rank and (dropped := scalar_axes[: tensor.ndim - rank]):
        tensor = tensor.subview([place if axis in dropped else slice(None) for axis, place in enumerate(places)])
        places = [place for axis, place in enumerate(places) if axis not in dropped]
    return tensor, places


def _gathered(tensor: Tensor, places: Sequence[Value]) -> tuple[ir.Value, list[ir.Value]]:
    view = tensor.handle
    for axis, place in enumerate(places):
        view = ops.Gather.build(view, place.handle, axis=axis) if place.shape else view
    return view, [(values.constant(0, INT64) if place.shape else place).handle for place in places]


def address(tensor: Tensor, coords: object, rank: int) -> tuple[ir.Value, list[ir.Value]]:
    """The view and the coordinates of a box with `rank` axes, or of one element if that is 0."""
    places = _places(tensor, coords, rank)
    if wide := [place for place in places if place.ndim > 1]:
        raise error(
            "an index tile must have one axis here",
            cause=f"it is {wide[0]!r}",
            remedy="flatten it with .reshape(-1); only loads, stores and atomics of tiles take more",
        )
    return _gathered(*_with_rank(tensor, places, rank))


class Paired(tuple[object, ...]):
    """Coordinates whose index tiles broadcast together even if all have one axis, as they do between brackets."""


class Access:
    """Where a load, a store or an atomic of a tile or a scalar reaches.

    The author sees a tile of `shape`. The op moves one of shape `box`, which has an axis for each of the view's: index
    tiles that broadcast together are flattened along the last of the axes that they gather.
    """

    def __init__(self, tensor: Tensor, coords: object, shape: Shape | None, mask: object = None) -> None:
        """With no `shape`, the index tiles give it, or else the mask."""
        self._dtype = tensor.dtype
        tiles = [place for place in static.sequence(coords) if isinstance(place, Value) and place.shape]
        if tiles and (isinstance(coords, Paired) or any(tile.ndim > 1 for tile in tiles)):
            self._indexed = promotion.broadcast_shapes(tile.shape for tile in tiles)
            self.shape = shape or self._indexed
            places = self._flattened(_places(tensor, coords, 0))
        else:
            self._indexed = ()
            unstated = gathered_shape(coords) or (mask.shape if isinstance(mask, Value) else ())
            self.shape = self.box = unstated if shape is None else shape
            places = _places(tensor, coords, len(self.box))
        tensor, places = _with_rank(tensor, places, len(self.box))
        for term in masks.terms_of(mask, self.shape):
            tensor, places = masks.masked(tensor, places, self.box, self._boxed(term))
        self.view, self.coords = _gathered(tensor, places)

    @classmethod
    def writing(cls, tensor: Tensor, coords: object, mask: object, *given: Value) -> "Access":
        """For values that are broadcast to index tiles with several axes, and are otherwise scalars or whole."""
        shape = max((value.shape for value in given), key=len)
        ranks = [place.ndim for place in static.sequence(coords) if isinstance(place, Value) and place.shape]
        is_broadcast = bool(ranks) and (isinstance(coords, Paired) or max(ranks) > 1) and len(shape) <= max(ranks)
        return cls(tensor, coords, None if is_broadcast or not shape else shape, mask)

    def _flattened(self, places: list[Value]) -> list[Value]:
        indexed, count = self._indexed, sum(bool(place.shape) for place in places)
        trailing = self.shape[len(indexed) :]
        kept = places[max(len(places) - len(trailing), 0) :]
        if self.shape[: len(indexed)] != indexed or any(place.shape for place in kept):
            raise error(
                "the indices do not match the tile",
                cause=f"they broadcast to {indexed}, and the access has shape {self.shape}",
                remedy=f"begin the shape with {indexed}; further extents are for last axes that are not gathered",
            )
        self.box = static.shape((1,) * (count - 1) + (math.prod(indexed), *trailing))
        column = self.box[:count] + (1,) * len(trailing)

        def flattened(tile: Value) -> Value:
            line = tile.broadcast_to(indexed).reshape(-1)
            return line if count == 1 else line.reshape(column).broadcast_to(self.box)

        return [flattened(place) if place.shape else place for place in places]

    def _boxed(self, term: Value) -> Value:
        """A term of the mask, with the axes of `box`."""
        if not (self._indexed and term.shape):
            return term
        leading, trailing = term.shape[: len(self._indexed)], term.shape[len(self._indexed) :]
        whole = term.broadcast_to(self._indexed + trailing) if math.prod(leading) > 1 else term
        return whole.reshape((1,) * (len(self.box) - len(trailing) - 1) + (-1, *trailing))

    @property
    def type(self) -> ir.Type:
        return types.tile_type(self.box, self._dtype)

    def operand(self, value: Value) -> ir.Value:
        whole = value.broadcast_to(self.shape) if self._indexed or not value.shape else value
        return (whole.reshape(self.box) if self._indexed else whole).handle

    def result(self, handle: ir.Value) -> Value:
        return Value.of(handle).reshape(self.shape)


def element_of(thing: object, tensor: Tensor, what: str) -> Value:
    """A literal takes the tensor's type; anything else must have it."""
    given = operand(thing, what)
    if not isinstance(given, Value):
        return values.constant(given, tensor.dtype)
    if given.dtype != tensor.dtype:
        raise error(
            f"{what} does not have the tensor's type",
            cause=f"it is {given!r}, for {tensor!r}",
            remedy=f"convert it with .to(tw.{tensor.dtype})",
        )
    return given


def gathered_shape(coords: object) -> Shape:
    """The box that index tiles span, or () if there are none."""
    return tuple(len(place) for place in static.sequence(coords) if isinstance(place, Value) and place.shape)


def written(thing: object, tensor: Tensor, coords: object) -> Value:
    value = element_of(thing, tensor, "the value")
    return value if value.shape else value.broadcast_to(gathered_shape(coords))
