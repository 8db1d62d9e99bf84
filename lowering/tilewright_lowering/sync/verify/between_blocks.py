"""Checks the flags through which blocks order their accesses, and refuses waits that are sure to go wrong."""

from tilewright_dialect import ops
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import Kernel, Loop, loops_around
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.memory.views import name_of, root_of, tile_ops
from tilewright_lowering.sync.model.flags import acquires, releases
from tilewright_lowering.sync.verify.protocol import INFER

_TELLS_BLOCKS_APART = ops.BlockId | ops.ClusterId | ops.ClusterRank | ops.Atomic


def check_between_blocks(kernel: Kernel) -> None:
    flagged = [op for op in tile_ops(kernel.body) if isinstance(op, ops.RegisterAccess) and op.ordered]
    for op in flagged:
        _check_order(op)
        if isinstance(op, ops.GridBarrier):
            _check_reached_by_all(kernel, op)
        if isinstance(op, ops.Await):
            _check_can_end(op, flagged)


def _check_order(op: ops.RegisterAccess) -> None:
    flag = name_of(root_of(op.tensor))
    if releases(op) and not op.release:
        cause = f"a block that sees {op.noun} write {flag} must also see what came before it"
        raise op.error("refuted: missing a release", cause=cause, remedy=INFER)
    if acquires(op) and not op.acquire:
        cause = f"once {op.noun} has read {flag}, the block must see what its writer did before"
        raise op.error("refuted: missing an acquire", cause=cause, remedy=INFER)


def _check_reached_by_all(kernel: Kernel, barrier: ops.GridBarrier) -> None:
    """What is loaded from one place is taken to be the same for all, as where a solver tests its residual."""
    summary = "some blocks may not reach this grid barrier"
    if any(loop.name == Loop.OP_NAME and Loop(loop).independent for loop in loops_around(barrier.operation)):
        raise barrier.error(
            summary,
            cause="it is in a tw.tiles loop, of which blocks run different numbers of iterations",
            remedy="end the loop before the barrier, and begin another after it",
        )
    control = backward_slice([barrier.operation.parent], kernel.operation).operations
    if source := next((op for op in map(as_tile_op, control) if isinstance(op, _TELLS_BLOCKS_APART)), None):
        raise barrier.error(
            summary,
            cause=f"whether or how often it runs depends on a value that differs between blocks, from "
            f"{line_of(source.operation.location)}",
            remedy="take it out of that branch or loop, and let no block return before it",
        )


def _check_can_end(wait: ops.Await, flagged: list[ops.RegisterAccess]) -> None:
    root = root_of(wait.tensor)
    for op in flagged:
        if isinstance(op, ops.CountArrival) and root_of(op.tensor) == root:
            raise wait.error(
                f"this may wait for ever on {name_of(root)}",
                cause=f"the arrival at {line_of(op.operation.location)} has a count, so the last one clears it",
                remedy="leave the count out of tw.arrive, or keep the two kinds of counter in different tensors",
            )
