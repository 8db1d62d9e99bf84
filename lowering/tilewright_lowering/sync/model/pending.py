"""What a role has started and not yet ordered, and what each barrier, fence and wait does to that.

Two accesses conflict if they overlap and one writes. The first must then, in this order, be complete, be fenced if
it is generic and the second is in the async proxy, and be followed by a barrier of the threads involved.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from tilewright_dialect.effects import Completion
from tilewright_lowering.analysis.memory.regions import Region
from tilewright_lowering.sync.model.nodes import Access, Statement

UNCOMMITTED, OLDEST, COMPLETE = -1, 63, 1000
# A `tile.commit` closes the groups of the first two, and each MMA is a group of its own. Other work is not counted.
COMMITTED_QUEUES = (Completion.COPY_GROUP, Completion.BULK_GROUP)
COUNTED_QUEUES = (*COMMITTED_QUEUES, Completion.MMA_GROUP)


class Reach(IntEnum):
    """The threads that are ordered after something."""

    NOBODY = -1
    THREAD = 0
    WARP = 1
    ROLE = 2
    CLUSTER = 3  # the one role of each block


class Status(NamedTuple):
    """Each field only grows as synchronisation passes, so the worst of several paths is the least of each."""

    age: int  # groups committed after its own
    completed_for: Reach = Reach.NOBODY
    fenced_for: Reach = Reach.NOBODY

    def committed(self) -> "Status":
        return Status(self.age + 1) if self.age < OLDEST else self

    @staticmethod
    def started(until: Completion | None) -> "Status":
        return DONE_BY_THREAD if until is None else STARTED if until.queue in COUNTED_QUEUES else Status(0)

    def awaited(self, pending: int, reach: Reach) -> "Status":
        return Status(COMPLETE, reach) if pending <= self.age < COMPLETE else self

    def fenced(self, reach: Reach) -> "Status":
        return self._replace(fenced_for=max(self.fenced_for, reach)) if self.age == COMPLETE else self

    def widened(self, reach: Reach) -> "Status":
        return Status(self.age, *(known if known is Reach.NOBODY else max(known, reach) for known in self[1:]))


STARTED, DONE_BY_THREAD, DONE_BY_ALL = Status(UNCOMMITTED), Status(COMPLETE, Reach.THREAD), Status(COMPLETE, Reach.ROLE)


def covers(wait: Completion, until: Completion | None) -> bool:
    return until is wait or (until is not None and until.queue is wait)


@dataclass(frozen=True, eq=False)
class Entry:
    """An access, as seen from a later place. `States.entry` makes each only once."""

    access: Access
    region: Region
    awaits: tuple[Statement, int] | None  # it happened only if this loop has that many more iterations
    is_stale: bool  # its guard was tested in an earlier iteration, on other values


Item = tuple[Entry, Status]


@dataclass(frozen=True, eq=False)
class State:
    """`States.of` makes each only once, so that what a step does to a state is worked out only once."""

    items: tuple[Item, ...]


class States:
    def __init__(self) -> None:
        self._entries: dict[Hashable, Entry] = {}
        self._states: dict[frozenset[Item], State] = {}
        self._joins: dict[tuple[State, State], State] = {}
        self._mapped: dict[tuple[Hashable, State], State] = {}
        self._changed: dict[tuple[Hashable, Entry], Entry | None] = {}

    def entry(
        self, access: Access, region: Region, awaits: tuple[Statement, int] | None = None, is_stale: bool = False
    ) -> Entry:
        return self._entries.setdefault((access, region, awaits, is_stale), Entry(access, region, awaits, is_stale))

    def of(self, items: Iterable[Item]) -> State:
        worst: dict[Entry, Status] = {}
        for entry, status in items:
            if (known := worst.setdefault(entry, status)) is not status and known != status:
                worst[entry] = Status(*map(min, known, status))  # type: ignore[arg-type]
        distinct = tuple(worst.items())
        return self._states.setdefault(frozenset(distinct), State(distinct))

    def join(self, first: State, second: State) -> State:
        if (first, second) not in self._joins:
            self._joins[first, second] = self.of(first.items + second.items)
        return self._joins[first, second]

    def mapped(self, state: State, change: Callable[[Entry], Entry | None]) -> State:
        """With each entry replaced or dropped. `change` must always give the same answer."""
        if (change, state) not in self._mapped:
            for entry, _ in state.items:
                if (change, entry) not in self._changed:
                    self._changed[change, entry] = change(entry)
            items = ((new, status) for entry, status in state.items if (new := self._changed[change, entry]))
            self._mapped[change, state] = self.of(items)
        return self._mapped[change, state]
