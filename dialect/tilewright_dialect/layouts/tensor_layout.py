"""Where each element of a buffer in tensor memory lies, and which register layouts can reach it.

Tensor memory is 128 lanes of 32-bit cells. A warp reaches only the quarter of the lanes that its number modulo 4 names.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright_dialect.layouts.fragments import ACCUMULATOR_LANES, MMA_COLUMNS, MMA_ROWS, WGMMA_MAX_COLUMNS
from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape, Table
from tilewright_dialect.targets import TENSOR_LANES, WARP_SIZE, WARPGROUP_WARPS

CELL_BYTES = 4
_HALF = TENSOR_LANES // 2
_MOST_REGISTERS = 32  # in one load or store: `ptxas` wants each instruction to fit a thread's share at launch


@dataclass(frozen=True)
class AccumulatorCells:
    """An M x N dot, in blocks of `block_rows` rows that lie side by side."""

    shape: Shape

    @staticmethod
    def covers(m: int, n: int) -> bool:
        return m % _HALF == 0 and n % MMA_COLUMNS == 0

    @property
    def block_rows(self) -> int:
        """M of each instruction. With 64, only the lower half of each quarter of the lanes is used."""
        m, n = self.shape
        return TENSOR_LANES if m % TENSOR_LANES == 0 and n % (2 * MMA_COLUMNS) == 0 else _HALF

    @property
    def block_columns(self) -> int:
        """N of each instruction."""
        step = MMA_COLUMNS * self.block_rows // _HALF
        return max(n for n in range(step, WGMMA_MAX_COLUMNS + 1, step) if self.shape[1] % n == 0)

    @property
    def columns(self) -> int:
        return self.shape[0] // self.block_rows * self.shape[1]

    def cell(self, coordinates: Sequence[Any], warp: Any = 0) -> tuple[Any, Any]:
        """An element's lane and column. Coordinates may be ints, arrays or symbolic integers."""
        row, column = coordinates
        lane = row % self.block_rows
        if self.block_rows == _HALF:
            lane = lane // MMA_ROWS * WARP_SIZE + lane % MMA_ROWS
        return lane, row // self.block_rows * self.shape[1] + column

    def registers(self, warps: int) -> Layout:
        """Fragments, as the other matrix units give them. Further warpgroups split rows before they split columns."""
        (m, n), groups = self.shape, warps // WARPGROUP_WARPS
        quarter = self.block_rows // WARPGROUP_WARPS
        held, shared = [], []
        for digit in (Digit(quarter // MMA_ROWS, 0, MMA_ROWS), Digit(m // self.block_rows, 0, self.block_rows)):
            among_groups, in_registers = digit.split(math.gcd(groups, digit.size))
            groups //= among_groups.size
            shared.append(among_groups)
            held.append(in_registers)
        parts = math.gcd(groups, n // MMA_COLUMNS)
        width = n // parts
        registers = [Digit(2, 1, 1), Digit(2, 0, 8), Digit(width // MMA_COLUMNS, 1, MMA_COLUMNS), *held]
        warp_digits = [Digit(WARPGROUP_WARPS, 0, quarter), *shared, Digit(parts, 1, width), Digit(groups // parts)]
        return Layout.of(2, registers, ACCUMULATOR_LANES, warp_digits)


@dataclass(frozen=True)
class ScaleCells:
    """Block scales, as words of four for each row of an operand. Every quarter of the lanes holds them all."""

    shape: Shape

    @property
    def word_columns(self) -> int:
        """From one word of a row to its next."""
        return -(-self.shape[0] // TENSOR_LANES) * WARPGROUP_WARPS

    @property
    def columns(self) -> int:
        return self.shape[1] // CELL_BYTES * self.word_columns

    def cell(self, coordinates: Sequence[Any], warp: Any = 0) -> tuple[Any, Any]:
        """The lane and column of the copy that `warp` can reach."""
        row, scale = coordinates
        lane = warp % WARPGROUP_WARPS * WARP_SIZE + row % WARP_SIZE
        return lane, scale // CELL_BYTES * self.word_columns + row // WARP_SIZE

    def registers(self, warps: int) -> Layout:
        rows, scales = self.shape
        words = Digit(scales // CELL_BYTES, 1, CELL_BYTES)
        registers = [Digit(CELL_BYTES, 1, 1), Digit(rows // WARP_SIZE, 0, WARP_SIZE), words]
        return Layout.of(2, registers, [Digit(WARP_SIZE, 0, 1)], [Digit(warps)])


Cells = AccumulatorCells | ScaleCells


def instruction_cells(form: str, count: int) -> Table:
    """The lane and column, from its address, that each of 32 threads reaches with each of `count` registers."""
    thread, register = np.meshgrid(np.arange(WARP_SIZE), np.arange(count), indexing="ij")
    if form == "32x32b":
        return np.stack([thread, register])
    return np.stack([thread // 4 + 8 * (register // 2 % 2), 8 * (register // 4) + 2 * (thread % 4) + register % 2])


@dataclass(frozen=True)
class Move:
    """One `tcgen05.ld` or `st`: `count` cells of each thread, from its cell `first` on."""

    form: str
    first: int
    count: int


def plan_moves(cells: Cells, layout: Layout, itemsize: int) -> list[Move] | None:
    """The widest instructions that move a tile between `layout` and `cells`, or None if none can."""
    packed = CELL_BYTES // itemsize
    if layout.cover != cells.shape or layout.warp_count % WARPGROUP_WARPS or layout.run_along(1) % packed:
        return None
    if any(at[1] % packed != index % packed for index, at in enumerate(layout.offsets)):
        return None
    warp = np.arange(layout.warp_count * WARP_SIZE)[:, None] // WARP_SIZE
    table = np.stack(cells.cell(list(layout.table()[:, :, ::packed]), warp))
    if (table[0] // WARP_SIZE != warp % WARPGROUP_WARPS).any():
        return None
    by_warp = table.reshape(2, layout.warp_count, WARP_SIZE, -1)
    moves: list[Move] = []
    while (first := sum(move.count for move in moves)) < by_warp.shape[-1]:
        relative = by_warp[..., first:] - by_warp[:, :, :1, first : first + 1]
        fitting = (
            Move(form, first, count)
            for count in (1 << bits for bits in reversed(range(_MOST_REGISTERS.bit_length())))
            for form, least in (("16x256b", 4), ("32x32b", 1))
            if least <= count <= relative.shape[-1]
            and (relative[..., :count] == instruction_cells(form, count)[:, None]).all()
        )
        if (move := next(fitting, None)) is None:
            return None
        moves.append(move)
    return moves
