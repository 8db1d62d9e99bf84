"""Whether all blocks of a cluster, or all warps of a role, are sure to do the same."""

from collections.abc import Iterable

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.memory.views import root_of, written_roots


def differs_between_blocks(kernel: Kernel, operations: Iterable[ir.Operation]) -> Op | None:
    """An op that may make `operations` run differently, or with other operands, in another block of the cluster."""
    roots, written = list(operations), written_roots(kernel.body)

    def numbers_the_cluster(operation: ir.Operation) -> bool:
        if not isinstance(op := as_tile_op(operation), ops.FloorDiv):
            return False
        block, size = defining_op(op.lhs), defining_op(op.rhs)
        is_ratio = isinstance(block, ops.BlockId) and isinstance(size, ops.Constant)
        return is_ratio and size.number % kernel.cluster[block.axis] == 0  # type: ignore[union-attr]

    for operation in backward_slice(roots, kernel.operation, numbers_the_cluster).operations:
        op = as_tile_op(operation)
        if isinstance(op, ops.ClusterRank) or (isinstance(op, ops.BlockId) and kernel.cluster[op.axis] > 1):
            return op
        if op and operation not in roots and any(root_of(use.view) in written for use in op.memory_uses()):
            return op
    return None


def differs_between_warps(kernel: Kernel, operation: ir.Operation) -> bool:
    return any(needed.name == ops.WarpId.name for needed in backward_slice([operation], kernel.operation).operations)
