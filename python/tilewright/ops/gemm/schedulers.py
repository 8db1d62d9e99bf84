"""Tile schedulers. Each form of GEMM has one, which runs in the kernel and gives `compute` this block's tiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import tilewright as tw
from tilewright.ops.core.mainloop import Index
from tilewright.ops.core.tiling import SCALE_BLOCK, Tiling


@dataclass(frozen=True)
class Operand:
    """An operand with K last, and its scales if it has any."""

    data: tw.Tensor
    scales: tw.Tensor | None

    def group(self, index: Index) -> "Operand":
        return Operand(self.data[index], None if self.scales is None else self.scales[index])

    def along_k(self, start: Index, stop: Index, first_scale: Index) -> "Operand":
        last_scale = first_scale + tw.cdiv(stop - start, SCALE_BLOCK)
        return Operand(
            self.data[:, start:stop], None if self.scales is None else self.scales[:, first_scale:last_scale]
        )


@dataclass(frozen=True)
class Problem:
    """d = c + a b^T, over `k` of K."""

    a: Operand
    b: Operand
    c: tw.Tensor | None
    d: tw.Tensor
    k: Index
    padded: Callable[[Index, tw.Tile], tw.Tile] | None = None  # replaces padding rows, given the first row
    first_k: Index = 0  # only for operands without scales, as is `chunk`
    chunk: Index | None = None  # so much of K is summed at a time
    stored: Callable[[Index, Index], None] | None = None  # is told a tile's first row and column, once it is written


Compute = Callable[[Problem, Index, Index], None]  # is given a tile's first row and column
TileScheduler = Callable[[Problem, Any, Tiling, Compute], None]  # each has its own kind of second argument


def _aligned(position: Index, alignment: int) -> int:
    return tw.cdiv(position, alignment) * alignment


def _counts(m: Index, n: Index, tiling: Tiling) -> tuple[tw.Scalar, tw.Scalar]:
    """Of the clusters' tiles."""
    return tw.cdiv(m, tiling.rows * tiling.cluster[0]), tw.cdiv(n, tiling.columns * tiling.cluster[1])


def _origin(i: Index, j: Index, tiling: Tiling) -> tuple[Index, Index]:
    """Of this block's part of a cluster's tile."""
    down, across = tiling.cluster
    i = i * down + tw.cluster_rank() if down > 1 else i
    j = j * across + tw.cluster_rank() if across > 1 else j
    return i * tiling.rows, j * tiling.columns


def _place(number: tw.Scalar, down: tw.Scalar, across: tw.Scalar, tiling: Tiling) -> tuple[Index, Index]:
    """The origin of a tile, in the order of `tw.tiles`. The divisions are in 32 bits, so a block starts sooner."""
    group, within = divmod(number.to(tw.uint32), tw.maximum((down * tiling.raster_group).to(tw.uint32), 1))
    first = group.to(tw.int64) * tiling.raster_group
    width = (
        1 if tiling.raster_group == 1 else tw.maximum(tw.minimum(across - first, tiling.raster_group).to(tw.uint32), 1)
    )
    return _origin((within // width).to(tw.int64), first + within % width, tiling)


def dense(whole: Problem, chunk: tw.Scalar | None, tiling: Tiling, compute: Compute) -> None:
    down, across = _counts(len(whole.d), whole.d.shape[1], tiling)
    for number in tw.tiles(down * across, per_cluster=True):
        compute(replace(whole, chunk=chunk), *_place(number, down, across, tiling))


def one_wave(whole: Problem, chunk: tw.Scalar | None, tiling: Tiling, compute: Compute) -> None:
    """`dense`, on a grid that has a cluster for each tile. With no loop, nothing is prepared for a next tile."""
    down, across = _counts(len(whole.d), whole.d.shape[1], tiling)
    compute(replace(whole, chunk=chunk), *_place(tw.block_id(0) // tiling.blocks, down, across, tiling))


def split_k(whole: Problem, chunk: tw.Scalar, tiling: Tiling, compute: Compute) -> None:
    """`whole.d` has a matrix for each chunk of K. The tiles of one chunk are neighbours, since they share operands."""
    down, across = _counts(len(whole.a.data), len(whole.b.data), tiling)
    for number in tw.tiles(len(whole.d) * down * across, per_cluster=True):
        index, tile = divmod(number.to(tw.uint32), tw.maximum((down * across).to(tw.uint32), 1))
        first = index.to(tw.int64) * chunk
        problem = Problem(whole.a, whole.b, None, whole.d[index], tw.minimum(chunk, whole.k - first), first_k=first)
        compute(problem, *_place(tile, down, across, tiling))


def contiguous(whole: Problem, groups: tw.Tensor, tiling: Tiling, compute: Compute) -> None:
    """`groups` has each row's. A tile takes that of its first row, and a row that names another becomes NaN."""
    for i, j in tw.tiles(*_counts(len(whole.d), whole.d.shape[1], tiling), group=tiling.raster_group, per_cluster=True):
        row, column = _origin(i, j, tiling)
        group = tw.load(groups, (row,))
        exists = (group >= 0) & (group < len(whole.b.data))

        def padded(top: Index, acc: tw.Tile, group: tw.Scalar = group, exists: tw.Scalar = exists) -> tw.Tile:
            named = tw.load(groups, (top,), acc.shape[:1])[:, None]
            return tw.where((named == group) & exists, acc, tw.where(named < 0, 0.0, float("nan")))

        compute(Problem(whole.a, whole.b.group(group), None, whole.d, whole.k * exists, padded), row, column)


class _GroupedScheduler:
    """Assigns the tiles of one problem after another to the clusters, round-robin and without a pause."""

    def __init__(self, tiling: Tiling, compute: Compute) -> None:
        self.tiling, self.compute = tiling, compute
        self.turn = tw.block_id(0) // tiling.blocks  # tiles that go to others before this cluster's next

    def run(self, problem: Problem, top: Index, m: Index) -> None:
        """The `m` rows from `top` on."""
        tiling = self.tiling
        down, across = _counts(m, problem.d.shape[1], tiling)
        while self.turn < down * across:
            row, column = _place(self.turn, down, across, tiling)
            self.compute(problem, top + row, column)
            self.turn += tw.num_blocks(0) // tiling.blocks
        self.turn -= down * across


def masked(whole: Problem, counts: tw.Tensor, tiling: Tiling, compute: Compute) -> None:
    """Each group has matrices of its own, of which the first `counts[g]` rows count."""
    scheduler = _GroupedScheduler(tiling, compute)
    for g in range(len(counts)):
        d = whole.d[g, : tw.load(counts, (g,))]
        scheduler.run(Problem(whole.a.group(g), whole.b.group(g), None, d, whole.k), 0, len(d))


@dataclass(frozen=True)
class Signalling:
    """`masked`, which counts each tile that it has stored: a group has a counter for each tile's height of rows."""

    least_rows: int
    most_columns: int

    def __call__(self, whole: Problem, layout: tuple[tw.Tensor, tw.Tensor], tiling: Tiling, compute: Compute) -> None:
        (counts, counters), scheduler = layout, _GroupedScheduler(tiling, compute)
        per_group = tw.cdiv(whole.d.shape[1], tiling.rows)
        for g in range(len(counts)):
            d = whole.d[g, : tw.load(counts, (g,))]

            def count(row: Index, column: Index, d: tw.Tensor = d, first: Index = g * per_group) -> None:
                if (row < len(d)) & (column < d.shape[1]):  # a cluster's last block may have no tile
                    tw.arrive(counters, (first + row // tiling.rows,))

            scheduler.run(Problem(whole.a.group(g), whole.b.group(g), None, d, whole.k, stored=count), 0, len(d))


@dataclass(frozen=True)
class RowEnds:
    """Group g owns the rows up to `ends[g]`, from the next multiple of `alignment` after the group before."""

    alignment: int
    zeroes_gaps: bool

    def __call__(self, whole: Problem, ends: tw.Tensor, tiling: Tiling, compute: Compute) -> None:
        if self.zeroes_gaps:
            self._zero_gaps(whole.d, ends)
        scheduler, start = _GroupedScheduler(tiling, compute), 0
        for g in range(len(ends)):
            start = tw.multiple_of(start, self.alignment)
            d = whole.d[: max(tw.load(ends, (g,)), start)]
            scheduler.run(Problem(whole.a, whole.b.group(g), None, d, whole.k), start, len(d) - start)
            start = _aligned(len(d), self.alignment)

    def _zero_gaps(self, d: tw.Tensor, ends: tw.Tensor) -> None:
        """Row r is cleared by block r modulo their number, while the first operands are on their way."""
        blocks, start = tw.num_blocks(0), 0
        for g in range(len(ends)):
            end = tw.maximum(tw.load(ends, (g,)), start)
            start = _aligned(end, self.alignment)
            for row in range(end + (tw.block_id(0) - end) % blocks, start, blocks):
                tw.clear(d[row])


@dataclass(frozen=True)
class AlongK:
    """The groups follow one another along K. `layout` has their sizes, or with an `alignment` their ends."""

    alignment: int | None

    def __call__(self, whole: Problem, layout: tw.Tensor, tiling: Tiling, compute: Compute) -> None:
        scheduler, start, first_scale = _GroupedScheduler(tiling, compute), 0, 0
        for g in range(len(layout)):
            entry = tw.load(layout, (g,))
            stop = tw.clamp(entry if self.alignment else start + entry, start, whole.k)
            a, b = (each.along_k(start, stop, first_scale) for each in (whole.a, whole.b))
            c = None if whole.c is None else whole.c[g]
            scheduler.run(Problem(a, b, c, whole.d[g], stop - start), 0, whole.d.shape[1])
            first_scale += tw.cdiv(stop - start, SCALE_BLOCK)
            start = _aligned(stop, self.alignment) if self.alignment else stop
