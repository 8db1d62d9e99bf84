"""Runs a whole grid, wave by wave, and runs again what one run cannot vouch for."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards import racing_reads, uninitialized
from tilewright.sim.hazards.journal import Journal
from tilewright.sim.instructions.program import Program, load, rare_collections
from tilewright.sim.machine.configuration import Extents, Launch
from tilewright.sim.machine.dispatch import Dispatcher
from tilewright.sim.machine.state import Wave
from tilewright.sim.machine.traffic import Counters
from tilewright.sim.report import Findings, Halt, Report, SimulationError

DEFAULT_MAX_STEPS = 5_000_000
_SHUFFLE_WINDOW = 16
_SPREAD_CLUSTERS = 251  # a prime, so that tiles a round number apart fall to different clusters

Progress = Callable[[int, int, int], object]


def run(
    ptx: str,
    *,
    grid: Extents,
    block: Extents,
    args: Sequence[Any],
    shared: int = 0,
    cluster: Extents = (1, 1, 1),
    kernel: str | None = None,
    seed: int = 0,
    max_steps: int = DEFAULT_MAX_STEPS,
    progress: Progress | None = None,
    names: Sequence[str] | None = None,
    persistent: bool = False,
    count_traffic: bool = False,
    reachable: Mapping[str, Array] | None = None,
) -> Report:
    """Executes a kernel on the CPU and reports its hazards.

    Args:
        ptx: The text of a PTX module.
        grid: Blocks along x, y and z, as an integer or up to three of them. `block` and `cluster` are given alike.
        block: Threads per block.
        args: One value per `.param`: a NumPy array (a pointer to its first element; it is updated in place), a NumPy
            scalar, a `TensorMap`, or `None` for a null pointer or a tensor map that must not be used.
        shared: Bytes of dynamic shared memory.
        cluster: Blocks per cluster. A kernel with `.reqnctapercluster` needs none.
        kernel: The entry to run, if the module has several.
        seed: Picks the schedule. With 0, every asynchronous operation completes as late as it can.
        max_steps: How many instructions one cluster may execute before it is reported as never ending.
        progress: Called often with the blocks finished, the blocks in all, and the steps so far.
        names: What findings call each of `args`, in place of its position.
        persistent: The kernel shares its tiles among however many clusters it gets along x. Tiles that fall to one
            cluster of this grid are then checked for the races that they would have on a larger one.
        count_traffic: Fills the report's `traffic`, with sectors, bank conflicts and local memory by instruction.
        reachable: Further arrays, by name, that the kernel may reach through pointers in its arguments or in memory.
            If this is given, even empty, every array has the address that it has on the host.

    Raises:
        SimulationError: The PTX is malformed or unsupported, or the launch does not fit the kernel.
    """
    if not isinstance(ptx, str):
        raise SimulationError(f"ptx is a {type(ptx).__name__}; pass the text of the module as a str")
    program = load(ptx, kernel)
    launch = Launch(program, grid, block, cluster, shared, seed)
    launch.bind(args, names, reachable)
    first = _Grid(program, launch, max_steps, progress, keeps_journal=persistent or program.cancels_clusters)
    counters = Counters()
    first.run(counters=counters if count_traffic else None)
    if first.journal and launch.revisits_memory and not first.findings.hazards:
        # Accesses that one cluster ordered may belong to tiles that a GPU would give to two.
        spread = Launch(program, grid, block, cluster, shared, seed)
        spread.spread_over(_SPREAD_CLUSTERS if persistent else spread.cluster_counts[0])
        spread.bind(args, names, reachable)
        _check_spread(first, _Grid(program, spread, max_steps, None, keeps_journal=True))
    return replace(first.findings.report(first.dispatcher.steps), traffic=counters.totals())


class _Grid:
    """One run of a launch."""

    def __init__(
        self, program: Program, launch: Launch, max_steps: int, progress: Progress | None, keeps_journal: bool
    ) -> None:
        if launch.batch_size > 1:
            program.prepare_for_batches()
        self.launch, self.findings = launch, Findings()
        self.journal = Journal() if keeps_journal else None
        self.dispatcher = Dispatcher(max_steps, self._tell)
        self._segments, self._max_steps, self._progress = program.segments, max_steps, progress

    def run(self, is_repeat: bool = False, counters: Counters | None = None) -> None:
        unstarted = self._dispatch_order()[::-1]
        with np.errstate(all="ignore"), rare_collections(), suppress(Halt):
            while unstarted:
                scouts_after = max(self._max_steps // 16, 2 * self.dispatcher.longest)
                wave = Wave(self.launch, self._segments, unstarted, self.findings, scouts_after)
                wave.may_print, wave.counters = not is_repeat, counters
                try:
                    self.dispatcher.run(wave)
                finally:
                    if self.journal:
                        self.journal.extend(wave.journal)
                racing_reads.excuse(self.findings, partial(self._depends_on_racing_reads, wave))
                if not is_repeat:
                    replay = partial(self._replay_with_filling, wave)
                    uninitialized.check(wave.unwritten_reads, wave.journal, self.findings, replay)
        self.launch.histories.clear()  # they refer to the launch, and would wait for the collector

    def _dispatch_order(self) -> list[int]:
        """Roughly ascending, as on hardware, which look-back scans rely on."""
        count, shuffler = math.prod(self.launch.cluster_counts), random.Random(self.launch.seed)
        spread = _SHUFFLE_WINDOW if self.launch.seed else 0
        return sorted(range(count), key=lambda number: number + spread * shuffler.random())

    def _depends_on_racing_reads(self, original: Wave, byte: int) -> bool:
        wave = original.repeat()
        wave.racing_reads, wave.racing_byte = original.racing_reads, byte
        return bool(original.journal.changed_by(lambda: self._replay(wave)) or wave.findings.hazards)

    def _replay_with_filling(self, original: Wave, filling: uninitialized.Filling) -> Journal:
        return self._replay(replace(original.repeat(), filling=filling))

    def _replay(self, wave: Wave) -> Journal:
        def tell(blocks: int, steps: int) -> None:
            self._tell(self.dispatcher.blocks, self.dispatcher.steps)

        # Rubbish may become a loop's bound, and a replay that runs far longer has shown enough.
        dispatcher = Dispatcher(self._max_steps, tell, expected_steps=self.dispatcher.longest)
        with suppress(Halt, SimulationError):
            while wave.unstarted:
                dispatcher.run(wave)
        return wave.journal

    def _tell(self, blocks: int, steps: int) -> None:
        if self._progress:
            self._progress(blocks, math.prod(self.launch.grid), steps)


def _check_spread(first: _Grid, second: _Grid) -> None:
    """Adds to one run's findings the races of a second from the same start, and keeps the first one's results."""
    assert first.journal and second.journal
    results = first.journal.undo()
    try:
        second.run(is_repeat=True)
    finally:
        second.journal.undo()
        results.undo()
    note = f"\n  seen on a grid of {second.launch.grid}: a GPU may give any two tiles to different blocks"
    for found in second.findings.hazards:
        if found.kind == "race":
            first.findings.add_hazard(replace(found, message=found.message + note))
