"""Reductions and scans within a warp: first in each thread's registers, then by shuffles."""

import math
from collections import defaultdict
from collections.abc import Callable

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape, digit_values
from tilewright_lowering.analysis.layouts import all_in_registers, one_per_warp, with_warps_outermost
from tilewright_lowering.patterns.arithmetic import instruction
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import equal, less
from tilewright_lowering.patterns.emit.words import from_words, to_words
from tilewright_lowering.patterns.shuffles import shuffled

_COMBINERS: dict[str, type[ops.Elementwise]] = {"sum": ops.Add, "max": ops.Maximum, "min": ops.Minimum}


def _identity(kind: str, dtype: DType) -> float:
    if kind == "sum":
        return -0.0 if dtype.is_float else 0
    return ((-math.inf, math.inf) if dtype.is_float else dtype.int_range)[kind == "min"]


def from_other_lane(e: Emitter, value: ir.Value, dtype: DType, distance: int) -> ir.Value:
    [word] = to_words(e, [value], dtype)
    return from_words(e, [shuffled(e, word, e.constant(distance), nvvm.ShflKind.bfly)], dtype)[0]


def lane_distances(layout: Layout, digit: Digit) -> list[int]:
    below = math.prod(lower.size for lower in layout.lanes[: layout.lanes.index(digit)])
    return [below << bit for bit in range(digit.size.bit_length() - 1)]


def _lines(op: ops.AlongAxis, kind: str, ctx: Context) -> dict[Shape, dict[int, ir.Value]]:
    """A thread's elements by their other coordinates, then by offset along the axis, with padding made neutral."""
    layout, axis, dtype = ctx.layout(op.source), op.axis, types.dtype_of(op.source.type)
    origin, extent = (
        layout.thread_origin(ctx.threads.lane, ctx.threads.warp)[axis],
        types.shape_of(op.source.type)[axis],
    )
    lines: dict[Shape, dict[int, ir.Value]] = defaultdict(dict)
    for at, value in sorted(zip(layout.offsets, ctx.registers(op.source), strict=True), key=lambda pair: pair[0]):
        is_real = layout.cover[axis] == extent or less(origin + at[axis], extent)
        lines[(*at[:axis], 0, *at[axis + 1 :])][at[axis]] = ctx.e.select(
            is_real, value, ctx.e.number(_identity(kind, dtype), dtype)
        )
    return lines


def in_a_tree(combine: Callable[..., ir.Value], values: list[ir.Value]) -> ir.Value:
    half = len(values) // 2
    return combine(in_a_tree(combine, values[:half]), in_a_tree(combine, values[half:])) if half else values[0]


@pattern(ops.Reduce, ops.WarpReduce)
def lower_reduce(op: ops.Reduce | ops.WarpReduce, ctx: Context) -> list[ir.Value]:
    layout, axis, dtype = ctx.layout(op.source), op.axis, types.dtype_of(op.source.type)
    keeps_axis = isinstance(op, ops.WarpReduce)
    expected = one_per_warp(layout, axis) if keeps_axis else layout.without(axis)
    if ctx.layout(op.result) != expected or (not keeps_axis and layout.warps_along(axis) > 1):
        raise op.error("this reduction moves elements between warps", remedy="run --tile-insert-scratch-buffers first")
    combine, totals = instruction(ctx.e, _COMBINERS[op.kind], dtype), {}
    for at, line in _lines(op, op.kind, ctx).items():
        total = in_a_tree(combine, list(line.values()))
        for distance in (n for digit in layout.lanes if digit.axis == axis for n in lane_distances(layout, digit)):
            total = combine(total, from_other_lane(ctx.e, total, dtype, distance))
        totals[at if keeps_axis else at[:axis] + at[axis + 1 :]] = total
    return [totals[at] for at in expected.offsets]


@pattern(ops.Cumsum)
def lower_cumsum(op: ops.Cumsum, ctx: Context) -> list[ir.Value]:
    """Takes the axis's digits lowest first. After each, a run of elements holds its own scan and knows its total."""
    e, layout, axis, dtype = ctx.e, ctx.layout(op.source), op.axis, types.dtype_of(op.source.type)
    totals = ctx.layout(op.warp_totals) if op.warp_totals is not None else None
    has_totals = layout.warps_along(axis) == 1 or totals == all_in_registers(layout, axis)
    if layout != with_warps_outermost(layout, axis) or layout != ctx.layout(op.result) or not has_totals:
        raise op.error("this scan moves elements between warps", remedy="run --tile-insert-scratch-buffers first")
    add, nothing = instruction(e, ops.Add, dtype), e.number(_identity("sum", dtype), dtype)
    scanned: dict[Shape, ir.Value] = {}
    for at, line in _lines(op, "sum", ctx).items():
        runs = [([value], value) for value in line.values()]
        for digit in layout.digits_along(axis):
            if digit in layout.registers:
                runs = [_joined(add, runs[index : index + digit.size]) for index in range(0, len(runs), digit.size)]
            for distance in lane_distances(layout, digit) if digit in layout.lanes else ():
                is_upper = equal(ctx.threads.lane // distance % 2, 1)
                for index, (values, total) in enumerate(runs):
                    other = from_other_lane(e, total, dtype, distance)
                    runs[index] = [add(e.select(is_upper, other, nothing), x) for x in values], add(total, other)
        [(values, _)] = runs
        if totals and op.warp_totals is not None:
            places = digit_values(one_per_warp(layout, axis).warps, ctx.threads.warp)
            own, earlier = sum(value * digit.stride for digit, value in places if digit.axis == axis), nothing
            for warp in range(layout.warps_along(axis) - 1):
                total = ctx.registers(op.warp_totals)[totals.register_at[(*at[:axis], warp, *at[axis + 1 :])]]
                earlier = add(earlier, e.select(less(warp, own), total, nothing))
            values = [add(earlier, x) for x in values]
        scanned |= {(*at[:axis], offset, *at[axis + 1 :]): x for offset, x in zip(line, values, strict=True)}
    return [scanned[at] for at in layout.offsets]


Run = tuple[list[ir.Value], ir.Value]


def _joined(add: Callable[..., ir.Value], runs: list[Run]) -> Run:
    values, total = list(runs[0][0]), runs[0][1]
    for later, own in runs[1:]:
        values += [add(total, x) for x in later]
        total = values[-1] if later[-1] is own else add(total, own)
    return values, total
