"""Hands slots over as soon as they have been used."""

from itertools import takewhile

from tilewright_dialect import ops
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.placement import same, slot_of, tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import statements, with_nested


@kernel_pass("tile-release-early")
def release_early(kernel: Kernel, options: Options) -> None:
    """Move each `release` up to just after the last access to its slot."""
    for release in tile_ops(kernel.body):
        if not isinstance(release, ops.Release):
            continue
        block, slot = statements(release.operation.block), release.slot
        earlier = block[: block.index(release.operation)]
        for position, statement in reversed(list(enumerate(earlier))):
            nested = list(filter(None, map(as_tile_op, with_nested(statement))))
            accesses = any(same(slot_of(use.view), slot) for op in nested for use in op.memory_uses())
            if (
                accesses
                or slot in statement.results
                or any(slot in op.operation.operands for op in nested if op.ordered)
            ):
                # Releases keep their order, so that the slots of a product's operands go before that of its result.
                others = takewhile(lambda other: other.name == ops.Release.name, earlier[position + 1 :])
                release.operation.move_after([statement, *others][-1])
                break
