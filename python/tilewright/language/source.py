"""Finds the syntax tree of a Python function, and answers questions about syntax."""

import ast
import functools
import linecache
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

Definition = ast.FunctionDef | ast.Lambda

_HOST_PACKAGES = sys.stdlib_module_names | {"numpy", "torch", "ml_dtypes", "tilewright_dialect"}
_OWN_MODULES = ("tilewright.language.", "tilewright.runtime.", "tilewright._")
_OWN_SCOPE = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def belongs_to_author(thing: FunctionType | type) -> bool:
    """Whether a function or class is a kernel author's, rather than part of Python, a host library or the language."""
    module = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else thing.__module__
    name = str(module)
    return name.partition(".")[0] not in _HOST_PACKAGES and not name.startswith(_OWN_MODULES)


def lines_of(function: FunctionType) -> list[str]:
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """A file's functions, by the name and first line that their code objects give."""
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])] = [node]
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def _covers(node: ast.expr | ast.stmt, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return all(
        start <= (line or 0, column or 0) and (end_line or 0, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    )


def definition_of(function: FunctionType, lines: list[str]) -> Definition | None:
    code = function.__code__
    try:
        candidates = _definitions("".join(lines)).get((code.co_name, code.co_firstlineno), [])
    except SyntaxError:
        return None
    if len(candidates) > 1:  # lambdas on one line: ours is the innermost whose body holds all our instructions
        candidates = [node for node in candidates if isinstance(node, ast.Lambda) and _covers(node.body, code)]
    return candidates[-1] if candidates else None


def body_of(definition: Definition) -> list[ast.stmt]:
    """The statements of a function, ending with the `return` that Python implies."""
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)]
    return [*definition.body, ast.copy_location(ast.Return(None), definition)]


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _OWN_SCOPE):
            yield from _in_scope(ast.iter_child_nodes(node))


def root_name(target: ast.AST) -> str | None:
    """`a`, for `a`, `a[i]` and `a.b[i]`."""
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None


@functools.lru_cache(maxsize=1024)
def local_names(definition: Definition) -> frozenset[str]:
    """The names that a function's body binds for itself."""
    nodes = list(_in_scope(body_of(definition)))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return frozenset(bound - {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names})


@functools.lru_cache(maxsize=1024)
def assigned_in(loop: ast.For | ast.While) -> tuple[str, ...]:
    """The variables that a loop appears to change, or to change a part of."""
    targets = (node for node in _in_scope([loop]) if isinstance(getattr(node, "ctx", None), ast.Store))
    return tuple(dict.fromkeys(name for target in targets if (name := root_name(target))))
