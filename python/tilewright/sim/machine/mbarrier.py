"""The mbarrier object: its phases, what each hands over, and the waits that could see the wrong one."""

from typing import cast

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards.clocks import FENCED_SHARED, ORDER, SIGNAL, WRITE
from tilewright.sim.hazards.footprints import Footprint
from tilewright.sim.lanes import WARP, WIDTH, Lanes
from tilewright.sim.machine.state import Block, Signal, Warpgroup
from tilewright.sim.report import Halt, Site, refusal, two_sided

MAX_COUNT = (1 << 20) - 1


def mbarrier_at(block: Block, offset: int) -> "MBarrier | None":
    return cast("MBarrier | None", block.barriers.get(offset))


class MBarrier:
    def __init__(self, block: Block, offset: int, count: int, site: Site) -> None:
        cluster = block.cluster
        self.block, self.offset, self.site = block, offset, site
        self.phase, self.expected, self.pending, self.bytes_pending = 0, count, count, 0
        self.overwriter: Site | None = None

        slot = cluster.signal_slots.setdefault((block.rank, offset), len(cluster.signal_slots))
        width = cluster.zero.shape[1]
        if slot >= 2 * width:
            raise refusal(site.line, f"the cluster has more than {2 * width} mbarriers", "use fewer")
        self.row, self.column = SIGNAL + slot // width, slot % width

        # What a wait acquires, and what the current phase has gathered. Remote stores need cluster scope at both ends.
        self._released = self._gathered = cluster.zero
        self._remote_released: Array | None = None
        self._remote_gathered: Array | None = None
        self._completed_at = [0, 0]  # the times at which the last two phases ended, latest first
        self._arrivals: list[list[tuple[Array, int]] | None] = [[], [], []]  # this phase and those two; None if async
        self._extensions: list[tuple[Site, Array, int]] = []  # those that no due arrival is known to follow
        self._landed: dict[Site, tuple[Signal, int]] = {}  # the latest of each instruction
        self._waiters: dict[tuple[Warpgroup, Lanes], tuple[Site, int]] = {}

    def __str__(self) -> str:
        return f"the mbarrier at {self.block.shared.place(self.offset)}"

    def state(self) -> str:
        owed = f"{self.pending} of {self.expected} arrivals and {self.bytes_pending} bytes"
        return f"{self}, whose phase {self.phase} still needs {owed}"

    def install(self) -> None:
        self.block.barriers[self.offset], self.block.shared.on_overwrite[self.offset] = self, self._overwritten

    def invalidate(self) -> None:
        del self.block.barriers[self.offset], self.block.shared.on_overwrite[self.offset]

    def _overwritten(self, footprint: Footprint, site: Site) -> None:
        if footprint.touches(self.offset, 8):
            self.overwriter = site

    def gather(self, clock: Array, source: Block, has_cluster_scope: bool = False, is_due: bool = True) -> None:
        """Adds a release to the current phase, which has to wait for it if `is_due`. It takes ownership of `clock`."""
        if is_due and self._extensions:
            left = ((site, threads[clock[ORDER, threads] < time], time) for site, threads, time in self._extensions)
            self._extensions = [extension for extension in left if len(extension[1])]
        if source is not self.block:
            if has_cluster_scope:
                remote = self._remote_gathered
                self._remote_gathered = clock.copy() if remote is None else np.maximum(remote, clock)
            np.minimum(clock[WRITE], clock[FENCED_SHARED], out=clock[WRITE])
        self._gathered = np.maximum(clock, self._gathered, out=clock)

    def extend(self, site: Site, threads: Array) -> None:
        """Makes the phase wait for one more arrival from each thread. Some arrival that is due must follow this."""
        self.pending += len(threads)
        self._extensions.append((site, threads, self.block.cluster.time))

    def receive(self, signal: Signal) -> None:
        self.block.cluster.signals.remove(signal)
        self._landed[signal.site] = signal, self.block.cluster.tick()
        signal.land()

    def unawaited(self, known: Array) -> list[Signal]:
        """The signals that could still be on their way, for all that a thread with this clock knows."""
        landed = [signal for signal, time in self._landed.values() if known[self.row, self.column] < time]
        return landed + [signal for signal in self.block.cluster.signals if signal.barrier is self]

    def make_room(self, site: Site) -> None:
        """An arrival at a phase that only awaits bytes is a fault. Landing them first lets its consequences show."""
        signals = self.block.cluster.signals
        while not self.pending and (signal := next((each for each in signals if each.barrier is self), None)):
            self._report_surplus(site)
            self.receive(signal)

    def arrive(self, site: Site, count: int, by: tuple[Warpgroup, Lanes] | None) -> None:
        """Counts arrivals made by some lanes, or by asynchronous work."""
        if count > self.pending:
            self._report_surplus(site)
        while count > self.pending > 0 and not self.bytes_pending:  # otherwise it goes below zero, and the phase hangs
            share = self.pending
            self.arrive(site, share, None)
            count = (count - share - 1) % (2 * max(self.expected, 1)) + 1  # only the phase's parity shows
        arrivals = self._arrivals[0]
        if by is None:
            self._arrivals[0] = None
        else:
            self._check_previous_phase_is_over(site, *by)
            if arrivals is not None:
                arrivals.append((by[1].pick(by[0].threads), self.block.cluster.time))
        self.pending -= count
        self._settle(site)

    def expect(self, site: Site, count: int) -> None:
        """Changes the bytes that the phase waits for; a finished copy passes a negative count."""
        self.bytes_pending += count
        if count < 0:
            self._arrivals[0] = None
        if abs(self.bytes_pending) > MAX_COUNT:
            problem = f"it takes the byte count of {self} to {self.bytes_pending}; keep it within {MAX_COUNT}"
            self.block.cluster.findings.hazard("invalid", f"{site}: {problem}", site)
            raise Halt
        self._settle(site)

    def observe(self, group: Warpgroup, lanes: Lanes, site: Site, scope: str | None, by_parity: bool) -> None:
        """Ends a successful wait on the last completed phase. `scope` is None for a relaxed wait."""
        if by_parity and self.phase >= 2 and not self._knows_of(group, lanes, 1):
            problem = (
                f"the wait for phase {self.phase - 1} of {self} could pass early, since nothing tells these threads "
                f"that phase {self.phase - 2} is over and a parity cannot tell the two before it apart"
            )
            remedy = "wait for every phase in turn, or synchronise with a thread that has"
            group.hazard("race", site, problem, remedy, lanes.first)
        self._waiters[group, lanes] = site, group.cluster.tick()
        clock = self._released
        if scope is None:
            clock = np.zeros_like(clock)
            clock[ORDER] = self._released[ORDER]
            clock[self.row, self.column] = self._released[self.row, self.column]
        elif scope != "cta" and self._remote_released is not None:
            clock = np.maximum(clock, self._remote_released)
        if self.phase:
            group.knowledge.acquire(lanes, clock)

    def _knows_of(self, group: Warpgroup, lanes: Lanes, age: int) -> bool:
        """Whether these lanes can be sure that the phase completed `age` before the last one is over."""
        floor = group.knowledge.views.floor(lanes.bits)
        if floor[self.row, self.column] >= self._completed_at[age]:
            return True
        arrivals = self._arrivals[age + 1]
        return arrivals is not None and all(
            ((floor[ORDER, threads] >= time) | np.isin(threads, lanes.pick(group.threads))).all()
            for threads, time in arrivals
        )

    def _check_previous_phase_is_over(self, site: Site, group: Warpgroup, lanes: Lanes) -> None:
        if self.phase and not self._knows_of(group, lanes, 0):
            problem = (
                f"this arrival at {self} is meant for phase {self.phase} but could count towards the one before, "
                "since nothing tells the thread that it is over; wait for that phase first"
            )
            group.cluster.findings.warning("race", f"{site}, {group.who(lanes.first)}: {problem}", site)

    def _settle(self, site: Site) -> None:
        cluster = self.block.cluster
        cluster.made_progress()
        if self.pending or self.bytes_pending:
            return
        now = cluster.tick()
        self._released = self._gathered = self._gathered.copy()
        self._released[self.row, self.column] = now
        self._remote_released = self._remote_gathered
        self._check_nobody_is_overtaken(site)
        self._report_loose_extensions()
        self._completed_at = [now, self._completed_at[0]]
        self._arrivals = [[], *self._arrivals[:2]]
        self._waiters = {}
        self.phase, self.pending = self.phase + 1, self.expected

    def _check_nobody_is_overtaken(self, site: Site) -> None:
        """A wait for the previous phase must come before this one ends, or it finds the parity flipped back."""
        order = self._released[ORDER]
        for (group, lanes), (wait, time) in self._waiters.items():
            known = order[group.base : group.base + WIDTH] >= time
            late = next((warp for warp in lanes.warps() if not known[warp.index].any()), None)
            if late is None:
                continue
            message = two_sided(
                f"{self} can run two phases ahead of a waiter, which would then hang or read the wrong stage",
                f"{wait}, {group.who(late.first, WARP)}, waits for phase {self.phase - 1}",
                f"{site} completes phase {self.phase}",
                "an arrival or barrier that leads from the waiter to the next phase",
            )
            # Warps of one warpgroup also meet at each wgmma, though the ISA does not promise it.
            has_met = group.last_wgmma_time > time and known.any()
            findings = group.cluster.findings
            (findings.warning if has_met else findings.hazard)("race", message, wait, site)

    def _report_loose_extensions(self) -> None:
        cluster = self.block.cluster
        for site, threads, _ in self._extensions:
            group, lane = divmod(int(threads[0]), WIDTH)
            problem = f"phase {self.phase} of {self} can end before this adds to its count, and not await the copies"
            remedy = "follow it with the thread's own arrival, or with a barrier and then another's"
            cluster.groups[group].hazard("race", site, problem, remedy, lane)
        self._extensions = []

    def _report_surplus(self, site: Site) -> None:
        remedy = "check the count in mbarrier.init, and wait for the phase to end before arriving for the next"
        message = f"{site}: it arrives at {self.state()}, which is too many arrivals for the phase; {remedy}"
        self.block.cluster.findings.hazard("race", message, site)
