"""Looks for roles that wait for each other."""

from tilewright_dialect import ops
from tilewright_dialect.locations import error_at, source_lines
from tilewright_lowering.analysis.resources.footprint import ring_of
from tilewright_lowering.sync.model.nodes import Step
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.rings import RingUse, ring_name
from tilewright_lowering.sync.verify.dry_run import DryRun, RoleTrace, source_of


def check_for_deadlock(program: Program, rings: list[RingUse]) -> None:
    """Raises if roles wait in a circle for one made-up launch. Finding nothing proves nothing."""
    if not rings:
        return
    dry_run = DryRun(program, rings)
    if waits := [move for trace in _cycle(dry_run) if isinstance(move := trace.next_move, Step)]:
        who = "this role would wait forever for itself" if len(waits) == 1 else "these roles would wait for each other"
        raise error_at(
            waits[0].location,
            who,
            cause=f"{dry_run.sample}{', while '.join(map(_describe, waits))}",
            remedy="put a slot before anything waits to take it, or give the ring more stages",
        )


def _cycle(dry_run: DryRun) -> list[RoleTrace]:
    waits = {trace: dry_run.awaited_by(trace) for trace in dry_run.traces.values()}
    while free := [trace for trace, others in waits.items() if not any(other in waits for other in others)]:
        waits = {trace: others for trace, others in waits.items() if trace not in free}
    path = list(waits)[:1]
    while path and (following := next(other for other in waits[path[-1]] if other in waits)) not in path:
        path.append(following)
    return path and path[path.index(following) :]


def _describe(move: Step) -> str:
    line = source_lines(move.location)[0].line
    if not isinstance(acquire := source_of(move), ops.Acquire):
        return f"line {line} waits for all roles to meet"
    name = ring_name(ring := ring_of(acquire))
    state = (
        f"a free slot of {name}, which has {ring.stages}" if isinstance(acquire, ops.Put) else f"a full slot of {name}"
    )
    return f"line {line} waits for {state}"
