"""Answers questions about a function's syntax tree."""

import ast
import copy
import functools
import itertools
from collections.abc import Iterable, Iterator

from tilewright.language.frontend.source import Definition


def body_of(definition: Definition) -> list[ast.stmt]:
    """The statements of a function, ending with the `return` that Python implies."""
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)]
    return [*definition.body, ast.copy_location(ast.Return(None), definition)]


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            yield from _in_scope(each for each in (*node.args.defaults, *node.args.kw_defaults) if each)
        elif isinstance(node, ast.comprehension):  # its target is its own, but what `:=` binds is the function's
            yield from _in_scope([node.iter, *node.ifs])
        else:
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


@functools.lru_cache(maxsize=1024)
def names_in(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def _enclosing_class(qualified_name: str) -> str:
    names = qualified_name.split(".")
    pairs = itertools.pairwise(names)
    return next((name for name, inner in reversed(list(pairs)) if "<locals>" not in (name, inner)), "").lstrip("_")


@functools.lru_cache(maxsize=1024)
def mangled(definition: Definition, qualified_name: str) -> Definition:
    """`definition` with its private names spelt as Python spells them inside a class."""
    owner = _enclosing_class(qualified_name)

    def spelt(name: str) -> str:
        return f"_{owner}{name}" if name.startswith("__") and not name.endswith("__") else name

    fields = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}
    names = (getattr(node, fields[type(node)]) for node in ast.walk(definition) if type(node) in fields)
    if not owner or all(spelt(name) == name for name in names):
        return definition
    for node in ast.walk(definition := copy.deepcopy(definition)):
        if field := fields.get(type(node)):
            setattr(node, field, spelt(getattr(node, field)))
        elif isinstance(node, ast.Nonlocal):
            node.names = list(map(spelt, node.names))
    return definition
