"""Hands slots over as soon as they have been used."""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import as_tile_op, producer
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.global_order import GlobalOrder
from tilewright_lowering.analysis.placement import same, slot_of, tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import statements, with_nested


@kernel_pass("tile-release-early")
def release_early(kernel: Kernel, options: Options) -> None:
    """Move each `release` up to just after the last access to its slot, or to global memory that it orders."""
    order = GlobalOrder(kernel)
    releases = [op for op in tile_ops(kernel.body) if isinstance(op, ops.Release)]
    # The last to move comes first. So a product frees its operands before it fills its result, whose takers then
    # keep the block alive until both arrivals have landed.
    for release in sorted(releases, key=lambda op: isinstance(producer(op.slot), ops.Take)):
        block = statements(release.operation.block)
        earlier = reversed(block[: block.index(release.operation)])
        release.operation.move_after(
            next(each for each in earlier if _needs(each, release.slot) or order.holds_back_releases(each))
        )


def _needs(statement: ir.Operation, slot: ir.Value) -> bool:
    nested = list(filter(None, map(as_tile_op, with_nested(statement))))
    return (
        slot in statement.results
        or any(same(slot_of(use.view), slot) for op in nested for use in op.memory_uses())
        or any(slot in op.operation.operands for op in nested if op.ordered)
    )
