"""Between MLIR locations and lines of source."""

from mlir import ir

from tilewright_dialect.errors import UNKNOWN_LINE, CompileError, SourceLine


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


def error_at(location: ir.Location, summary: str, *, cause: str = "", remedy: str = "") -> CompileError:
    where, *callers = source_lines(location)
    return CompileError(summary, cause, remedy, where, tuple(callers))
