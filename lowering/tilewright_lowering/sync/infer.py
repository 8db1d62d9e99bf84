"""Places every barrier, fence and wait."""

import itertools

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.dependence import terminator
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import after, before, users
from tilewright_lowering.sync.products import continues_a_product
from tilewright_lowering.sync.program import Access, Body, Program, Statement, Step
from tilewright_lowering.sync.repair import Repairer
from tilewright_lowering.sync.rings import RingUse, ring_uses


@kernel_pass("tile-infer-sync")
def infer_sync(kernel: Kernel, options: Options) -> None:
    """Place the barriers, fences, commits, waits and arrivals that the ops' declared effects call for, and no more.

    Synchronisation that is already there is kept and counted.
    """
    rings = ring_uses(kernel)
    for use in rings:
        _hand_over(use)
    program = Program(kernel)
    _initialise(kernel, rings)
    unfenced: dict[ir.Value, Access] = {}
    repairers = [Repairer(program, role, unfenced) for role in program.roles]
    for repairer in repairers:
        repairer.commit_groups()
    known = -1
    while known < len(unfenced):  # what a putter leaves unfenced is its takers' to fence
        known = len(unfenced)
        for repairer in repairers:
            repairer.machine.run()
    for repairer in repairers:
        repairer.trim()
        _build_steps(repairer.role)
    for op in tile_ops(kernel.body):
        if isinstance(op, ops.Wgmma) and not continues_a_product(op):
            op.fence = True


def _hand_over(use: RingUse) -> None:
    """A wait after each put and take, and an arrival before each release."""
    for own, others, state in ((use.puts, use.takes, "free"), (use.takes, use.puts, "full")):
        lines = ", ".join(str(source_lines(op.operation.location)[0]) for _, acquires in others for op in acquires)
        for acquire in (op for _, acquires in own for op in acquires):
            present = users(acquire.result)
            if not any(isinstance(op, ops.MbarrierWait) for op in present):
                with after(acquire.operation):
                    ops.MbarrierWait.create(
                        acquire.result, reason=f"until {lines} has made a slot of {use.name} {state}"
                    )
            if not any(isinstance(op, ops.Arrive) for op in present):
                with before(next(op for op in present if isinstance(op, ops.Release)).operation):
                    ops.Arrive.create(acquire.result, reason=f"hands a slot of {use.name} to {lines}")


def _initialise(kernel: Kernel, rings: list[RingUse]) -> None:
    operations = tile_ops(kernel.body)
    done = {op.operation.operands[0] for op in operations if isinstance(op, ops.InitRing | ops.InitMbarrier)}
    mbarriers = [op for op in operations if isinstance(op, ops.Mbarrier) and op.result not in done]
    rings = [use for use in rings if use.ring.result not in done]
    if not kernel.roles or not (rings or mbarriers):
        return
    start = kernel.roles[0].operation
    for op in [use.ring for use in rings] + mbarriers:
        if op.operation.block != start.block or start.is_before_in_block(op.operation):
            op.operation.move_before(start)
    for use in rings:
        with before(start, use.ring.operation.location):
            counts = {"putters": max(use.putters, 1), "takers": max(use.takers, 1)}
            ops.InitRing.create(use.ring.result, cluster_wide=bool(use.multicasts), **counts)
    for mbarrier in mbarriers:
        with before(start, mbarrier.operation.location):
            ops.InitMbarrier.create(mbarrier.result)
    multicasts = [load for use in rings for load in use.multicasts]
    with before(start, (rings[0].ring if rings else mbarriers[0]).operation.location):
        ops.Barrier.create(scope="cluster" if multicasts else "block", reason="mbarriers are initialised, then used")
    if multicasts:
        with before(terminator(kernel.body), multicasts[0].operation.location):
            ops.Barrier.create(scope="cluster", reason="other blocks arrive on this one's mbarriers until they end")


def _build_steps(statement: Statement) -> None:
    for body in statement.bodies:
        following: ir.Operation | None = None
        for node in reversed(body):
            if isinstance(node, Statement):
                _build_steps(node)
            elif node.operation is None:
                assert following is not None
                with before(following, node.location):
                    operands = [node.operand] if node.operand else []
                    node.operation = node.kind.create(*operands, **node.attributes).operation
            following = node.operation
        _tighten_commits(body)


def _tighten_commits(body: Body) -> None:
    """Closes a group straight after its transfers, not after the arithmetic that follows them."""
    for previous, node in itertools.pairwise(body):
        if isinstance(node, Step) and node.kind is ops.Commit and node.operation and previous.operation:
            node.operation.move_after(previous.operation)
