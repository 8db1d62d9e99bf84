"""How much shared memory things take."""

import math

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, producer
from tilewright_dialect.shared_layout import CHUNK_BYTES
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.analysis.registers import assigned_layout, renaming, warps_at

MBARRIER_BYTES = 8
_RESERVE = 2048  # for padding, mbarriers and small scratch buffers that are yet to be made

Allocation = ops.Buffer | ops.Ring | ops.Mbarrier | ops.TensorPool


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def ring_of(op: ops.RingBuffer | ops.Acquire | ops.InitRing) -> ops.Ring:
    ring = producer(op.ring)
    assert isinstance(ring, ops.Ring)
    return ring


def copy_stride(buffer: ops.Buffer) -> int:
    """Bytes from one slot's or one warp's copy to the next."""
    return round_up(buffer.layout.size, buffer.layout.alignment)


def alignment_of(op: Allocation) -> int:
    return op.layout.alignment if isinstance(op, ops.Buffer) else MBARRIER_BYTES


def size_of(op: Op) -> int:
    match op:
        case ops.RingBuffer():
            return copy_stride(op) * ring_of(op).stages
        case ops.Shared():
            whole_vectors = round_up(op.layout.size, CHUNK_BYTES)  # LLVM may widen a load of three words to four
            return copy_stride(op) * warps_at(op.operation) if op.per_warp else whole_vectors
        case ops.Ring():
            return 2 * op.stages * MBARRIER_BYTES
    return MBARRIER_BYTES if isinstance(op, ops.Mbarrier | ops.TensorPool) else 0


def spare_bytes(kernel: Kernel, target: Target) -> int:
    """What an optional buffer may take, even if nothing so far shares memory."""
    return target.shared_bytes - _RESERVE - sum(size_of(op) for op in tile_ops(kernel.body))


def spare_for_stores(kernel: Kernel, target: Target) -> int:
    """As `spare_bytes`, once layouts show which exchanges are to come. Those of a role take turns at one place."""
    exchanges = sum(max(map(_exchanged_bytes, tile_ops(role.body)), default=0) for role in kernel.roles)
    return spare_bytes(kernel, target) - max(exchanges - _RESERVE // 2, 0)


def _exchanged_bytes(op: Op) -> int:
    values = (*op.operation.operands, *op.operation.results)
    if any(types.is_tile(value.type) and types.layout_of(value.type) is None for value in values):
        return 0  # a pass has just made it, and it will take the layout of its uses
    if isinstance(op, ops.Reduce | ops.Cumsum) and (warps := assigned_layout(op.source).warps_along(op.axis)) > 1:
        shape = types.shape_of(op.source.type)
        return math.prod(shape) // shape[op.axis] * warps * types.dtype_of(op.source.type).itemsize
    if isinstance(op, ops.Rearrangement) and renaming(op) is None:
        count = max(math.prod(types.shape_of(each.type)) for each in (op.source, op.result))
        return count * types.dtype_of(op.result.type).itemsize
    return 0
