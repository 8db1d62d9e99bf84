"""The one error that a faulty kernel raises."""

import linecache
from typing import NamedTuple


class SourceLine(NamedTuple):
    """A place in a kernel's source. Lines and columns count from 1."""

    file: str
    line: int
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


UNKNOWN_LINE = SourceLine("<unknown>", 0)


class CompileError(Exception):
    """A fault in a kernel. The text starts with `file:line` and gives the cause and a remedy."""

    def __init__(
        self,
        summary: str,
        cause: str = "",
        remedy: str = "",
        where: SourceLine = UNKNOWN_LINE,
        callers: tuple[SourceLine, ...] = (),
    ) -> None:
        super().__init__(summary, cause, remedy, where, callers)
        self.summary = summary
        self.cause = cause
        self.remedy = remedy
        self.where = where
        self.callers = callers

    def __str__(self) -> str:
        file, line, column = self.where
        lines = [f"{file}:{line}:{column}: error: {self.summary}"]
        if source := linecache.getline(file, line).rstrip():
            lines += [f"{line:5} | {source}", f"      | {'^':>{max(column, 1)}}"]
        lines += [f"  called from {caller}" for caller in self.callers]
        if self.cause:
            lines.append(f"  cause:  {self.cause}")
        if self.remedy:
            lines.append(f"  remedy: {self.remedy}")
        return "\n".join(lines)


INTERNAL_ERROR = "internal error"
HOW_TO_REPORT = (
    "this is a fault in Tilewright, not in the kernel. Please report it to the maintainers with this message, the "
    "kernel, its arguments' types and the output of `tilewright doctor`. Other tile sizes or warps may avoid it"
)


def internal_error(activity: str, cause: str, where: SourceLine, callers: tuple[SourceLine, ...] = ()) -> CompileError:
    """For a fault of the compiler's own, met in `activity` while it compiled `where`."""
    return CompileError(f"{INTERNAL_ERROR} in {activity}", " ".join(cause.split()), HOW_TO_REPORT, where, callers)
