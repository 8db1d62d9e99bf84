"""The record that a global access leaves for the rest of its launch. It is small, since all of them are kept."""

from array import array
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.report import Site

_NOWHERE = np.iinfo(np.int64).max


class Pattern(Shared):
    """Where an access's pieces lie from its first one: in every cluster alike, or with a row for each."""

    def __init__(self, offsets: Array) -> None:
        self.offsets = offsets

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return int(self.offsets.min()), int(self.offsets.max())

    @cached_property
    def bits(self) -> int:
        return int(np.bitwise_or.reduce(self.offsets, axis=None))

    @cached_property
    def smallest_gap(self) -> int:
        return int(np.diff(np.sort(self.offsets)).min(initial=_NOWHERE))


@dataclass(eq=False, slots=True)
class Visit(Shared):
    """An access to a buffer, by each of `clusters`. It is complete where `clock[row, agents] >= time`."""

    site: Site
    mode: int
    size: int
    pattern: Pattern
    bases: Array
    clusters: Array
    rank: int
    threads: Array  # one for each piece of a cluster
    agents: Array
    row: int
    time: int
    is_listed: bool = False

    def starts(self) -> Array:
        """A row for each cluster."""
        starts: Array = self.bases[:, None] + self.pattern.offsets
        return starts

    def bounds(self) -> tuple[int, int]:
        bases, (low, high) = self.bases.tolist(), self.pattern.bounds
        return min(bases) + low, max(bases) + high + self.size

    def granule(self) -> int:
        """The largest power of two that divides every start and the size."""
        bits = self.size | self.pattern.bits | int(np.bitwise_or.reduce(self.bases))
        return bits & -bits


class Visits:
    """A list that is searched by address."""

    def __init__(self) -> None:
        self.all: list[Visit] = []
        self._lows, self._highs = array("q"), array("q")

    def overlapping(self, low: int, high: int) -> list[int]:
        """The positions of those whose span meets this one."""
        for visit in self.all[len(self._lows) :]:
            start, end = visit.bounds()
            self._lows.append(start)
            self._highs.append(end)
        lows, highs = np.frombuffer(self._lows, np.int64), np.frombuffer(self._highs, np.int64)
        positions: list[int] = np.flatnonzero((lows < high) & (highs > low)).tolist()
        return positions

    def erase(self, position: int) -> None:
        """Leaves one out of later searches."""
        self._lows[position], self.all[position].is_listed = _NOWHERE, False
