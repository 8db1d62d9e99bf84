"""Tells when two scalars are the same, even in different roles, each of which computes its own copy."""

from collections.abc import Hashable, Iterator
from itertools import pairwise, takewhile

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.structure import Branch, Kernel, Loop, Role, ancestors, attributes_of, blocks_of, definer
from tilewright_lowering.analysis.memory.views import root_of
from tilewright_lowering.analysis.scalars.linear import Linear
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges

Path = list[tuple[ir.Operation, ir.Block]]
Condition = tuple[int, bool]

_MOST_TRIPS = 1 << 56


def path_to(operation: ir.Operation) -> Path:
    """The loops and branches around `operation` in its role, outermost first, each with the block that leads to it."""
    steps = [(outer, inner.block) for inner, outer in pairwise([operation, *ancestors(operation)])]
    return list(takewhile(lambda step: step[0].name not in (Role.OP_NAME, Kernel.OP_NAME), steps))[::-1]


def _is_counter(value: ir.Value) -> bool:
    owner = value.owner
    return isinstance(owner, ir.Block) and owner.owner.name == Loop.OP_NAME and value == owner.arguments[0]


def _counter_recipe(bounds: tuple[int, ...], loop: ir.Operation) -> Hashable:
    return bounds, sum(each.name != Branch.OP_NAME for each in ancestors(loop))


class Names:
    """Equal numbers for values that are computed alike from the same inputs and loop counters."""

    def __init__(self, written: set[ir.Value]) -> None:
        self._written = written
        self._names: dict[ir.Value, int] = {}
        self._by_recipe: dict[Hashable, int] = {}
        self._fixed: dict[int, ir.Value] = {}  # the first value of each name that never changes while a block runs

    def of(self, value: ir.Value) -> int:
        stack = [value]  # no recursion: an unrolled loop makes long chains
        while stack:
            if stack[-1] in self._names:
                stack.pop()
            elif missing := [v for v in self._inputs(stack[-1]) if v not in self._names]:
                stack += missing
            else:
                self._name(stack.pop())
        return self._names[value]

    def of_counter(self, loop: ir.Operation, start: ir.Value) -> int:
        """That of the counter which `loop` would have if it began at `start`."""
        bounds = tuple(map(self.of, [start, *list(loop.operands)[1:3]]))
        return self._by_recipe.setdefault(_counter_recipe(bounds, loop), len(self._by_recipe))

    def first_alike(self, value: ir.Value) -> ir.Value:
        """A value that is always equal to `value`, and that is given for all such."""
        return self._fixed.get(self.of(value), value)

    def control(self, operation: ir.Operation) -> Hashable:
        """Equal for two ops that run equally often."""

        def step(outer: ir.Operation, block: ir.Block) -> Hashable:
            if outer.name == Loop.OP_NAME:
                return tuple(map(self.of, list(outer.operands)[:3]))
            if outer.name == Branch.OP_NAME:
                return self.of(outer.operands[0]), blocks_of(outer).index(block)
            return block

        return tuple(step(*each) for each in path_to(operation))

    def conditions(self, flag: ir.Value, holds: bool) -> Iterator[Condition]:
        """What is then so for as long as the block runs."""
        flags = [flag]
        while flags:
            if (name := self.of(flag := flags.pop())) in self._fixed:
                yield name, holds
            if isinstance(op := defining_op(flag), ops.And if holds else ops.Or):
                flags += list(op.operation.operands)

    def _is_repeatable(self, op: Op | None) -> bool:
        if op is None or op.unique or op.ordered or isinstance(op, ops.WarpId):
            return False
        views = [use.view for use in op.memory_uses()]
        return all(types.is_global(view.type) and root_of(view) not in self._written for view in views)

    def _inputs(self, value: ir.Value) -> list[ir.Value]:
        if _is_counter(value):
            return list(value.owner.owner.operands)[:3]
        return list(value.owner.operands) if self._is_repeatable(defining_op(value)) else []

    def _name(self, value: ir.Value) -> None:
        owner, inputs = value.owner, tuple(self._names[each] for each in self._inputs(value))
        recipe: Hashable = value
        is_fixed = definer(value).name == Kernel.OP_NAME
        if _is_counter(value):
            recipe = _counter_recipe(inputs, owner.owner.operation)
        elif self._is_repeatable(defining_op(value)):
            recipe = (owner.name, value.type, tuple(attributes_of(owner).items()), inputs)
            is_fixed = all(name in self._fixed for name in inputs)
        name = self._names[value] = self._by_recipe.setdefault(recipe, len(self._by_recipe))
        if is_fixed:
            self._fixed.setdefault(name, value)


class CommonRanges(IntegerRanges):
    """Ranges in which a value that never changes has one form, whichever role computes it."""

    def __init__(self, names: Names) -> None:
        super().__init__()
        self._alike = names.first_alike

    def form(self, value: ir.Value) -> Linear:
        return super().form(self._alike(value))

    def _loop_variable(self, variable: ir.Value, body: ir.Block) -> Linear:
        """No loop really runs 2^56 times, so a stage such as `(i + 2) % 3` does not wrap, whatever the loop's bound."""
        form = super()._loop_variable(variable, body)
        if self.constant(body.owner.operands[2]):
            trips = self._counters[variable]
            trips.high = min(trips.high, _MOST_TRIPS)
        return form
