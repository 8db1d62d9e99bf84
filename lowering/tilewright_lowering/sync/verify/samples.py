"""Computes a kernel's scalars for one made-up launch, to find a witness against its use of rings."""

import operator
from collections.abc import Callable
from typing import Any

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Kernel, definer
from tilewright_lowering.analysis.memory.views import name_of
from tilewright_lowering.analysis.scalars.ranges import is_integer_scalar

Known = dict[ir.Value, int]

_MOST_STEPS = 20_000
_MAX_DEPTH = 200
_FOLDS: dict[type, Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.FloorDiv: operator.floordiv,
    ops.CeilDiv: lambda dividend, divisor: -(-dividend // divisor),
    ops.Mod: operator.mod,
    ops.Minimum: min,
    ops.Maximum: max,
    ops.And: operator.and_,
    ops.Or: operator.or_,
    ops.Xor: operator.xor,
    ops.Neg: operator.neg,
    ops.Abs: abs,
    ops.ShiftRight: lambda value, bits: value >> min(bits, 64),
    ops.ShiftLeft: lambda value, bits: value << min(bits, 64),
    ops.MultipleOf: int,
    ops.Cast: int,
    ops.Select: lambda condition, if_true, if_false: if_true if condition else if_false,
}


class UndecidedError(Exception):
    """The answer depends on data, or takes too long to find."""


class Sample:
    """The first block of a grid of one, with every extent and scalar argument equal to `size`."""

    def __init__(self, size: int) -> None:
        self.size, self.inputs, self._steps = size, set[str](), 0

    def __str__(self) -> str:
        given = ", ".join(f"{name} = {self.size}" for name in sorted(self.inputs - {""}))
        return f"with {given}, " if given else ""

    @property
    def is_spent(self) -> bool:
        return self._steps > _MOST_STEPS

    def spend(self) -> None:
        self._steps += 1
        if self.is_spent:
            raise UndecidedError

    def trips(self, loop: ir.Operation, known: Known) -> range:
        start, stop, step = (self.value(bound, known) for bound in list(loop.operands)[:3])
        if step < 1 or stop - start > 1 << 62:
            raise UndecidedError
        return range(start, stop, step)

    def value(self, value: ir.Value, known: Known, depth: int = 0) -> int:
        """`known` holds the loop counters, and gains what is computed."""
        if value not in known:
            self.spend()
            if depth > _MAX_DEPTH or not is_integer_scalar(value):
                raise UndecidedError
            number = self._compute(value, lambda operand: self.value(operand, known, depth + 1))
            low, high = types.dtype_of(value.type).int_range
            if not low <= number <= high:  # it would wrap
                raise UndecidedError
            known[value] = number
        return known[value]

    def _input(self, name: str, value: int) -> int:
        self.inputs.add(name.replace("'", ""))
        return value

    def _compute(self, value: ir.Value, of: Callable[[ir.Value], int]) -> int:
        match op := defining_op(value):
            case None if definer(value).name == Kernel.OP_NAME:
                return self._input(name_of(value), self.size)
            case ops.Constant():
                return int(op.number)
            case ops.Dim() if defining_op(op.source) is None:
                fixed = types.extents_of(op.source.type)[op.axis]
                return self._input(f"{name_of(op.source)}.shape[{op.axis}]", self.size) if fixed is None else fixed
            case ops.Position() if not isinstance(op, ops.WarpId):
                return self._input("", int(isinstance(op, ops.NumBlocks | ops.NumClusters)))
            case ops.Compare():
                return int(getattr(operator, op.predicate)(of(op.lhs), of(op.rhs)))
            case ops.Not() if types.dtype_of(value.type).kind == "bool":
                return 1 - of(op.source)
        if op is None or type(op) not in _FOLDS:
            raise UndecidedError
        try:
            return _FOLDS[type(op)](*map(of, op.operation.operands))
        except (ZeroDivisionError, ValueError):
            raise UndecidedError from None
