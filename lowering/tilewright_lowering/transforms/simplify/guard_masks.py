"""Skips a mask in the iterations in which it hides nothing.

before: s = where(rows[:, None] >= j + arange(n), s, -inf)
after:  if rows[0] < j + n - 1: s = where(...)
"""

import math
import operator
from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Kernel, Loop
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice, forward_slice
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import Uses, before, either, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_LEAST_ELEMENTS = 2048  # a smaller mask costs no more than its test
_WIDEST_SPREAD = 1 << 30
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


@kernel_pass("tile-guard-masks", only_with=ops.Dot)
def guard_masks(kernel: Kernel, options: Options) -> None:
    """Put a mask of a dot's result behind a test of its corners, if it compares indices that move with the loop.

    `tile-peel-loops` then gives the iterations that need no mask a loop of their own.
    """
    operations = tile_ops(kernel.body)
    if not (masks := [op for op in operations if isinstance(op, ops.Select) and _moves_with_its_loop(op)]):
        return
    products = forward_slice(op.result for op in operations if isinstance(op, ops.Dot))
    for op in masks:
        kept = [side for side in (op.if_true, op.if_false) if side in products]
        if len(kept) == 1 and math.prod(types.shape_of(op.result.type)) >= _LEAST_ELEMENTS:
            with before(op.operation):
                _guard(op, kept[0])
    remove_dead_code(kernel.operation)


def _moves_with_its_loop(select: ops.Select) -> bool:
    if not types.is_tile(select.result.type) or (loop := select.operation.parent).name != Loop.OP_NAME:
        return False
    return Loop(loop).body.arguments[0] in backward_slice([], loop, results=[select.condition]).values


def _guard(select: ops.Select, kept: ir.Value) -> None:
    if doubts := _doubts(select.condition, kept == select.if_true):
        uses, hides_any = Uses(select.result), reduce(operator.or_, doubts).value
        uses.replace_with(either(hides_any, kept.type, lambda: select.operation.clone().result, lambda: kept).result)
        remarks.applied(select.operation.location, "mask skipped where it hides nothing")


class _Spread(NamedTuple):
    """A tile's elements are `first` plus offsets from 0 to `width`, with the wrapping of its type."""

    first: Scalar
    width: int
    doubts: list[Scalar]  # unless one of these holds

    @property
    def last(self) -> Scalar:
        return self.first + Scalar(ops.Constant.of(self.width, types.dtype_of(self.first.value.type)))

    @property
    def doubts_of_order(self) -> list[Scalar]:
        """Unless one holds, the elements also lie from `first` to `last`."""
        dtype = types.dtype_of(self.first.value.type)
        return [*self.doubts, Scalar(ops.Constant.of(dtype.int_range[1] - self.width, dtype)) < self.first]


def _doubts(mask: ir.Value, wanted: bool) -> list[Scalar] | None:
    """Conditions, one of which holds unless every element of `mask` is `wanted`. None if there are no simple ones."""
    match op := defining_op(mask):
        case ops.Broadcast() | ops.Reshape() | ops.Transpose():
            return _doubts(op.source, wanted)
        case ops.Splat():
            return [Scalar(ops.Not.build(op.source) if wanted else op.source)]
        case ops.Not():
            return _doubts(op.source, not wanted)
        case ops.And() | ops.Or() if isinstance(op, ops.And) == wanted:
            left, right = _doubts(op.lhs, wanted), _doubts(op.rhs, wanted)
            return left and right and left + right
        case ops.Compare() if op.predicate in _OPPOSITES:
            predicate = op.predicate if wanted else _OPPOSITES[op.predicate]
            low, high = map(_spread, (op.lhs, op.rhs) if predicate in ("lt", "le") else (op.rhs, op.lhs))
            if low and high:
                overlaps = high.first <= low.last if predicate in ("lt", "gt") else high.first < low.last
                return [overlaps, *low.doubts_of_order, *high.doubts_of_order]
    return None


def _spread(tile: ir.Value) -> _Spread | None:
    dtype = types.dtype_of(tile.type)
    if dtype.kind != "int" or dtype.bits < 32:
        return None
    found = None
    match op := defining_op(tile):
        case ops.Splat():
            found = _Spread(Scalar(op.source), 0, [])
        case ops.Arange():
            found = _Spread(Scalar(ops.Constant.of(0, dtype)), types.shape_of(tile.type)[0] - 1, [])
        case ops.Broadcast() | ops.Reshape() | ops.Transpose():
            found = _spread(op.source)
        case ops.Cast() if source := _spread(op.source):
            found = _Spread(Scalar(ops.Cast.to(source.first.value, dtype)), source.width, source.doubts_of_order)
        case ops.Add() | ops.Sub() if (left := _spread(op.lhs)) and (right := _spread(op.rhs)):
            first = left.first + right.first if isinstance(op, ops.Add) else left.first - right.last
            found = _Spread(first, left.width + right.width, left.doubts + right.doubts)
    return found if found and found.width < _WIDEST_SPREAD else None
