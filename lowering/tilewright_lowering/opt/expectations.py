"""`--verify-diagnostics`: holds an error against the `expected-error` comments of the text that caused it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright_dialect.errors import UNKNOWN_LINE, CompileError, SourceLine

_MARK = re.compile(r"//.*?\bexpected-(?P<severity>error|warning|note|remark)\b")
_EXPECTATION = re.compile(r"(?P<regex>-re)? *(?:@(?P<place>[+-]\d+|above|below|unknown))? *\{\{(?P<text>.*)\}\}\s*")


@dataclass(frozen=True)
class _Expectation:
    comment: SourceLine
    severity: str
    line: int
    text: str
    pattern: re.Pattern[str]

    def is_met_by(self, error: CompileError | None) -> bool:
        """Several may be met by one error, so that its summary, cause and remedy can each be pinned."""
        if error is None or self.severity != "error":
            return False
        file = UNKNOWN_LINE.file if self.line == UNKNOWN_LINE.line else self.comment.file
        whole = f"{error.summary}\ncause: {error.cause}\nremedy: {error.remedy}"
        return (error.where.file, error.where.line) == (file, self.line) and bool(self.pattern.search(whole))


def mismatches(text: str, name: str, error: CompileError | None) -> list[CompileError]:
    """Each expectation in `text` that `error` does not meet, then `error` itself if nothing expected it."""
    try:
        expectations = list(_expectations(text, name))
    except CompileError as malformed:
        return [malformed]
    unmet = [expectation for expectation in expectations if not expectation.is_met_by(error)]
    found = [
        CompileError(
            f'expected {expectation.severity} "{expectation.text}" was not produced',
            remedy=f"correct the comment, or make line {expectation.line} produce it",
            where=expectation.comment,
        )
        for expectation in unmet
    ]
    if error and len(unmet) == len(expectations):
        found.append(CompileError(f"unexpected error: {error.summary}", *error.args[1:]))
    return found


def _expectations(text: str, name: str) -> Iterator[_Expectation]:
    marks = {number: _MARK.search(line) for number, line in enumerate(text.split("\n"), start=1)}
    for number, mark in marks.items():
        if mark is None:
            continue
        comment = SourceLine(name, number, mark.start() + 1)
        if not (parts := _EXPECTATION.fullmatch(mark.string, mark.end())):
            raise CompileError("this expectation is malformed", "", "write expected-error @+1 {{text}}", comment)
        place = parts["place"] or "0"
        if place in ("above", "below"):
            line = number
            while marks.get(line):
                line += 1 if place == "below" else -1
        else:
            line = UNKNOWN_LINE.line if place == "unknown" else number + int(place)
        pattern = _pattern(parts["text"], bool(parts["regex"]), comment)
        yield _Expectation(comment, mark["severity"], line, parts["text"], pattern)


def _pattern(text: str, has_regexes: bool, comment: SourceLine) -> re.Pattern[str]:
    pieces = re.split(r"\{\{(.*?)\}\}(?!\})", text) if has_regexes else [text]
    source = "".join(f"(?:{piece})" if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))
    try:
        return re.compile(source, re.DOTALL)
    except re.error as error:
        raise CompileError("this regular expression is malformed", error.msg, "correct it", comment) from None
