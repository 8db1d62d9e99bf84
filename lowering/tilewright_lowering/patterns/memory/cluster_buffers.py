"""Addresses in the shared memory of a cluster's blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright_dialect import ops, types
from tilewright_lowering.patterns.addressing import Address, Memory, lower_buffer
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Number, bounds, clamped, narrow, value_of


@dataclass(frozen=True)
class ClusterMemory(Memory):
    """The first coordinate is a block's rank, and `part` lies at the same place in each block."""

    part: Memory

    def address(self, coords: Sequence[Number]) -> Address:
        e, own = self.e, self.part.address([0, *coords[1:]])
        # An access outside the buffer is not made, but its address is still mapped.
        rank = value_of(e, narrow(clamped(coords[0], 0, bounds(self.sizes[0])[1] - 1)), 32)
        return Address("shared::cluster", e.pure("nvvm.mapa", e.type("!llvm.ptr<7>"), own.base, rank), own.immediate)

    def is_aligned_at(self, axis: int, start: Number, width: int) -> Flag:
        return self.part.is_aligned_at(axis, start, width)


@pattern(ops.ClusterShared)
def lower_cluster_shared(op: ops.ClusterShared, ctx: Context) -> Memory:
    return ClusterMemory(ctx.e, types.shape_of(op.result.type), lower_buffer(op, ctx))
