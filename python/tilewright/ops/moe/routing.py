"""A stable counting sort of routes by expert.

A route is one token's choice of one expert, numbered `token * top_k + choice`. Its slot is its place in expert order.
"""

from typing import Any

import tilewright as tw
from tilewright.ops.moe.arguments import INDICES, MAX_INT32, Arguments, empty, with_early_start
from tilewright.runtime.devices import Destination

MAX_EXPERTS, MAX_TOP_K = 4096, 32
WARPS = 16

_COUNTED, _TALLIED, _PLACED = MAX_EXPERTS, 1024, 128  # at a time; the first must hold whole rows of tallies
_IN_FLIGHT = 5  # loads of tallies
_FEWEST_BLOCKS = 32  # padding is shared out too
_MOST_RECOUNTED = 24576  # up to here, it is quicker for every block to count all routes than to launch twice


class Sort:
    """Each block places its share of the routes, behind those of the same experts in earlier shares."""

    def __init__(self, ids: Any, expert_map: Any, experts: Any, bins: int) -> None:
        self.ids, self.expert_map, self.experts, self.bins = ids, expert_map, experts, bins
        share = tw.cdiv(len(ids), tw.num_blocks(0) * _PLACED) * _PLACED
        self.first, self.end = tw.block_id(0) * share, min((tw.block_id(0) + 1) * share, len(ids))

    def experts_of(self, first: Any, end: Any, count: int) -> Any:
        """The experts of `count` routes, with -1 for those that are dropped or lie past `end`."""
        ids = tw.load(self.ids, (first,), (count,))
        if self.expert_map is not None:
            ids = tw.load(self.expert_map, (ids,), fill=-1)
        return tw.where((first + tw.arange(count) < end) & (ids >= 0) & (ids < self.experts), ids.to(tw.int32), -1)

    def totals(self, tallies: Any) -> tuple[Any, Any]:
        """Each expert's routes in earlier shares, and in all. `tallies` is None, or what `tally_routes` wrote."""
        table = tw.shared((2 * self.bins,), tw.int32)  # earlier shares, then the others
        tw.clear(table)
        if tallies is None:
            for at in range(0, len(self.ids), _COUNTED):
                experts = self.experts_of(at, len(self.ids), _COUNTED)
                is_later = (at + tw.arange(_COUNTED) >= self.first) & (experts >= 0)
                tw.atomic_add(table, (tw.where(is_later, experts + self.bins, experts),), 1)
        else:
            before = after = tw.zeros((_COUNTED,), tw.int32)
            for first in range(0, len(tallies), _IN_FLIGHT * _COUNTED):
                starts = [first + each * _COUNTED for each in tw.static_range(_IN_FLIGHT)]
                for at, counts in [(at, tw.load(tallies, (at,), (_COUNTED,))) for at in starts]:
                    is_later = at + tw.arange(_COUNTED) >= tw.block_id(0) * self.bins
                    before, after = before + tw.where(is_later, 0, counts), after + tw.where(is_later, counts, 0)
            tw.atomic_add(table, (tw.arange(_COUNTED) % self.bins,), before)
            tw.atomic_add(table, (tw.arange(_COUNTED) % self.bins + self.bins,), after)
        earlier = tw.load(table, (0,), (self.bins,))
        return earlier, earlier + tw.load(table, (self.bins,), (self.bins,))

    def place(self, starts: Any, order: Any, slots: Any) -> None:
        """Writes the route of each slot, and the slot of each route. `starts` has this share's first of each expert."""
        cursors, position = tw.shared((self.bins,), tw.int32), tw.arange(_PLACED, dtype=tw.int32)
        tw.store(cursors, (0,), starts)
        for at in range(self.first, self.end, _PLACED):
            experts = self.experts_of(at, self.end, _PLACED)
            is_ahead = (experts[:, None] == experts[None, :]) & (position[None, :] < position[:, None])
            found = tw.where(experts >= 0, tw.load(cursors, (experts,)) + tw.sum(is_ahead, 1, dtype=tw.int32), -1)
            tw.atomic_add(cursors, (experts,), 1)
            if order is not None:
                tw.store(order, (found,), (at + position).to(tw.int32))
            if slots is not None:
                tw.store(slots, (at,), found)


def starts_of(counts: Any) -> Any:
    return tw.cumsum(counts, 0, dtype=tw.int32) - counts


def shared_out(stop: Any) -> Any:
    """The numbers below `stop` that are this block's to handle."""
    return tw.range(tw.block_id(0), stop, tw.num_blocks(0))


@tw.kernel(warps=WARPS)
def tally_routes(ids: Any, expert_map: Any, experts: Any, tallies: Any, bins: tw.Const) -> None:
    sort = Sort(ids, expert_map, experts, bins)
    counts = tw.shared((bins,), tw.int32)
    tw.clear(counts)
    for at in range(sort.first, sort.end, _TALLIED):
        tw.atomic_add(counts, (sort.experts_of(at, sort.end, _TALLIED),), 1)
    tw.store(tallies, (tw.block_id(0) * bins,), counts)


def launch_sort(kernel: tw.Kernel, where: Destination, ids: Any, expert_map: Any, experts: int, *rest: Any) -> None:
    """Runs a kernel whose parameters are `ids, expert_map, experts, tallies, bins` and then the `rest`."""
    ids, bins, tallies = ids.reshape(-1), max(1 << (experts - 1).bit_length(), 128), None
    blocks = min(max(tw.cdiv(len(ids), _PLACED), _FEWEST_BLOCKS), where.sm_count)
    if len(ids) > _MOST_RECOUNTED:
        tallies = empty(ids, (blocks * bins,), "int32")
        with_early_start(tally_routes, where)[blocks](ids, expert_map, experts, tallies, bins)
    with_early_start(kernel, where)[blocks](ids, expert_map, experts, tallies, bins, *rest)


def check_slot_count(name: str, slots: int) -> None:
    if slots > MAX_INT32:
        raise ValueError(f"argument '{name}' needs {slots} slots, and the limit is {MAX_INT32}; pass fewer tokens")


def check_routes(call: Arguments, name: str, ids: object) -> None:
    tokens, top_k = call.check(name, ids, INDICES, "T", "k").shape
    if not 1 <= top_k <= MAX_TOP_K:
        raise ValueError(f"argument '{name}' has {top_k} choices for each token; pass from 1 to {MAX_TOP_K}")
    check_slot_count(name, tokens * top_k)
