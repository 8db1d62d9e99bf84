"""The arguments that loads, stores and atomics have in common: a tensor, coordinates and a value."""

from mlir import ir

from tilewright.language import static, values
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import describe, error
from tilewright.language.values import Value, operand
from tilewright_dialect import ops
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


def address(tensor: Tensor, coords: object, rank: int) -> tuple[ir.Value, list[ir.Value]]:
    """The view and the coordinates of a box with `rank` axes, or of one element if that is 0."""
    places = static.sequence(coords)
    if len(places) != tensor.ndim or rank > tensor.ndim:
        raise error(
            "the access does not match the tensor's rank",
            cause=f"{tensor!r} is given {len(places)} coordinates" + (f" and a tile of rank {rank}" if rank else ""),
            remedy=f"give {tensor.ndim} coordinates and at most as many extents, or take a view first, as in t[i]",
        )
    scalar_axes = [axis for axis, place in enumerate(places) if not _is_tile(place)]
    if tensor.ndim - rank > len(scalar_axes):
        raise error(
            "an index tile has no axis in the result",
            cause=f"{tensor.ndim - len(scalar_axes)} coordinates are tiles, and the access has rank {rank}",
            remedy="give the shape, or the stored tile, an extent for each of them",
        )
    if rank and (dropped := scalar_axes[: tensor.ndim - rank]):
        tensor = tensor.subview([place if axis in dropped else slice(None) for axis, place in enumerate(places)])
        places = tuple(place for axis, place in enumerate(places) if axis not in dropped)
    view, handles = tensor.handle, []
    for axis, place in enumerate(places):
        if isinstance(place, Value) and place.shape:
            view = ops.Gather.build(view, place.handle, axis=axis)
            handles.append(values.constant(0, INT64).handle)
        else:
            handles.append(values.index(place, "a coordinate").handle)
    return view, handles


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
