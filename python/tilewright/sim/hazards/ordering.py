"""Decides whether two conflicting accesses inside a cluster are ordered, and says what is missing if not.

A conflict needs up to three steps: complete the first access, cross the proxy if it is generic and the second is
async, and synchronise the threads. Each has its own row in a clock, so the row that falls short names the fault.
"""

from dataclasses import dataclass

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards import clocks
from tilewright.sim.hazards.clocks import COPY, ORDER, READ, SIGNAL, TMEM_LOAD, TMEM_MMA, TMEM_STORE, WGMMA, WRITE
from tilewright.sim.hazards.footprints import ATOMIC, LOAD, STORE, Access, AccessLog, Footprint, Overlap
from tilewright.sim.hazards.parties import Storage
from tilewright.sim.lanes import WARP, WIDTH, Lanes
from tilewright.sim.report import two_sided

TMEM_COPY = "tcgen05.cp"  # the `pipeline` of a copy into tensor memory

_SYNC = "a barrier, or an mbarrier arrival and wait, that leads from the first thread to the second"
_WAITS = {
    COPY: "cp.async.commit_group and a cp.async.wait_group that covers the copy, in the thread that issued it",
    clocks.BULK_READ: "cp.async.bulk.commit_group and a wait_group.read that covers the copy, in the issuing thread",
    clocks.BULK_WRITE: "a cp.async.bulk.wait_group without .read that covers the copy, in the issuing thread",
    SIGNAL: "a wait on the mbarrier phase that the copy signals; check the parity and the expected byte count",
    SIGNAL + 1: "a wait on the mbarrier phase that the copy signals; check the parity and the expected byte count",
    WGMMA: "wgmma.commit_group and a wgmma.wait_group that covers it, in every warp that issued it",
    TMEM_LOAD: "tcgen05.wait::ld in the warp that loaded",
    TMEM_STORE: "tcgen05.wait::st in the warp that stored",
    TMEM_MMA: "tcgen05.commit in the issuing thread, and a wait on the mbarrier phase that it signals",
}
_FENCES = {
    clocks.FENCED_SHARED: "fence.proxy.async.shared::cta",
    clocks.FENCED_SHARED_COPY: "fence.proxy.async.shared::cta, after the wait for the cp.async,",
    clocks.FENCED_REMOTE: "fence.proxy.async.shared::cluster",
    clocks.FENCED_GLOBAL: "fence.proxy.async.global",
    clocks.FENCED_GLOBAL_COPY: "fence.proxy.async.global, after the wait for the cp.async,",
}


def record(memory: Storage, log: AccessLog, footprint: Footprint, access: Access, lanes: Lanes) -> None:
    """Checks an access by `lanes` against every earlier one that conflicts with it, then logs it."""
    group, latest = access.group, log.latest
    if footprint.rivals:
        floor = group.knowledge.views.floor(lanes.bits)
        for overlap in footprint.rivals:
            other = overlap.other
            old = latest.get(other)
            if old is None or (access.scope is not None and old.scope is not None and old.group.rank == group.rank):
                continue
            row = fenced_row(memory, old) if access.is_async else old.row
            if memory.space == "tensor":
                _Conflict(memory, overlap, old, footprint, access, lanes).judge_tensor_memory()
            elif (old.cleared_by is floor and old.cleared_row == row) or (overlap.is_private and row <= WRITE):
                pass
            elif floor[row, other.threads if old.agents is None else old.agents].min() >= old.time:
                old.cleared_by, old.cleared_row = floor, row
            else:
                _Conflict(memory, overlap, old, footprint, access, lanes).judge(row)
            if overlap.erases:
                del latest[other]
    latest[footprint] = access


def retire_settled(memory: Storage, log: AccessLog, floor: Array, has_async_proxy: bool) -> None:
    """Forgets the accesses that every thread is already ordered after. `floor` is what all of them know."""
    for footprint, access in list(log.latest.items()):
        if is_covered(floor, fenced_row(memory, access) if has_async_proxy else access.row, footprint, access):
            del log.latest[footprint]
    log.compact()


def fenced_row(memory: Storage, old: Access) -> int:
    """The row that orders `old` before an access in the async proxy."""
    if memory.space == "global":
        return fenced_global_row(old.row)
    if old.row not in (READ, WRITE):
        return clocks.FENCED_SHARED_COPY if old.row == COPY else old.row
    return clocks.FENCED_SHARED if memory.rank == old.group.rank else clocks.FENCED_REMOTE


def fenced_global_row(row: int) -> int:
    return clocks.FENCED_GLOBAL if row in (READ, WRITE) else clocks.FENCED_GLOBAL_COPY if row == COPY else row


def is_covered(clock: Array, row: int, footprint: Footprint, access: Access) -> bool:
    return bool(clock[row, footprint.threads if access.agents is None else access.agents].min() >= access.time)


def awaited_by(row: int) -> str:
    return _WAITS[row]


def describe(access: Access, mode: int, thread: int, member: int = 0) -> str:
    verb = {STORE: "written", ATOMIC: "updated"}.get(mode, "used" if access.row == ORDER else "read")
    width = WIDTH if access.row == WGMMA else WARP if access.is_collective else 1
    return f"{verb} by {access.site}, {access.group.who(thread % WIDTH, width, member)}"


@dataclass
class _Conflict:
    """Two overlapping accesses that the quick test could not clear, examined piece by piece."""

    memory: Storage
    overlap: Overlap
    old: Access
    footprint: Footprint
    new: Access
    lanes: Lanes

    def __post_init__(self) -> None:
        self.old_pieces, self.new_pieces = self.overlap.pieces(self.footprint)
        self.old_threads = self.overlap.other.threads[self.old_pieces]
        self.new_threads = self.footprint.threads[self.new_pieces]

    def judge(self, row: int) -> None:
        old = self.old
        if old.row == WGMMA:
            return self._judge_wgmma()
        ordered = self._knows(row) | self._store_same_bytes()
        if old.row == ORDER:  # lanes that use an mbarrier together are done with it together
            warps = self.old_threads // WARP
            ordered = np.isin(warps, warps[ordered])
        if ordered.all():
            return None
        complete = ordered | self._knows(old.row)
        if not complete.all():
            return self._report_unordered(int(complete.argmin()), self._note_racing_read(~complete))
        missing = f"{_FENCES[row]} between them, in the first thread before it synchronises or in the second after"
        headline = "generic and async accesses with no proxy fence"
        return self._report("proxy", headline, ordered.argmin(), missing, self._is_on_an_allocation_s_address())

    def _note_racing_read(self, is_racing: Array) -> bool:
        """Whether these pairs are between a plain global load and a store, which is harmless if the load is."""
        if self.memory.space != "global" or {self.old.row, self.new.row} != {READ, WRITE}:
            return False
        sides = (self.old, self.overlap.other, self.old_pieces), (self.new, self.footprint, self.new_pieces)
        access, footprint, pieces = sides[self.new.row == READ]
        if footprint.mode != LOAD or not access.site.writes:
            return False
        pieces = pieces[is_racing]
        access.group.racing_reads.add(access.site, self.memory, footprint.starts[pieces], footprint.threads[pieces])
        return True

    def _is_on_an_allocation_s_address(self) -> bool:
        """The word in which `tcgen05.alloc` hands over its result is commonly reused after only a barrier."""
        memory, other = self.memory, self.overlap.other
        if other.size != 4 or self.footprint.mode != STORE:
            return False
        return set(other.starts.tolist()) <= memory.allocation_words

    def judge_tensor_memory(self) -> None:
        old, new = self.old, self.new
        same_warp = self.old_threads // WARP == self.new_threads // WARP
        old_writes = self.overlap.other.mode == STORE
        in_order = old_writes and old.row == new.row == TMEM_MMA and new.pipeline != TMEM_COPY
        if in_order and (old.pipeline == TMEM_COPY or (old.pipeline == new.pipeline and self.footprint.mode == STORE)):
            ordered = self._knows(ORDER)
            if not ordered.all():
                self._report("race", "two tcgen05 operations that nothing orders", ordered.argmin(), _SYNC)
            old.is_followed = True
            return
        ordered = self._knows(old.row)
        if not ordered.all():
            piece = int(ordered.argmin())
            both_copy_registers = TMEM_MMA not in (old.row, new.row) and new.row != ORDER
            mma_then_overwrite = old.row == new.row == TMEM_MMA and (old.pipeline != TMEM_COPY or old.is_followed)
            mma_then_overwrite &= not old_writes or new.pipeline == TMEM_COPY
            if same_warp[~ordered].all() and (both_copy_registers or mma_then_overwrite):
                headline = "two tcgen05 operations of one warp that the PTX ISA does not list as in order"
                return self._report("in-flight", headline, piece, _WAITS[old.row], is_warning=True)
            return self._report_unordered(piece)
        row = {TMEM_LOAD: clocks.FENCED_TMEM_LOAD, TMEM_STORE: clocks.FENCED_TMEM_STORE}.get(old.row, old.row)
        fenced = new.group.knowledge.at_tmem_fence.floor(self.lanes.bits)[row, self.old_threads] >= old.time
        if old.row != TMEM_MMA:
            fenced |= same_warp
        if old.row != ORDER and not fenced.all():
            missing = "tcgen05.fence::after_thread_sync in the second thread, after it synchronises"
            if old.row != TMEM_MMA:
                missing = f"tcgen05.fence::before_thread_sync in the first thread, or {missing}"
            headline = "tcgen05 operations synchronised without their fences"
            self._report("race", headline, fenced.argmin(), missing, is_warning=True)

    def _judge_wgmma(self) -> None:
        old = self.old
        assert old.agents is not None
        warps = np.array([self._knows(WGMMA, np.full_like(self.new_threads, leader)) for leader in old.agents])
        if not warps.any(axis=0).all():
            self._report_unordered(int(warps.any(axis=0).argmin()))
        elif not warps.all():
            headline = "only some warps of a warpgroup are known to have awaited its wgmma"
            missing = "an arrival or barrier from each of the four warps after its wgmma.wait_group"
            self._report("race", headline, warps.all(axis=0).argmin(), missing, is_warning=True)

    def _knows(self, row: int, agents: Array | None = None) -> Array:
        """For each pair of pieces, whether the new thread knows the old access to be complete in `row`."""
        old, new, knowledge = self.old, self.new, self.new.group.knowledge
        is_signal = row in (SIGNAL, SIGNAL + 1)
        if agents is None:
            agents = np.full_like(self.old_threads, old.agents[0]) if is_signal and old.agents is not None else None
            agents = self.old_threads if agents is None else agents
        lanes = self.new_threads % WIDTH
        if new.is_collective:
            times = knowledge.views.floor(self.lanes.bits)[row, agents]
        else:
            times = knowledge.views.lookup(row, agents, lanes)
        known: Array = times >= old.time
        if row >= WGMMA:
            known |= (agents // WARP == self.new_threads // WARP) & (knowledge.own[row, lanes] >= old.time)
        elif not is_signal and not new.is_collective:
            known |= (agents == self.new_threads) & (row <= WRITE or knowledge.own[row, lanes] >= old.time)
        return known

    def _store_same_bytes(self) -> Array | bool:
        """Threads that hold copies of one value may all store it with one instruction."""
        old, new = self.old, self.new
        if old.site is not new.site or old.data is None or new.data is None:
            return False
        equal = old.data.array.take(self.old_pieces, axis=-2) == new.data.array.take(self.new_pieces, axis=-2)
        same: Array = equal.reshape(-1, *equal.shape[-2:]).all(axis=(0, 2))
        return same & (self.old_threads != self.new_threads)

    def _report_unordered(self, pair: int, is_doubtful: bool = False) -> None:
        old, thread = self.old, int(self.old_threads[pair])
        if old.row > WRITE and old.group.knowledge.own[old.row, thread % WIDTH] < old.time:
            headline = "an access overlaps an asynchronous operation that is not known to be complete"
            return self._report("in-flight", headline, pair, _WAITS[old.row])
        if old.group.rank != self.new.group.rank:
            missing = "barrier.cluster, or a .release.cluster arrival and an .acquire.cluster wait, between the blocks"
        elif thread // WARP == self.new_threads[pair] // WARP and not self.new.is_collective:
            missing = "bar.warp.sync, or any wider barrier, between the two lanes"
        else:
            missing = _SYNC
        if old.row > WRITE:
            missing += ", after the first thread's wait"
        findings, message = (
            self.new.group.findings,
            self._message("conflicting accesses that nothing orders", pair, missing),
        )
        return (findings.doubtful_hazard if is_doubtful else findings.hazard)("race", message, old.site, self.new.site)

    def _report(self, kind: str, headline: str, pair: int | np.intp, missing: str, is_warning: bool = False) -> None:
        findings, message = self.new.group.findings, self._message(headline, pair, missing)
        (findings.warning if is_warning else findings.hazard)(kind, message, self.old.site, self.new.site)

    def _message(self, headline: str, pair: int | np.intp, missing: str) -> str:
        other = self.overlap.other
        old_piece, new_piece = int(self.old_pieces[pair]), int(self.new_pieces[pair])
        place = self.memory.place(int(max(other.starts[old_piece], self.footprint.starts[new_piece])))
        first = describe(self.old, other.mode, int(other.threads[old_piece]))
        second = describe(self.new, self.footprint.mode, int(self.footprint.threads[new_piece]))
        return two_sided(f"{headline}, at {place}", first, second, missing)
