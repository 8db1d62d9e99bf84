"""A stable counting sort of routes by expert.

A route is one token's choice of one expert, numbered `token * top_k + choice`. Its slot is its place in expert order.
"""

from collections.abc import Iterable

import tilewright as tw
from tilewright.ops.core.arguments import INDICES, MAX_INT32, Arguments
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.mainloop import Index
from tilewright.runtime.devices import Destination

MAX_EXPERTS, MAX_TOP_K = 4096, 32
WARPS = 16

_COUNTED, _TALLIED, _PLACED = MAX_EXPERTS, 1024, 256  # at a time; the first must hold whole rows of tallies
_WORD, _MOST_WORDS = 32, 8192  # of the masks that say which of the routes being placed go to an expert
_IN_FLIGHT = 5  # loads of tallies
_FEWEST_BLOCKS = 32  # padding is shared out too
_MOST_RECOUNTED = 32768  # up to here, it is quicker for every block to count all routes than to launch twice


class Sort:
    """Each block places its `share` of the routes, behind those of the same experts in earlier shares."""

    def __init__(
        self, ids: tw.Tensor, expert_map: tw.Tensor | None, experts: tw.Scalar, share: tw.Scalar, bins: int
    ) -> None:
        self.ids, self.expert_map, self.bins = ids, expert_map, bins
        self.experts = tw.minimum(experts.to(tw.uint32), bins)  # with the bound known, tables need no test of theirs
        self.first, self.end = tw.block_id(0) * share, tw.minimum((tw.block_id(0) + 1) * share, len(ids))

    def experts_of(self, first: Index, end: Index, count: int) -> tw.Tile:
        """The experts of `count` routes. Those that are dropped or lie past `end` get `self.experts`."""
        if self.ids.dtype.kind == "int":
            ids = tw.load(self.ids[:end], (first,), (count,), fill=-1)
        else:
            ids = tw.where(first + tw.arange(count) < end, tw.load(self.ids, (first,), (count,)).to(tw.int64), -1)
        if self.expert_map is not None:
            ids = tw.load(self.expert_map, (ids,), fill=-1)
        return tw.minimum(ids.to(tw.uint64 if ids.dtype == tw.int64 else tw.uint32), self.experts).to(tw.int32)

    def counts(self, tallies: tw.Tensor | None) -> tuple[tw.Tile, tw.Tile]:
        """Each expert's routes in earlier shares, and in all. `tallies` is None, or what `tally_routes` wrote."""
        table, later = tw.shared((4 * self.bins,), tw.int32), 2 * self.bins  # earlier shares, then the others
        position = tw.arange(_COUNTED, dtype=tw.int32)
        tw.clear(table)
        if tallies is None:
            chunks = tw.cdiv(len(self.ids), _COUNTED).to(tw.uint32)
            for turn in range(chunks):  # blocks start at different chunks, so that L2 soon has them all
                at = ((turn + tw.block_id(0)).to(tw.uint32) % chunks).to(tw.int64) * _COUNTED
                experts = self.experts_of(at, len(self.ids), _COUNTED)
                tw.atomic_add(
                    table, (tw.where(position < (self.first - at).to(tw.int32), experts, experts + later),), 1
                )
        else:
            before = after = tw.zeros((_COUNTED,), tw.int32)
            for first in range(0, len(tallies), _IN_FLIGHT * _COUNTED):
                starts = [first + each * _COUNTED for each in tw.static_range(_IN_FLIGHT)]
                for at, counts in [(at, tw.load(tallies, (at,), (_COUNTED,))) for at in starts]:
                    is_later = position >= (tw.block_id(0) * self.bins - at).to(tw.int32)
                    before, after = before + tw.where(is_later, 0, counts), after + tw.where(is_later, counts, 0)
            tw.atomic_add(table, (position % self.bins,), before)
            tw.atomic_add(table, (position % self.bins + later,), after)
        earlier, others = [tw.load(table[at : at + self.experts], (0,), (self.bins,)) for at in (0, later)]
        return earlier, earlier + others

    def place(self, starts: tw.Tile, order: tw.Tensor | None, slots: tw.Tensor | None) -> None:
        """Writes the route of each slot, and the slot of each route. `starts` has this share's first of each expert."""
        words = min(_PLACED // _WORD, _MOST_WORDS // self.bins)
        cursors, masks = tw.shared((self.bins,), tw.int32), tw.shared((self.bins, words), tw.uint32)
        position = tw.arange(count := words * _WORD, dtype=tw.int32)
        ahead = tw.clamp(position[:, None] - _WORD * tw.arange(words, dtype=tw.int32), 0, _WORD).to(tw.uint32)
        tw.store(cursors, (0,), starts)
        for at in range(self.first, self.end, count):
            experts = self.experts_of(at, self.end, count)
            tw.clear(masks)
            tw.atomic_add(
                masks.reshape(-1), (experts * words + position // _WORD,), (1 << position % _WORD).to(tw.uint32)
            )
            rank = _set_bits(tw.load(masks, (experts, 0), (count, words)) << (_WORD - ahead))
            found = tw.where(experts < self.experts, tw.load(cursors, (experts,)) + rank, -1)
            tw.atomic_add(cursors, (experts,), 1)
            if order is not None:
                tw.store(order, (found,), (at + position).to(tw.int32))
            if slots is not None:
                tw.store(slots[: self.end], (at,), found)


def _set_bits(words: tw.Tile) -> tw.Tile:
    """How many each row has, which must be fewer than 256."""
    pairs = words - ((words >> 1) & 0x55555555)
    nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333)
    octets = tw.sum((nibbles + (nibbles >> 4)) & 0x0F0F0F0F, 1, dtype=tw.uint32)
    return ((octets * 0x01010101) >> 24).to(tw.int32)


def starts_of(counts: tw.Tile) -> tw.Tile:
    return tw.cumsum(counts, 0, dtype=tw.int32) - counts


def shared_out(stop: Index) -> Iterable[Index]:
    """The numbers below `stop` that are this block's to handle."""
    return tw.range(tw.block_id(0), stop, tw.num_blocks(0))


@tw.kernel(warps=WARPS)
def tally_routes(
    ids: tw.Tensor,
    expert_map: tw.Tensor | None,
    experts: tw.Scalar,
    share: tw.Scalar,
    tallies: tw.Tensor,
    bins: tw.Const,
) -> None:
    sort = Sort(ids, expert_map, experts, share, bins)
    counts = tw.shared((bins,), tw.int32)
    tw.clear(counts)
    for at in range(sort.first, sort.end, _TALLIED):
        tw.atomic_add(counts, (sort.experts_of(at, sort.end, _TALLIED),), 1)
    tw.store(tallies, (tw.block_id(0) * bins,), counts)


def launch_sort(
    kernel: tw.Kernel,
    where: Destination,
    ids: tw.ArrayLike,
    expert_map: tw.ArrayLike | None,
    experts: int,
    *rest: object,
    more: int = 0,
) -> None:
    """Runs a kernel whose parameters are `ids, expert_map, experts, share, tallies, bins` and then the `rest`.

    It gets `more` blocks beside those that sort.
    """
    ids, bins, tallies = ids.reshape(-1), max(1 << (experts - 1).bit_length(), 128), None
    blocks = min(max(tw.cdiv(len(ids), _PLACED), _FEWEST_BLOCKS), where.sm_count)
    share = tw.cdiv(len(ids), blocks * _PLACED) * _PLACED
    if len(ids) > _MOST_RECOUNTED:
        tallies = empty(ids, (blocks * bins,), "int32")
        with_early_start(tally_routes, where)[blocks](ids, expert_map, experts, share, tallies, bins)
    with_early_start(kernel, where)[blocks + more](ids, expert_map, experts, share, tallies, bins, *rest)


def check_slot_count(name: str, slots: int) -> None:
    if slots > MAX_INT32:
        raise ValueError(f"argument '{name}' needs {slots} slots, and the limit is {MAX_INT32}; pass fewer tokens")


def check_routes(call: Arguments, name: str, ids: object) -> None:
    tokens, top_k = call.check(name, ids, INDICES, "Tk").shape
    if not 1 <= top_k <= MAX_TOP_K:
        raise ValueError(f"argument '{name}' has {top_k} choices for each token; pass from 1 to {MAX_TOP_K}")
    check_slot_count(name, tokens * top_k)
