"""Optimisation remarks: how a pass tells the author what it did, or why it could not and what would let it.

A pass calls one of the four functions below. `explain()`, `tilewright show` and `tilewright-opt --remarks` each
collect what was said. Remarks are no part of the IR, and nothing depends on them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath

from mlir import ir

from tilewright_dialect.errors import SourceLine
from tilewright_dialect.locations import source_lines


class Kind(Enum):
    """Each value is the heading under which such remarks are listed."""

    SLOW_PATH = "slow paths"
    FALLBACK = "fallbacks, taken only where a test at run time finds this"
    APPLIED = "optimisations applied"
    MISSED = "optimisations missed"


@dataclass(frozen=True)
class Remark:
    kind: Kind
    lines: tuple[SourceLine, ...]  # its own, then the calls that it was inlined through
    summary: str
    cause: str = ""
    remedy: str = ""

    @property
    def where(self) -> SourceLine:
        return self.lines[0]

    @property
    def details(self) -> list[str]:
        labelled = {"cause: ": self.cause, "remedy:": self.remedy}
        return [f"{label} {text}" for label, text in labelled.items() if text]

    def as_diagnostic(self) -> str:
        kind = self.kind.name.lower().replace("_", " ")
        return "\n  ".join([f"{self.where}:{self.where.column}: remark: {kind}: {self.summary}", *self.details])

    def __str__(self) -> str:
        """Without the folder, so that nothing built from it depends on where the source lies."""
        return "\n  ".join([f"{PurePath(self.where.file).name}:{self.where.line}: {self.summary}", *self.details])


_collector: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


@contextmanager
def collected() -> Iterator[list[Remark]]:
    """Gives a list that receives each remark made inside, once."""
    found: list[Remark] = []
    token = _collector.set(found)
    try:
        yield found
    finally:
        _collector.reset(token)
        if (outer := _collector.get()) is not None:
            outer += found


def _emit(kind: Kind, location: ir.Location, summary: str, cause: str = "", remedy: str = "") -> None:
    if (found := _collector.get()) is not None:
        remark = Remark(kind, source_lines(location), summary, cause, remedy)
        if not any(str(remark) == str(earlier) for earlier in found):  # unrolled code repeats itself
            found.append(remark)


def applied(location: ir.Location, summary: str) -> None:
    _emit(Kind.APPLIED, location, summary)


def missed(location: ir.Location, summary: str, *, cause: str, remedy: str) -> None:
    """For an optimisation that the code invites, not for every place where one is out of the question."""
    _emit(Kind.MISSED, location, summary, cause, remedy)


class Obstacle(Exception):
    """Why an optimisation cannot be made, for code that learns it far from where the remark is due."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def remark(self, location: ir.Location, summary: str) -> None:
        missed(location, summary, cause=self.cause, remedy=self.remedy)


def slow_path(location: ir.Location, summary: str, *, cost: str, remedy: str) -> None:
    """The op is always slower than the target allows. `cost` is an estimate, such as "4 times the memory traffic"."""
    _emit(Kind.SLOW_PATH, location, _with_cost(summary, cost), remedy=remedy)


def fallback(location: ir.Location, condition: str, *, cost: str = "", remedy: str = "") -> None:
    """The op takes a slower way where a test at run time finds `condition`. Give the cost where it is a cliff."""
    _emit(Kind.FALLBACK, location, _with_cost(condition, cost), remedy=remedy)


def _with_cost(summary: str, cost: str) -> str:
    return f"{summary}; likely cost: {cost}" if cost else summary
