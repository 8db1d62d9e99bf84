"""How the layer's rows are cut into blocks, and how the tiles of those blocks are dealt out among the SMs.

A block is up to `tiling.rows` slots of one expert, and a band is up to `_BAND` of that expert's blocks. A block's line
in the table is: the expert, its band's first slot, the expert's end, and its own place in the band.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.moe.arguments import empty
from tilewright.ops.moe.quantisation import EPSILON, quantise_tile
from tilewright.ops.moe.routing import WARPS, Sort, launch_sort, starts_of
from tilewright.ops.moe.row_tiles import tile_count, tile_shape
from tilewright.ops.moe.tiling import PANEL, Tiling
from tilewright.runtime.devices import Destination

UP, DOWN, _BLOCKS = range(3)  # the counts: of the tiles that each product has dealt out, and of the table's lines
_BAND, _FIELDS = 16, 4
_QUANTISED = tile_shape(16384, PANEL)


class Plan(NamedTuple):
    order: Any  # the route in each slot; gaps are not written
    slots: Any  # the slot of each route, or -1
    table: Any
    counts: Any


class Quantising(NamedTuple):
    """What the sort's launch also quantises, if anything, and where to: the last arguments of `plan_blocks`."""

    tokens: Any = None
    x: Any = None
    x_scales: Any = None
    ue8m0: bool = False


@tw.kernel(warps=WARPS)
def plan_blocks(
    ids: Any, expert_map: Any, experts: Any, share: Any, tallies: Any, bins: tw.Const,
    order: Any, slots: Any, table: Any, out_counts: Any, rows: tw.Const, alignment: tw.Const,
    tokens: Any, x: Any, x_scales: Any, ue8m0: tw.Const,
) -> None:  # fmt: skip
    """With `tokens`, the last blocks quantise them meanwhile."""
    sorters = tw.num_blocks(0) - (0 if tokens is None else tile_count(tokens, _QUANTISED))
    if tokens is not None and tw.block_id(0) >= sorters:
        quantise_tile(tokens, x, x_scales, tw.block_id(0) - sorters, _QUANTISED, PANEL, EPSILON, ue8m0)
        return
    sort = Sort(ids, expert_map, experts, share, bins)
    earlier, counts = sort.totals(tallies)
    blocks = tw.cdiv(counts, rows)
    starts, first_blocks = starts_of(tw.cdiv(counts, alignment) * alignment), starts_of(blocks)
    sort.place(starts + earlier, order, slots)
    for n in range(tw.block_id(0), tw.max(blocks), sorters):
        lines, place = tw.where(n < blocks, first_blocks + n, -1), n % _BAND
        fields: list[Any] = [tw.arange(bins), starts + (n - place) * rows, starts + counts, place]
        for field, values in enumerate(fields):
            tw.store(table[:, field], (lines,), values.to(tw.int32))
    if tw.block_id(0) == 0:
        tw.store(
            out_counts,
            (0,),
            tw.where(tw.arange(len((UP, DOWN, _BLOCKS))) == _BLOCKS, tw.sum(blocks, dtype=tw.int32), 0),
        )


def make_plan(
    where: Destination, ids: Any, expert_map: Any, experts: int, tiling: Tiling, quantising: Quantising
) -> Plan:
    routes, tokens = ids.shape[0] * ids.shape[1], quantising.tokens
    slots, blocks = ((routes + min(experts, routes) * (unit - 1)) // unit for unit in (tiling.alignment, tiling.rows))
    plan = Plan(
        *(empty(ids, shape, "int32") for shape in [(slots * tiling.alignment,), (routes,), (blocks, _FIELDS), (3,)])
    )
    more = 0 if tokens is None else tile_count(tokens, _QUANTISED)
    launch_sort(
        plan_blocks, where, ids, expert_map, experts, *plan, tiling.rows, tiling.alignment, *quantising, more=more
    )
    return plan


class Tile(NamedTuple):
    """Its rows are the slots from `first` on that lie before `end`. `column` counts tiles."""

    expert: Any
    first: Any
    end: Any
    column: Any


Work = Callable[[Tile], None]


class Dealer:
    """A block of threads takes the next tile whenever it is ready for one, so the blocks do not drift apart.

    A band's tiles go column by column, so those that need the same weights start together and L2 serves all but one.
    """

    def __init__(self, table: Any, counts: Any, product: int, across: Any, tiling: Tiling) -> None:
        self.table, self.counts, self.product, self.tiling = table, counts, product, tiling
        self.across = across.to(tw.uint32)
        self.ring = tw.ring(2, {"tile": ((len(Tile._fields),), tw.int32)})

    def lead(self, work: Work) -> None:
        """In one role: takes tiles, and tells the others."""
        number, blocks = tw.block_id(0).to(tw.int32), tw.load(self.counts, (_BLOCKS,))
        while True:
            tile = self._tile(number.to(tw.uint32), blocks)
            with self.ring.put() as slot:
                for field, value in enumerate(tile):
                    tw.store(slot.tile, (field,), value)
            if tile.expert < 0:
                break
            self._run(work, tile)
            number = tw.atomic_add(self.counts, (self.product,), 1) + tw.num_blocks(0).to(tw.int32)

    def follow(self, work: Work) -> None:
        while True:
            with self.ring.take() as slot:
                tile = Tile(*[tw.load(slot.tile, (field,)) for field in tw.static_range(len(Tile._fields))])
            if tile.expert < 0:
                break
            self._run(work, tile)

    def _tile(self, number: Any, blocks: Any) -> Tile:
        """Past the last, its expert is -1. The divisions are in 32 bits, which is far quicker."""
        line, rows = number // self.across, self.tiling.rows
        expert, start, end, place = [tw.load(self.table, (line, field)) for field in tw.static_range(_FIELDS)]
        down = tw.clamp(tw.cdiv(end - start, rows), 1, _BAND).to(tw.uint32)
        column, block = divmod(number - (line - place.to(tw.uint32)) * self.across, down)
        return Tile(tw.where(line < blocks, expert, -1), start + block.to(tw.int32) * rows, end, column.to(tw.int32))

    def _run(self, work: Work, tile: Tile) -> None:
        first = tw.multiple_of(tile.first, self.tiling.alignment)
        work(Tile(tile.expert, first, tile.end, tile.column.to(tw.int64)))
