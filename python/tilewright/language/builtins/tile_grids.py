"""`tw.tiles`: a persistent loop, and the orders in which it deals a grid of tiles to the blocks."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright.language import static, values
from tilewright.language.builtins import grid
from tilewright.language.builtins.elementwise import maximum, minimum
from tilewright.language.builtins.ranges import Counter, Iterations, bound_of
from tilewright.language.host import NARROW_GRID, cdiv
from tilewright.language.trace import builtin, current, error
from tilewright.language.values import Value
from tilewright_dialect import ops

TILES_LOOP = "tw.tiles loop"
_WIDEST_GROUP = 1 << 30
_LAST_WAVES = 3  # of a balanced grid, whose tiles are dealt singly


@dataclass(frozen=True, eq=False)
class TileGrid(Iterations):
    counts: tuple[Any, ...]
    group: Any
    per_cluster: bool
    balanced: bool

    def counter(self) -> Counter:
        trace = current()
        if TILES_LOOP in trace.region.kinds:
            raise error(
                "tw.tiles loops cannot be nested",
                cause="each would give this block only a share of its iterations",
                remedy="pass all the counts to one tw.tiles, or make the inner loop a range",
            )
        trace.kernel.persistent = True
        if self.per_cluster:
            first, workers = Value.of(ops.ClusterId.build()), Value.of(ops.NumClusters.build())
        else:
            x, y, z = map(grid.block_id, (0, 1, 2))
            width, height, depth = map(grid.num_blocks, (0, 1, 2))
            first, workers = x + width * (y + height * z), width * height * depth
        total = math.prod((maximum(count, 0) for count in self.counts[1:]), start=maximum(self.counts[0], 0))
        item = partial(self._balanced, maximum(minimum(workers, total), 1)) if self.balanced else self._in_bands
        return Counter(first, total, workers, item, independent=True)

    def _in_bands(self, number: Value) -> object:
        """Walks bands of `group` columns row by row, so that blocks running together share both operands."""
        if len(self.counts) == 1:
            return number
        # No count is below 1 in a loop that runs; saying so lets the divisions be proved unsigned.
        *batches, rows, columns = (maximum(count, 1) for count in self.counts)
        batch = [number // (rows * columns)] if batches else []
        number = number % (rows * columns) if batches else number
        first_column = number // (rows * self.group) * self.group
        within = number % (rows * self.group)
        if not isinstance(self.group, Value) and self.group == 1:
            return (*batch, within, first_column)
        is_full, last_width = first_column + self.group <= columns, (columns - 1) % self.group + 1
        row, column = _in_band(within, is_full, self.group, last_width)
        return (*batch, row, first_column + column)

    def _balanced(self, workers: Value, number: Value) -> object:
        counts = [maximum(count, 1) for count in self.counts]
        if len(counts) == 1:
            return _evened(number, workers, counts[0], 1, 2)[0]
        *batches, rows, columns = counts
        row, column = _evened(number, workers, rows, math.prod(batches, start=columns), self.group + self.group % 2)
        return (column // columns, row, column % columns) if batches else (row, column)


def _in_band(place: Any, is_full: Any, group: Any, last_width: Any) -> tuple[Value, Value]:
    """Only the last band has another width. Kept apart, neither divisor changes in the loop, which makes both cheap."""
    choose = partial(values.select, is_full)
    return choose(place // group, place // last_width), choose(place % group, place % last_width)


def _evened(number: Value, workers: Value, rows: Any, columns: Any, group: Any) -> list[Value]:
    """Pairs tiles in 32 bits, as so many wider divisors would spill. A larger grid evens out dealt row by row."""
    place, blocks = (minimum(each, NARROW_GRID * NARROW_GRID) for each in (number, workers))
    paired = _paired(place, blocks, *(minimum(each, NARROW_GRID) for each in (rows, columns, group)))
    is_narrow = (rows <= NARROW_GRID) & (columns <= NARROW_GRID)
    return [values.select(is_narrow, *both) for both in zip(paired, divmod(number, columns), strict=True)]


def _paired(number: Value, workers: Value, rows: Any, columns: Any, group: Any) -> tuple[Value, Value]:
    """A row and a column, for tiles whose cost falls from row to row. `group` is even.

    In each two waves, a block takes a tile from the top of a band and its mirror image from the bottom. The last band
    is wider. What is left of it goes dearest first, to and fro over the blocks, so that all end together.
    """
    bands = maximum(columns - cdiv(_LAST_WAVES * workers, rows), 0) // group
    last_width, pairs_in_band = maximum(columns - bands * group, 1), maximum(rows * group // 2, 1)
    rounds = cdiv(bands * pairs_in_band, workers)
    wave, worker = divmod(number, workers)
    is_paired, pair = wave < 2 * rounds, minimum(wave // 2 * workers + worker, number)
    band = values.select(is_paired, minimum(pair // pairs_in_band, bands), bands)

    mirrored = rows * values.select(band < bands, group, last_width) - 1 - (pair - band * pairs_in_band)
    in_pair = values.select(wave % 2 == 0, pair - band * pairs_in_band, mirrored)
    is_backwards = (cdiv(rows * columns, workers) - wave) % 2 == 0
    alone = (
        (wave - rounds) * workers - bands * pairs_in_band + values.select(is_backwards, workers - 1 - worker, worker)
    )
    place = minimum(maximum(values.select(is_paired, in_pair, alone), 0), rows * columns)
    row, column = _in_band(place, band < bands, group, last_width)
    return row, band * group + column


def _group(group: object) -> Any:
    if isinstance(group, Value):
        return minimum(maximum(values.index(group, "the group"), 1), _WIDEST_GROUP)
    return static.integer(group, "the group", 1, _WIDEST_GROUP)


@builtin
def tiles(*counts: Any, group: Any = 8, per_cluster: Any = False, balanced: Any = False) -> TileGrid:
    """Every index into a grid of one to three `counts`, shared among the blocks of the launch.

    The order is kind to the cache: bands of `group` along the last axis, one after the other. With `per_cluster`
    the indices are shared among clusters, and every block of a cluster runs each of its cluster's. `balanced`
    evens out the blocks' shares where the tiles' cost falls from row to row, as in a triangular matrix.
    """
    given = static.spread(counts)
    if not 1 <= len(given) <= 3:
        raise error(
            "tw.tiles takes one to three counts", cause=f"it is given {len(given)}", remedy="multiply some together"
        )
    return TileGrid(
        tuple(bound_of(count, "a count of tiles") for count in given),
        _group(group),
        static.flag(per_cluster, "per_cluster"),
        static.flag(balanced, "balanced"),
    )
