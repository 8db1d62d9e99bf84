"""How often some ops of a role run, as a sum that two roles can compare.

A term counts the iterations of some nested loops in which some conditions hold. Four identities shorten a sum, for a
loop L from `start` to `stop`:

    L in its first iteration = (start < stop)
    L if (start < stop) = L
    (c) + (not c) = always
    L after its first iteration + (start < stop) = L

So a put that waits for the next iteration, and is made once more after the loop, counts as one in each iteration.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Branch, Loop, blocks_of, definer, is_within
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges, is_integer_scalar
from tilewright_lowering.sync.model.naming import Names, path_to


class _Condition(NamedTuple):
    subject: Hashable  # the name of a flag, or those of two integers of which the first is the less
    holds: bool = True

    def negated(self) -> "_Condition":
        return _Condition(self.subject, not self.holds)


class _Term(NamedTuple):
    loops: tuple[Hashable, ...]  # outermost first, by the names of their counters
    conditions: frozenset[_Condition]


def execution_count(operations: Iterable[ir.Operation], names: Names) -> Counter[Hashable]:
    """Equal for two sets of ops only if they run equally often."""
    summation = _Summation(names)
    terms = [summation.term(operation) for operation in operations]
    while found := next(summation.merges(terms), None):
        first, second, merged = found
        terms.remove(first)
        terms.remove(second)
        terms.append(merged)
    return Counter(terms)


def _conjuncts(flag: ir.Value) -> list[ir.Value]:
    op = defining_op(flag)
    return _conjuncts(op.lhs) + _conjuncts(op.rhs) if isinstance(op, ops.And) else [flag]


def _start_before_peeling(loop: Loop) -> ir.Value | None:
    """A loop from `start + step` is the loop from `start`, after its first iteration."""
    start = defining_op(loop.operation.operands[0])
    return start.lhs if isinstance(start, ops.Add) and start.rhs == loop.operation.operands[2] else None


class _Summation:
    def __init__(self, names: Names) -> None:
        self._names, self._ranges = names, IntegerRanges()
        self._bounds: dict[Hashable, tuple[ir.Value, ir.Value]] = {}  # each loop's start and stop

    def term(self, operation: ir.Operation) -> _Term:
        loops: list[Hashable] = []
        flags: list[tuple[ir.Value, bool]] = []
        innermost = None
        for outer, block in path_to(operation):
            if outer.name == Branch.OP_NAME:
                flag = outer.operands[0]
                flags += (
                    [(each, True) for each in _conjuncts(flag)] if block == blocks_of(outer)[0] else [(flag, False)]
                )
            elif outer.name == Loop.OP_NAME:
                loops.append(self._names.of(block.arguments[0]))
                innermost, self._bounds[loops[-1]] = Loop(outer), (outer.operands[0], outer.operands[1])
            else:
                loops.append(block)
                innermost = None
        varying = [each for each in flags if innermost and is_within(definer(each[0]), innermost.operation)]
        if innermost and len(varying) == 1 and self._picks_first_iteration(*varying[0], innermost):
            others = {self._condition(*each) for each in flags if each not in varying}
            return _Term(tuple(loops[:-1]), frozenset(others | self._runs(*self._bounds[loops[-1]])))
        conditions = {self._condition(*each) for each in flags}
        if innermost and not varying and (start := _start_before_peeling(innermost)) is not None:
            loops[-1] = self._names.of_counter(innermost.operation, start)
            self._bounds[loops[-1]] = start, innermost.operation.operands[1]
            conditions.add(_Condition((self._names.of(start), loops[-1])))
        implied = (self._runs(*self._bounds[loop]) for loop in loops if loop in self._bounds)
        return _Term(tuple(loops), frozenset(conditions.difference(*implied)))

    def merges(self, terms: list[_Term]) -> Iterator[tuple[_Term, _Term, _Term]]:
        """Two of `terms`, and their sum."""
        for first, second in permutations(dict.fromkeys(terms), 2):
            for condition in first.conditions - second.conditions:
                rest = first.conditions - {condition}
                if second in self._complements(first.loops, condition, rest):
                    yield first, second, _Term(first.loops, rest)

    def _complements(
        self, loops: tuple[Hashable, ...], condition: _Condition, rest: frozenset[_Condition]
    ) -> list[_Term]:
        """The terms that count what `condition` leaves out."""
        found = [_Term(loops, rest | {condition.negated()})]
        bounds = self._bounds.get(loops[-1]) if loops else None
        if bounds and condition == _Condition((self._names.of(bounds[0]), loops[-1])):
            found.append(_Term(loops[:-1], rest | self._runs(*bounds)))
        return found

    def _picks_first_iteration(self, flag: ir.Value, holds: bool, loop: Loop) -> bool:
        op, wanted = (
            defining_op(flag),
            {self._names.of(loop.operation.operands[0]), self._names.of(loop.body.arguments[0])},
        )
        is_equality = holds and isinstance(op, ops.Compare) and op.predicate == "eq"
        return is_equality and {*map(self._names.of, flag.owner.operands)} == wanted

    def _runs(self, start: ir.Value, stop: ir.Value) -> set[_Condition]:
        return set() if self._ranges.difference(stop, start)[0] > 0 else {self._less(start, stop)}

    def _less(self, lhs: ir.Value, rhs: ir.Value) -> _Condition:
        return _Condition((self._names.of(lhs), self._names.of(rhs)))

    def _condition(self, flag: ir.Value, holds: bool) -> _Condition:
        op = defining_op(flag)
        if isinstance(op, ops.Compare) and op.predicate in ("lt", "le", "gt", "ge") and is_integer_scalar(op.lhs):
            less = self._less(op.lhs, op.rhs) if op.predicate in ("lt", "ge") else self._less(op.rhs, op.lhs)
            return _Condition(less.subject, holds == (op.predicate in ("lt", "gt")))
        return _Condition(self._names.of(flag), holds)
