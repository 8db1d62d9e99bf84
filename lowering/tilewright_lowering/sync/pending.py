"""What a role has started and not yet ordered, and what each barrier, fence and wait does to that.

Two accesses conflict if they overlap and one writes. The first must then, in this order, be complete, be fenced if
it is generic and the second is in the async proxy, and be followed by a barrier of the threads involved.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from mlir import ir

from tilewright_dialect.effects import Completion
from tilewright_lowering.analysis.placement import same
from tilewright_lowering.analysis.regions import Region
from tilewright_lowering.sync.program import Access

UNCOMMITTED, OLDEST, COMPLETE = -1, 63, 1000


class Reach(IntEnum):
    """The threads that are ordered after something."""

    NOBODY = -1
    THREAD = 0
    WARP = 1
    ROLE = 2


class Status(NamedTuple):
    """Each field only grows as synchronisation passes, so the worst of several paths is the least of each."""

    age: int  # groups committed after its own
    completed_for: Reach = Reach.NOBODY
    fenced_for: Reach = Reach.NOBODY


DONE_BY_THREAD = Status(COMPLETE, Reach.THREAD)


class Entry(NamedTuple):
    access: Access
    region: Region
    awaits: tuple[ir.Operation, int] | None = None  # it happened only if this loop has that many more iterations
    is_stale: bool = False  # its guard was tested in an earlier iteration, on other values


State = dict[Entry, Status]


def join(*states: State) -> State:
    joined: State = {}
    for state in states:
        for entry, status in state.items():
            known = joined.setdefault(entry, status)
            if known != status:
                joined[entry] = Status(*map(min, known, status))  # type: ignore[arg-type]
    return joined


def rekeyed(state: State, change: Callable[[Entry], Entry | None]) -> State:
    return join(*({new: status} for entry, status in state.items() if (new := change(entry))))


def updated(state: State, change: Callable[[Access, Status], Status]) -> State:
    return {entry: change(entry.access, status) for entry, status in state.items()}


def after_commit(state: State, queue: Completion) -> State:
    def change(access: Access, status: Status) -> Status:
        until = access.effect.until
        return Status(status.age + 1) if until and until.queue is queue and status.age < OLDEST else status

    return updated(state, change)


def after_wait(state: State, until: Completion, pending: int) -> State:
    covered = {until, Completion.BULK_READ} if until is Completion.BULK_GROUP else {until}

    def change(access: Access, status: Status) -> Status:
        return DONE_BY_THREAD if access.effect.until in covered and pending <= status.age < COMPLETE else status

    return updated(state, change)


def after_signal(state: State, mbarrier: ir.Value) -> State:
    """Every thread waits on an mbarrier for itself."""
    return updated(
        state, lambda access, status: Status(COMPLETE, Reach.ROLE) if same(access.signal, mbarrier) else status
    )


def after_fence(state: State, space: str) -> State:
    def change(access: Access, status: Status) -> Status:
        if access.space != space or status.age != COMPLETE:
            return status
        reach = Reach.ROLE if access.is_inherited else Reach.THREAD
        return status._replace(fenced_for=max(status.fenced_for, reach))

    return updated(state, change)


def after_barrier(state: State, reach: Reach) -> State:
    def widen(known: Reach) -> Reach:
        return known if known is Reach.NOBODY else max(known, reach)

    return updated(state, lambda _, status: Status(status.age, widen(status.completed_for), widen(status.fenced_for)))


@dataclass(frozen=True)
class Hazard:
    """What is missing between an earlier access and `later`."""

    entry: Entry
    status: Status
    later: str
    wait: bool
    fence: bool
    barrier: Reach | None
    is_certain: bool = True  # the two are known to overlap, not just feared to

    @staticmethod
    def between(
        entry: Entry, status: Status, later: Callable[[], str], reach: Reach, fenced: bool, is_certain: bool = True
    ) -> "Hazard | None":
        if (status.fenced_for if fenced else status.completed_for) >= reach:
            return None
        fence = fenced and status.fenced_for is Reach.NOBODY
        barrier = reach if reach > Reach.THREAD and not entry.access.is_inherited else None
        return Hazard(entry, status, later(), status.age != COMPLETE, fence, barrier, is_certain)

    @property
    def reason(self) -> str:
        return f"{self.entry.access}, then {self.later}"
