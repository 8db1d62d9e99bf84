"""Whether every role goes round a ring the same number of times."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import combinations, pairwise
from typing import Any, Literal

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import producer
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Loop, Role, ancestors, blocks_of
from tilewright_lowering.analysis.facts import is_integer_scalar
from tilewright_lowering.analysis.placement import name_of
from tilewright_lowering.sync.rings import RingUse

Verdict = Literal["proved", "undecided"]
Side = tuple[Role, list[ops.Acquire]]

_SAMPLES = (1000, 1024, 77, 1)
_MAX_STEPS = 20_000
_MAX_DEPTH = 200
_FOLDS: dict[type, Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.FloorDiv: operator.floordiv,
    ops.Mod: operator.mod,
    ops.Minimum: min,
    ops.Maximum: max,
    ops.And: operator.and_,
    ops.Or: operator.or_,
    ops.Neg: operator.neg,
    ops.MultipleOf: int,
    ops.Select: lambda condition, if_true, if_false: if_true if condition else if_false,
}


class _UndecidedError(Exception):
    pass


def check_counts(use: RingUse) -> Verdict:
    """Raises if two sides differ for inputs that both read; sides that read different inputs may yet agree."""
    if not use.puts or not use.takes:
        acquire = (use.puts or use.takes)[0][1][0]
        raise acquire.error(
            f"{use.name} is only {'put to' if use.puts else 'taken from'}",
            cause="this would wait forever for the other side",
            remedy=f"add a role with `with ring.{'take' if use.puts else 'put'}()`",
        )
    names: dict[Hashable, int] = {}
    pairs = combinations(use.puts + use.takes, 2)
    unlike = [(a, b) for a, b in pairs if _structure(a, names) != _structure(b, names)]
    return "proved" if all([_compare(use, a, b) for a, b in unlike]) else "undecided"  # noqa: C419 (each may raise)


def _path(acquire: ops.Acquire) -> list[tuple[ir.Operation, ir.Block]]:
    """The loops and branches around `acquire`, outermost first, each with the block that leads to it."""
    inner = [acquire.operation, *ancestors(acquire.operation)]
    steps = [(outer, operation.block) for operation, outer in pairwise(inner)]
    return steps[: [outer.name for outer, _ in steps].index(Role.OP_NAME)][::-1]


def _structure(side: Side, names: dict[Hashable, int]) -> Counter[Hashable]:
    """Equal for two sides that acquire under the same control flow on the same values."""
    known: dict[ir.Value, int] = {}

    def name(value: ir.Value, depth: int = 0) -> int:
        if value not in known:
            op, owner, key = producer(value), value.owner, value
            if depth < _MAX_DEPTH and op and op.is_pure:
                attributes = tuple(owner.attributes[index].attr for index in range(len(owner.attributes)))
                key = (op.name, value.type, attributes, tuple(name(operand, depth + 1) for operand in owner.operands))
            elif isinstance(owner, ir.Block) and owner.owner.name == Loop.OP_NAME and value == owner.arguments[0]:
                key = (control(owner.owner.operation, owner), sum(1 for _ in ancestors(owner.owner.operation)))
            known[value] = names.setdefault(key, len(names))
        return known[value]

    def control(operation: ir.Operation, block: ir.Block) -> Hashable:
        if operation.name == Loop.OP_NAME:
            return tuple(name(bound) for bound in list(operation.operands)[:3])
        return (
            (name(operation.operands[0]), blocks_of(operation).index(block))
            if operation.name == Branch.OP_NAME
            else block
        )

    return Counter(tuple(control(*step) for step in _path(acquire)) for acquire in side[1])


class _Run:
    """Counts a side's acquires in the first block of a grid of one, with every size and scalar argument `sample`."""

    def __init__(self, side: Side, sample: int) -> None:
        self.sample, self.steps = sample, 0
        self.inputs: set[str] = set()
        self.total = sum(self._count(_path(acquire), {}) for acquire in side[1])

    def _count(self, path: list[tuple[ir.Operation, ir.Block]], known: dict[ir.Value, int]) -> int:
        if not path:
            return 1
        (operation, block), rest = path[0], path[1:]
        if operation.name == Branch.OP_NAME:
            is_taken = bool(self._value(operation.operands[0], known)) == (block == blocks_of(operation)[0])
            return self._count(rest, known) if is_taken else 0
        if operation.name != Loop.OP_NAME:
            raise _UndecidedError
        start, stop, step = (self._value(bound, known) for bound in list(operation.operands)[:3])
        trips = range(start, stop, max(step, 1))
        return (
            sum(self._count(rest, self._spend({**known, block.arguments[0]: i})) for i in trips) if rest else len(trips)
        )

    def _spend(self, known: dict[ir.Value, int]) -> dict[ir.Value, int]:
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise _UndecidedError
        return known

    def _value(self, value: ir.Value, known: dict[ir.Value, int], depth: int = 0) -> int:
        if value not in self._spend(known):
            if depth > _MAX_DEPTH or not is_integer_scalar(value):
                raise _UndecidedError
            known[value] = self._compute(value, lambda operand: self._value(operand, known, depth + 1))
        return known[value]

    def _input(self, name: str, value: int) -> int:
        self.inputs.add(name)
        return value

    def _compute(self, value: ir.Value, of: Callable[[ir.Value], int]) -> int:
        match op := producer(value):
            case None if isinstance(value.owner, ir.Block) and value.owner.owner.name == "func.func":
                return self._input(name_of(value).strip("'"), min(self.sample, types.dtype_of(value.type).int_range[1]))
            case ops.Constant():
                return int(op.number)
            case ops.Dim() if producer(op.source) is None:
                return self._input(f"{name_of(op.source).strip(chr(39))}.shape[{op.axis}]", self.sample)
            case ops.Position():
                return self._input("", int(isinstance(op, ops.NumBlocks | ops.NumClusters)))
            case ops.Compare():
                return int(getattr(operator, op.predicate)(of(op.lhs), of(op.rhs)))
            case ops.Cast() if types.dtype_of(value.type).kind == "int" and types.dtype_of(value.type).bits >= 32:
                return of(op.source)
        if op is None or type(op) not in _FOLDS:
            raise _UndecidedError
        try:
            return _FOLDS[type(op)](*map(of, op.operation.operands))
        except ZeroDivisionError:
            raise _UndecidedError from None


def _compare(use: RingUse, first: Side, second: Side) -> bool:
    """Whether the counts are equal for certain."""
    for sample in _SAMPLES:
        try:
            a, b = _Run(first, sample), _Run(second, sample)
        except _UndecidedError:
            continue
        if a.inputs != b.inputs:
            return False
        if a.total != b.total:
            given = ", ".join(f"{name} = {sample}" for name in sorted(a.inputs - {""}))
            counts = [_describe(side, run.total) for side, run in ((first, a), (second, b))]
            raise (first if a.total > b.total else second)[1][0].error(
                f"the roles do not use {use.name} equally often",
                cause=f"{f'with {given}, ' if given else ''}{counts[0]}, but {counts[1]}",
                remedy="use the same bounds and conditions on both sides; tw.cdiv also covers a last, partial tile",
            )
        if not a.inputs:
            return True
    return False


def _describe(side: Side, total: int) -> str:
    acquire = side[1][0]
    verb = "puts" if isinstance(acquire, ops.Put) else "takes"
    return f"line {source_lines(acquire.operation.location)[0].line} {verb} {total} slots"
