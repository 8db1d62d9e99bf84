"""How a thread's share of a load or store is cut into vectors, and what must be tested at run time for that."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.traffic import remark_on_coalescing
from tilewright_lowering.analysis.memory.vectors import known_excess, may_realign, realigned_vector, widest_vector
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of
from tilewright_lowering.patterns.addressing import Address, memory_of
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, equal, less
from tilewright_lowering.patterns.memory import accesses
from tilewright_lowering.patterns.memory.elements import Elements, Window
from tilewright_lowering.patterns.memory.realigned import Realigner

_MOST_UNROLLED = 64  # elements, in code that may never run
_FEW_TESTS, _MOST_COPIED = 4, 32  # instructions


class Share:
    """Its `groups` of `width` registers are neighbours along `inner`. Each is one vector if `has_vectors` holds."""

    window: Window

    def __init__(self, op: ops.RegisterAccess, ctx: Context) -> None:
        e, place = ctx.e, ViewInfo.of(op.tensor)
        self.e, self.op, self.dtype, self.inner = e, op, types.dtype_of(op.data.type), place.inner or 0
        self._ctx, self._team, self.layout = ctx, ctx.team(place.is_per_warp), ctx.layout(op.data, len(op.coords))
        self.takes_part = isinstance(op, ops.Load) or ctx.holds_first_copy(self.layout, self._team)
        self.any_view = memory_of(op.tensor, ctx)
        self.is_strided, self.view = self.any_view.strided()
        self.elements = Elements(op, self.layout, self._team, ctx)
        aligned, run = widest_vector(op, ctx.ranges, ctx.target), self.layout.run_along(self.inner)
        realigned = realigned_vector(op, aligned, run)
        self.always_realigns = realigned is not None and self.view.is_contiguous_along(self.inner)
        self.is_aligned: Flag = True
        if realigned and self.always_realigns:
            self.width = realigned
        else:
            width = math.gcd(aligned, run)
            is_aligned = accesses.starts_a_vector(self.view, self.inner, self.elements.start[self.inner], width)
            self.width, self.is_aligned = (1, True) if is_aligned is False else (width, is_aligned)
        self.has_vectors = e.all(self.is_strided, self.is_aligned)
        self.groups = self.layout.runs(self.inner, self.width)
        self._remark(place)

    def anywhere(self) -> "Share":
        """The same with a `window`. Each branch finds its own, so that the interior does not pay for the edges'."""
        other = copy.copy(self)
        other.window = Window(self.elements, self.view)
        return other

    @property
    def gains_in_the_interior(self) -> bool:
        """Whether a second copy of its code, with no edge tests, is worth having. Beside MMAs it would cause spills."""
        has_many_tests = self.width > 1 or len(self.groups) >= _FEW_TESTS
        is_short = len(self.groups) <= _MOST_COPIED
        return has_many_tests and is_short and types.is_global(self.op.tensor.type) and not self._ctx.has_mmas

    @property
    def is_interior(self) -> Flag:
        """Whether it has vectors and no edge of the view is near, gathered axes apart."""
        tests = [self.has_vectors]
        for axis, (start, extent) in enumerate(zip(self.elements.start, self.elements.shape, strict=True)):
            margin = self.width if self.always_realigns and axis == self.inner else 0
            if axis not in self.elements.indices:
                tests += less(margin - 1, start), less(start, self.view.sizes[axis] - (extent + margin - 1))
        return self.e.all(*tests)

    def in_the_interior(self) -> "Share":
        """The same, where `is_interior` holds."""
        other = copy.copy(self)
        other.window = Window(self.elements, self.view, is_interior=True)
        other.is_strided = other.is_aligned = other.has_vectors = True
        return other

    def for_a_fallback(self) -> "Share":
        """The same from a lane number of its own, or the fallback's addresses would be hoisted and hold registers."""
        lane, other = self._team.lane, copy.copy(self)
        if isinstance(lane, Int):
            team = replace(self._team, lane=replace(lane, base=inline_ptx.opaque(self.e, lane.base)))
            other.elements = Elements(self.op, self.layout, team, self._ctx)
        return other.anywhere()

    @property
    def has_unrolled_fallback(self) -> bool:
        return self.is_aligned is not True and self.layout.register_count <= _MOST_UNROLLED

    @property
    def may_realign(self) -> bool:
        return may_realign(self.op, self.width) and self.view.is_contiguous_along(self.inner)

    @property
    def realigner(self) -> Realigner:
        excess = known_excess(self.op, self.width, self._ctx.ranges) if self.always_realigns else None
        return Realigner(self.window, self.inner, self.width, self.dtype, excess)

    def pieces(self, width: int, condition: Flag = True) -> Iterator[tuple[Address, Flag]]:
        """Each run of `width` elements, and whether all of it is to be moved."""
        for register in (register for group in self.groups for register in group[::width]):
            at, is_backed = self.view.resolve(self.elements.coords(register))
            at = at._replace(evict=self.op.evict) if isinstance(self.op, ops.Load) else at
            yield at, self.e.all(self.takes_part, condition, self.window.holds(register, self.inner, width), is_backed)

    @property
    def _end(self) -> Number:
        return self.window.spans[self.inner].high

    @property
    def is_cut(self) -> Flag:
        """Whether the view ends within an aligned vector."""
        return self.width > 1 and not self.always_realigns and less(0, self._end % self.width)

    def cut_rows(self) -> Iterator[tuple[int, dict[int, Flag], Flag]]:
        """For each row: a register of it, whether each of its vectors is the cut one, and whether to move that."""
        rows: dict[object, dict[int, Flag]] = defaultdict(dict)
        cut = self._end // self.width * self.width - self.elements.origin[self.inner]
        for index, group in enumerate(self.groups):
            at = self.layout.offsets[group[0]]
            rows[at[: self.inner], at[self.inner + 1 :]][index] = equal(cut, at[self.inner])
        for row in rows.values():
            register = self.groups[min(row)][0]
            is_wanted = self.e.all(self.takes_part, self.has_vectors, self.e.any(*row.values()))
            yield register, row, self.e.all(is_wanted, self.window.holds_row(register, self.inner))

    def front_half(self, register: int, width: int) -> tuple[Address, Flag]:
        """Where the run of `width` elements in which the view ends begins, and whether half of it is inside."""
        coords = self.elements.coords(register)
        coords[self.inner] = self.elements.start[self.inner] + self._end // width * width
        return self.view.address(coords), less(width // 2 - 1, self._end % width)

    def _remark(self, place: ViewInfo) -> None:
        where, name = self.op.operation.location, name_of(root_of(self.op.tensor))
        remark_on_coalescing(self.op, self.layout, self.width)
        if not place.may_be_aligned and self.op.access_shape()[self.inner] > 1:
            how, cost = "single elements", f"{VECTOR_BYTES // self.dtype.itemsize} times the memory instructions"
            if self.always_realigns:
                how, cost = "realigned vectors", "twice the loads and registers"
            remedy = "start each row on a multiple of 16 bytes, as a slice of a padded tensor does"
            remarks.slow_path(where, f"{how} of {name}, which is not 16-byte aligned", cost=cost, remedy=remedy)
        if self.is_strided is not True:
            remarks.fallback(
                where,
                f"for {name}: no strides describe its reshaped view",
                cost="divisions for each element, through local memory",
                remedy="merge only axes that are contiguous, or pass a contiguous tensor",
            )
        if self.is_aligned is not True:
            cost = "single elements, through local memory"
            if self.has_unrolled_fallback:
                cost = "twice the memory instructions, or more" if self.may_realign else "single elements"
            remarks.fallback(
                where,
                f"for {name}: the tile does not start on a multiple of {self.width * self.dtype.itemsize} bytes",
                cost=cost,
                remedy=f"start views and tiles at multiples of {self.width} elements",
            )
