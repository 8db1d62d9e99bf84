"""Bounds on the integers of a tile, from the `arange`, scalars, masks and narrow types that it is made of."""

import operator
from collections.abc import Callable
from itertools import product

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.structure import Loop, definer
from tilewright_lowering.analysis.scalars.ranges import Bounds, IntegerRanges

_DEEPEST = 10  # ops to follow back
# In each operand, so that their extremes lie at the corners.
_MONOTONIC: dict[type[Op], Callable[[int, int], int]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Minimum: min,
    ops.Maximum: max,
}


def range_of(value: ir.Value, ranges: IntegerRanges, depth: int = _DEEPEST) -> Bounds:
    """Of an integer scalar, or of all the elements of a tile."""
    if types.is_scalar(value.type):
        return _range_of_scalar(value, ranges)
    least, most = types.dtype_of(value.type).int_range
    op = defining_op(value)
    low, high = (op and depth and _range_of_result(op, lambda x: range_of(x, ranges, depth - 1))) or (least, most)
    return (low, high) if least <= low and high <= most else (least, most)


def _range_of_scalar(value: ir.Value, ranges: IntegerRanges) -> Bounds:
    """A loop's counter lies between its ends, which its linear form forgets if the start varies."""
    (low, high), loop = ranges.bounds(value), definer(value)
    if loop.name != Loop.OP_NAME or value != Loop(loop).body.arguments[0]:
        return low, high
    first, last = max(low, ranges.bounds(loop.operands[0])[0]), min(high, ranges.bounds(loop.operands[1])[1] - 1)
    return first, max(first, last)


def spread_of(value: ir.Value, ranges: IntegerRanges) -> int:
    """The most by which two elements of `value` differ."""
    low, high = range_of(value, ranges)
    match op := defining_op(value):
        case ops.Splat():
            return 0
        case ops.Broadcast() | ops.Reshape() | ops.Transpose() | ops.ConvertLayout():
            return spread_of(op.source, ranges)
        case ops.Add() | ops.Sub() if (low, high) != types.dtype_of(value.type).int_range:  # so nothing has wrapped
            return min(spread_of(op.lhs, ranges) + spread_of(op.rhs, ranges), high - low)
    return high - low


def _range_of_result(op: Op, range_of: Callable[[ir.Value], Bounds]) -> Bounds | None:
    """Were nothing to wrap."""
    match op:
        case ops.Arange():
            return 0, types.shape_of(op.result.type)[0] - 1
        case ops.Splat() | ops.Broadcast() | ops.Reshape() | ops.Transpose() | ops.Extract() | ops.ConvertLayout():
            return range_of(op.source)
        case ops.Cast() if types.dtype_of(op.source.type).is_integer:
            return range_of(op.source)
        case ops.Binary() if type(op) in _MONOTONIC:
            corners = [_MONOTONIC[type(op)](a, b) for a, b in product(range_of(op.lhs), range_of(op.rhs))]
            return min(corners), max(corners)
        case ops.Concat():
            ends = (*range_of(op.source), *range_of(op.rest))
            return min(ends), max(ends)
        case ops.And() if highs := [high for low, high in (range_of(op.lhs), range_of(op.rhs)) if low >= 0]:
            return 0, min(highs)
        case ops.ShiftRight() if (count := range_of(op.rhs)[0]) >= 0:
            low, high = range_of(op.lhs)
            return min(low >> count, 0), max(high >> count, 0)
        case ops.FloorDiv() | ops.Mod() if (divisor := range_of(op.rhs))[0] >= 0:
            low, high = range_of(op.lhs)
            if isinstance(op, ops.FloorDiv):
                return min(low, 0), max(high, 0) // max(divisor[0], 1)
            return 0, max(min(divisor[1] - 1, high) if low >= 0 else divisor[1] - 1, 0)
    return None
