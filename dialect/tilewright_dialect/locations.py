"""Between MLIR locations and lines of source."""

import linecache
from pathlib import PurePath

from mlir import ir

from tilewright_dialect.errors import UNKNOWN_LINE, CompileError, SourceLine


def as_utf8(text: str) -> str:
    """MLIR takes only UTF-8. Bytes of a file's name that are not are spelled as Python's tracebacks spell them."""
    return text.encode(errors="backslashreplace").decode()


def location_name(file: str) -> str:
    """What locations call `file`. `linecache` finds its lines under that name too."""
    if (name := as_utf8(file)) != file:
        linecache.cache[name] = (0, None, linecache.getlines(file), name)
    return name


def source_lines(location: ir.Location) -> tuple[SourceLine, ...]:
    """The line that a location names, then the calls that it was inlined through."""
    if location.is_a_file():
        return (SourceLine(location.filename, location.start_line, location.start_col),)
    if location.is_a_callsite():
        return source_lines(location.callee) + source_lines(location.caller)
    if location.is_a_name():
        return source_lines(location.child_loc)
    if location.is_a_fused() and location.locations:
        return source_lines(location.locations[0])
    return (UNKNOWN_LINE,)


def line_of(location: ir.Location) -> str:
    """Without the folder, so that nothing built from it depends on where the source lies."""
    where = source_lines(location)[0]
    return f"{PurePath(where.file).name}:{where.line}"


def without_callers(location: ir.Location) -> ir.Location:
    return ir.Location.file(*source_lines(location)[0])


def error_at(location: ir.Location, summary: str, *, cause: str = "", remedy: str = "") -> CompileError:
    where, *callers = source_lines(location)
    return CompileError(summary, cause, remedy, where, tuple(callers))
