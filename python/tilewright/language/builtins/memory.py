"""Loads, stores and copies. Coordinates are element offsets, and whatever lies outside a tensor is left alone."""

from typing import Any

from mlir import ir

from tilewright.language import static
from tilewright.language.builtins.accesses import Access, address, as_tensor, element_of
from tilewright.language.builtins.atomics import update
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import builtin, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.ops.memory import EVICTIONS


def _eviction(evict: object) -> str:
    if not isinstance(evict, str) or evict not in EVICTIONS:
        raise error("there is no such eviction", cause=f"it is {evict!r}", remedy='pass "first", "last" or none')
    return evict


@builtin
def load(
    tensor: Any, coords: Any, shape: Any = None, *, fill: Any = 0, mask: Any = None, evict: Any = "normal"
) -> Value:
    """The tile of `shape` whose first element is at `coords`; with no shape, that one scalar.

    Elements outside the tensor, or where `mask` is false, are not read and give `fill`. An integer tile as a coordinate
    gathers along its axis. A shape with fewer axes than the tensor leaves out the first axes that are not gathered.
    `evict` hints that the L2 cache should give these bytes up "first" or "last".
    """
    source, hint = as_tensor(tensor, "the source of tw.load"), _eviction(evict)
    extents = None if shape is None else static.shape(shape)
    if source.dtype.kind == "uint" and isinstance(fill, int) and -(1 << source.dtype.bits - 1) <= fill < 0:
        fill += 1 << source.dtype.bits  # so that -1 marks "no index" in any integer type
    filler = element_of(fill, source, "the fill")
    if filler.shape:
        raise error("the fill must be a scalar", cause=f"it is {filler!r}", remedy="choose elements with tw.where")
    access = Access(source, coords, extents, mask)
    return access.result(ops.Load.build(access.view, filler.handle, access.coords, type=access.type, evict=hint))


def _store_buffer(target: Tensor, coords: object, buffer: Tensor, mask: object, accumulate: bool) -> None:
    if target.is_shared or not buffer.is_shared:
        raise error(
            "only a shared buffer can be stored whole, and only to global memory",
            cause=f"this stores {buffer!r} to {target!r}",
            remedy="store a tile read with tw.load, or fill a shared buffer with tw.copy",
        )
    if mask is not None:
        raise error(
            "a shared buffer cannot be stored under a mask",
            cause="it is copied whole",
            remedy="store to a shorter view, as in t[:count], or load the buffer and store that tile",
        )
    ops.StoreBuffer.create(buffer.handle, *address(target, coords, buffer.ndim), accumulate=accumulate)


@builtin
def store(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> None:
    """Writes a tile, a shared buffer or one scalar at `coords`.

    What falls outside the tensor, or where `mask` is false, is dropped. An integer tile as a coordinate scatters along
    its axis.
    """
    target = as_tensor(tensor, "the target of tw.store")
    if isinstance(value, Tensor):
        _store_buffer(target, coords, value, mask, accumulate=False)
    else:
        access = Access.writing(target, coords, mask, data := element_of(value, target, "the value"))
        ops.Store.create(access.operand(data), access.view, access.coords)


@builtin
def atomic_add(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Any:
    """As `store`, but adds, each element atomically. Gives the old values, except for a shared buffer."""
    if isinstance(value, Tensor):
        _store_buffer(as_tensor(tensor, "the target of tw.atomic_add"), coords, value, mask, accumulate=True)
        return None
    return update(ops.AtomicAdd, tensor, coords, mask, value)


@builtin
def atomic_max(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Value:
    """As `store`, but keeps the larger of each old and new element, atomically. Gives the old values."""
    return update(ops.AtomicMax, tensor, coords, mask, value)


@builtin
def atomic_min(tensor: Any, coords: Any, value: Any, *, mask: Any = None) -> Value:
    """As `store`, but keeps the smaller of each old and new element, atomically. Gives the old values."""
    return update(ops.AtomicMin, tensor, coords, mask, value)


@builtin
def copy(tensor: Any, coords: Any, buffer: Any, *, multicast: Any = False, evict: Any = "normal") -> None:
    """Fills a shared `buffer` from the box of `tensor` at `coords`, with zeros for what lies outside.

    `multicast` promises that every block of the cluster makes the same copy. `evict` hints that the L2 cache should
    give these bytes up "first", as suits what is read only once, or "last".
    """
    hint = _eviction(evict)
    source, target = as_tensor(tensor, "the source of tw.copy"), as_tensor(buffer, "the target of tw.copy")
    if source.is_shared or not target.is_shared:
        raise error(
            "tw.copy goes from global to shared memory",
            cause=f"this copies {source!r} to {target!r}",
            remedy="use tw.store(t, coords, buffer) for the other way, or tw.load and tw.store",
        )
    view, places = address(source, coords, target.ndim)
    ops.Copy.create(view, target.handle, places, multicast=static.flag(multicast, "multicast"), evict=hint)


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
