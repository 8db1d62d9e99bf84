"""Iteration at compile time, an item at a time as in Python."""

import operator
from collections.abc import Iterator
from types import GeneratorType
from typing import Any, Self

from tilewright.language.builtins import ranges
from tilewright.language.objects import cells
from tilewright.language.objects.fingerprints import Fingerprint, Stepping, is_opaque
from tilewright.language.objects.heap import Heap
from tilewright.language.trace import Traced

END = object()


def _ends_the_walk(thing: object) -> bool:
    return cells.is_code(thing) or cells.is_container(thing)


class Countdown(Stepping):
    """`reversed(range(...))`, over which a `for` statement still loops at run time."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    @property
    def remaining(self) -> range:
        return self._numbers[self.position :]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        number = next(iter(self.remaining))
        self.position += 1
        return number


class Cursor:
    """Steps through `iterable`.

    Its user may take a step under a run-time condition, provided that every later step is under it too.
    """

    def __init__(self, heap: Heap, iterable: Any) -> None:
        if isinstance(iterable, Traced):
            iterable = list(iterable)  # type: ignore[call-overload]
        self.is_plain = type(iterable) in (list, tuple, range, str)  # a step then has no effect
        self.iterator = iter(iterable) if self.is_plain else heap.run(iter, iterable)
        if self.is_plain and operator.length_hint(self.iterator) > ranges.MAX_UNROLLED:
            raise ranges.too_long_to_unroll()
        self._heap, self._steps = heap, 0
        behind = () if self.is_plain else cells.reachable([self.iterator], _ends_the_walk)
        self._states = [Fingerprint(thing) for thing in behind if is_opaque(thing) and not isinstance(thing, type)]
        self.has_variables = any(isinstance(state.thing, GeneratorType | Stepping) for state in self._states)

    def step(self) -> object:
        """The next item, or `END`."""
        for state in self._states:
            if (reason := self._heap.doubt_about(state.thing)) is not None and state.has_changed():
                raise reason.error("what is iterated over")
        item = next(self.iterator, END) if self.is_plain else self._heap.advance(self.iterator, END)
        self._states = [Fingerprint(state.thing) for state in self._states]
        self._steps += item is not END
        if self._steps > ranges.MAX_UNROLLED:
            raise ranges.too_long_to_unroll()
        return item

    def __iter__(self) -> Iterator[Any]:
        while (item := self.step()) is not END:
            yield item
