"""The author's code that Python runs with run-time values: special methods and generator functions.

A scalar refuses to give its value, but cannot refuse `is`, `type` or `isinstance`. Code that asks those is therefore
inlined where it can be, and refused where it cannot.
"""

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from tilewright.language.frontend import source
from tilewright.language.frontend.source import Definition
from tilewright.language.objects import cells
from tilewright.language.objects.environment import Environment
from tilewright.language.trace import error
from tilewright.language.values import Value

_NUMBER_TYPES = {"int", "float", "bool", "Number", "Real", "Integral", "integer", "floating", "number", "generic"}


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _inspects(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        pairs = zip(node.ops, node.comparators, strict=True)
        return any(isinstance(op, ast.Is | ast.IsNot) and not _is_none(right) for op, right in pairs)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        if node.func.id == "isinstance":
            return any(ast.unparse(part).rpartition(".")[2] in _NUMBER_TYPES for part in ast.walk(node.args[-1]))
        return node.func.id in ("type", "id") and list(map(ast.unparse, node.args)) != ["self"]
    return isinstance(node, ast.MatchClass) or (isinstance(node, ast.MatchSingleton) and node.value is not None)


@functools.lru_cache(maxsize=1024)
def _asks(definition: Definition) -> bool:
    """Whether a function may ask for the identity or the type of a number, which a scalar cannot refuse to give."""
    return any(map(_inspects, ast.walk(definition)))


def inspects_numbers(function: object) -> bool:
    """Whether a function of the author's, or one that it names, could be wrong about a scalar if Python ran it."""
    if not isinstance(function, FunctionType) or not source.belongs_to_author(function):
        return False
    called = Environment([("", function)]).functions
    definitions = (source.definition_of(each, source.lines_of(each)) for each in called)
    return any(_asks(each) for each in definitions if each)


def refuse_inspection(function: object, operands: Sequence[object]) -> None:
    things = cells.reachable(operands, cells.is_code)
    scalar = next((thing for thing in things if isinstance(thing, Value) and not thing.shape), None)
    if scalar is not None and inspects_numbers(function):
        raise error(
            f"{getattr(function, '__qualname__', function)} cannot be given {scalar!r}",
            cause="Python runs it, and it asks for types or identities, which a run-time value does not have",
            remedy="use a plain function, or leave out its `is`, `isinstance`, `type` or `match`",
        )


def special_methods(function: Callable[..., Any], operands: Sequence[object]) -> list[tuple[Any, Sequence[object]]]:
    """The methods that Python tries for one of `operator`'s functions, in order, each with its arguments."""
    name = "bool" if function is operator.truth else function.__name__.rstrip("_")
    first, last = type(operands[0]), type(operands[-1])
    names = [name, name[1:]] if name.startswith("i") and name != "invert" else [name]
    found = [(getattr(first, f"__{each}__", None), operands) for each in names]
    found.append((getattr(last, f"__r{names[-1]}__", None), operands[::-1]))
    return [(method, arguments) for method, arguments in found if isinstance(method, FunctionType)]
