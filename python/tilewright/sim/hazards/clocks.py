"""Vector clocks: what each thread can rely on having happened.

A clock is a matrix with a column per thread of the cluster. `clock[row, t] >= time` says that everything of the
row's kind which thread `t` issued up to `time` is complete. Each kind of asynchronous work is awaited oldest first, so
one number per thread describes it exactly, and one comparison answers "was it awaited, fenced and handed over?".

Clocks are never changed once shared. Lanes that have synchronised alike share one, which keeps barriers cheap.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.lanes import ALL, WIDTH, Lanes, lanes_of

# Complete as soon as they are issued.
ORDER, BARRIER_INIT, READ, WRITE = range(4)
# Complete at a wait of the issuing thread.
COPY, BULK_READ, BULK_WRITE = range(4, 7)
# Generic accesses and `cp.async`s that a proxy fence has followed, by the memory that the fence covers.
FENCED_SHARED, FENCED_SHARED_COPY, FENCED_REMOTE, FENCED_GLOBAL, FENCED_GLOBAL_COPY = range(7, 12)
# Two rows whose columns are mbarriers, not threads: the bulk copies that have signalled each.
SIGNAL = 12
# Work of a whole warp, which any of its lanes can vouch for.
WGMMA, TMEM_LOAD, TMEM_STORE, FENCED_TMEM_LOAD, FENCED_TMEM_STORE = range(14, 19)
# Complete when a `tcgen05.commit` arrives.
TMEM_MMA = 19

ROWS_WITHOUT_TMEM, ROWS = TMEM_LOAD, TMEM_MMA + 1
NEVER = int(np.iinfo(np.int32).max)


def join(clocks: Iterable[Array]) -> Array:
    return reduce(np.maximum, clocks)


class Views:
    """One clock for every lane of a warpgroup, stored once per set of lanes that share it."""

    __slots__ = ("_floors", "parts")

    def __init__(self, clock: Array) -> None:
        self.parts: list[tuple[int, Array]] = [(ALL, clock)]
        self._floors: dict[int, Array] = {}

    def of(self, bits: int) -> list[Array]:
        return [clock for owners, clock in self.parts if owners & bits]

    def floor(self, bits: int) -> Array:
        """What every one of these lanes knows."""
        floor = self._floors.get(bits)
        if floor is None:
            floor = self._floors[bits] = reduce(np.minimum, self.of(bits))
        return floor

    def replace(self, parts: list[tuple[int, Array]]) -> None:
        others = ~sum(bits for bits, _ in parts)
        self.parts = [(owners & others, clock) for owners, clock in self.parts if owners & others] + parts
        self._floors = {}

    def restricted(self, bits: int) -> list[tuple[int, Array]]:
        return [(owners & bits, clock) for owners, clock in self.parts if owners & bits]

    def update(self, bits: int, change: Callable[[Array], Array]) -> None:
        self.replace([(owners, change(clock)) for owners, clock in self.restricted(bits)])

    def lookup(self, row: int, columns: Array, lanes: Array) -> Array:
        """For each i, what lane `lanes[i]` knows of `columns[i]`."""
        times: Array = self.parts[0][1][row, columns]
        for owners, clock in self.parts[1:]:
            times = np.where(lanes_of(owners).mask[lanes], clock[row, columns], times)
        return times


class Knowledge:
    """A warpgroup's clocks: `views` is what its lanes have learnt from others, `own` what each has awaited itself."""

    def __init__(self, base: int, zero: Array) -> None:
        self.columns = slice(base, base + WIDTH)
        self.views = Views(zero)
        self.own = np.zeros((len(zero), WIDTH), np.int32)
        self.at_memory_fence = Views(zero)
        self.at_tmem_fence = Views(zero)
        self._fence_times = np.zeros((WRITE + 1, WIDTH), np.int32)

    def release(self, lanes: Lanes, now: int) -> Array:
        """A new clock of all that these lanes have done or learnt."""
        self.own[: WRITE + 1] = now
        return self._publish(self.views, lanes)

    def release_relaxed(self, lanes: Lanes, now: int) -> Array:
        """What a relaxed signal hands over: that the lanes got this far, and whatever preceded their last fence."""
        clock = join(self.at_memory_fence.of(lanes.bits)).copy()
        clock[ORDER] = join(view[ORDER] for view in self.views.of(lanes.bits))
        self._fence_times[ORDER] = now
        mine = clock[:, self.columns]
        np.maximum(mine[: WRITE + 1], self._fence_times * lanes.mask, out=mine[: WRITE + 1])
        np.maximum(mine, np.minimum(self.own, self._fence_times[WRITE]) * lanes.mask, out=mine)
        return clock

    def release_async(self, lanes: Lanes, now: int) -> Array:
        """What an asynchronous operation's signal hands over. The issuer's own unfenced accesses are not part of it."""
        self.own[: BARRIER_INIT + 1] = now
        self.own[READ : WRITE + 1] = self.own[FENCED_SHARED]
        return self._publish(self.views, lanes)

    def acquire(self, lanes: Lanes, clock: Array) -> None:
        self.views.update(lanes.bits, lambda view: np.maximum(view, clock))

    def adopt(self, lanes: Lanes, clock: Array) -> None:
        """As `acquire`, for a clock that already includes these lanes' release."""
        self.views.replace([(lanes.bits, clock)])

    def memory_fence(self, lanes: Lanes, now: int) -> None:
        self.at_memory_fence.replace(self.views.restricted(lanes.bits))
        self._fence_times[:, lanes.index] = now

    def barrier_init_fence(self, lanes: Lanes, now: int) -> None:
        self._fence_times[BARRIER_INIT, lanes.index] = now

    def _publish(self, views: Views, lanes: Lanes) -> Array:
        clocks = views.of(lanes.bits)
        clock = clocks[0].copy() if len(clocks) == 1 else join(clocks)
        own = self.own
        if lanes.count < WIDTH:
            own = own * lanes.mask
            if lanes.whole_warps != lanes.bits:
                own[WGMMA:] = self.own[WGMMA:] * lanes_of(lanes.whole_warps).mask
        mine = clock[:, self.columns]
        np.maximum(mine, own, out=mine)
        return clock
