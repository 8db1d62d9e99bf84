"""Text with scalars and tiles in it."""

import dataclasses
import itertools
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright.language.objects import cells
from tilewright.language.trace import Traced, describe, error
from tilewright.language.values import Value

_PERCENT_FIELD = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?[a-zA-Z%])")


class Field(NamedTuple):
    value: Any  # a scalar or a tile, if it is ever to be printed
    style: str = ""


Part = str | Field


class Message(Traced):
    """Text that holds run-time values. It can be joined to other text and printed, but Python cannot read it."""

    public = ("join",)

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(None)
        self.parts = parts

    def __add__(self, other: "Text") -> "Text":
        return joined([self, other]) if isinstance(other, Text) else NotImplemented

    def __radd__(self, other: "Text") -> "Text":
        return joined([other, self]) if isinstance(other, Text) else NotImplemented

    def join(self, texts: Iterable["Text"]) -> "Text":
        return joined(texts, self)

    def __bool__(self) -> bool:
        return True

    def _refuse(self, *others: object) -> NoReturn:
        raise error(
            "this text is known only at run time",
            cause=f"it is {self!r}",
            remedy="pass it to tw.device_print or tw.device_assert, and compare the values themselves",
        )

    __eq__ = __hash__ = __len__ = __getitem__ = _refuse

    def __str__(self) -> str:
        """With each value described, as the compiler's errors have it."""
        return "".join(each if isinstance(each, str) else repr(each.value) for each in self.parts)

    def __repr__(self) -> str:
        return repr(str(self))


Text = str | Message


def holds_values(thing: object) -> bool:
    things = cells.reachable([thing], cells.is_code)
    return any(isinstance(each, Value | Message | cells.Unusable) for each in things)


def _entries(thing: Any) -> tuple[str, list[tuple[str, object]], str] | None:
    """How Python shows a container: what opens it, each item with its label, and what closes it."""
    kind = type(thing)
    if kind is list or kind is tuple:
        opening, closing = "[]" if kind is list else ("(", ",)" if len(thing) == 1 else ")")
        return opening, [("", item) for item in thing], closing
    if kind is dict:
        return "{", [(f"{key!r}: ", item) for key, item in thing.items()], "}"
    if any("__str__" in vars(base) for base in kind.__mro__[:-1]):
        return None
    if isinstance(thing, tuple) and hasattr(thing, "_fields") and kind.__repr__.__module__ == "collections":
        return f"{kind.__name__}(", [(f"{name}=", getattr(thing, name)) for name in thing._fields], ")"
    if dataclasses.is_dataclass(thing) and hasattr(kind.__repr__, "__wrapped__"):  # as the generated one has
        names = [field.name for field in dataclasses.fields(thing) if field.repr]
        return f"{kind.__qualname__}(", [(f"{name}=", getattr(thing, name)) for name in names], ")"
    return None


def parts_of(thing: object) -> Iterator[Part]:
    """What `str(thing)` would give if its values were known."""
    if isinstance(thing, Message):
        yield from thing.parts
    elif isinstance(thing, cells.Unusable):
        raise thing.error("an item or attribute")
    elif isinstance(thing, Traced):
        yield Field(thing)
    elif not holds_values(thing):
        yield str(thing)
    elif entries := _entries(thing):
        yield entries[0]
        for position, (label, item) in enumerate(entries[1]):
            yield f", {label}" if position else label
            yield from parts_of(item) if holds_values(item) else [repr(item)]
        yield entries[2]
    else:
        yield Field(thing)


def formatted(thing: object, conversion: str = "", style: Text = "") -> Text:
    """One field of an f-string. `conversion` is empty, or as in "!r"."""
    if isinstance(style, Message):
        raise error("a style must be known at compile time", cause=f"it is {style!r}", remedy="use a constant width")
    if isinstance(thing, Value):
        return Message([Field(thing, style)])
    if not holds_values(thing):
        return f"{{0{conversion}:{{1}}}}".format(thing, style)
    if style:
        raise error("only a number takes a style", cause=f"it is {describe(thing)}", remedy="give each its own field")
    return Message(list(parts_of(thing)))


def joined(texts: Iterable[Any], separator: Text = "") -> Text:
    spaced: list[Any] = [each for text in texts for each in (separator, text)][1:]
    if not any(isinstance(text, Message) for text in spaced):
        return "".join(spaced)
    if others := [each for each in spaced if not isinstance(each, Text)]:
        raise TypeError(f"expected text, and found {describe(others[0])}")
    return Message([part for text in spaced for part in parts_of(text)])


def filled(template: str, /, *args: object, **kwargs: object) -> Text:
    """`template.format(*args, **kwargs)`."""
    formatter, positions = string.Formatter(), itertools.count()

    def texts(text: str) -> Iterator[Text]:
        for literal, name, style, conversion in formatter.parse(text):
            yield literal
            if name is not None:
                thing, _ = formatter.get_field(f"{next(positions)}{name}" if name[:1] in ".[" else name, args, kwargs)
                yield formatted(thing, f"!{conversion}" if conversion else "", joined(texts(style or "")))

    return joined(texts(template))


def interpolated(template: str, given: object) -> Text:
    """`template % given`."""
    things = list(given) if isinstance(given, tuple) else [given]
    texts: list[Any] = _PERCENT_FIELD.split(template)
    if sum(style != "%" for style in texts[1::2]) != len(things):
        raise TypeError("the text needs one plain field, such as %d, for each value")
    for position in range(1, len(texts), 2):
        style = texts[position]
        thing = () if style == "%" else things.pop(0)
        if holds_values(thing):
            texts[position] = formatted(thing, "", "" if style in ("s", "r") else style)
        else:
            texts[position] = "%" if style == "%" else f"%{style}" % (thing,)
    return joined(texts)
