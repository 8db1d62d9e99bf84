"""Records global stores, so that clusters can be run again from the same start and the two runs compared."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.report import Site


class Bytes(Protocol):
    def read(self, starts: Array, size: int) -> Array: ...

    def write(self, starts: Array, rows: Array) -> None: ...


class _Entry(NamedTuple):
    site: Site
    memory: Bytes
    starts: Array
    rows: Array

    def now(self) -> "_Entry":
        return self._replace(rows=self.memory.read(self.starts, self.rows.shape[-1]))


class Journal:
    """What some places of global memory held at one moment."""

    def __init__(self) -> None:
        self.changes = 0  # how many stores have changed a byte
        self._entries: list[_Entry] = []
        self._places: set[tuple[Bytes, bytes, int]] = set()

    def write(self, site: Site, memory: Bytes, starts: Array, rows: Array) -> None:
        """Stores rows of bytes, and keeps what they replace."""
        before = memory.read(starts, rows.shape[-1])
        if (place := (memory, starts.tobytes(), rows.shape[-1])) not in self._places:
            self._places.add(place)
            self._entries.append(_Entry(site, memory, starts, before))
        memory.write(starts, rows)
        self.changes += before.tobytes() != rows.tobytes()

    def extend(self, later: "Journal") -> None:
        self._entries += later._entries

    def undo(self) -> "Journal":
        """Restores the memory as it was, and returns the journal that would undo that."""
        redo = Journal()
        redo._entries = [entry.now() for entry in self._entries]
        for entry in reversed(self._entries):
            entry.memory.write(entry.starts, entry.rows)
        return redo

    def changed_by(self, replay: Callable[[], "Journal"]) -> Site | None:
        """Undoes these stores and makes others, then goes back. Returns a store whose place ended up different."""
        results = self.undo()
        replayed = replay()
        missing = results._first_difference()
        other_results = replayed.undo()
        results.undo()
        return other_results._first_difference() or missing

    def _first_difference(self) -> Site | None:
        """A store at whose place the memory now holds something else than this journal does."""
        return next((entry.site for entry in self._entries if not np.array_equal(entry.rows, entry.now().rows)), None)
