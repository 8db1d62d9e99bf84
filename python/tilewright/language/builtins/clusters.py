"""Buffers and reductions that span the blocks of a cluster."""

import functools
import math
from typing import Any

from mlir import ir

from tilewright.language import values
from tilewright.language.builtins import grid, memory
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import builtin, current, describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BOOL, FLOAT32, INT64

_LARGEST_SENT = 1024  # bytes. Sending to all spares the barrier that keeps a block alive while others fetch from it


@builtin
def cluster_size() -> int:
    """The number of blocks in a cluster, as a constant; 1 without clusters."""
    return current().kernel.cluster_size


def _buffer(part: ir.Type, label: str = "") -> Tensor:
    blocks, shape = cluster_size(), types.shape_of(part)
    if len(shape) >= types.MAX_RANK:
        raise error(
            "this has too many axes to span a cluster",
            cause=f"the shape is {shape}, and the blocks take one more of the {types.MAX_RANK}",
            remedy="reshape it to fewer",
        )
    type_ = types.shared_type((blocks, *shape), types.dtype_of(part))
    return Tensor((ops.ClusterShared if blocks > 1 else ops.Shared).build(type=type_, label=label))


@builtin
def cluster_shared(shape: Any, dtype: Any) -> Tensor:
    """A buffer of shape `(cluster_size(), *shape)`, whose part `r` lies in the shared memory of block `r`."""
    return _buffer(memory.buffer_type(shape, dtype))


def _own(x: object, user: str) -> Value:
    if not isinstance(x, Value):
        raise error(
            f"tw.{user} takes a scalar or a tile",
            cause=f"it is given {describe(x)}",
            remedy="pass what this block has computed or loaded",
        )
    return x


def _exchanged(own: Value) -> Tensor:
    """A view with every block's `own` along its first axis."""
    blocks, rank, start = cluster_size(), grid.cluster_rank(), (0,) * own.ndim
    is_small = math.prod(own.shape) * own.dtype.itemsize <= _LARGEST_SENT and own.ndim + 2 <= types.MAX_RANK
    buffer = _buffer(types.shared_type((blocks,) * is_small + own.shape, own.dtype), "exchange")
    if not is_small:
        memory.store(buffer, (rank, *start), own)
        return buffer
    memory.store(buffer[:, rank], (0, *start), own.broadcast_to((blocks, *own.shape)))
    return buffer[rank]


@builtin
def cluster_gather(*xs: Any) -> Any:
    """Every block's scalar or tile, stacked by rank along a new first axis. Several give a tuple, for one barrier."""
    owns = [_own(x, "cluster_gather") for x in xs or [None]]
    if cluster_size() == 1:
        gathered = [own.broadcast_to((1, *own.shape)) for own in owns]
    else:
        views = [_exchanged(own) for own in owns]
        shapes = [(cluster_size(), *own.shape) for own in owns]
        gathered = [memory.load(view, (0,) * view.ndim, shape) for view, shape in zip(views, shapes, strict=True)]
    return tuple(gathered) if len(gathered) > 1 else gathered[0]


def _combined(op: type[ops.Binary], own: Value) -> Value:
    """In the order of the ranks, so that every block gets the same bits."""
    if cluster_size() == 1:
        return own
    view, start = _exchanged(own), (0,) * own.ndim
    parts = [memory.load(view, (rank, *start), own.shape or None) for rank in range(cluster_size())]
    return functools.reduce(functools.partial(values.binary, op), parts)


@builtin
def cluster_sum(x: Any) -> Value:
    """The sum of every block's `x`, element by element. 16-bit floats are added in float32; bools give int64."""
    own = _own(x, "cluster_sum")
    if own.dtype.is_float and own.dtype.bits == 16:
        return _combined(ops.Add, own.to(FLOAT32)).to(own.dtype)
    return _combined(ops.Add, own.to(INT64) if own.dtype == BOOL else own)


@builtin
def cluster_max(x: Any) -> Value:
    """The largest of every block's `x`, element by element; NaN if any is."""
    return _combined(ops.Maximum, _own(x, "cluster_max"))


@builtin
def cluster_min(x: Any) -> Value:
    """The smallest of every block's `x`, element by element; NaN if any is."""
    return _combined(ops.Minimum, _own(x, "cluster_min"))
