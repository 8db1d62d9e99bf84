"""Looks for two roles that touch one element of global memory with no hand-over in between."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

from tilewright_lowering.sync.model.nodes import Access
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.rings import RingUse
from tilewright_lowering.sync.verify.dry_run import DryRun, Visit
from tilewright_lowering.sync.verify.samples import UndecidedError

Pair = tuple[Access, Access]


def start_alike_always(first: Access, second: Access) -> bool:
    """Whether every run of the two begins at the same element."""
    return [span and span.start for span in first.region.spans] == [span and span.start for span in second.region.spans]


def find_race(program: Program, rings: list[RingUse], suspects: list[Pair]) -> Pair | None:
    """One of `suspects`, which are pairs that compute their first element alike. Finding none proves nothing."""
    for first, second in suspects:
        one, other = (list(access.statement.enclosing())[-1].operation for access in (first, second))
        if start_alike_always(first, second) and other not in program.global_order.linked_to(one):
            return first, second
    if not suspects:
        return None
    dry_run = DryRun(program, rings, {access.statement for pair in suspects for access in pair})
    for first, second in suspects:
        is_fixed = start_alike_always(first, second)
        firsts, seconds = (_visits_by_start(dry_run, access, is_fixed) for access in (first, second))
        meetings = ((a, b) for start in firsts.keys() & seconds.keys() for a in firsts[start] for b in seconds[start])
        if not all(a.precedes(b) or b.precedes(a) for a, b in meetings):
            return first, second
    return None


def _visits_by_start(dry_run: DryRun, access: Access, is_fixed: bool) -> dict[Hashable, list[Visit]]:
    found = defaultdict[Hashable, list[Visit]](list)
    axes = () if is_fixed else access.start_terms
    for visit in (visit for visit in dry_run.visits if visit.statement is access.statement):
        with suppress(UndecidedError):
            start = tuple(sum(dry_run.sample.value(term, visit.known) for term in terms) for terms in axes)
            found[start].append(visit)
    return found
