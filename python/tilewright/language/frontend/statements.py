"""Runs statements. Jumps become flags over structured control flow."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tilewright.language.builtins import promises, ranges, rings
from tilewright.language.frontend import branches, regions, syntax
from tilewright.language.frontend.expressions import Evaluator, check_key, unsupported
from tilewright.language.frontend.iteration import END, Countdown, Cursor
from tilewright.language.frontend.loops import LoopBuilder
from tilewright.language.objects.cells import Unusable
from tilewright.language.objects.heap import Heap
from tilewright.language.objects.scopes import ABSENT
from tilewright.language.objects.state import Snapshot
from tilewright.language.trace import ROLE, Region, Traced, current, current_line, describe, error
from tilewright.language.values import Condition, Value
from tilewright_dialect.structure import Role

MAX_UNROLLED_WHILE = 32  # iterations that build ops; those that only compute constants count towards the usual limit

_MOST_NESTED_STEPS = 32  # a step nested in the one before can use what a generator computed there
_LOOP = "loop"


class Executor(Evaluator):
    """The half of the interpreter that knows statements."""

    def __init__(self, heap: Heap) -> None:
        super().__init__(heap)
        self._not_unrollable: set[ast.While] = set()

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for position, statement in enumerate(statements):
            if self.frame.exits.skipping is not False:
                self.visit(statement, self._guard, statements[position:])
                return
            if isinstance(statement, ast.If):
                if self.visit(statement, self._if, statements[position + 1 :]):
                    return
            else:
                self.visit(statement, self._execute)

    def _execute(self, node: ast.stmt) -> None:
        if (handler := _HANDLERS.get(type(node))) is None:
            raise unsupported(node)
        handler(self, node)

    def _guard(self, first: ast.stmt, statements: Sequence[ast.stmt]) -> None:
        branches.unless_skipping(self.frames, lambda: self.run(statements))

    def assign(self, target: ast.expr, value: object) -> None:
        if isinstance(target, ast.Name):
            rings.label(value, target.id)
            self.frame.write(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, value)
        else:
            self._place(target)[1](value)

    def _unpack(self, targets: Sequence[ast.expr], value: object) -> None:
        items = self.items(value)
        star = next((position for position, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is not None and len(items) >= len(targets) - 1:
            stop = star + len(items) - len(targets) + 1
            items[star:stop] = [items[star:stop]]
        if len(items) != len(targets):
            raise error(
                f"cannot unpack {len(items)} values into {len(targets)} names",
                cause=f"the value is {describe(value)}",
                remedy="give one name for each",
            )
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def _place(self, target: ast.expr) -> tuple[Callable[[], object], Callable[[object], None]]:
        """How to read and write an item or an attribute, whose owner is evaluated just once."""
        assert isinstance(target, ast.Subscript | ast.Attribute)
        owner = self.container(target.value)
        is_shared = owner in self.heap.host or isinstance(owner, type | ModuleType)
        if is_shared or (isinstance(owner, Traced) and isinstance(target, ast.Attribute)):
            raise error(
                f"a kernel cannot change '{ast.unparse(target.value)}'",
                cause="it can change only the containers and objects that it makes itself",
                remedy="store results to a tensor argument, or work on a copy in a variable",
            )
        if isinstance(target, ast.Attribute):
            return lambda: self.attribute(owner, target.attr), functools.partial(
                self._set_attribute, owner, target.attr
            )
        check_key(owner, key := self.evaluate(target.slice))
        return lambda: self.item(owner, key), functools.partial(self.operate, operator.setitem, owner, key)

    def _set_attribute(self, owner: object, name: str, value: object) -> None:
        member = getattr(type(owner), name, None)
        if isinstance(member, property) and member.fset and self.holds_run_time([owner, value]):
            self.call(member.fset, [owner, value], {})
        else:
            self.heap.run(setattr, owner, name, value)

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.evaluate(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.assign(target, value)

    def _augment(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name):
            old = self.evaluate(target)
            self.assign(target, self.arithmetic(node.op, old, self.evaluate(node.value), in_place=True))
            return
        read, write = self._place(target)
        if isinstance(old := read(), Unusable):
            raise old.error(f"'{ast.unparse(target)}'")
        write(self.arithmetic(node.op, old, self.evaluate(node.value), in_place=True))

    def _expression(self, node: ast.Expr) -> None:
        if isinstance(self.evaluate(node.value), rings.WithOnly):
            raise error(
                "this does nothing outside a `with` statement",
                cause="roles and slots last for the body of one",
                remedy=f"write `with {ast.unparse(node.value)}:`",
            )

    def _nothing(self, node: ast.Pass | ast.Nonlocal) -> None:
        """`nonlocal` has had its effect on which names are the function's own."""

    def _function(self, node: ast.FunctionDef) -> None:
        decorators, function = self.spread(node.decorator_list), self.define(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, [function], {})
        self.frame.write(node.name, function)

    def _assert(self, node: ast.Assert) -> None:
        holds = self.test(node.test) if isinstance(node.test, ast.BoolOp) else self.evaluate(node.test)
        if isinstance(holds, Value) or not self.truth(holds):
            promises.static_assert(holds, self.evaluate(node.msg) if node.msg else ast.unparse(node.test))

    def _raise(self, node: ast.Raise) -> None:
        raise error(
            f"the kernel raises {self.evaluate(node.exc) if node.exc else 'an exception'!r}",
            cause="a `raise` takes effect at compile time, unless constants rule its branch out",
            remedy="call the kernel with constants and types that avoid it; at run time, use tw.device_assert",
        )

    def _if(self, node: ast.If, rest: Sequence[ast.stmt]) -> bool:
        """Says whether `rest`, the statements that follow, were run too."""
        condition = self.test(node.test)
        if not isinstance(condition, Value):
            self.run(node.body if condition else node.orelse)
            return False
        ran_rest = False

        def run_rest() -> None:
            nonlocal ran_rest
            ran_rest = True
            self.run(rest)

        branches.branch(self.frames, condition, lambda: self.run(node.body), lambda: self.run(node.orelse), run_rest)
        return ran_rest

    def _jump(self, node: ast.Break | ast.Continue | ast.Return) -> None:
        constructs, exits = self.frame.constructs, self.frame.exits
        if isinstance(node, ast.Return):
            crosses = ROLE in constructs and (constructs[0] != ROLE or node.value or len(self.frames) > 1)
        else:
            crosses = isinstance(node, ast.Break) and constructs[-1] == ROLE
        if crosses:
            raise error(
                f"`{type(node).__name__.lower()}` cannot leave this role",
                cause="the other roles would go on without it",
                remedy="put the rest of the role under an `if`, or move the loop into the role",
            )
        if isinstance(node, ast.Return):
            exits.result = self.evaluate(node.value) if node.value else None
            if exits.result is not None and len(self.frames) == 1:
                raise error(
                    "a kernel cannot return a value",
                    cause="there is no caller on the device",
                    remedy="store it to a tensor argument",
                )
            exits.returned = True
        exits.skipping, exits.broke = True, not isinstance(node, ast.Continue)

    @contextmanager
    def _within(self, construct: str) -> Iterator[None]:
        constructs = self.frame.constructs
        constructs.append(construct)
        try:
            yield
        finally:
            constructs.pop()

    def _iterate(self, node: ast.For | ast.While, item: object) -> None:
        with self._within(_LOOP):
            if isinstance(node, ast.For):
                self.assign(node.target, item)
            self.run(node.body)
        exits = self.frame.exits
        if exits.skipping is not exits.broke:
            self.frame.drop_provisionals()
        exits.skipping = exits.broke

    def _leave_unrolled(self) -> None:
        exits = self.frame.exits
        if exits.broke is not exits.returned:
            self.frame.drop_provisionals()
        exits.set_all(exits.returned)

    def _for(self, node: ast.For) -> None:
        _refuse_else(node)
        iterable = self.evaluate(node.iter)
        if isinstance(iterable, Countdown):
            if not isinstance(node.iter, ast.Call):
                used_up = Unusable(f"the loop at line {node.lineno} uses it up", "call reversed() again")
                self.heap.spoil(iterable, used_up)
            iterable = iterable.remaining
        if isinstance(iterable, range):
            iterable = ranges.range(iterable.start, iterable.stop, iterable.step)
        if isinstance(iterable, ranges.Iterations):

            def iteration(item: object) -> bool:
                self._iterate(node, item)
                return True

            LoopBuilder(self.frames, iterable.counter(), iteration).build(syntax.assigned_in(node))
            return
        self._unroll_for(node, Cursor(self.heap, iterable))

    def _unroll_for(self, node: ast.For, cursor: Cursor) -> None:
        item: object = None

        def step() -> None:
            nonlocal item
            if (item := cursor.step()) is not END:
                self._iterate(node, item)

        def steps(depth: int) -> None:
            while item is not END and (skipping := self.frame.exits.skipping) is not True:
                if cursor.is_plain:
                    if (following := cursor.step()) is END:
                        return
                    branches.unless_skipping(self.frames, functools.partial(self._iterate, node, following))
                elif cursor.has_variables and isinstance(skipping, Value) and depth < _MOST_NESTED_STEPS:
                    branches.unless_skipping(self.frames, functools.partial(steps, depth + 1))
                    return
                else:  # taking an item is itself an effect, which a jump must skip
                    branches.unless_skipping(self.frames, step)

        steps(0)
        self._leave_unrolled()

    def _while(self, node: ast.While) -> None:
        _refuse_else(node)
        condition = self.test(node.test)
        if condition is True and node not in self._not_unrollable and self._unroll_while(node):
            return

        def iteration(_: object) -> Condition:
            self._iterate(node, None)
            again = self.choose(self.frame.exits.broke, lambda: ABSENT, lambda: self.test(node.test))
            return False if again is ABSENT else again

        LoopBuilder(self.frames, condition, iteration).build(syntax.assigned_in(node))

    def _unroll_while(self, node: ast.While) -> bool:
        """Unrolls a loop that constants soon bring to an end. If they do not, nothing is changed."""
        before, block = Snapshot(self.heap, self.frames), current().region.block
        start = size = len(block.operations)
        built = 0
        for _ in range(ranges.MAX_UNROLLED):
            self._iterate(node, None)
            broke = self.frame.exits.broke
            again = broke if isinstance(broke, Value) else not broke and self.test(node.test)
            if again is False:
                self._leave_unrolled()
                return True
            built, size = built + (len(block.operations) > size), len(block.operations)
            if again is not True or built >= MAX_UNROLLED_WHILE:
                break
        for op in reversed(list(block)[start:]):
            op.operation.erase()
        before.settle(f"the loop at line {current_line()}")
        before.restore()
        self._not_unrollable.add(node)
        return False

    def _with(self, node: ast.With, first: int = 0) -> None:
        if first == len(node.items):
            self.run(node.body)
            return
        item = node.items[first]
        subject = self.evaluate(item.context_expr)

        def body(bound: object) -> None:
            if item.optional_vars:
                self.assign(item.optional_vars, bound)
            self._with(node, first + 1)

        if isinstance(subject, rings.SlotRequest):
            with subject.held() as slot:
                body(slot)
        elif isinstance(subject, rings.RoleRequest):
            self._role(subject.warps, lambda: body(None))
        else:
            raise error(
                "this cannot be the subject of `with` in a kernel",
                cause=f"it is {describe(subject)}",
                remedy="use tw.role(warps=n), ring.put() or ring.take()",
            )

    def _role(self, warps: int, body: Callable[[], None]) -> None:
        trace = current()
        if trace.region.in_role:
            raise error("roles cannot be nested", cause="a warp has one role", remedy="put the roles side by side")
        before = Snapshot(self.heap, self.frames)
        region = Region(Role.create(warps).body, ROLE, trace.region)
        with trace.inside(region), self._within(ROLE):
            body()
            regions.end(region.block, [])
        self.frame.exits.clear()  # a jump out of a role only ends it
        private = Unusable(
            f"it is assigned in {region.label}, and roles export nothing",
            "compute it before the roles or in each of them, or hand it over through a ring",
        )
        before.settle(region.label)
        before.mark_changes(private)


def _refuse_else(loop: ast.For | ast.While) -> None:
    if loop.orelse:
        raise error(
            "a loop's `else` is not supported in a kernel",
            cause="the compiler does not translate it",
            remedy="set a flag before `break`, and test it after the loop",
        )


_HANDLERS: dict[type, Callable[[Executor, Any], None]] = {
    ast.Assign: Executor._assign,
    ast.AnnAssign: Executor._assign,
    ast.AugAssign: Executor._augment,
    ast.Expr: Executor._expression,
    ast.Pass: Executor._nothing,
    ast.Nonlocal: Executor._nothing,
    ast.FunctionDef: Executor._function,
    ast.Assert: Executor._assert,
    ast.Raise: Executor._raise,
    ast.Break: Executor._jump,
    ast.Continue: Executor._jump,
    ast.Return: Executor._jump,
    ast.For: Executor._for,
    ast.While: Executor._while,
    ast.With: Executor._with,
}
