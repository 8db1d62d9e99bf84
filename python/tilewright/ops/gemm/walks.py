"""Which tile next. Each form of GEMM is a function, run in the kernel, that names every tile through views."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops.gemm.tiling import SCALE_BLOCK, Tiling


@dataclass(frozen=True)
class Matrix:
    """An operand with K last, and its scales if it has any."""

    data: Any
    scales: Any

    def group(self, index: Any) -> "Matrix":
        return Matrix(self.data[index], None if self.scales is None else self.scales[index])

    def along_k(self, start: Any, stop: Any, first_scale: Any) -> "Matrix":
        last_scale = first_scale + tw.cdiv(stop - start, SCALE_BLOCK)
        return Matrix(self.data[:, start:stop], None if self.scales is None else self.scales[:, first_scale:last_scale])


@dataclass(frozen=True)
class Product:
    """d = c + a[:, :k] b[:, :k]^T. `padded(row, totals)` gives the totals from `row` on with padding rows replaced."""

    a: Matrix
    b: Matrix
    c: Any
    d: Any
    k: Any
    padded: Callable[[Any, Any], Any] | None = None


Compute = Callable[[Product, Any, Any], None]  # is given a tile's first row and column
Walk = Callable[[Product, Any, Tiling, Compute], None]  # is given the kernel's arguments


def _aligned(position: Any, alignment: int) -> Any:
    return tw.cdiv(position, alignment) * alignment


def _counts(m: Any, n: Any, tiling: Tiling) -> tuple[Any, Any]:
    """Of the clusters' tiles."""
    return tw.cdiv(m, tiling.rows * tiling.cluster[0]), tw.cdiv(n, tiling.columns * tiling.cluster[1])


def _origin(i: Any, j: Any, tiling: Tiling) -> tuple[Any, Any]:
    """Of this block's part of a cluster's tile."""
    down, across = tiling.cluster
    i = i * down + tw.cluster_rank() if down > 1 else i
    j = j * across + tw.cluster_rank() if across > 1 else j
    return i * tiling.rows, j * tiling.columns


def _place(number: Any, down: Any, across: Any, tiling: Tiling) -> tuple[Any, Any]:
    """The origin of a tile, in the order of `tw.tiles`. The divisions are in 32 bits, so a block starts sooner."""
    sweep, within = divmod(number.to(tw.uint32), tw.maximum((down * tiling.sweep).to(tw.uint32), 1))
    first = sweep.to(tw.int64) * tiling.sweep
    width = 1 if tiling.sweep == 1 else tw.maximum(tw.minimum(across - first, tiling.sweep).to(tw.uint32), 1)
    return _origin((within // width).to(tw.int64), first + within % width, tiling)


def dense(whole: Product, layout: None, tiling: Tiling, compute: Compute) -> None:
    down, across = _counts(len(whole.d), whole.d.shape[1], tiling)
    for number in tw.tiles(down * across, per_cluster=True):
        compute(whole, *_place(number, down, across, tiling))


def one_wave(whole: Product, layout: None, tiling: Tiling, compute: Compute) -> None:
    """`dense`, on a grid that has a cluster for each tile. With no loop, nothing is prepared for a next tile."""
    down, across = _counts(len(whole.d), whole.d.shape[1], tiling)
    compute(whole, *_place(tw.block_id(0) // tiling.blocks, down, across, tiling))


def contiguous(whole: Product, groups: Any, tiling: Tiling, compute: Compute) -> None:
    """`groups` has each row's. A tile takes that of its first row, and a row that names another becomes NaN."""
    for i, j in tw.tiles(*_counts(len(whole.d), whole.d.shape[1], tiling), group=tiling.sweep, per_cluster=True):
        row, column = _origin(i, j, tiling)
        group = tw.load(groups, (row,))
        exists = (group >= 0) & (group < len(whole.b.data))

        def padded(top: Any, totals: Any, group: Any = group, exists: Any = exists) -> Any:
            named = tw.load(groups, (top,), totals.shape[:1])[:, None]
            return tw.where((named == group) & exists, totals, tw.where(named < 0, 0.0, float("nan")))

        compute(Product(whole.a, whole.b.group(group), None, whole.d, whole.k * exists, padded), row, column)


class _Dealer:
    """Deals out the tiles of one product after another, going round the clusters without a pause."""

    def __init__(self, tiling: Tiling, compute: Compute) -> None:
        self.tiling, self.compute = tiling, compute
        self.turn: Any = tw.block_id(0) // tiling.blocks  # tiles that go to others before this cluster's next

    def deal(self, product: Product, top: Any, m: Any) -> None:
        """The `m` rows from `top` on."""
        tiling = self.tiling
        down, across = _counts(m, product.d.shape[1], tiling)
        while self.turn < down * across:
            row, column = _place(self.turn, down, across, tiling)
            self.compute(product, top + row, column)
            self.turn += tw.num_blocks(0) // tiling.blocks
        self.turn -= down * across


def masked(whole: Product, counts: Any, tiling: Tiling, compute: Compute) -> None:
    """Each group has matrices of its own, of which the first `counts[g]` rows count."""
    dealer = _Dealer(tiling, compute)
    for g in range(len(counts)):
        d = whole.d[g, : tw.load(counts, (g,))]
        dealer.deal(Product(whole.a.group(g), whole.b.group(g), None, d, whole.k), 0, len(d))


@dataclass(frozen=True)
class RowEnds:
    """Group g owns the rows up to `ends[g]`, from the next multiple of `alignment` after the group before."""

    alignment: int
    zeroes_gaps: bool

    def __call__(self, whole: Product, ends: Any, tiling: Tiling, compute: Compute) -> None:
        if self.zeroes_gaps:
            self._zero_gaps(whole.d, ends)
        dealer, start = _Dealer(tiling, compute), 0
        for g in range(len(ends)):
            start = tw.multiple_of(start, self.alignment)
            d = whole.d[: max(tw.load(ends, (g,)), start)]
            dealer.deal(Product(whole.a, whole.b.group(g), None, d, whole.k), start, len(d) - start)
            start = _aligned(len(d), self.alignment)

    def _zero_gaps(self, d: Any, ends: Any) -> None:
        """Row r is cleared by block r modulo their number, while the first operands are on their way."""
        blocks, start = tw.num_blocks(0), 0
        for g in range(len(ends)):
            end = max(tw.load(ends, (g,)), start)
            start = _aligned(end, self.alignment)
            for row in range(end + (tw.block_id(0) - end) % blocks, start, blocks):
                tw.clear(d[row])


@dataclass(frozen=True)
class AlongK:
    """The groups follow one another along K. `layout` has their sizes, or with an `alignment` their ends."""

    alignment: int | None

    def __call__(self, whole: Product, layout: Any, tiling: Tiling, compute: Compute) -> None:
        dealer, start, first_scale = _Dealer(tiling, compute), 0, 0
        for g in range(len(layout)):
            entry = tw.load(layout, (g,))
            stop = tw.clamp(entry if self.alignment else start + entry, start, whole.k)
            a, b = (each.along_k(start, stop, first_scale) for each in (whole.a, whole.b))
            c = None if whole.c is None else whole.c[g]
            dealer.deal(Product(a, b, c, whole.d[g], stop - start), 0, whole.d.shape[1])
            first_scale += tw.cdiv(stop - start, SCALE_BLOCK)
            start = _aligned(stop, self.alignment) if self.alignment else stop
