"""Evaluates expressions. Constants are computed by Python itself; anything else builds ops through its operators."""

import ast
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir

import tilewright
from tilewright.language import advice, branches, messages, products, python_builtins, ranges, values
from tilewright.language.promotion import as_number
from tilewright.language.rings import Slot
from tilewright.language.scopes import Frame, Scope, Unusable
from tilewright.language.state import reachable
from tilewright.language.tensors import Tensor
from tilewright.language.trace import Traced, describe, error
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
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: python_builtins.contains(container, item),
    ast.NotIn: lambda item, container: values.negation(python_builtins.contains(container, item)),
}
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


def _comparison(op: ast.cmpop, left: object, right: object) -> Any:
    if isinstance(op, ast.Eq | ast.NotEq) and (left is None or right is None):
        return (left is right) == isinstance(op, ast.Eq)
    if not isinstance(op, ast.Is | ast.IsNot):
        _refuse_tensors(left, right)
    return _COMPARISONS[type(op)](left, right)


def arithmetic(op: ast.operator, left: object, right: object, in_place: bool = False) -> object:
    if isinstance(op, ast.MatMult) and (isinstance(left, Traced) or isinstance(right, Traced)):
        return products.dot(left, right)
    _refuse_tensors(left, right)
    return getattr(operator, f"__{'i' * in_place}{_OPERATOR_NAMES[type(op)]}__")(left, right)


def unrolled(iterable: Any) -> list[object]:
    """The items of something that is iterated over at compile time."""
    items = []
    for item in iterable:
        items.append(item)
        if len(items) > ranges.MAX_UNROLLED:
            raise ranges.too_long_to_unroll()
    return items


def attribute(owner: object, name: str) -> object:
    if as_number(owner) is not None and name in ("to", "bitcast"):
        owner = values.as_value(owner)
    if isinstance(owner, Slot):
        return owner[name]
    if isinstance(owner, Traced) and name not in owner.public:
        is_of_tiles = isinstance(owner, Tensor) and name in Value.public
        raise error(
            f"{owner!r} has no attribute '{name}'",
            cause=f"it has {', '.join(owner.public)}",
            remedy="read it with tw.load first" if is_of_tiles else advice.for_attribute(name, owner.public),
        )
    if isinstance(owner, Value) and name in values.REDUCTIONS:
        return functools.partial(getattr(tilewright, name), owner)  # so that a wrong argument is explained
    if owner is tilewright and not hasattr(owner, name):
        raise error(f"there is no tw.{name}", cause="the language has no such name", remedy=advice.for_function(name))
    return getattr(owner, name)


def unsupported(node: ast.AST) -> CompileError:
    return error(
        f"{_CONSTRUCTS.get(type(node), f'`{type(node).__name__.lower()}`')} is not supported in a kernel",
        cause="it has no meaning on the device",
        remedy="do this on the host, or in a helper that is given only constants",
    )


def check_key(container: object, key: object) -> None:
    if isinstance(key, Traced) and not isinstance(container, Traced):
        raise error(
            f"a {type(container).__name__} cannot be indexed at run time",
            cause=f"the index is {describe(key)}",
            remedy="loop over tw.static_range, whose variable is a constant",
        )


class Evaluator:
    """The half of the interpreter that knows expressions."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._steps = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def call(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        raise NotImplementedError

    def define(self, definition: ast.FunctionDef | ast.Lambda) -> object:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: object) -> None:
        raise NotImplementedError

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

    def _evaluate(self, node: ast.expr) -> object:
        if (handler := _HANDLERS.get(type(node))) is None:
            raise unsupported(node)
        result = handler(self, node)
        if isinstance(result, Unusable):
            raise result.error(f"'{ast.unparse(node)}'")
        return result

    def test(self, node: ast.expr) -> Condition:
        """The truth of an expression, whose parts then need not agree in type."""
        if isinstance(node, ast.BoolOp):
            return self.visit(node, lambda _: self._short_circuit(node.op, node.values, self.test))
        return self.visit(node, lambda _: values.truth(self._evaluate(node)))

    def choose(self, condition: Condition, on_true: Callable[[], object], on_false: Callable[[], object]) -> Any:
        if not isinstance(condition, Value):
            return on_true() if condition else on_false()
        if isinstance(result := branches.branch(self.frames, condition, on_true, on_false), Unusable):
            raise result.error("this choice")
        return result

    def spread(self, nodes: Sequence[ast.expr]) -> list[object]:
        items: list[object] = []
        for node in nodes:
            items += unrolled(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]
        return items

    def _short_circuit(self, op: ast.boolop, nodes: Sequence[ast.expr], read: Callable[[ast.expr], Any]) -> Any:
        first = read(nodes[0])
        if len(nodes) == 1:
            return first
        condition, is_or = values.truth(first), isinstance(op, ast.Or)
        settled = is_or if isinstance(first, Value) and condition is first else first
        actions = (lambda: settled), (lambda: self._short_circuit(op, nodes[1:], read))
        return self.choose(condition, *(actions if is_or else actions[::-1]))

    def _compare(self, node: ast.Compare) -> object:
        def chain(left: object, position: int) -> object:
            right = self.evaluate(node.comparators[position])
            holds = _comparison(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return holds
            # Later terms with no call in them have no effects, so they may be computed regardless, and may be tiles.
            calls = any(
                isinstance(part, ast.Call) for term in node.comparators[position + 1 :] for part in ast.walk(term)
            )
            if isinstance(holds, Value) and (holds.shape or not calls):
                return holds & chain(right, position + 1)
            return self.choose(values.truth(holds), lambda: chain(right, position + 1), lambda: False)

        return chain(self.evaluate(node.left), 0)

    def _unary(self, node: ast.UnaryOp) -> object:
        if isinstance(node.op, ast.Not):
            return values.negation(self.test(node.operand))
        _refuse_tensors(given := self.evaluate(node.operand))
        return _UNARY[type(node.op)](given)

    def _call(self, node: ast.Call) -> object:
        function, args = self.evaluate(node.func), self.spread(node.args)
        kwargs: dict[str, object] = {}
        for keyword in node.keywords:
            given = self.evaluate(keyword.value)
            kwargs = dict(**kwargs, **(given if keyword.arg is None else {keyword.arg: given}))
        return self.call(function, args, kwargs)

    def _attribute(self, node: ast.Attribute) -> object:
        owner = self.evaluate(node.value)
        member = None if isinstance(owner, Traced) else getattr(type(owner), node.attr, None)
        if isinstance(member, property) and any(isinstance(thing, Traced) for thing in reachable([owner])):
            return self.call(member.fget, [owner], {})
        return attribute(owner, node.attr)

    def _subscript(self, node: ast.Subscript) -> object:
        container, key = self.evaluate(node.value), self.evaluate(node.slice)
        check_key(container, key)
        return container[key]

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

    def _formatted(self, node: ast.FormattedValue) -> str:
        given = self.evaluate(node.value)
        conversion = "" if node.conversion < 0 else f"!{chr(node.conversion)}"
        specification = self.evaluate(node.format_spec) if node.format_spec else ""
        return messages.formatted(given, conversion, specification)

    @contextmanager
    def _own_scope(self, generators: Sequence[ast.comprehension]) -> Iterator[None]:
        targets = (node for generator in generators for node in ast.walk(generator.target))
        frame, outer = self.frame, self.frame.scope
        frame.scope = Scope(frozenset(node.id for node in targets if isinstance(node, ast.Name)), outer)
        try:
            yield
        finally:
            frame.scope = outer

    def _comprehend(self, generators: Sequence[ast.comprehension], element: Callable[[], object]) -> list[Any]:
        results: list[object] = []

        def keeps(test: ast.expr) -> bool:
            if isinstance(condition := self.test(test), Value):
                raise error(
                    "a comprehension's `if` must be settled at compile time",
                    cause="it decides how many items there are",
                    remedy="keep every item, and choose among their values with a conditional expression",
                )
            return condition

        def expand(depth: int, iterable: object) -> None:
            for item in unrolled(iterable):
                self.assign(generators[depth].target, item)
                if not all(map(keeps, generators[depth].ifs)):
                    continue
                if depth + 1 == len(generators):
                    results.append(element())
                else:
                    expand(depth + 1, self.evaluate(generators[depth + 1].iter))

        outermost = self.evaluate(generators[0].iter)
        with self._own_scope(generators):
            expand(0, outermost)
        return results

    def _listed(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp) -> list[object]:
        return self._comprehend(node.generators, functools.partial(self.evaluate, node.elt))


_HANDLERS: dict[type, Callable[[Evaluator, Any], object]] = {
    ast.Constant: lambda self, node: node.value,
    ast.Name: lambda self, node: self.frame.scope.read(node.id),
    ast.Attribute: Evaluator._attribute,
    ast.Subscript: Evaluator._subscript,
    ast.Slice: Evaluator._slice,
    ast.Tuple: lambda self, node: tuple(self.spread(node.elts)),
    ast.List: lambda self, node: self.spread(node.elts),
    ast.Set: lambda self, node: set(self.spread(node.elts)),
    ast.Dict: Evaluator._dict,
    ast.BinOp: lambda self, node: arithmetic(node.op, self.evaluate(node.left), self.evaluate(node.right)),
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
    ast.ListComp: Evaluator._listed,
    ast.GeneratorExp: Evaluator._listed,
    ast.SetComp: lambda self, node: set(self._listed(node)),
    ast.DictComp: lambda self, node: dict(
        self._comprehend(node.generators, lambda: (self.evaluate(node.key), self.evaluate(node.value)))
    ),
}
