"""Why a barrier, fence or wait is there: the two things in the source that it stands between."""

import re
from typing import NamedTuple

from mlir import ir

from tilewright_dialect.locations import line_of

_TEXT = re.compile(r"after (.*) \((.*:\d+)\), before (.*) \((.*:\d+)\)")


class Event(NamedTuple):
    what: str
    line: str

    @staticmethod
    def at(what: str, location: ir.Location) -> "Event":
        return Event(what, line_of(location))

    def __str__(self) -> str:
        return f"{self.what} ({self.line})"


class Reason(NamedTuple):
    """Its text is the `reason` attribute of a sync op."""

    first: Event
    second: Event

    @staticmethod
    def parse(text: str) -> "Reason | None":
        found = _TEXT.fullmatch(text)
        return Reason(Event(*found.group(1, 2)), Event(*found.group(3, 4))) if found else None

    def __str__(self) -> str:
        return f"after {self.first}, before {self.second}"
