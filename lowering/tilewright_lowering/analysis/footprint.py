"""How much shared memory things take."""

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, producer
from tilewright_dialect.shared_layout import CHUNK_BYTES
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.analysis.registers import warps_at

MBARRIER_BYTES = 8
RESERVED_BYTES = 2048  # for padding, mbarriers and small scratch buffers that are yet to be made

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
    return target.shared_bytes - RESERVED_BYTES - sum(size_of(op) for op in tile_ops(kernel.body))
