"""Which threads make a transfer between global and shared memory."""

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import coalesced
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_lowering.analysis.memory.views import ViewInfo, warps_at


def transfer_layout(op: ops.Transfer) -> Layout:
    """How threads share the rows of a gather or scatter along one axis, or else the elements of a transfer."""
    shape, warps, tensor = op.access_shape(), warps_at(op.operation), ViewInfo.of(op.tensor)
    if isinstance(op, ops.AsyncCopy) or len(tensor.gathers) > 1:
        inner = len(shape) - 1 if tensor.inner is None else tensor.inner
        vector = op.vector if isinstance(op, ops.AsyncCopy) else None
        return coalesced(shape, inner, types.dtype_of(op.tensor.type).itemsize, warps, vector)
    axis = min(tensor.gathers)
    return coalesced((shape[axis],), 0, 4, warps, 1).with_axes([0 if a == axis else None for a in range(len(shape))])
