"""IR and PTX as lines of text, each with the source that it came from."""

import codecs
import functools
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mlir import ir

from tilewright.show.places import At, Places
from tilewright_dialect.errors import SourceLine

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"$', re.MULTILINE)
_LOC = re.compile(r"\s*\.loc\s+(\d+) (\d+)")
# An opcode has a second word where its first names a whole family. Inline PTX may open a scope on the same line.
_FAMILIES = "wgmma|tcgen05|mbarrier|fence|ld|st|atom|red|cp"
_INSTRUCTION = re.compile(rf"[\s{{]*(?:\.reg[^;]*;\s*)*(?:@\S+\s+)?((?:{_FAMILIES})\.\w+|[a-z]\w*+(?!:))")


class CodeLine(NamedTuple):
    text: str
    at: At = ()
    kind: str = ""  # of a PTX instruction


def ir_listing(module: ir.Module, places: Places) -> list[CodeLine]:
    """Prints the module with and without locations; what a line gains is its own."""
    plain, located = (
        module.operation.get_asm(enable_debug_info=wanted, use_local_scope=True).rstrip("\n").split("\n")
        for wanted in (False, True)
    )

    @functools.cache
    def at(location: str) -> At:
        return places.at(ir.Location.from_attr(ir.Attribute.parse(location, module.context), module.context))

    lines: list[CodeLine] = []
    waiting: dict[int, list[int]] = defaultdict(list)  # by indent: an op with regions ends in its location
    for text, longer in zip(plain, located, strict=True):
        indent = len(text) - len(text.lstrip())
        waiting[indent].append(len(lines))
        lines.append(CodeLine(text))
        if longer.startswith(f"{text} loc("):
            for index in waiting.pop(indent):
                lines[index] = CodeLine(lines[index].text, at(longer[len(text) + 1 :]))
    printed = str(module).rstrip("\n").split("\n")  # as `--emit` writes it, with aliases above the module
    aliases = len(printed) - len(lines)
    return [CodeLine(text, lines[n - aliases].at if n >= aliases else ()) for n, text in enumerate(printed)]


def ptx_listing(ptx: str, places: Places) -> list[CodeLine]:
    """Instructions belong to the `.loc` before them."""
    files = {number: _known_file(name, places) for number, name in _FILE.findall(ptx)}
    lines: list[CodeLine] = []
    at: At = ()
    for text in ptx.rstrip("\n").split("\n"):
        if found := _LOC.match(text):
            at = places.of([SourceLine(files[found[1]], int(found[2]))])
        instruction = _INSTRUCTION.match(text)
        lines.append(CodeLine(text, at, instruction[1]) if instruction else CodeLine(text))
    return lines


def with_callers(lines: list[CodeLine], front_end: list[CodeLine]) -> list[CodeLine]:
    """Lowering keeps only a helper's own line. This gives it back the calls that every use of it went through."""
    chains: dict[At, At] = {}
    for _, at, _ in front_end:
        chains[at[:1]] = tuple(place for place in chains.get(at[:1], at) if place in at)
    return [line._replace(at=chains.get(line.at, line.at)) for line in lines]


def _known_file(escaped: str, places: Places) -> str:
    """LLVM writes a name with C's escapes, and may spell its folder in another way."""
    name = os.fsdecode(codecs.decode(escaped, "unicode_escape").encode("latin-1"))
    return next((file for file in places.files if Path(file) == Path(name)), name)
