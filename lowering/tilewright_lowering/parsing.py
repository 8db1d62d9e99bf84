"""Reads IR text, with MLIR's complaints turned into errors at the user's line."""

import re
import unicodedata
from itertools import accumulate

from mlir import ir

from tilewright_dialect.errors import CompileError, SourceLine
from tilewright_dialect.locations import as_utf8, error_at, location_name, source_lines
from tilewright_dialect.registration import tile_context
from tilewright_dialect.structure import Role, walk

MAX_TEXT = 32 << 20
MAX_NESTING = 400  # MLIR's parser recurses, and overflowing the stack would end the process

_UNNAMED = "-"  # what MLIR calls text that it parses from memory
_ODD_ARRAY = re.compile(r"(?<![.\w\"])array\s*<\s*index")
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*)"(:\s*\d)?')  # with a line number after it, a file's name
_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*"|//.*|->|([(\[{<])|([)\]}>])')


def parse(text: str, name: str = "<ir>") -> ir.Module:
    """Parses and verifies a module. Its locations are lines of the file `name`."""
    name, text = location_name(name), text.removeprefix("\N{BYTE ORDER MARK}")
    _check_parsable(text, name)
    with tile_context("arith", "gpu", "llvm", "memref", "nvgpu", "nvvm"):
        try:
            module = ir.Module.parse(as_utf8(text))
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            where = source_lines(first.location)[0]
            cause, remedy = _cause_and_remedy(first.message, text, where)
            raise CompileError("the IR is malformed", cause, remedy, _named(where, name)) from None
        for operation in (module.operation, *walk(module.body)):
            if (where := source_lines(operation.location)[0]).file == _UNNAMED:
                operation.location = ir.Location.file(*_named(where, name))
        return module


def check_front_end(module: ir.Module) -> None:
    """Refuses IR that has been through the pipeline already, which would be scheduled a second time."""
    for operation in walk(module.body):
        is_scheduled = operation.name == Role.OP_NAME and "tile.first_warp" in operation.attributes
        if is_scheduled or operation.name in ("gpu.module", "gpu.binary"):
            raise error_at(
                operation.location,
                "this IR is from a later stage than 'tile'",
                cause="its roles have been given their warps" if is_scheduled else "it has been lowered to NVVM",
                remedy="compile what --emit tile or built.ir('tile') gives; "
                "tilewright-opt runs single passes on the other stages",
            )


def _cause_and_remedy(message: str, text: str, where: SourceLine) -> tuple[str, str]:
    """MLIR does not say which character it refuses, and a web page's no-break space cannot be seen."""
    if message == "unexpected character":
        line = as_utf8(text).encode().split(b"\n")[where.line - 1]
        character = line[where.column - 1 :].decode(errors="replace")[0]
        name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
        return f"{message} {name}", "remove it, or retype it in ASCII"
    if where.file == _UNNAMED and where.line >= text.rstrip().count("\n") + 1 and _depths(text)[-1] > 0:
        return f"the text ends inside brackets ({message})", "check that the file is whole"
    return message, "correct it by the dialect's reference"


def _named(where: SourceLine, name: str) -> SourceLine:
    return SourceLine(name, max(where.line, 1), where.column) if where.file == _UNNAMED else where


def _depths(text: str) -> list[int]:
    """How many brackets are open at the start, and after each one."""
    return list(accumulate((bool(opening) - bool(closing) for opening, closing in _BRACKETS.findall(text)), initial=0))


def _is_utf8(literal: str) -> bool:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[0]

    raw = re.sub(rb"\\(?:([0-9A-Fa-f]{2})|.)", byte, as_utf8(literal).encode())
    return raw.decode(errors="ignore").encode() == raw


def _check_parsable(text: str, name: str) -> None:
    """Refuses what MLIR or its bindings would end the process on."""

    def place(found: re.Match[str]) -> SourceLine:
        return SourceLine(name, text.count("\n", 0, found.start()) + 1)

    if len(text) > MAX_TEXT:
        raise CompileError("the IR is too long", f"the limit is {MAX_TEXT >> 20} MiB", "split it", SourceLine(name, 1))
    if odd := re.search("\0", text):  # MLIR would skip it, and so take a file with a hole in it
        cause, where = "it has a zero byte, as a binary or UTF-16 file does", place(odd)
        raise CompileError("the IR is not text", cause, "save it as UTF-8, or write it again", where)
    if odd := _ODD_ARRAY.search(text):
        cause = "an array holds integers or floats"
        raise CompileError("the IR is malformed", cause, "write array<i64: ...>", place(odd))
    if odd := next((found for found in _STRING.finditer(text) if found[2] and not _is_utf8(found[1])), None):
        raise CompileError("the IR is malformed", "a file's name is not UTF-8", "correct the location", place(odd))
    if max(_depths(text)) > MAX_NESTING:
        cause = f"the limit is {MAX_NESTING} levels of brackets"
        raise CompileError("the IR is nested too deeply", cause, "flatten it", SourceLine(name, 1))
