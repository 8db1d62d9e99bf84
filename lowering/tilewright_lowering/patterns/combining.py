"""Reductions and scans with a combiner, within a warp: digit by digit, in registers and by shuffles.

A combiner has no identity to fill padding with, so each partial result comes with a flag that says whether it exists.
Most of those are known at compile time.
"""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BOOL
from tilewright_dialect.layouts.register_layout import Shape, digit_values
from tilewright_lowering.analysis.combining import result_layout, working_layout
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.layouts import all_in_registers, one_per_warp
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import equal, less
from tilewright_lowering.patterns.reductions import from_other_lane, lane_distances


class _Partial(NamedTuple):
    """What a run of elements combines to."""

    exists: Flag
    values: tuple[ir.Value, ...]


_NOTHING = _Partial(False, ())


class _Level(NamedTuple):
    """Joins neighbouring runs: `registers` of one thread's, or one each of two lanes that are `lanes` apart."""

    registers: int = 0
    lanes: int = 0


class _Warp:
    """The lines of an op's tiles along its axis, as one warp holds them. Lists run in the order of combining."""

    def __init__(self, op: ops.Combining, ctx: Context) -> None:
        self.op, self.ctx, self.layout, self.body = op, ctx, ctx.layout(op.source), op.function.body
        self.dtypes = [types.dtype_of(source.type) for source in op.sources]
        self._statements, self._returned = statements(self.body), list(terminator(self.body).operands)
        self._scalars = [ctx.scalar(scalar) for scalar in op.scalars]
        self._known: dict[tuple[ir.Value, ...], tuple[ir.Value, ...]] = {}
        layout, axis = self.layout, op.axis
        self.levels = []
        for digit in layout.digits_along(axis):
            if digit in layout.registers:
                self.levels.append(_Level(registers=digit.size))
            elif digit in layout.lanes:
                self.levels += [_Level(lanes=distance) for distance in lane_distances(layout, digit)]
        if op.commutative and not isinstance(op, ops.ScanWith):
            self.levels.sort(key=lambda level: bool(level.lanes))
        is_alone = isinstance(op, ops.WarpReduceWith) or layout.warps_along(axis) == 1
        if not (
            all(ctx.layout(source) == working_layout(op, layout) for source in op.sources)
            and all(ctx.layout(result) == result_layout(op, layout) for result in op.results)
            and {ctx.layout(each) for each in op.warp_totals}
            == (set() if is_alone else {all_in_registers(layout, axis)})
        ):
            raise op.error(f"{op.name} moves elements between warps", remedy="run --tile-distribute-combiners first")

    def lines(self) -> dict[Shape, dict[int, _Partial]]:
        """A thread's elements by their other coordinates, and then by register."""
        ctx, layout, axis = self.ctx, self.layout, self.op.axis
        origin = layout.thread_origin(ctx.threads.lane, ctx.threads.warp)[axis]
        extent = types.shape_of(self.op.source.type)[axis]
        elements = list(zip(*map(ctx.registers, self.op.sources), strict=True))
        lines: dict[Shape, dict[int, _Partial]] = defaultdict(dict)
        for at in sorted(layout.offsets, reverse=self.op.reverse):
            register, exists = layout.register_at[at], layout.cover[axis] == extent or less(origin + at[axis], extent)
            lines[(*at[:axis], 0, *at[axis + 1 :])][register] = _Partial(exists, elements[register])
        return lines

    def total(self, runs: list[_Partial]) -> _Partial:
        for level in self.levels:
            runs = self._joined_runs(runs, level)[0]
        return runs[0]

    def prefixes(self, runs: list[_Partial], levels: list[_Level], start: _Partial) -> list[_Partial]:
        """For each run, `start` joined with all the runs before it. LLVM drops the totals that this does not need."""
        if not levels:
            return [start]
        level = levels[0]
        totals, others = self._joined_runs(runs, level)
        outer = self.prefixes(totals, levels[1:], start)
        if level.lanes:
            is_later = self._is_later(level)
            return [self.joined(p, self.only_if(is_later, other)) for p, other in zip(outer, others, strict=True)]
        found: list[_Partial] = []
        for index in range(len(runs)):
            group, place = divmod(index, level.registers)
            found.append(self.joined(found[-1], runs[index - 1]) if place else outer[group])
        return found

    def joined(self, earlier: _Partial, later: _Partial) -> _Partial:
        if earlier.exists is False or later.exists is False:
            return later if earlier.exists is False and later.values else earlier
        both = _Partial(True, self._call(earlier.values + later.values))
        values = self._chosen(earlier.exists, self._chosen(later.exists, both, earlier), later).values
        return _Partial(self.ctx.e.any(earlier.exists, later.exists), values)

    def only_if(self, condition: Flag, run: _Partial) -> _Partial:
        return _Partial(self.ctx.e.all(condition, run.exists), run.values)

    def _joined_runs(self, runs: list[_Partial], level: _Level) -> tuple[list[_Partial], list[_Partial]]:
        """The runs of the next level, and those that were read from the other lane."""
        if n := level.registers:
            return [self._in_a_tree(runs[first : first + n]) for first in range(0, len(runs), n)], []
        # Both lanes pass the operands in one order, or their copies of the result might differ in the last bit.
        is_later, others = self._is_later(level), [self._of_other_lane(run, level.lanes) for run in runs]
        pairs = zip(runs, others, strict=True)
        return [self.joined(self._chosen(is_later, b, a), self._chosen(is_later, a, b)) for a, b in pairs], others

    def _in_a_tree(self, runs: list[_Partial]) -> _Partial:
        half = len(runs) // 2
        return self.joined(self._in_a_tree(runs[:half]), self._in_a_tree(runs[half:])) if half else runs[0]

    def _is_later(self, level: _Level) -> Flag:
        return equal(self.ctx.threads.lane // level.lanes % 2, int(not self.op.reverse))

    def _of_other_lane(self, run: _Partial, lanes: int) -> _Partial:
        e = self.ctx.e
        exists = run.exists if isinstance(run.exists, bool) else from_other_lane(e, run.exists, BOOL, lanes)
        values = (from_other_lane(e, value, dtype, lanes) for value, dtype in zip(run.values, self.dtypes, strict=True))
        return _Partial(exists, tuple(values))

    def _chosen(self, condition: Flag, a: _Partial, b: _Partial) -> _Partial:
        if isinstance(condition, bool):
            return a if condition else b
        e = self.ctx.e
        exists = a.exists if a.exists is b.exists else e.select(condition, e.flag(a.exists), e.flag(b.exists))
        return _Partial(exists, tuple(e.select(condition, x, y) for x, y in zip(a.values, b.values, strict=True)))

    def _call(self, arguments: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
        """Lowers the combiner's body here, on these registers."""
        if arguments not in self._known:
            given = zip(self.body.arguments, (*arguments, *self._scalars), strict=True)
            self.ctx.lowered |= {argument: [register] for argument, register in given}
            self.ctx.lower(self._statements)
            self._known[arguments] = tuple(map(self.ctx.scalar, self._returned))
        return self._known[arguments]


def _by_result(elements: list[_Partial]) -> list[list[ir.Value]]:
    return [list(registers) for registers in zip(*(element.values for element in elements), strict=True)]


@pattern(ops.ReduceWith, ops.WarpReduceWith)
def lower_reduce_with(op: ops.Combining, ctx: Context) -> list[list[ir.Value]]:
    warp, axis, totals = _Warp(op, ctx), op.axis, {}
    for at, line in warp.lines().items():
        kept = at if isinstance(op, ops.WarpReduceWith) else at[:axis] + at[axis + 1 :]
        totals[kept] = warp.total(list(line.values()))
    return _by_result([totals[at] for at in result_layout(op, warp.layout).offsets])


@pattern(ops.ScanWith)
def lower_scan_with(op: ops.ScanWith, ctx: Context) -> list[list[ir.Value]]:
    warp, scanned = _Warp(op, ctx), {}
    for at, line in warp.lines().items():
        prefixes = warp.prefixes(list(line.values()), warp.levels, _of_earlier_warps(warp, at))
        for (register, element), prefix in zip(line.items(), prefixes, strict=True):
            scanned[register] = warp.joined(prefix, element)
    return _by_result([scanned[register] for register in sorted(scanned)])


def _of_earlier_warps(warp: _Warp, at: Shape) -> _Partial:
    op, ctx, axis = warp.op, warp.ctx, warp.op.axis
    if not (totals := op.warp_totals):
        return _NOTHING
    places = digit_values(one_per_warp(warp.layout, axis).warps, ctx.threads.warp)
    own, runs = sum(value * digit.stride for digit, value in places if digit.axis == axis), []
    count = types.shape_of(totals[0].type)[axis]
    for other in range(count - 1, 0, -1) if op.reverse else range(count - 1):
        register = ctx.layout(totals[0]).register_at[(*at[:axis], other, *at[axis + 1 :])]
        values = tuple(ctx.registers(total)[register] for total in totals)
        runs.append(_Partial(less(own, other) if op.reverse else less(other, own), values))
    return reduce(warp.joined, runs, _NOTHING)
