"""The layer's tile scheduler: how its rows are cut into blocks, and how the SMs share the tiles of those blocks.

A block is up to `tiling.rows` slots of one expert, and a raster group is up to `_RASTER_GROUP` of that expert's blocks.
A block's line in the table is: the expert, its group's first slot, the expert's end, and its own place in the group.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.tiling import PANEL, Tiling
from tilewright.ops.moe.quantisation import EPSILON, quantise_tile
from tilewright.ops.moe.routing import WARPS, Sort, launch_sort, starts_of
from tilewright.ops.moe.row_tiles import tile_count, tile_shape
from tilewright.ops.moe.tiling import slot_alignment
from tilewright.runtime.devices import Destination

UP, DOWN, _BLOCKS = range(3)  # the counts: of the tiles that each GEMM has handed out, and of the table's lines
_RASTER_GROUP, _FIELDS = 16, 4
_QUANTISED = tile_shape(16384, PANEL)


class Plan(NamedTuple):
    order: tw.ArrayLike  # the route in each slot; gaps are not written
    slots: tw.ArrayLike  # the slot of each route, or -1
    table: tw.ArrayLike
    counts: tw.ArrayLike
    spans: tw.ArrayLike | None  # each expert's first slot and its end


class Quantising(NamedTuple):
    """What the sort's launch also quantises, if anything, and where to: the last arguments of `plan_blocks`."""

    tokens: tw.ArrayLike | None = None
    x: tw.ArrayLike | None = None
    x_scales: tw.ArrayLike | None = None
    ue8m0: bool = False


@tw.kernel(warps=WARPS)
def plan_blocks(
    ids: tw.Tensor,
    expert_map: tw.Tensor | None,
    experts: tw.Scalar,
    share: tw.Scalar,
    tallies: tw.Tensor | None,
    bins: tw.Const,
    order: tw.Tensor,
    slots: tw.Tensor,
    table: tw.Tensor,
    out_counts: tw.Tensor,
    spans: tw.Tensor | None,
    rows: tw.Const,
    alignment: tw.Const,
    tokens: tw.Tensor | None,
    x: tw.Tensor,
    x_scales: tw.Tensor,
    ue8m0: tw.Const,
) -> None:
    """With `tokens`, the last blocks quantise them meanwhile."""
    sorters = tw.num_blocks(0) - (0 if tokens is None else tile_count(tokens, _QUANTISED))
    if tokens is not None and tw.block_id(0) >= sorters:
        quantise_tile(tokens, x, x_scales, tw.block_id(0) - sorters, _QUANTISED, PANEL, EPSILON, ue8m0)
        return
    sort = Sort(ids, expert_map, experts, share, bins)
    earlier, counts = sort.counts(tallies)
    blocks = tw.cdiv(counts, rows)
    starts, first_blocks = starts_of(tw.cdiv(counts, alignment) * alignment), starts_of(blocks)
    sort.place(starts + earlier, order, slots)
    for n in range(tw.block_id(0), tw.max(blocks), sorters):
        lines, place = tw.where(n < blocks, first_blocks + n, -1), n % _RASTER_GROUP
        fields: list[Any] = [tw.arange(bins), starts + (n - place) * rows, starts + counts, place]
        for field, values in enumerate(fields):
            tw.store(table[:, field], (lines,), values.to(tw.int32))
    if spans is not None and tw.block_id(0) == 0:
        tw.store(spans, (0, 0), tw.stack([starts, starts + counts], axis=1))
    if tw.block_id(0) == 0:
        tw.store(
            out_counts,
            (0,),
            tw.where(tw.arange(len((UP, DOWN, _BLOCKS))) == _BLOCKS, tw.sum(blocks, dtype=tw.int32), 0),
        )


def make_plan(
    where: Destination,
    ids: tw.ArrayLike,
    expert_map: tw.ArrayLike | None,
    experts: int,
    tiling: Tiling,
    quantising: Quantising,
    with_spans: bool = False,
) -> Plan:
    routes, tokens = ids.shape[0] * ids.shape[1], quantising.tokens
    alignment = slot_alignment(tiling)
    slots, blocks = ((routes + min(experts, routes) * (unit - 1)) // unit for unit in (alignment, tiling.rows))
    order, places, table, counts = (
        empty(ids, shape, "int32") for shape in [(slots * alignment,), (routes,), (blocks, _FIELDS), (3,)]
    )
    plan = Plan(order, places, table, counts, empty(ids, (experts, 2), "int32") if with_spans else None)
    more = 0 if tokens is None else tile_count(tokens, _QUANTISED)
    launch_sort(plan_blocks, where, ids, expert_map, experts, *plan, tiling.rows, alignment, *quantising, more=more)
    return plan


class WorkTile(NamedTuple):
    """Its rows are the slots from `first` on that lie before `end`. `column` counts tiles."""

    expert: tw.Scalar
    first: tw.Scalar
    end: tw.Scalar
    column: tw.Scalar

    def routes(self, order: tw.Tensor, tiling: Tiling) -> tw.Tile:
        """Of its rows; -1 past the expert's end."""
        return tw.load(order[: self.end], (self.first,), (tiling.rows,), fill=-1)

    def writable(self, out: tw.Tensor, tiling: Tiling) -> tw.Tensor:
        """The gap after an expert's rows is written too, so that a warp's rows go by TMA or not at all."""
        alignment = slot_alignment(tiling)
        return out[: tw.cdiv(self.end, alignment) * alignment]


Work = Callable[[WorkTile], None]


class DynamicScheduler:
    """A block of threads takes the next tile whenever it is ready for one, so the blocks do not drift apart.

    A raster group's tiles go column by column, so those that need the same weights start together and share them in L2.
    """

    def __init__(self, table: tw.Tensor, counts: tw.Tensor, gemm: int, across: tw.Scalar, tiling: Tiling) -> None:
        self.table, self.counts, self.gemm, self.tiling = table, counts, gemm, tiling
        self.across = across.to(tw.uint32)
        self.ring = tw.ring(2, {"tile": ((len(WorkTile._fields),), tw.int32)})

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
            number = tw.atomic_add(self.counts, (self.gemm,), 1) + tw.num_blocks(0).to(tw.int32)

    def follow(self, work: Work) -> None:
        while True:
            with self.ring.take() as slot:
                tile = WorkTile(*[tw.load(slot.tile, (field,)) for field in tw.static_range(len(WorkTile._fields))])
            if tile.expert < 0:
                break
            self._run(work, tile)

    def _tile(self, number: tw.Scalar, blocks: tw.Scalar) -> WorkTile:
        """Past the last, its expert is -1. The divisions are in 32 bits, which is far quicker."""
        line, rows = number // self.across, self.tiling.rows
        expert, start, end, place = [tw.load(self.table, (line, field)) for field in tw.static_range(_FIELDS)]
        down = tw.clamp(tw.cdiv(end - start, rows), 1, _RASTER_GROUP).to(tw.uint32)
        column, block = divmod(number - (line - place.to(tw.uint32)) * self.across, down)
        return WorkTile(
            tw.where(line < blocks, expert, -1), start + block.to(tw.int32) * rows, end, column.to(tw.int32)
        )

    def _run(self, work: Work, tile: WorkTile) -> None:
        first = tw.multiple_of(tile.first, slot_alignment(self.tiling))
        work(WorkTile(tile.expert, first, tile.end, tile.column.to(tw.int64)))
