"""A mask as a change of coordinates: what it leaves out is moved outside the view, where no access reaches.

Each term of a conjunction takes the cheapest form that it allows. `start + tw.arange(N) < end` shortens the view, any
other term along one axis gathers on that axis, and only the rest give each element an index of its own.
"""

from collections.abc import Iterator, Sequence

from mlir import ir

from tilewright.language import values
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.builtins.tiles import arange
from tilewright.language.trace import describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import BOOL, INT64
from tilewright_dialect.layouts.register_layout import Shape

_OUTSIDE = -1


def terms_of(mask: object, shape: Shape) -> list[Value]:
    """Scalars, and tiles of the rank of `shape`, that are all true just where `mask` is."""
    if mask is None or mask is True:
        return []
    given = values.as_value(mask, "the mask")
    if given.dtype != BOOL:
        raise error("a mask must be bool", cause=f"it is {describe(mask)}", remedy="compare it, as in mask != 0")
    if given.ndim > len(shape) or any(n not in (1, m) for n, m in zip(given.shape[::-1], shape[::-1], strict=False)):
        raise error(
            "the mask does not match the access",
            cause=f"it is {given!r}, and the access has shape {shape}",
            remedy="give it a shape that broadcasts to that, as mask[:, None] does for rows",
        )
    return [
        term.reshape((1,) * (len(shape) - term.ndim) + term.shape) if term.shape else term for term in _split(given)
    ]


def _split(mask: Value) -> Iterator[Value]:
    match op := defining_op(mask.handle):
        case ops.And() | ops.Broadcast() | ops.Splat():
            for part in op.operation.operands:
                yield from _split(Value.of(part))
        case _:
            yield mask


def masked(tensor: Tensor, places: Sequence[Value], shape: Shape, term: Value) -> tuple[Tensor, list[Value]]:
    """The view and the coordinates for an access of `shape` that leaves alone the elements where `term` is false."""
    moved = list(places)
    varying = [axis for axis, extent in enumerate(term.shape) if extent > 1]
    axis = varying[0] if varying else 0
    place, term = places[axis], term if varying else term.reshape(())
    if not shape:
        moved[axis] = values.select(term, place, _OUTSIDE)
        return tensor, moved
    if not place.shape and len(varying) <= 1 and (count := _leading(term, shape[axis])) is not None:
        return tensor.subview([slice(None)] * axis + [slice(None, place + count)]), moved
    indices = Value.of(place.handle).to(INT64) if place.shape else place + arange(shape[axis])
    if indices.ndim == 1 and len(varying) > 1:
        indices = indices.reshape([-1 if each == axis else 1 for each in range(len(shape))]).broadcast_to(shape)
    elif indices.ndim == 1 and varying:
        term = term.reshape(-1)
    moved[axis] = values.select(term, indices, _OUTSIDE)
    return tensor, moved


def _leading(term: Value, extent: int) -> Value | None:
    """How many elements are true, if those are sure to come first."""
    if not term.shape:
        return values.select(term, extent, 0)
    test = defining_op(_unreshaped(term.handle))
    if not isinstance(test, ops.Compare) or test.predicate not in ("lt", "le"):
        return None
    end = defining_op(test.rhs)
    if not isinstance(end, ops.Splat) or types.dtype_of(test.rhs.type) != INT64 or (first := _first(test.lhs)) is None:
        return None
    origin = first - 1 if test.predicate == "le" else first
    stop = values.binary(ops.Maximum, Value.of(end.operation.operands[0]), origin)
    return values.binary(ops.Minimum, stop, origin + extent) - origin


def _unreshaped(tile: ir.Value) -> ir.Value:
    while isinstance(op := defining_op(tile), ops.Reshape):
        tile = op.source
    return tile


def _first(tile: ir.Value) -> Value | None:
    """The first of the tile's elements, if it counts up by one from there."""
    op = defining_op(_unreshaped(tile))
    if isinstance(op, ops.Arange):
        return values.constant(0, INT64)
    if isinstance(op, ops.Add):
        for line, offset in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
            if isinstance(splat := defining_op(offset), ops.Splat) and (first := _first(line)) is not None:
                return first + Value.of(splat.operation.operands[0])
    return None
