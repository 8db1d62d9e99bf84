"""Loads and atomics that a loop may be spinning on. Lanes that keep reading one place let everything else run."""

from dataclasses import dataclass, field

from tilewright.sim.batch import Shared
from tilewright.sim.lanes import Lanes
from tilewright.sim.machine.addressing import Target
from tilewright.sim.machine.state import Wait, Warpgroup
from tilewright.sim.report import Site

# How often lanes come back to a place before they yield.
_STRONG_PATIENCE = 2
_WEAK_PATIENCE = 256  # ordinary loops read their bounds again
_MOST_PLACES = 1 << 16


@dataclass(slots=True)
class _Reads:
    places: set[int] = field(default_factory=set)
    repeats: int = 0


def _reads(group: Warpgroup) -> dict[tuple[Site, Lanes], _Reads]:
    return {}


@dataclass(eq=False)
class Poll(Shared):
    """One instruction's. It stays inactive unless the kernel's branches depend on what it reads."""

    site: Site
    size: int
    is_strong: bool
    is_counter: bool = False  # it adds to a word of global memory, as a tile scheduler does
    is_active: bool = False

    def after_read(self, group: Warpgroup, targets: list[Target]) -> None:
        if self.is_active and (self._draws_a_ticket(targets[0]) or self._is_spinning(group, targets[0])):
            self._suspend(group, targets)

    def _draws_a_ticket(self, target: Target) -> bool:
        """On a GPU the other blocks draw theirs meanwhile, so one block must not take every tile here."""
        return self.is_counter and bool((target.starts == target.starts.flat[0]).all())

    def _is_spinning(self, group: Warpgroup, target: Target) -> bool:
        reads, place = group.state(_reads).setdefault((self.site, group.lanes), _Reads()), hash(target.starts.tobytes())
        if place not in reads.places:
            reads.repeats = 0
            if len(reads.places) == _MOST_PLACES:
                reads.places.clear()
            reads.places.add(place)
            return False
        reads.repeats += 1
        return reads.repeats >= _STRONG_PATIENCE if self.is_strong else reads.repeats % _WEAK_PATIENCE == 0

    def _suspend(self, group: Warpgroup, targets: list[Target]) -> None:
        watched = [] if group.cluster.is_batch else targets  # a batch may fork while it waits, so it only retries
        size, place = self.size, targets[0].memory.place(int(targets[0].starts.flat[0]))

        def values() -> list[bytes]:
            return [memory.read(starts, size).tobytes() for _, memory, starts in watched]

        seen = values()
        wait = Wait(self.site, lambda: values() != seen, lambda group: None, lambda: f"a new value at {place}")
        wait.may_time_out = wait.is_poll = True
        group.suspend(group.lanes, wait)
