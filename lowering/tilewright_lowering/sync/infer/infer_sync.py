"""Fence placement: puts in every barrier, fence and wait."""

from itertools import pairwise

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.inflight_mma import continues_an_mma
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.sync.infer.handover import hand_over
from tilewright_lowering.sync.infer.lifetime import drop_idle_mbarriers, set_up_and_give_back
from tilewright_lowering.sync.infer.repair import Repairer, commit_groups
from tilewright_lowering.sync.infer.trim import Trimmer
from tilewright_lowering.sync.model.flags import acquires, releases
from tilewright_lowering.sync.model.machine import Machines
from tilewright_lowering.sync.model.nodes import Body, Statement, Step
from tilewright_lowering.sync.model.program import Program, check_scheduled
from tilewright_lowering.sync.model.rings import ring_uses


@kernel_pass("tile-infer-sync")
def infer_sync(kernel: Kernel, options: Options) -> None:
    """Place the barriers, fences, commits, waits and arrivals that the ops' declared effects call for, and no more.

    Synchronisation that is already there is kept and counted.
    """
    check_scheduled(kernel)
    rings = ring_uses(kernel)
    for use in rings:
        hand_over(use)
    set_up_and_give_back(kernel, rings)
    program = Program(kernel, options.target)
    if program.shares_tensor_memory:
        _fence_meetings(program)
    machines = Machines(program)
    for role in program.roles:
        commit_groups(role)
    Repairer().repair(machines)
    Trimmer(program, machines).trim()
    for role in program.roles:
        _build_steps(role)
        for node in role.nested():
            if isinstance(node, Statement) and isinstance(node.op, ops.Wgmma) and not continues_an_mma(node.op):
                node.op.fence = True
            if isinstance(node, Statement) and isinstance(node.op, ops.RegisterAccess) and node.op.ordered:
                node.op.release, node.op.acquire = releases(node.op), acquires(node.op)
    drop_idle_mbarriers(kernel)


def _fence_meetings(program: Program) -> None:
    for node in (node for role in program.roles for node in role.nested()):
        if isinstance(node, Step) and node.kind is ops.Rendezvous and node.operation:
            ops.Rendezvous(node.operation).tensor = node.attributes["tensor"] = True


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
                    node.operation = node.kind.create(*operands, **node.attributes, reason=str(node.reason)).operation
            following = node.operation
        _tighten_commits(body)


def _tighten_commits(body: Body) -> None:
    """Closes a group straight after its transfers, not after the arithmetic that follows them."""
    for previous, node in pairwise(body):
        if isinstance(node, Step) and node.kind is ops.Commit and node.operation and previous.operation:
            node.operation.move_after(previous.operation)
