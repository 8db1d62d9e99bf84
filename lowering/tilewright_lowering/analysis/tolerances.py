"""How much relative error each float may carry, if no stored result is to move by more than one unit in the last place.

Rounding to 16 bits hides an error of half a unit. That allowance is followed back from each store, through the ops
that cannot magnify a relative error without bound. A sum whose terms may differ in sign can cancel, and so allows none.
Nor do comparisons, dots, loops, and results of 8 bits, which quantisers must reproduce exactly.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.dtypes import BFLOAT16, FLOAT16, FLOAT32

# Half a unit at its smallest, less a quarter that is left for the float32 roundings of the kernel as written.
_HIDDEN_BY_ROUNDING = {BFLOAT16: 0.75 * 2**-9, FLOAT16: 0.75 * 2**-12}
_LARGEST_EXPONENT = 150  # beyond which a power is zero or infinite. An exponent magnifies its own error as much.

_Move = ops.Splat | ops.Rearrangement | ops.Select | ops.Neg | ops.Abs | ops.Maximum | ops.Minimum


def constant_of(value: ir.Value) -> float | None:
    """The number in every element of `value`, if it is known."""
    op = defining_op(value)
    if isinstance(op, ops.Splat):
        return constant_of(op.source)
    return op.number if isinstance(op, ops.Constant) else None


class LowerBounds:
    """A number that no element of a float is below, NaN aside. Only bounds of zero or more are tracked."""

    def __init__(self, operations: Sequence[Op]) -> None:
        self._known: dict[ir.Value, float] = {}
        for op in operations:
            if _gives_floats(op) and (least := self._of_result(op)) >= 0:
                self._known[op.operation.result] = least

    def of(self, value: ir.Value) -> float:
        return self._known.get(value, -math.inf)

    def of_product(self, lhs: ir.Value, rhs: ir.Value) -> float:
        return 0 if lhs == rhs or min(self.of(lhs), self.of(rhs)) >= 0 else -math.inf

    def _of_result(self, op: Op) -> float:
        match op:
            case ops.Constant():
                return op.number
            case ops.Exp() | ops.Exp2() | ops.Abs() | ops.Sqrt():
                return 0
            case ops.Add():
                return self.of(op.lhs) + self.of(op.rhs)
            case ops.Mul():
                return self.of_product(op.lhs, op.rhs)
            case ops.Fma():
                return self.of_product(op.lhs, op.rhs) + self.of(op.addend)
            case ops.Div() if self.of(op.rhs) > 0:
                return min(self.of(op.lhs), 0)
            case ops.Maximum():
                return max(self.of(op.lhs), self.of(op.rhs))
            case ops.Cast():
                return min(self.of(op.source), 0)
            case ops.Reduce(kind="sum" | "max" | "min"):
                return self.of(op.source)
            case ops.Splat() | ops.Rearrangement() | ops.Minimum() | ops.Select():
                return min(self.of(value) for value in op.operation.operands if _is_float(value))
        return -math.inf


def affordable(operations: Sequence[Op], error_of: Callable[[Op], float]) -> list[Op]:
    """The ops that may, all together, each add the relative error that `error_of` gives for it, where that is not zero.

    `operations` are in program order. An op nearer the store has the first claim on its allowance.
    """
    bounds, inexact = LowerBounds(operations), set[ir.Value]()
    for op in filter(_gives_floats, operations):
        if error_of(op) or not inexact.isdisjoint(op.operation.operands):
            inexact.add(op.operation.result)
    passed_on: dict[ir.Operation, float] = defaultdict(float)
    chosen = []
    for op in reversed(operations):
        if isinstance(op, ops.Store) and types.is_global(op.target.type):
            passed_on[op.operation] = _HIDDEN_BY_ROUNDING.get(types.dtype_of(op.value.type), 0)
        elif _gives_floats(op) and (result := op.operation.result) in inexact:
            allowed = min((passed_on[use.owner.operation] for use in result.uses), default=0)
            if 0 < error_of(op) <= allowed:
                chosen.append(op)
                allowed -= error_of(op)
            passed_on[op.operation] = allowed / _magnification(op, bounds, inexact)
    return chosen[::-1]


def _magnification(op: Op, bounds: LowerBounds, inexact: set[ir.Value]) -> float:
    """The most by which `op` multiplies a relative error that its inexact operands all have."""
    operands = list(op.operation.operands)
    if isinstance(op, _Move) or (isinstance(op, ops.Reduce) and op.kind in ("max", "min")):
        return 1
    if types.dtype_of(operands[0].type) != FLOAT32:  # a 16-bit operand has been rounded, and may be a whole unit off
        return math.inf
    factors = max(sum(value in inexact for value in operands[:2]), 1)
    match op:
        case ops.Cast() | ops.Sqrt() | ops.Rsqrt() | ops.Tanh():
            return 1
        case ops.Mul() | ops.Div():
            return factors
        case ops.Exp() | ops.Exp2():
            return _LARGEST_EXPONENT
        case ops.Add() if min(map(bounds.of, operands)) >= 0:
            return 1
        case ops.Reduce() if op.kind == "sum" and bounds.of(op.source) >= 0:
            return 1
        case ops.Fma() if min(bounds.of_product(op.lhs, op.rhs), bounds.of(op.addend)) >= 0:
            return factors
    return math.inf


def _is_float(value: ir.Value) -> bool:
    return (types.is_tile(value.type) or types.is_scalar(value.type)) and types.dtype_of(value.type).is_float


def _gives_floats(op: Op) -> bool:
    return len(op.operation.results) == 1 and _is_float(op.operation.result)
