"""Text with scalars and tiles in it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from tilewright.language import values
from tilewright.language.trace import Traced
from tilewright.language.values import Value


class Field(NamedTuple):
    value: Value
    style: str = ""


Part = str | Field


class Message(str):
    """An f-string that holds run-time values. To Python it is a string that describes them."""

    parts: Sequence[Part]

    def __new__(cls, parts: Sequence[Part]) -> Self:
        message = super().__new__(cls, "".join(each if isinstance(each, str) else repr(each.value) for each in parts))
        message.parts = parts
        return message

    def __add__(self, other: str) -> str:
        return joined([self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return joined([other, self]) if isinstance(other, str) else NotImplemented


def _holds_values(thing: object) -> bool:
    return isinstance(thing, Value | Message) or (isinstance(thing, tuple | list) and any(map(_holds_values, thing)))


def parts_of(thing: object) -> Iterator[Part]:
    """What `str(thing)` would give if its values were known."""
    if isinstance(thing, Message):
        yield from thing.parts
    elif isinstance(thing, Traced):
        yield Field(values.as_value(thing, "what is shown"))
    elif isinstance(thing, tuple | list) and _holds_values(thing):
        opening, closing = "[]" if isinstance(thing, list) else ("(", ",)" if len(thing) == 1 else ")")
        for position, item in enumerate(thing):
            yield ", " if position else opening
            yield from parts_of(item) if _holds_values(item) else [repr(item)]
        yield closing
    else:
        yield str(thing)


def formatted(thing: object, conversion: str, style: str) -> str:
    """One field of an f-string. `conversion` is empty, or as in "!r"."""
    if isinstance(thing, Value):
        return Message([Field(thing, style)])
    if _holds_values(thing) and not style:
        return Message(list(parts_of(thing)))
    return f"{{0{conversion}:{{1}}}}".format(thing, style)


def joined(texts: Sequence[str]) -> str:
    if not any(isinstance(text, Message) for text in texts):
        return "".join(texts)
    return Message([part for text in texts for part in parts_of(text)])
