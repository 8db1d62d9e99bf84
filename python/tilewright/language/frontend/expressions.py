"""Evaluates expressions. Constants are computed by Python itself; anything else builds ops through its operators."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Any

from mlir import ir

import tilewright
from tilewright.language import messages, values
from tilewright.language.builtins import dots
from tilewright.language.builtins.ranges import Iterations
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.frontend import branches, comparisons
from tilewright.language.frontend.comprehensions import Comprehension
from tilewright.language.frontend.iteration import END, Cursor
from tilewright.language.objects import attributes, cells
from tilewright.language.objects.cells import Unusable
from tilewright.language.objects.heap import Heap
from tilewright.language.objects.scopes import Frame
from tilewright.language.promotion import as_number
from tilewright.language.trace import Traced, active, describe, error
from tilewright.language.values import Condition, Value
from tilewright_dialect.errors import CompileError

MAX_STEPS = 150_000

_OPERATOR_NAMES = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_UNARY: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MAY_HAVE_EFFECTS = ast.Call | ast.NamedExpr | ast.Attribute | ast.Subscript
_CONSTRUCTS: dict[type, str] = {
    ast.ClassDef: "`class`",
    ast.Delete: "`del`",
    ast.ImportFrom: "`import`",
    ast.TryStar: "`try`",
    ast.YieldFrom: "`yield`",
    ast.AsyncFunctionDef: "`async def`",
}


def _refuse_tensors(*operands: object) -> None:
    for given in operands:
        if isinstance(given, Tensor):
            raise values.not_an_operand(given, "an operand")


def _has(terms: Sequence[ast.expr], kinds: type | UnionType) -> bool:
    return any(isinstance(part, kinds) for term in terms for part in ast.walk(term))


def unsupported(node: ast.AST) -> CompileError:
    return error(
        f"{_CONSTRUCTS.get(type(node), f'`{type(node).__name__.lower()}`')} is not supported in a kernel",
        cause="it has no meaning on the device",
        remedy="do this on the host, or in a helper that is given only constants",
    )


def check_key(container: object, key: object) -> None:
    if isinstance(key, Traced) and not isinstance(container, Traced) and not cells.is_record(container):
        raise error(
            f"a {type(container).__name__} cannot be indexed at run time",
            cause=f"the index is {describe(key)}",
            remedy="loop over tw.static_range, whose variable is a constant",
        )


class Evaluator:
    """The half of the interpreter that knows expressions."""

    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.frames: list[Frame] = []
        self._steps = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def call(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        raise NotImplementedError

    def operate(self, function: Callable[..., Any], *operands: object) -> Any:
        """Applies one of `operator`'s functions, which may run a special method of the author's."""
        raise NotImplementedError

    def holds_run_time(self, things: Sequence[object]) -> bool:
        raise NotImplementedError

    def define(self, definition: ast.FunctionDef | ast.Lambda) -> object:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: object) -> None:
        raise NotImplementedError

    @contextmanager
    def entering(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            with active().own_questions():
                yield
        finally:
            self.frames.pop()

    def visit(self, node: ast.expr | ast.stmt, handler: Callable[..., Any], *extra: object) -> Any:
        """Runs `handler` with `node` as the location of its ops and of whatever goes wrong."""
        frame = self.frame
        location = ir.Location.file(frame.file, node.lineno, node.col_offset + 1)
        with location if frame.call_site is None else ir.Location.callsite(location, [frame.call_site]):
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise error(
                    "this kernel is too large to compile",
                    cause=f"unrolling and inlining it takes more than {MAX_STEPS} steps",
                    remedy="loop over range() in place of tw.static_range, comprehensions and recursion",
                )
            try:
                return handler(node, *extra)
            except CompileError:
                raise
            except RecursionError:
                raise error(
                    "this is nested too deeply to compile",
                    cause="calls, branches or expressions exhaust Python's stack",
                    remedy="use a loop in place of recursion, and name the parts of a long expression",
                ).with_traceback(None) from None
            except Exception as failure:
                raise error(
                    f"evaluating this raised {type(failure).__name__}",
                    cause=str(failure) or "no reason was given",
                    remedy="correct the expression; Python evaluates it while the kernel is compiled",
                ) from failure

    def evaluate(self, node: ast.expr) -> Any:
        return self.visit(node, self._evaluate)

    def _evaluate(self, node: ast.expr, as_a_whole: bool = True) -> object:
        if (handler := _HANDLERS.get(type(node))) is None:
            raise unsupported(node)
        result = handler(self, node)
        doubt = self.heap.doubt_about(result)
        if doubt is not None and (as_a_whole or doubt is result or not doubt.may_be_absent):
            raise doubt.error(f"'{ast.unparse(node)}'")
        return result

    def container(self, node: ast.expr) -> Any:
        """Evaluates what is to be subscripted, which may be a dict with other keys in doubt."""
        return self.visit(node, self._evaluate, False)

    def truth(self, thing: object) -> Condition:
        if isinstance(thing, Iterations):
            raise values.not_an_operand(thing, "a condition")
        if cells.is_atom(thing) or type(thing) in (tuple, list, dict):
            return values.truth(thing)
        return values.truth(self.operate(operator.truth, thing))

    def test(self, node: ast.expr) -> Condition:
        """The truth of an expression, whose parts then need not agree in type."""
        if isinstance(node, ast.BoolOp):
            return self.visit(node, lambda _: self._short_circuit(node.op, node.values, self.test))
        return self.visit(node, lambda _: self.truth(self._evaluate(node)))

    def choose(
        self, condition: Condition, on_true: branches.Action, on_false: branches.Action, speculate: bool = False
    ) -> Any:
        if not isinstance(condition, Value):
            return on_true() if condition else on_false()
        result = branches.branch(self.frames, condition, on_true, on_false, speculate=speculate)
        if isinstance(result, Unusable):
            raise result.error("this choice")
        return result

    def quantify(self, iterator: object, test: Callable[[object], Condition], is_any: bool) -> Condition:
        """Whether any item passes `test`, or all do. Items are taken only until that is settled."""
        cursor, ended = Cursor(self.heap, iterator), False

        def following() -> Condition:
            nonlocal ended
            ended = (item := cursor.step()) is END
            return not is_any if ended else test(item)

        found: Condition = not is_any
        while not ended and found is not is_any:
            on_true, on_false = (lambda: True, following) if is_any else (following, lambda: False)
            found = self.choose(found, on_true, on_false, speculate=True)
        return found

    def items(self, iterable: object) -> list[Any]:
        """Of something that is iterated over at compile time."""
        return list(Cursor(self.heap, iterable))

    def spread(self, nodes: Sequence[ast.expr]) -> list[object]:
        items: list[object] = []
        for node in nodes:
            items += self.items(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return items

    def arithmetic(self, op: ast.operator, left: object, right: object, in_place: bool = False) -> object:
        if isinstance(op, ast.MatMult) and (isinstance(left, Traced) or isinstance(right, Traced)):
            return dots.dot(left, right)
        if isinstance(op, ast.Mod) and isinstance(left, str) and messages.holds_values(right):
            return messages.interpolated(left, right)
        _refuse_tensors(left, right)
        return self.operate(getattr(operator, f"__{'i' * in_place}{_OPERATOR_NAMES[type(op)]}__"), left, right)

    def attribute(self, owner: object, name: str) -> object:
        if owner is tilewright or isinstance(owner, Traced) or as_number(owner) is not None:
            return attributes.of_the_language(owner, name)
        member = getattr(type(owner), name, None)
        if isinstance(member, property) and self.holds_run_time([owner]):
            return self.call(member.fget, [owner], {})
        return attributes.of_python(self.heap, owner, name)

    def item(self, container: Any, key: object) -> object:
        check_key(container, key)
        if type(container) in (list, tuple) or (type(container) is dict and cells.is_atom(key)):
            return container[key]
        return self.operate(operator.getitem, container, key)

    def _short_circuit(self, op: ast.boolop, nodes: Sequence[ast.expr], read: Callable[[ast.expr], Any]) -> Any:
        first = read(nodes[0])
        if len(nodes) == 1:
            return first
        condition, is_or = self.truth(first), isinstance(op, ast.Or)
        settled = is_or if isinstance(first, Value) and condition is first else first
        actions = (lambda: settled), (lambda: self._short_circuit(op, nodes[1:], read))
        return self.choose(condition, *(actions if is_or else actions[::-1]))

    def _comparison(self, op: ast.cmpop, left: object, right: object) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            return comparisons.identical(self.heap, left, right) == isinstance(op, ast.Is)
        if not isinstance(op, ast.In | ast.NotIn):
            return self.operate(_COMPARISONS[type(op)], left, right)
        if isinstance(right, Iterator):
            found = self.quantify(right, lambda item: self.truth(comparisons.equal_items(self.heap, left, item)), True)
        else:
            found = self.operate(operator.contains, right, left)
        return found if isinstance(op, ast.In) else values.negation(found)

    def _compare(self, node: ast.Compare) -> object:
        def chain(left: object, position: int) -> object:
            right = self.evaluate(node.comparators[position])
            holds = self._comparison(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return holds
            later, rest = node.comparators[position + 1 :], functools.partial(chain, right, position + 1)
            # Later terms that can have no effect may be computed regardless, and may be tiles.
            if isinstance(holds, Value) and (holds.shape or not _has(later, _MAY_HAVE_EFFECTS)):
                return holds & rest()
            return self.choose(self.truth(holds), rest, lambda: False, speculate=not _has(later, ast.Call))

        return chain(self.evaluate(node.left), 0)

    def _unary(self, node: ast.UnaryOp) -> object:
        if isinstance(node.op, ast.Not):
            return values.negation(self.test(node.operand))
        _refuse_tensors(given := self.evaluate(node.operand))
        return self.operate(_UNARY[type(node.op)], given)

    def _call(self, node: ast.Call) -> object:
        function, args = self.evaluate(node.func), self.spread(node.args)
        kwargs: dict[str, object] = {}
        for keyword in node.keywords:
            given = self.evaluate(keyword.value)
            kwargs = dict(**kwargs, **(given if keyword.arg is None else {keyword.arg: given}))
        return self.call(function, args, kwargs)

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _dict(self, node: ast.Dict) -> dict[object, object]:
        table: dict[object, object] = {}
        for key, item in zip(node.keys, node.values, strict=True):
            table.update(self.evaluate(item) if key is None else {self.evaluate(key): self.evaluate(item)})
        return table

    def _named(self, node: ast.NamedExpr) -> object:
        self.assign(node.target, value := self.evaluate(node.value))
        return value

    def _formatted(self, node: ast.FormattedValue) -> messages.Text:
        given = self.evaluate(node.value)
        conversion = "" if node.conversion < 0 else f"!{chr(node.conversion)}"
        specification = self.evaluate(node.format_spec) if node.format_spec else ""
        return messages.formatted(given, conversion, specification)

    def _generator(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> Comprehension:
        return Comprehension(self, node, functools.partial(self.evaluate, node.elt))

    def _entries(self, node: ast.DictComp) -> Comprehension:
        return Comprehension(self, node, lambda: (self.evaluate(node.key), self.evaluate(node.value)))


_HANDLERS: dict[type, Callable[[Evaluator, Any], object]] = {
    ast.Constant: lambda self, node: node.value,
    ast.Name: lambda self, node: self.frame.scope.read(node.id),
    ast.Attribute: lambda self, node: self.attribute(self.evaluate(node.value), node.attr),
    ast.Subscript: lambda self, node: self.item(self.container(node.value), self.evaluate(node.slice)),
    ast.Slice: Evaluator._slice,
    ast.Tuple: lambda self, node: tuple(self.spread(node.elts)),
    ast.List: lambda self, node: self.spread(node.elts),
    ast.Set: lambda self, node: set(self.spread(node.elts)),
    ast.Dict: Evaluator._dict,
    ast.BinOp: lambda self, node: self.arithmetic(node.op, self.evaluate(node.left), self.evaluate(node.right)),
    ast.UnaryOp: Evaluator._unary,
    ast.BoolOp: lambda self, node: self._short_circuit(node.op, node.values, self.evaluate),
    ast.Compare: Evaluator._compare,
    ast.IfExp: lambda self, node: self.choose(
        self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
    ),
    ast.Call: Evaluator._call,
    ast.Lambda: lambda self, node: self.define(node),
    ast.NamedExpr: Evaluator._named,
    ast.JoinedStr: lambda self, node: messages.joined([self.evaluate(part) for part in node.values]),
    ast.FormattedValue: Evaluator._formatted,
    ast.GeneratorExp: Evaluator._generator,
    ast.ListComp: lambda self, node: list(self._generator(node)),
    ast.SetComp: lambda self, node: set(self._generator(node)),
    ast.DictComp: lambda self, node: dict(self._entries(node)),
}
