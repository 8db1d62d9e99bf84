"""Proves that the synchronisation in the IR, whoever placed it, leaves no hazard."""

from tilewright_dialect.effects import Completion
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Kernel
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.sync.model.machine import Machines
from tilewright_lowering.sync.model.nodes import Body, Phase
from tilewright_lowering.sync.model.pending import COUNTED_QUEUES, UNCOMMITTED, Reach
from tilewright_lowering.sync.model.program import Program, check_scheduled
from tilewright_lowering.sync.model.rings import ring_uses
from tilewright_lowering.sync.model.rules import Hazard
from tilewright_lowering.sync.verify.between_blocks import check_between_blocks
from tilewright_lowering.sync.verify.between_roles import check_between_roles
from tilewright_lowering.sync.verify.clusters import check_cluster_buffers
from tilewright_lowering.sync.verify.deadlocks import check_for_deadlock
from tilewright_lowering.sync.verify.protocol import INFER, check_protocol
from tilewright_lowering.sync.verify.ring_counts import check_counts


@kernel_pass("tile-verify-sync")
def verify_sync(kernel: Kernel, options: Options) -> None:
    """Prove, for every path and trip count, that all conflicting accesses are ordered and all rings are well used.

    A hazard is reported as refuted where the accesses surely overlap and as undecided where they only may; both
    are errors. Counts of puts and takes that cannot be compared are accepted.
    """
    check_scheduled(kernel)
    program, rings = Program(kernel, options.target), ring_uses(kernel)
    for use in rings:
        check_counts(use, program.names)
    check_cluster_buffers(kernel, program)
    check_protocol(kernel, rings)
    check_between_roles(program, rings)
    check_between_blocks(kernel)
    Machines(program).run(_report)
    check_for_deadlock(program, rings)


def _missing(hazard: Hazard) -> list[str]:
    access, age, missing = hazard.access, hazard.status.age, []
    if access.phase is Phase.OWED:
        return ["an arrival for the kept slot"]
    if hazard.wait and access.effect.until is Completion.MBARRIER:
        return ["a wait on its mbarrier"]
    if hazard.wait and access.effect.until:
        count = f" with at most {max(age, 0)} pending" if access.effect.until.queue in COUNTED_QUEUES else ""
        wait = f"a {access.effect.until.value} wait{count}"
        missing += ["a commit", wait] if age == UNCOMMITTED else [wait]
    if hazard.fence:
        missing.append(f"a proxy fence on {access.space} memory")
    if hazard.barrier:
        missing.append(f"a {hazard.barrier.name.lower()} barrier{' marked tensor' * (access.space == 'tensor')}")
    return missing


def _is_fenced_late(hazard: Hazard) -> bool:
    return hazard.status.completed_for >= hazard.need.reach and hazard.status.fenced_for is not Reach.NOBODY


def _report(hazards: list[Hazard], body: Body, index: int) -> None:
    hazard = max(hazards, key=lambda hazard: (not _is_fenced_late(hazard), hazard.need.is_certain))
    location, cause = hazard.node.location, f"it is needed {hazard.reason}"
    if _is_fenced_late(hazard):
        remedy = "fence, then add a barrier; the other order works in practice, but the PTX ISA does not promise it"
        raise error_at(location, "undecided: no barrier follows the proxy fence", cause=cause, remedy=remedy)
    verdict = "refuted" if hazard.need.is_certain else "undecided"
    raise error_at(location, f"{verdict}: missing {', then '.join(_missing(hazard))}", cause=cause, remedy=INFER)
