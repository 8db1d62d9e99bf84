"""How clusters order their accesses: one releases its clock at a flag, and another acquires from that flag.

The releases of a launch are numbered, and a set of them is an integer with a bit for each.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards.clocks import NEVER, READ, Knowledge
from tilewright.sim.lanes import WIDTH, Lanes, lanes_of


class Releases:
    """Those of one launch, and the flags that carry them."""

    def __init__(self) -> None:
        self._count = 0
        self._made: dict[int, list[tuple[int, Array]]] = {}  # by cluster: the number and the clock
        self._clocks: dict[bytes, Array] = {}  # clusters that run alike release equal clocks
        self._flags: dict[int, tuple[int, int]] = {}  # by word: the releases, and the cluster that wrote it last

    def add(self, cluster: int, clock: Array) -> int:
        raw = clock.tobytes()
        clock = self._clocks.setdefault(raw, np.frombuffer(raw, clock.dtype).reshape(clock.shape))
        self._made.setdefault(cluster, []).append((self._count, clock))
        self._count += 1
        return 1 << self._count - 1

    def write_flags(self, words: Iterable[int], cluster: int, releases: int, is_update: bool) -> None:
        """An atomic update passes on what the flag carried, and so does a store by its last writer."""
        for word in words:
            carried, writer = self._flags.get(word, (0, cluster))
            self._flags[word] = releases | (carried if is_update or writer == cluster else 0), cluster

    def read_flags(self, words: Iterable[int]) -> int:
        releases = 0
        for word in words:
            releases |= self._flags.get(word, (0, 0))[0]
        return releases

    def cover(self, releases: int, cluster: int, row: int, agents: Array, time: int) -> Array:
        """For each of a cluster's `agents`, whether one of these releases hands over what it had done by `time`."""
        covered = np.zeros(len(agents), np.bool_)
        for number, clock in reversed(self._made.get(cluster, ())):
            if releases >> number & 1:
                covered |= clock[row, agents] >= time
                if covered.all():
                    break
        return covered


class Acquisitions:
    """What the threads of one cluster have acquired from other clusters, and when."""

    def __init__(self) -> None:
        self._timelines: dict[tuple[int, ...], list[tuple[int, int]]] = {}  # by threads: (time, all releases so far)

    def add(self, threads: Array, releases: int, time: int) -> None:
        timeline = self._timelines.setdefault(tuple(threads.tolist()), [(0, 0)])
        if releases & ~timeline[-1][1]:
            timeline.append((time, releases | timeline[-1][1]))

    def known_in(self, clock: Array, row: int = READ) -> int:
        """The releases that were acquired before a clock's `row`."""
        releases = 0
        for acquirers, timeline in self._timelines.items():
            releases |= _until(timeline, int(clock[row].take(acquirers).max()))
        return releases

    def known_by(self, knowledge: Knowledge, lanes: Lanes, threads: Array, row: int) -> Iterator[tuple[Array, int]]:
        """Masks over `threads`, which are among `lanes`, each with releases that those threads know of in `row`."""
        for owners, view in knowledge.views.restricted(lanes.bits):
            yield lanes_of(owners).mask[threads % WIDTH], self.known_in(view, row)
        for acquirers, timeline in self._timelines.items():
            if (is_acquirer := np.isin(threads, acquirers)).any():
                time = NEVER if row == READ else int(knowledge.own[row, threads[is_acquirer] % WIDTH].min())
                yield is_acquirer, _until(timeline, time)


def _until(timeline: list[tuple[int, int]], time: int) -> int:
    return next(releases for at, releases in reversed(timeline) if at <= time)
