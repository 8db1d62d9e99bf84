"""The register layouts that memory and the matrix units want."""

import math
from dataclasses import dataclass

from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape
from tilewright_dialect.targets import WARP_SIZE, WARPGROUP_WARPS

VECTOR_BYTES = 16
SECTOR_BYTES = 32
MMA_DEPTH_BYTES = 32  # how much of K one matrix instruction consumes
MMA_ROWS, MMA_COLUMNS = 16, 8
WGMMA_ROWS, WGMMA_MAX_COLUMNS = 64, 256
SCALED_DEPTH = 32  # how much of K one block scale covers


def _round_up_to_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _divisors(n: int) -> list[int]:
    return [d for d in range(1, n + 1) if n % d == 0]


def coalesced(shape: Shape, inner: int, itemsize: int, warps: int, vector: int | None = None) -> Layout:
    """Neighbouring lanes hold neighbouring vectors along `inner`; warps take different rows where they can."""
    if vector is None:
        share = max(math.prod(shape) // (warps * WARP_SIZE), 1)
        vector = min(math.gcd(shape[inner], VECTOR_BYTES // itemsize), 1 << share.bit_length() - 1)
    outer = [axis for axis in reversed(range(len(shape))) if axis != inner]
    covered = [1] * len(shape)

    def take(axis: int, size: int) -> Digit:
        covered[axis] *= size
        return Digit(size, axis, covered[axis] // size)

    def left(axis: int) -> int:
        return -(-shape[axis] // covered[axis])

    registers, lanes, lanes_left = [take(inner, vector)], [], WARP_SIZE
    exact = math.gcd(left(inner), WARP_SIZE)
    rows = math.prod(shape[axis] for axis in outer)
    avoids_padding = exact * vector * itemsize >= SECTOR_BYTES and rows * exact % WARP_SIZE == 0
    for axis in (inner, *outer):
        size = exact if axis == inner and avoids_padding else min(lanes_left, _round_up_to_power_of_two(left(axis)))
        lanes.append(take(axis, size))
        lanes_left //= size
    warp_digits, warps_left = [], warps
    for axis in (*outer, inner):
        size = max(d for d in _divisors(warps_left) if d <= left(axis))
        warp_digits.append(take(axis, size))
        warps_left //= size
    registers += [take(axis, left(axis)) for axis in (inner, *outer)]
    return Layout.of(len(shape), registers, [*lanes, Digit(lanes_left)], [*warp_digits, Digit(warps_left)])


ACCUMULATOR_LANES = (Digit(4, 1, 2), Digit(8, 0, 1))


@dataclass(frozen=True)
class WarpGrid:
    """How warps share an M x N dot: `rows` warps interleave 16-row subtiles, `columns` split N, the rest copy."""

    rows: int
    columns: int
    copies: int

    @staticmethod
    def for_wgmma(m: int, n: int, warps: int) -> "WarpGrid":
        groups = warps // WARPGROUP_WARPS
        rows = math.gcd(groups, m // WGMMA_ROWS)
        columns = math.gcd(groups // rows, n // MMA_COLUMNS)
        return WarpGrid(rows * WARPGROUP_WARPS, columns, groups // rows // columns)

    @staticmethod
    def for_mma_sync(m: int, n: int, warps: int, whole_rows: bool = False) -> "WarpGrid":
        """The grid that loads the least, or with `whole_rows` the one that splits rows the least."""
        grids = [
            WarpGrid(rows, columns, warps // rows // columns)
            for rows in _divisors(math.gcd(warps, m // MMA_ROWS))
            for columns in [math.gcd(warps // rows, n // MMA_COLUMNS)]
        ]
        return min(grids, key=lambda g: (g.copies, g.columns if whole_rows else m // g.rows + n // g.columns, -g.rows))

    @staticmethod
    def of(accumulator: Layout) -> "WarpGrid":
        rows, columns = accumulator.warps_along(0), accumulator.warps_along(1)
        return WarpGrid(rows, columns, accumulator.warp_count // rows // columns)

    def _row_subtiles(self, m: int) -> Digit:
        return Digit(m // (MMA_ROWS * self.rows), 0, MMA_ROWS * self.rows)

    def accumulator(self, m: int, n: int) -> Layout:
        width = n // self.columns
        registers = [Digit(2, 1, 1), Digit(2, 0, 8), Digit(width // MMA_COLUMNS, 1, MMA_COLUMNS), self._row_subtiles(m)]
        warps = [Digit(self.rows, 0, MMA_ROWS), Digit(self.columns, 1, width), Digit(self.copies)]
        return Layout.of(2, registers, ACCUMULATOR_LANES, warps)

    def lhs(self, m: int, k: int, itemsize: int) -> Layout:
        packed = 4 // itemsize
        registers = [
            Digit(packed, 1, 1),
            Digit(2, 0, 8),
            Digit(k // (4 * packed), 1, 4 * packed),
            self._row_subtiles(m),
        ]
        lanes = [Digit(4, 1, packed), Digit(8, 0, 1)]
        return Layout.of(2, registers, lanes, [Digit(self.rows, 0, MMA_ROWS), Digit(self.columns * self.copies)])

    def rhs(self, k: int, n: int, itemsize: int) -> Layout:
        packed, width = 4 // itemsize, n // self.columns
        registers = [Digit(packed, 0, 1), Digit(k // (4 * packed), 0, 4 * packed), Digit(width // 8, 1, 8)]
        lanes = [Digit(4, 0, packed), Digit(8, 1, 1)]
        return Layout.of(2, registers, lanes, [Digit(self.rows), Digit(self.columns, 1, width), Digit(self.copies)])


def is_accumulator(layout: Layout, shape: Shape) -> bool:
    if len(shape) != 2 or layout.lanes != ACCUMULATOR_LANES:
        return False
    return layout.cover == shape and layout == WarpGrid.of(layout).accumulator(*shape)


def has_fragment_rows(layout: Layout, shape: Shape) -> bool:
    """Whether each warp holds whole 16-row subtiles of some columns, as it does of any matrix unit's result."""
    if len(shape) != 2 or layout.lanes != ACCUMULATOR_LANES or layout.cover != shape:
        return False
    width = shape[1] // layout.warps_along(1)
    is_unbroken = all(digit.stride >= width for digit in layout.warps if digit.axis == 1)
    return is_unbroken and {(0, 1), (8, 0)} <= layout.register_at.keys()


def wgmma_columns(width: int) -> int:
    """N of each instruction, when a warpgroup computes `width` columns."""
    return max(n for n in _divisors(width) if n % MMA_COLUMNS == 0 and n <= WGMMA_MAX_COLUMNS)
