"""Finds the syntax tree of a Python function."""

import __future__

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

Definition = ast.FunctionDef | ast.Lambda

_HOST_PACKAGES = sys.stdlib_module_names | {"numpy", "torch", "ml_dtypes", "tilewright_dialect"}
_OWN_MODULES = ("tilewright.language.", "tilewright.runtime.", "tilewright.jit.", "tilewright.tuning.")
_OPERATIONS = ("LOAD_", "STORE_", "BINARY_", "COMPARE_", "IS_", "CONTAINS_", "BUILD_")
_TEXTS_KEPT = 8

_earlier_texts: dict[str, deque[str]] = {}  # by file


def belongs_to_author(thing: FunctionType | type) -> bool:
    """Whether a function or class is a kernel author's, rather than part of Python, a host library or the language."""
    module = thing.__globals__.get("__name__") if isinstance(thing, FunctionType) else thing.__module__
    return is_authors_module(str(module))


def is_authors_module(name: str) -> bool:
    return name.partition(".")[0] not in _HOST_PACKAGES and not name.startswith(_OWN_MODULES)


def lines_of(function: FunctionType) -> list[str]:
    """Its file as Python last read it, which may be older or newer than the function."""
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


class _File:
    """One text of a source file."""

    def __init__(self, text: str) -> None:
        self._module = ast.parse(text)
        self._definitions: dict[tuple[str, int], list[Definition]] = {}  # by the name and first line of their code
        for node in ast.walk(self._module):
            if isinstance(node, ast.FunctionDef):
                self._definitions[node.name, _first_line(node)] = [node]
            elif isinstance(node, ast.Lambda):
                self._definitions.setdefault(("<lambda>", node.lineno), []).append(node)

    def definition(self, code: CodeType) -> Definition | None:
        """Only one that compiles to `code`."""
        candidates = self._definitions.get((code.co_name, code.co_firstlineno), [])
        if len(candidates) > 1:  # lambdas on one line: ours is the innermost whose body holds all our instructions
            candidates = [node for node in candidates if isinstance(node, ast.Lambda) and _covers(node.body, code)]
        return candidates[-1] if candidates and self._compiles_to(code, candidates[-1]) else None

    def _compiles_to(self, code: CodeType, definition: Definition) -> bool:
        body, line = tuple(self._module.body), code.co_firstlineno
        alone = tuple(node for node in body if _first_line(node) <= line <= (node.end_lineno or 0))  # as in IPython
        for statements in body, alone:
            found = _code_objects(statements, code.co_flags & __future__.annotations.compiler_flag)
            if code in found:
                return True
        if not _has_rewritten_asserts(code):
            return False
        asserts = [node for node in ast.walk(definition) if isinstance(node, ast.Assert)]
        skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
        namesakes = [
            each for each in _code_objects(body, 0) if (each.co_name, each.co_firstlineno) == (code.co_name, line)
        ]
        return any(_operations(each, skipped) == _operations(code, skipped) for each in namesakes)


_file = functools.lru_cache(maxsize=64)(_File)


def _first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


@functools.lru_cache(maxsize=64)
def _code_objects(statements: tuple[ast.stmt, ...], flags: int) -> list[CodeType]:
    module = ast.Module(list(statements), [])
    return list(_within(compile(module, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)


def _has_rewritten_asserts(code: CodeType) -> bool:
    """pytest rewrites them when it imports a test, with globals whose names no author could write."""
    return any(not name.replace(".", "").isidentifier() for each in _within(code) for name in each.co_names if name)


def _operations(code: CodeType, skipped_lines: set[int]) -> set[tuple[object, ...]]:
    """What the code does at each place in its text, leaving out the order of its blocks."""
    return {
        (instruction.positions, instruction.opname.removesuffix("_CHECK"), instruction.argrepr)
        for each in _within(code)
        for instruction in dis.get_instructions(each)
        if instruction.opname.startswith(_OPERATIONS)
        and not isinstance(instruction.argval, CodeType | None)
        and instruction.positions
        and instruction.positions.lineno not in skipped_lines
    }


def _covers(node: ast.expr | ast.stmt, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return all(
        start <= (line or 0, column or 0) and (end_line or 0, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    )


def definition_of(function: FunctionType, lines: list[str]) -> Definition | None:
    """The syntax of the code that `function` runs now, or None if no text at hand compiles to that code.

    A file may have been edited since it was imported, or imported again since `lines` were read.
    """
    return _definition_in(function.__code__, "".join(lines)) or _definition_on_disk(function)


def fresh_lines_of(function: FunctionType) -> list[str]:
    """Its file as it is now."""
    if (file := function.__code__.co_filename) in linecache.cache:
        _keep_text_of(function)
    linecache.checkcache(file)
    return lines_of(function)


def _keep_text_of(function: FunctionType) -> deque[str]:
    """Before its file is read again, for the functions that were made from the old text and are still in use."""
    earlier = _earlier_texts.setdefault(function.__code__.co_filename, deque(maxlen=_TEXTS_KEPT))
    if (text := "".join(lines_of(function))) not in earlier:
        earlier.append(text)
    return earlier


def _definition_on_disk(function: FunctionType) -> Definition | None:
    file, earlier = function.__code__.co_filename, _keep_text_of(function)
    if Path(file).is_file():  # `checkcache` would miss an edit that leaves the file's size and time as they were
        linecache.cache.pop(file, None)
    texts = "".join(lines_of(function)), *earlier
    return next(filter(None, (_definition_in(function.__code__, text) for text in texts)), None)


@functools.lru_cache(maxsize=1024)
def _definition_in(code: CodeType, text: str) -> Definition | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it imported the file
            return _file(text).definition(code)
    except (SyntaxError, ValueError):
        return None
