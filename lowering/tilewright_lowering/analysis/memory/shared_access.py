"""How a tile in registers is moved to or from shared memory: which instruction, and each lane's address."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape, Table
from tilewright_dialect.layouts.shared_layout import PATTERN_ROWS, SharedLayout, bank_conflicts
from tilewright_dialect.targets import WARP_SIZE, Feature, Target
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.clusters import spans_cluster
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.analysis.scalars.linear import Linear
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges

Instruction = Literal["vector", "matrix", "transposed matrix"]


@dataclass(frozen=True)
class SharedAccess:
    """One instruction for each of `groups`, which lists the registers that it moves."""

    instruction: Instruction
    layout: Layout
    shared: SharedLayout
    axes: tuple[int, ...]  # of the buffer, for each axis of the tile
    phase: Shape  # where the tile starts in the buffer, less any part that only adds a constant
    groups: tuple[tuple[int, ...], ...]

    @property
    def per_word(self) -> int:
        return max(4 // self.shared.itemsize, 1)

    def offset(self, group: Sequence[int], lane: Any, warp: Any) -> Any:
        """The byte offset that a thread gives to one instruction. For a matrix, that is of a row of 16 bytes."""
        at = [self.layout.offsets[register] for register in group]
        coordinates, moves = at[0], []
        if self.instruction != "vector":
            row, words = lane % 8, at[:: self.per_word]
            moves = [(words[n], lane // 8 // n % 2) for n in (1, 2) if n < len(words)]
            if self.instruction == "transposed matrix":
                moves.append((at[1], row % 2))
            lane = row * 4 if self.instruction == "matrix" else row // 2
        place: list[Any] = list(self.phase)
        for axis, origin in enumerate(self.layout.thread_origin(lane, warp)):
            moved = sum(chosen * (other[axis] - coordinates[axis]) for other, chosen in moves)
            place[self.axes[axis]] = origin + moved + (coordinates[axis] + self.phase[self.axes[axis]])
        return self.shared.offset(place)

    @cached_property
    def offsets(self) -> Table:
        """Indexed by instruction and thread."""
        threads = np.arange(self.layout.warp_count * WARP_SIZE)
        offsets = (self.offset(group, threads % WARP_SIZE, threads // WARP_SIZE) for group in self.groups)
        return np.array([np.broadcast_to(each, threads.shape) for each in offsets])  # all may share one element

    @property
    def conflicts(self) -> int:
        if self.instruction == "vector":
            return bank_conflicts(self.offsets, len(self.groups[0]) * self.shared.itemsize)
        return bank_conflicts(self.offsets, VECTOR_BYTES)

    @property
    def cost(self) -> int:
        return len(self.groups) * self.layout.warp_count + self.conflicts


def plan_access(
    layout: Layout,
    shape: Shape,
    shared: SharedLayout,
    matrices: bool,
    axes: tuple[int, ...] | None = None,
    start: Sequence[Linear] | None = None,
    widest: int = VECTOR_BYTES,
) -> SharedAccess | None:
    """The widest instructions for a tile at `start`; None if the swizzle would differ with a run-time value."""
    axes = axes or tuple(range(layout.rank))
    start = start or [Linear()] * len(shared.shape)
    if any(form.step % shared.period(axis) for axis, form in enumerate(start)):
        return None
    phase = tuple(form.constant % shared.period(axis) for axis, form in enumerate(start))
    inner = axes.index(shared.inner) if shared.inner in axes else None
    width = 1
    if inner is not None:
        width = math.gcd(
            widest // shared.itemsize, shape[inner], start[shared.inner].factor, shared.shape[shared.inner]
        )
    has_rows = matrices and width * shared.itemsize == VECTOR_BYTES and layout.cover == shape
    if inner is not None and has_rows and (found := _matrix_groups(layout, inner, shared.itemsize)):
        return SharedAccess(found[0], layout, shared, axes, phase, found[1])
    runs = layout.runs(inner or 0, math.gcd(width, layout.run_along(inner or 0)))
    return SharedAccess("vector", layout, shared, axes, phase, tuple(map(tuple, runs)))


def _lane_bits(layout: Layout) -> list[Digit]:
    return [Digit(2, d.axis, d.stride << bit) for d in layout.lanes for bit in range(d.size.bit_length() - 1)]


def _matrix_groups(layout: Layout, inner: int, itemsize: int) -> tuple[Instruction, tuple[tuple[int, ...], ...]] | None:
    """The registers of each `ldmatrix` or `stmatrix`, if every 32-bit word of the layout is such a matrix."""
    bits, per_word = _lane_bits(layout), 4 // itemsize
    instruction: Instruction
    if per_word and bits[:2] == [Digit(2, inner, per_word), Digit(2, inner, 2 * per_word)] and bits[2].axis != inner:
        instruction, along = "matrix", inner
    elif itemsize == 2 and bits[2:] == [Digit(2, inner, 1 << bit) for bit in range(3)] and bits[0].axis is not None:
        instruction, along = "transposed matrix", bits[0].axis
    else:
        return None
    if layout.run_along(along) % per_word:
        return None
    words = layout.runs(along, per_word)
    starts = np.array([layout.offsets[word[0]] for word in words])
    count = math.gcd(len(words), 4)
    if count == 4 and (starts[0::4] + starts[3::4] != starts[1::4] + starts[2::4]).any():
        count = 2
    return instruction, tuple(
        tuple(reduce(operator.iadd, words[n : n + count], [])) for n in range(0, len(words), count)
    )


def allows_matrices(layout: Layout, writes: bool, target: Target) -> bool:
    return not writes or (target.has(Feature.STMATRIX) and not layout.has_copies)


def plan_of(op: ops.RegisterAccess, ranges: IntegerRanges, target: Target) -> SharedAccess | None:
    """The plan for a load or store of a tile that lies inside its view; None if each element must be checked."""
    place, shape = ViewInfo.of(op.tensor), op.access_shape()
    if isinstance(op, ops.Atomic) or not types.is_tile(op.data.type) or not all(place.covers(ranges, shape, op.coords)):
        return None
    if spans_cluster(op.tensor):
        return None
    layout = assigned_layout(op.data)
    matrices = allows_matrices(layout, isinstance(op, ops.Store), target)
    return plan_access(layout, shape, place.buffer.layout, matrices, place.axes, place.start(ranges, op.coords))


def best_layout(shape: Shape, itemsize: int, accesses: Sequence[tuple[Layout, bool]], target: Target) -> SharedLayout:
    """The arrangement of a scratch buffer that makes these (layout, writes) accesses to all of it cheapest."""
    inners = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1] or [len(shape) - 1]
    candidates = dict.fromkeys(
        SharedLayout.widest(shape, itemsize, inner, limit) for inner in inners for limit in (128, 32, 1)
    )
    for shared in [each for each in candidates if each.swizzle]:
        paces = (tile.run_along(shared.row_axis) for tile, _ in accesses if shared.row_axis is not None)
        candidates |= {replace(shared, pace=n): None for n in paces if shared.rows % (PATTERN_ROWS * n) == 0}

    def cost(shared: SharedLayout) -> int:
        plans = [plan_access(tile, shape, shared, allows_matrices(tile, writes, target)) for tile, writes in accesses]
        return sum(plan.cost for plan in plans if plan)

    return min(candidates, key=cost)
