"""The commit-and-wait bookkeeping that `cp.async`, bulk stores and `wgmma` share."""

from collections.abc import Callable

import numpy as np

from tilewright.sim.instructions.decoder import Decoder
from tilewright.sim.lanes import Lanes, lanes_of
from tilewright.sim.machine.state import Warpgroup


def groups_left(ins: Decoder) -> int:
    """The operand of a `wait_group`: how many of the newest groups may stay in flight."""
    return ins.literal(ins.expect(1)[0], range(1 << 16))


class CommitGroups:
    """Each thread's queue of groups. A group is just the time of its commit: it holds whatever came before."""

    def __init__(self) -> None:
        self._commits: list[tuple[int, int]] = []

    def commit(self, group: Warpgroup) -> None:
        self._commits.append((group.lanes.bits, group.cluster.tick()))

    def wait(self, group: Warpgroup, newest: int, row: int) -> list[tuple[int, int]]:
        """Completes all but the newest groups of the running lanes, and returns (lanes, up to what time)."""
        completed, kept = [], []
        counting, done = [(group.lanes.bits, newest)], 0
        for bits, time in reversed(self._commits):
            if bits & ~done:
                kept.append((bits & ~done, time))
            still_counting = []
            for lanes, left in counting:
                if lanes & ~bits:
                    still_counting.append((lanes & ~bits, left))
                if lanes & bits and left:
                    still_counting.append((lanes & bits, left - 1))
                elif lanes & bits:
                    completed.append((lanes & bits, time))
                    done |= lanes & bits
            counting = still_counting
        self._commits, own = kept[::-1], group.knowledge.own[row]
        for bits, time in completed:
            np.maximum(own, time, out=own, where=lanes_of(bits).mask)
        return completed


class Deferred:
    """Effects that have been issued but do not happen until something waits for them."""

    def __init__(self) -> None:
        self._work: list[tuple[int, int, Callable[[Lanes], None]]] = []

    def add(self, lanes: Lanes, time: int, effect: Callable[[Lanes], None]) -> None:
        self._work.append((lanes.bits, time, effect))

    def perform(self, bits: int, until: int) -> None:
        work, self._work = self._work, []
        for owners, time, effect in work:
            due = owners & bits if time <= until else 0
            if due:
                effect(lanes_of(due))
            if owners & ~due:
                self._work.append((owners & ~due, time, effect))
