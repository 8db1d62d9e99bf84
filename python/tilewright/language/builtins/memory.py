"""Loads, stores and copies. Coordinates are element offsets, and whatever lies outside a tensor is left alone."""

from typing import Any

from mlir import ir

from tilewright.language import static
from tilewright.language.builtins.accesses import address, as_tensor, element_of, gathered_shape, written
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import builtin, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.ops.memory import EVICTIONS


@builtin
def load(tensor: Any, coords: Any, shape: Any = None, *, fill: Any = 0) -> Value:
    """The tile of `shape` whose first element is at `coords`; with no shape, that one scalar.

    Elements outside the tensor are `fill`. A one-dimensional integer tile as a coordinate gathers along its axis.
    A shape with fewer axes than the tensor leaves out the first axes that are not gathered.
    """
    source = as_tensor(tensor, "the source of tw.load")
    extents = gathered_shape(coords) if shape is None else static.shape(shape)
    if source.dtype.kind == "uint" and isinstance(fill, int) and -(1 << source.dtype.bits - 1) <= fill < 0:
        fill += 1 << source.dtype.bits  # so that -1 marks "no index" in any integer type
    filler = element_of(fill, source, "the fill")
    if filler.shape:
        raise error("the fill must be a scalar", cause=f"it is {filler!r}", remedy="choose elements with tw.where")
    view, places = address(source, coords, len(extents))
    return Value.of(ops.Load.build(view, filler.handle, places, type=types.tile_type(extents, source.dtype)))


def _store_buffer(target: Tensor, coords: object, buffer: Tensor, accumulate: bool) -> None:
    if target.is_shared or not buffer.is_shared:
        raise error(
            "only a shared buffer can be stored whole, and only to global memory",
            cause=f"this stores {buffer!r} to {target!r}",
            remedy="store a tile read with tw.load, or fill a shared buffer with tw.copy",
        )
    ops.StoreBuffer.create(buffer.handle, *address(target, coords, buffer.ndim), accumulate=accumulate)


@builtin
def store(tensor: Any, coords: Any, value: Any) -> None:
    """Writes a tile, a shared buffer or one scalar at `coords`, dropping what falls outside the tensor.

    A one-dimensional integer tile as a coordinate scatters along its axis.
    """
    target = as_tensor(tensor, "the target of tw.store")
    if isinstance(value, Tensor):
        _store_buffer(target, coords, value, accumulate=False)
    else:
        data = written(value, target, coords)
        ops.Store.create(data.handle, *address(target, coords, data.ndim))


@builtin
def atomic_add(tensor: Any, coords: Any, value: Any) -> Any:
    """As `store`, but adds, each element atomically. Gives the old values, except for a shared buffer."""
    target = as_tensor(tensor, "the target of tw.atomic_add")
    if isinstance(value, Tensor):
        _store_buffer(target, coords, value, accumulate=True)
        return None
    data = written(value, target, coords)
    return Value.of(ops.AtomicAdd.build(data.handle, *address(target, coords, data.ndim)))


def _keep_extreme(op: type[ops.AtomicExtreme], tensor: object, coords: object, value: object) -> Value:
    target = as_tensor(tensor, f"the target of tw.{op.name.removeprefix('tile.')}")
    data = written(value, target, coords)
    return Value.of(op.build(data.handle, *address(target, coords, data.ndim)))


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
    source, target = as_tensor(tensor, "the source of tw.copy"), as_tensor(buffer, "the target of tw.copy")
    if source.is_shared or not target.is_shared:
        raise error(
            "tw.copy goes from global to shared memory",
            cause=f"this copies {source!r} to {target!r}",
            remedy="use tw.store(t, coords, buffer) for the other way, or tw.load and tw.store",
        )
    view, places = address(source, coords, target.ndim)
    ops.Copy.create(view, target.handle, places, multicast=static.flag(multicast, "multicast"), evict=evict)


@builtin
def clear(view: Any) -> None:
    """Sets every element of a tensor, a shared buffer or a view to zero."""
    ops.Clear.create(as_tensor(view, "the target of tw.clear").handle)


def buffer_type(shape: object, dtype: object) -> ir.Type:
    if not (extents := static.shape(shape)):
        raise error("a shared buffer needs an axis", cause="its shape is ()", remedy="use (1,) for one element")
    return types.shared_type(extents, static.dtype(dtype))


@builtin
def shared(shape: Any, dtype: Any) -> Tensor:
    """A buffer in the block's shared memory, with undefined contents."""
    return Tensor(ops.Shared.build(type=buffer_type(shape, dtype)))
