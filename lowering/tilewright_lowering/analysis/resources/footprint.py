"""What each allocation asks of the budget in `tilewright_dialect.resources`."""

from tilewright_dialect import ops, resources
from tilewright_dialect.definition import defining_op
from tilewright_lowering.analysis.memory.views import warps_at

Allocation = ops.Buffer | ops.Ring | ops.Mbarrier | ops.TensorPool


def ring_of(op: ops.RingBuffer | ops.Acquire | ops.InitRing) -> ops.Ring:
    ring = defining_op(op.ring)
    assert isinstance(ring, ops.Ring)
    return ring


def copy_stride(buffer: ops.Buffer) -> int:
    """Bytes from one slot's or one warp's copy to the next."""
    return resources.stride_of(buffer.layout)


def request_of(op: Allocation) -> resources.Request:
    match op:
        case ops.RingBuffer():
            return resources.copies(op.layout, ring_of(op).stages)
        case ops.Shared() if op.per_warp:
            return resources.copies(op.layout, warps_at(op.operation))
        case ops.Buffer():
            return resources.buffer(op.layout)
        case ops.Ring():
            return resources.mbarriers(op.mbarriers)
    return resources.mbarriers(1)  # as large as the address of tensor memory


def size_of(op: Allocation) -> int:
    return request_of(op).size
