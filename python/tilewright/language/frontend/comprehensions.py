"""Comprehensions and generator expressions, which are unrolled."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

from tilewright.language.frontend import syntax
from tilewright.language.frontend.iteration import Cursor
from tilewright.language.objects.fingerprints import Stepping
from tilewright.language.objects.scopes import Frame, Scope
from tilewright.language.trace import error
from tilewright.language.values import Condition, Value

Node = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class _Evaluator(Protocol):
    @property
    def frame(self) -> Frame: ...
    def entering(self, frame: Frame) -> AbstractContextManager[None]: ...
    def evaluate(self, node: ast.expr) -> Any: ...
    def test(self, node: ast.expr) -> Condition: ...
    def assign(self, target: ast.expr, value: object) -> None: ...


class Comprehension(Stepping):
    """Gives its items as they are asked for. As in Python, only the outermost iterable is evaluated at once."""

    def __init__(self, evaluator: _Evaluator, node: Node, element: Callable[[], object]) -> None:
        outer = evaluator.frame
        targets = frozenset().union(*(syntax.names_in(generator.target) for generator in node.generators))
        self._evaluator, self._node, self._element = evaluator, node, element
        self._frame = Frame(outer.heap, Scope(targets, outer.scope), outer.file, outer.call_site)
        self._cursors = [Cursor(outer.heap, evaluator.evaluate(node.generators[0].iter))]
        self._items = self._expand(node.generators)
        outer.scope.capture(syntax.names_in(node) if isinstance(node, ast.GeneratorExp) else ())

    def parts(self) -> Iterable[object]:
        return self._frame.scope, *(cursor.iterator for cursor in self._cursors)

    def inputs(self) -> list[object]:
        """All that its items are computed from."""
        names = syntax.names_in(self._node) - self._frame.scope.own
        found = [self._frame.scope.find(name) for name in sorted(names)]
        return [each for each in (*found, self._cursors[0].iterator) if each is not self]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._evaluator.entering(self._frame):
            return next(self._items)

    def _expand(self, generators: Sequence[ast.comprehension]) -> Iterator[object]:
        generator, *inner = generators
        for item in self._cursors[-1]:
            self.position += 1
            self._evaluator.assign(generator.target, item)
            if not all(map(self._keeps, generator.ifs)):
                continue
            if inner:
                self._cursors.append(Cursor(self._frame.heap, self._evaluator.evaluate(inner[0].iter)))
                yield from self._expand(inner)
                self._cursors.pop()
            else:
                yield self._element()

    def _keeps(self, test: ast.expr) -> bool:
        if isinstance(condition := self._evaluator.test(test), Value):
            raise error(
                "a comprehension's `if` must be settled at compile time",
                cause="it decides how many items there are",
                remedy="keep every item, and choose among their values with a conditional expression",
            )
        return condition

    def __repr__(self) -> str:
        return "a generator"
