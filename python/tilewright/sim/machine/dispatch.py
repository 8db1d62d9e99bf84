"""Runs a wave: one batch of clusters, and as many more as it has to wait for."""

from collections.abc import Callable, Iterator
from itertools import zip_longest

import numpy as np

from tilewright.sim.batch import Diverged
from tilewright.sim.machine import scheduler
from tilewright.sim.machine.state import Cluster, Wave

_STEPS_PER_RETRY = 256  # what one fruitless retry of every poll counts for, against the limit on steps
_SPARE_STEPS = 20_000
_FAIR_ROUNDS = 64  # how often polls are retried even though others keep waking


class Dispatcher:
    """Runs waves, and counts the blocks and steps that they finish."""

    def __init__(self, max_steps: int, on_turn: Callable[[int, int], None], expected_steps: int | None = None) -> None:
        """A cluster is given up on after `max_steps`, or sooner if it runs for far more than `expected_steps`."""
        self.blocks = self.steps = 0
        self.longest = 0  # the most steps that one cluster has taken
        self._max_steps, self._on_turn, self._has_scouted = max_steps, on_turn, False
        self._limit = max_steps if expected_steps is None else min(16 * expected_steps + _SPARE_STEPS, max_steps)

    def run(self, wave: Wave) -> None:
        launch, standstill, rounds, self._has_scouted = wave.launch, _Standstill(self._max_steps), 0, False
        ready, waiting = [Cluster(wave, wave.take(launch.batch_size))], list[Cluster]()
        while ready or waiting:
            if ready:
                self._advance(ready, waiting)
            elif wave.unstarted and sum(len(each.numbers) for each in waiting) < launch.resident_clusters:
                ready.append(Cluster(wave, wave.take(launch.batch_size)))
            else:
                rounds += 1
                ready = [each for each in reversed(waiting) if scheduler.wake(each)]
                if not ready:
                    standstill.check(wave, waiting, self.steps)
                if not ready or rounds % _FAIR_ROUNDS == 0:
                    ready = waiting[::-1]
                    for cluster in ready:
                        scheduler.time_out(cluster)
                woken = set(ready)
                waiting = [each for each in waiting if each not in woken]

    def _advance(self, ready: list[Cluster], waiting: list[Cluster]) -> None:
        cluster = ready.pop()
        count, counted = len(cluster.numbers), cluster.steps

        def count_steps() -> None:
            nonlocal counted
            self.steps, counted = self.steps + count * (cluster.steps - counted), cluster.steps

        def after_turn() -> None:
            count_steps()
            self._on_turn(self.blocks, self.steps)
            if cluster.steps > self._limit:
                problem = f"a cluster is still running after {self._limit} steps"
                scheduler.report_stuck([cluster], f"{problem}; if that is expected, raise the limit")
            if cluster.is_batch and cluster.steps > cluster.wave.scouts_after and not self._has_scouted:
                self._has_scouted = True
                raise Diverged(np.arange(count) > 0)

        try:
            has_ended = scheduler.advance(cluster, after_turn)
        except Diverged as divergence:
            ready += [cluster.part(members) for members in reversed(divergence.parts)]
        else:
            if not has_ended:
                waiting.append(cluster)
                return
            self.blocks += len(cluster.blocks) * (count + cluster.cancelled)
            self.longest = max(self.longest, cluster.steps)
        finally:
            count_steps()
        cluster.close()
        self._on_turn(self.blocks, self.steps)


class _Standstill:
    """Tells a wait that nothing can end from a loop that only reads one place many times.

    While global memory stays the same, a return to an earlier state proves a deadlock. Brent's method finds one by
    keeping the state of every round whose number is a power of two.
    """

    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self._era: tuple[int, ...] = ()
        self._rounds = self._first_step = 0
        self._kept: list[object] = []

    def check(self, wave: Wave, waiting: list[Cluster], steps: int) -> None:
        if (era := (wave.journal.changes, len(wave.started), len(waiting))) != self._era:
            self._era, self._rounds, self._first_step, self._kept = era, 0, steps, []
        self._rounds += 1
        waiting = sorted(waiting, key=lambda cluster: -cluster.number)
        if all(before == now for before, now in zip_longest(self._kept, _states(waiting))):
            scheduler.report_stuck(waiting, "no thread can make progress")
        if max(self._rounds * _STEPS_PER_RETRY, steps - self._first_step) > self._max_steps:
            problem = f"global memory has not changed in {self._rounds} rounds of polling"
            scheduler.report_stuck(waiting, f"{problem}; if that is expected, raise the limit on steps")
        if self._rounds > 1 and self._rounds.bit_count() == 1:
            self._kept = list(_states(waiting))


def _states(clusters: list[Cluster]) -> Iterator[object]:
    """All that decides what waiting clusters do next, with what is cheap and likely to differ first."""
    for cluster in clusters:
        for group in cluster.groups:
            yield group.live, dict(group.gathering), {(bits, at) for _, bits, at in group.suspended}
            yield from (group.registers[slot].tobytes() for slot in cluster.program.loop_state)
            yield group.local.data.tobytes()
        for block in cluster.blocks:
            yield [(barrier.phase & 1, barrier.pending) for barrier in block.barriers.values()]
            yield block.shared.data.tobytes()
