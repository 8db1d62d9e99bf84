"""Which accesses may reach the shared memory of another block."""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of, tile_ops


def cluster_buffers(kernel: Kernel) -> list[ops.ClusterShared]:
    """A kernel with any keeps to one role, since every thread must take part in a cluster's barrier."""
    return [op for op in tile_ops(kernel.body) if isinstance(op, ops.ClusterShared)]


def spans_cluster(view: ir.Value) -> bool:
    return isinstance(defining_op(root_of(view)), ops.ClusterShared)


def may_be_remote(op: ops.RegisterAccess) -> bool:
    """For an access to a cluster's buffer. It is not, if `tile.cluster_rank` picks the part."""
    place = ViewInfo.of(op.tensor)
    if place.is_regrouped:
        return True
    if place.subview and 0 not in place.axes:
        part = place.subview.origin[0]
    elif not place.subview and 0 not in place.gathers and op.access_shape()[0] == 1:
        part = op.coords[0]
    else:
        return True
    return not isinstance(defining_op(part), ops.ClusterRank)
