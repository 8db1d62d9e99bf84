"""Runs a whole grid, one cluster at a time unless a cluster has to wait for a later one."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.sim.hazards import uninitialized
from tilewright.sim.hazards.footprints import AccessLog
from tilewright.sim.hazards.ordering import is_covered
from tilewright.sim.instructions.program import load
from tilewright.sim.machine import scheduler
from tilewright.sim.machine.configuration import Extents, Launch
from tilewright.sim.machine.special_registers import SM_COUNT
from tilewright.sim.machine.state import Cluster, Filling
from tilewright.sim.report import Findings, Halt, Report, SimulationError

DEFAULT_MAX_STEPS = 5_000_000
_SHUFFLE_WINDOW = 16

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

    Raises:
        SimulationError: The PTX is malformed or unsupported, or the launch does not fit the kernel.
    """
    if not isinstance(ptx, str):
        raise SimulationError(f"ptx is a {type(ptx).__name__}; pass the text of the module as a str")
    launch = Launch(load(ptx, kernel), grid, block, cluster, shared, seed)
    launch.bind(args, names)
    runner = _Grid(launch, max_steps, progress)
    with np.errstate(all="ignore"), suppress(Halt):
        runner.run()
    return runner.findings.report(runner.steps)


class _Grid:
    def __init__(self, launch: Launch, max_steps: int, progress: Progress | None) -> None:
        self.findings = Findings()
        self._launch, self._max_steps, self._progress = launch, max_steps, progress
        self._resident: list[Cluster] = []
        self._finished = self._finished_steps = 0

    @property
    def steps(self) -> int:
        return self._finished_steps + sum(cluster.steps for cluster in self._resident)

    def run(self) -> None:
        launch = self._launch
        queue = launch.unstarted = self._dispatch_order()[::-1]
        while queue:
            cluster = Cluster(launch, queue.pop(), self.findings, uninitialized.first_filling, is_replay=False)
            cluster.is_last = not queue and not self._resident
            self._resident.append(cluster)
            if self._advance(cluster):
                uninitialized.check(cluster, self._replay)
            elif len(self._resident) * launch.blocks_per_cluster >= SM_COUNT:
                self._drain(len(self._resident) - 1)
        self._drain(0)

    def _dispatch_order(self) -> list[int]:
        """Roughly ascending, as on hardware, which look-back scans rely on."""
        count, shuffler = math.prod(self._launch.cluster_counts), random.Random(self._launch.seed)
        spread = _SHUFFLE_WINDOW if self._launch.seed else 0
        return sorted(range(count), key=lambda number: number + spread * shuffler.random())

    def _drain(self, keep: int) -> None:
        """Retries the waiting clusters until only `keep` remain, or it is clear that none will ever move."""
        retries = 0
        while len(self._resident) > keep:
            before = self._launch.changes
            for cluster in list(self._resident):
                scheduler.time_out(cluster)
                if self._advance(cluster):
                    uninitialized.warn_unchecked(cluster)
            retries = retries + len(self._resident) if self._launch.changes == before else 0
            if retries > scheduler.FRUITLESS_RETRIES:
                scheduler.report_stuck(self._resident[::-1], "no thread can make progress")

    def _advance(self, cluster: Cluster) -> bool:
        has_ended = self._enter(cluster, self._tell)
        if has_ended:
            self._resident.remove(cluster)
            self._finished += len(cluster.blocks) * (1 + len(cluster.cancelled))
            self._finished_steps += cluster.steps
            self._tell()
        return has_ended

    def _enter(self, cluster: Cluster, on_turn: Callable[[], None]) -> bool:
        launch = self._launch
        for buffer in launch.memory.buffers.values():
            buffer.log = cluster.global_logs.setdefault(buffer, AccessLog())
        has_ended = scheduler.advance(cluster, self._max_steps, on_turn)
        for buffer, log in cluster.global_logs.items():
            if not (cluster.is_last or cluster.is_replay):
                for footprint, access in log.accesses():
                    buffer.retire(footprint, access, is_covered(cluster.published, access.row, footprint, access))
        if has_ended:
            cluster.global_logs.clear()
            for key, log in cluster.borrowed_logs.items():
                log.forget_accesses()
                launch.spare_logs[key] = log
        return has_ended

    def _replay(self, original: Cluster, filling: Filling) -> Cluster:
        cluster = Cluster(self._launch, original.number, Findings(), filling, is_replay=True)
        cluster.cancelled = list(original.cancelled)
        with suppress(Halt):
            self._enter(cluster, self._tell)
        return cluster

    def _tell(self) -> None:
        if self._progress:
            self._progress(self._finished, math.prod(self._launch.grid), self.steps)
