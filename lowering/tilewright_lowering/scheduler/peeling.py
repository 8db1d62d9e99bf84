"""Loop peeling: the iterations that skip a branch, such as a mask's, get a loop without it.

before:  for j in 0..n:  s = mma(j);  if j >= m: s = mask(s);  ...
after:   for j in 0..m:  s = mma(j);  ...
         for j in m..n:  s = mma(j);  if j >= m: s = mask(s);  ...
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.structure import Branch, Kernel, Loop, blocks_of, definer, is_within, nested_in
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice, statements
from tilewright_lowering.analysis.inflight_mma import InFlight
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import before, clone, erase, inline
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_FAR = 1 << 61
Margin = tuple[Scalar, int]  # a number in the first iteration, and what each further one adds to it


@kernel_pass("tile-peel-loops", only_with=ops.MatrixMultiply)
def peel_loops(kernel: Kernel, options: Options) -> None:
    """Split a loop of MMAs where a branch that changes a tile begins or ceases to be taken.

    Its condition must be an `or` of comparisons of linear functions of the counter, so that the iterations which skip
    it are one run. The same ops then run in the same order, and so what `tile-verify-sync` has proved still holds.
    """
    parents = (op.operation.parent for op in tile_ops(kernel.body) if isinstance(op, ops.MatrixMultiply))
    loops = [Loop(each) for each in dict.fromkeys(parents) if each.name == Loop.OP_NAME]
    loops = [loop for loop in loops if any(map(_changes_a_tile, statements(loop.body)))]
    loops = [loop for loop in loops if all(each.name != Loop.OP_NAME for each in nested_in(loop.body))]
    if not loops:
        return
    in_flight = InFlight(kernel.body)
    for loop in [loop for loop in loops if not any(map(in_flight.may_be_running, loop.body.arguments))]:
        lines = _Lines(loop)
        branches = [each for each in statements(loop.body) if _changes_a_tile(each) and lines.tests(each.operands[0])]
        if branches and lines.step and not loop.unroll:
            _split(loop, branches[0], lines)


def _changes_a_tile(operation: ir.Operation) -> bool:
    """Whether it is a branch that does so, and otherwise does nothing."""
    is_branch = operation.name == Branch.OP_NAME and any(types.is_tile(each.type) for each in operation.results)
    return is_branch and not statements(blocks_of(operation)[1])


class _Lines:
    """The scalars of a loop that are linear in its counter."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._ranges = loop, IntegerRanges()
        self.step = self._ranges.constant(loop.operation.operands[2]) or 0

    def slope(self, value: ir.Value) -> int | None:
        """What an iteration adds to it, with the wrapping of its type."""
        if value == self._loop.body.arguments[0]:
            return self.step
        if not is_within(definer(value), self._loop.operation):
            return 0
        if (
            not (op := defining_op(value))
            or not op.is_pure
            or not all(map(types.is_scalar, (each.type for each in op.operation.operands)))
        ):
            return None
        slopes = [self.slope(each) for each in op.operation.operands]
        match op, slopes:
            case _ if all(each == 0 for each in slopes):
                return 0
            case ops.Add() | ops.Sub(), [int(left), int(right)]:
                return left + right if isinstance(op, ops.Add) else left - right
            case ops.Mul(), [int(left), 0] if (factor := self._ranges.constant(op.rhs)) is not None:
                return left * factor
            case ops.Cast(), [int(source)] if types.dtype_of(value.type).kind == "int":
                is_cut = types.dtype_of(value.type).bits <= types.dtype_of(op.source.type).bits
                return source if is_cut else None
        return None

    def tests(self, condition: ir.Value) -> list[ir.Value] | None:
        """The terms of an `or`, if each stays as it is or compares two lines."""
        if self.slope(condition) == 0:
            return [condition]
        match op := defining_op(condition):
            case ops.Or():
                left, right = self.tests(op.lhs), self.tests(op.rhs)
                return left and right and left + right
            case ops.Compare() if op.predicate not in ("eq", "ne") and all(map(self._is_a_line, (op.lhs, op.rhs))):
                return [condition]
        return None

    def _is_a_line(self, value: ir.Value) -> bool:
        if types.dtype_of(value.type).kind != "int" or (slope := self.slope(value)) is None:
            return False
        return max(map(abs, (slope, *self._ranges.bounds(value)))) < _FAR

    def margins(self, test: ir.Value, first: dict[ir.Value, ir.Value]) -> list[Margin]:
        """`test` fails where none of these is negative. `first` has the scalars of the first iteration."""
        if self.slope(test) == 0:
            return [(Scalar(first.get(test, test)).choose(-1, 0), 0)]
        compare, found, sides = ops.Compare(definer(test)), [], []
        for side in (compare.lhs, compare.rhs) if compare.predicate in ("gt", "ge") else (compare.rhs, compare.lhs):
            sides.append((start := Scalar(ops.Cast.to(first.get(side, side), INT64)), slope := self.slope(side) or 0))
            least, most = types.dtype_of(side.type).int_range
            if slope and most < _FAR:  # it is a line only until it wraps
                found.append((Scalar(most) - start, -slope) if slope > 0 else (start - least, slope))
        (low, rise), (high, other) = sides
        return [*found, (high - low - int(compare.predicate in ("ge", "le")), other - rise)]


def _split(loop: Loop, branch: ir.Operation, lines: _Lines) -> None:
    old, tests = loop.operation, lines.tests(branch.operands[0]) or []
    needed = backward_slice([], old, results=tests).operations
    with before(old):
        start, stop, step = map(Scalar, list(old.operands)[:3])
        clone(
            (each for each in statements(loop.body) if each in needed), first := {loop.body.arguments[0]: start.value}
        )
        margins = [margin for test in tests for margin in lines.margins(test, first)]
        if not any(slope for _, slope in margins):
            return
        trips = scalars.trip_count(start, stop, step)
        low, high = Scalar(0), trips
        for number, slope in margins:
            if slope > 0:
                low = low.at_least((Scalar(slope - 1) - number) // slope)
            else:
                high = high.at_most(number // -slope + 1 if slope else (number < 0).choose(0, trips))
        low = low.at_most(trips)
        begin, end = ((trips <= count).choose(stop, start + count * step) for count in (low, high.at_least(low)))
        if any(slope > 0 for _, slope in margins):
            _run_until(loop, end=begin)
        skipping = _run_until(loop, end)[branch]
    inline(skipping, blocks_of(skipping)[1])
    erase([skipping])
    remarks.applied(branch.location, "iterations that skip this branch peeled into a loop of their own")


def _run_until(loop: Loop, end: Scalar) -> dict[ir.Operation, ir.Operation]:
    """Gives the iterations before `end` to a copy of `loop`."""
    old, copies = loop.operation, clone([loop.operation], {})
    new = copies[old]
    new.operands[1] = old.operands[0] = end.value
    for index, result in enumerate(new.results):
        old.operands[3 + index] = result
    return copies
