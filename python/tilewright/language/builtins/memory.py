"""Loads, stores and copies. Coordinates are element offsets, and whatever lies outside a tensor is left alone."""

from typing import Any

from mlir import ir

from tilewright.language import static, values
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value, operand
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.ops.memory import EVICTIONS


def _tensor(thing: object, what: str) -> Tensor:
    if not isinstance(thing, Tensor):
        raise error(
            f"{what} must be a tensor",
            cause=f"it is {describe(thing)}",
            remedy="pass an array argument of the kernel, a shared buffer, or a view of either",
        )
    return thing


def _is_tile(thing: object) -> bool:
    return isinstance(thing, Value) and bool(thing.shape)


def _address(tensor: Tensor, coords: object, rank: int) -> tuple[ir.Value, list[ir.Value]]:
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


def _element(thing: object, tensor: Tensor, what: str) -> Value:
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


def _gathered_shape(coords: object) -> Shape:
    """The box that index tiles span, or () if there are none."""
    return tuple(len(place) for place in static.sequence(coords) if isinstance(place, Value) and place.shape)


def _written(thing: object, tensor: Tensor, coords: object) -> Value:
    value = _element(thing, tensor, "the value")
    return value if value.shape else value.broadcast_to(_gathered_shape(coords))


@builtin
def load(tensor: Any, coords: Any, shape: Any = None, *, fill: Any = 0) -> Value:
    """The tile of `shape` whose first element is at `coords`; with no shape, that one scalar.

    Elements outside the tensor are `fill`. A one-dimensional integer tile as a coordinate gathers along its axis.
    A shape with fewer axes than the tensor leaves out the first axes that are not gathered.
    """
    source = _tensor(tensor, "the source of tw.load")
    extents = _gathered_shape(coords) if shape is None else static.shape(shape)
    if source.dtype.kind == "uint" and isinstance(fill, int) and -(1 << source.dtype.bits - 1) <= fill < 0:
        fill += 1 << source.dtype.bits  # so that -1 marks "no index" in any integer type
    filler = _element(fill, source, "the fill")
    if filler.shape:
        raise error("the fill must be a scalar", cause=f"it is {filler!r}", remedy="choose elements with tw.where")
    view, places = _address(source, coords, len(extents))
    return Value.of(ops.Load.build(view, filler.handle, places, type=types.tile_type(extents, source.dtype)))


def _store_buffer(target: Tensor, coords: object, buffer: Tensor, accumulate: bool) -> None:
    if target.is_shared or not buffer.is_shared:
        raise error(
            "only a shared buffer can be stored whole, and only to global memory",
            cause=f"this stores {buffer!r} to {target!r}",
            remedy="store a tile read with tw.load, or fill a shared buffer with tw.copy",
        )
    ops.StoreBuffer.create(buffer.handle, *_address(target, coords, buffer.ndim), accumulate=accumulate)


@builtin
def store(tensor: Any, coords: Any, value: Any) -> None:
    """Writes a tile, a shared buffer or one scalar at `coords`, dropping what falls outside the tensor.

    A one-dimensional integer tile as a coordinate scatters along its axis.
    """
    target = _tensor(tensor, "the target of tw.store")
    if isinstance(value, Tensor):
        _store_buffer(target, coords, value, accumulate=False)
    else:
        data = _written(value, target, coords)
        ops.Store.create(data.handle, *_address(target, coords, data.ndim))


@builtin
def atomic_add(tensor: Any, coords: Any, value: Any) -> Any:
    """As `store`, but adds, each element atomically. Gives the old values, except for a shared buffer."""
    target = _tensor(tensor, "the target of tw.atomic_add")
    if isinstance(value, Tensor):
        _store_buffer(target, coords, value, accumulate=True)
        return None
    data = _written(value, target, coords)
    return Value.of(ops.AtomicAdd.build(data.handle, *_address(target, coords, data.ndim)))


def _keep_extreme(op: type[ops.AtomicExtreme], tensor: object, coords: object, value: object) -> Value:
    target = _tensor(tensor, f"the target of tw.{op.name.removeprefix('tile.')}")
    data = _written(value, target, coords)
    return Value.of(op.build(data.handle, *_address(target, coords, data.ndim)))


@builtin
def atomic_max(tensor: Any, coords: Any, value: Any) -> Value:
    """As `store`, but keeps the larger of each old and new element, atomically. Gives the old values."""
    return _keep_extreme(ops.AtomicMax, tensor, coords, value)


@builtin
def atomic_min(tensor: Any, coords: Any, value: Any) -> Value:
    """As `store`, but keeps the smaller of each old and new element, atomically. Gives the old values."""
    return _keep_extreme(ops.AtomicMin, tensor, coords, value)


@builtin
def copy(tensor: Any, coords: Any, buffer: Any, *, multicast: Any = False, evict: Any = "normal") -> None:
    """Fills a shared `buffer` from the box of `tensor` at `coords`, with zeros for what lies outside.

    `multicast` promises that every block of the cluster makes the same copy. `evict` hints that the L2 cache should
    give these bytes up "first", as suits what is read only once, or "last".
    """
    if not isinstance(evict, str) or evict not in EVICTIONS:
        raise error("there is no such eviction", cause=f"it is {evict!r}", remedy='pass "first", "last" or none')
    source, target = _tensor(tensor, "the source of tw.copy"), _tensor(buffer, "the target of tw.copy")
    if source.is_shared or not target.is_shared:
        raise error(
            "tw.copy goes from global to shared memory",
            cause=f"this copies {source!r} to {target!r}",
            remedy="use tw.store(t, coords, buffer) for the other way, or tw.load and tw.store",
        )
    view, places = _address(source, coords, target.ndim)
    ops.Copy.create(view, target.handle, places, multicast=static.flag(multicast, "multicast"), evict=evict)


@builtin
def clear(view: Any) -> None:
    """Sets every element of a tensor, a shared buffer or a view to zero."""
    ops.Clear.create(_tensor(view, "the target of tw.clear").handle)


def buffer_type(shape: object, dtype: object) -> ir.Type:
    if not (extents := static.shape(shape)):
        raise error("a shared buffer needs an axis", cause="its shape is ()", remedy="use (1,) for one element")
    return types.shared_type(extents, static.dtype(dtype))


@builtin
def shared(shape: Any, dtype: Any) -> Tensor:
    """A buffer in the block's shared memory, with undefined contents."""
    return Tensor(ops.Shared.build(type=buffer_type(shape, dtype)))
