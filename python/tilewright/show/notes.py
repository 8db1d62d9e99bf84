"""The compiler's remarks, each tied to its line and to the calls that lead there."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.show.places import At, Places, Span
from tilewright_lowering.remarks import Kind, Remark

_MOST_PRESSING_FIRST = Kind.SLOW_PATH, Kind.MISSED, Kind.FALLBACK, Kind.APPLIED


class Note(NamedTuple):
    kind: str
    at: At
    where: list[Span]
    summary: list[Span]
    cause: list[Span]
    remedy: list[Span]


def notes_of(remarks: Sequence[Remark], places: Places) -> list[Note]:
    def note(remark: Remark) -> Note:
        at = places.of(remark.lines)
        sentences = (places.spans(each) if each else [] for each in (remark.summary, remark.cause, remark.remedy))
        return Note(remark.kind.name.lower(), at, [places.link(line) for line in remark.lines if line.line], *sentences)

    ordered = sorted(remarks, key=lambda remark: (_MOST_PRESSING_FIRST.index(remark.kind), remark.lines[-1].line))
    return [note(remark) for remark in ordered]
