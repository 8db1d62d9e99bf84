"""The lines of source that a kernel came from. Everything on the page points at them by number."""

import ast
import linecache
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlir import ir

from tilewright_dialect.errors import SourceLine
from tilewright_dialect.locations import source_lines

At = tuple[int, ...]  # a line's number among the places, then those of the calls that it was inlined through


class Line(NamedTuple):
    number: int
    text: str
    place: int | None  # None if no code comes from it
    in_string: bool


class Excerpt(NamedTuple):
    file: str
    lines: list[Line]


class Span(NamedTuple):
    """Part of a sentence. One with places is a `file:line`."""

    text: str
    at: At = ()


class Places:
    def __init__(self) -> None:
        self._numbers: dict[tuple[str, int], int] = {}

    def of(self, lines: Iterable[SourceLine]) -> At:
        known = [(where.file, where.line) for where in lines if where.line]
        return tuple(dict.fromkeys(self._numbers.setdefault(key, len(self._numbers)) for key in known))

    def at(self, location: ir.Location) -> At:
        return self.of(source_lines(location))

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(file for file, _ in self._numbers))

    def link(self, where: SourceLine) -> Span:
        at = self.of([where])
        return Span(f"line {where.line}" if len(self.files) == 1 else f"{Path(where.file).name}:{where.line}", at)

    def spans(self, sentence: str) -> list[Span]:
        """Finds each `file:line` in a sentence of the compiler's, which names files without their folders."""
        files = self.files
        names = "|".join(sorted({re.escape(Path(file).name) for file in files}, key=len, reverse=True))
        spans, done = [], 0
        for found in re.finditer(rf"({names}):(\d{{1,9}})(?:-(\d{{1,9}}))?\b", sentence) if names else ():
            keys = [(file, int(found[2])) for file in files if Path(file).name == found[1]]
            lines = [SourceLine(*key) for key in keys if key in self._numbers or len(keys) == 1]
            text = found[0] if len(files) > 1 else f"lines {found[2]} to {found[3]}" if found[3] else f"line {found[2]}"
            spans += [Span(sentence[done : found.start()]), Span(text, self.of(lines))]
            done = found.end()
        return [*spans, Span(sentence[done:])]

    def excerpts(self) -> list[Excerpt]:
        return [excerpt for file in self.files for excerpt in self._excerpts_of(file)]

    def _excerpts_of(self, file: str) -> Iterator[Excerpt]:
        places = {line: number for (other, line), number in self._numbers.items() if other == file}
        text = _read(file)
        tree = _parsed(text)
        shown = set(places)
        if Path(file).suffix.lower() == ".mlir":
            shown |= set(range(1, len(text) + 1))
        for lines in _functions(tree):
            shown |= set(lines) if any(line in lines for line in places) else set()
        strings = _inside_strings(tree)
        excerpt: list[Line] = []
        for number in sorted(shown):
            line = text[number - 1].rstrip("\r\n") if number <= len(text) else "# this line could not be read"
            excerpt.append(Line(number, line, places.get(number), number in strings))
            if number + 1 not in shown:
                yield Excerpt(Path(file).name, excerpt)
                excerpt = []


def _read(file: str) -> list[str]:
    """IR may name any file as its source, and a page is for passing on, so only kernels' kinds of file are read."""
    if Path(file).suffix.lower() not in (".py", ".mlir"):
        return []
    linecache.checkcache(file)
    return linecache.getlines(file)


def _parsed(text: list[str]) -> ast.Module:
    try:
        return ast.parse("".join(text))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _functions(node: ast.AST) -> Iterator[range]:
    """The lines of each outermost function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in (child, *getattr(child, "decorator_list", ())))
            yield range(first, (child.end_lineno or first) + 1)
        else:
            yield from _functions(child)


def _inside_strings(tree: ast.Module) -> set[int]:
    """The lines of docstrings, which cannot be coloured one at a time."""
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.Expr))
    strings = (node for node in statements if isinstance(node.value, ast.Constant) and type(node.value.value) is str)
    return {line for node in strings for line in range(node.lineno, (node.end_lineno or 0) + 1)}
