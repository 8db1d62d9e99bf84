"""Guards: quick tests that Python still holds what a kernel was compiled from.

A guard is an expression in text, so that a launch's fast path can hold it inline. `dependencies` finds those that a
kernel needs.
"""

import functools
import operator
import sys
from collections.abc import Callable, Collection, Iterable
from types import BuiltinMethodType, MethodType
from typing import Generic, NamedTuple, Self, TypeVar

T = TypeVar("T")

_MOST_VERSIONS = 8
_EQUAL_BY_VALUE = int, str, bytes, range, MethodType, BuiltinMethodType


class Expression(NamedTuple):
    """Python source with a `{}` for each operand. Nothing of the user's goes into it but the names of attributes."""

    text: str
    operands: tuple[object, ...]

    @classmethod
    def of(cls, text: str, *parts: object) -> Self:
        """`text` with a part in each `{}`: an expression, or an object that stands for itself."""
        inner = [part if isinstance(part, Expression) else Expression("{}", (part,)) for part in parts]
        operands = tuple(operand for each in inner for operand in each.operands)
        return cls(text.format(*(each.text for each in inner)), operands)

    def source(self, name_for: Callable[[object], str]) -> str:
        return self.text.format(*map(name_for, self.operands))


class Guard(NamedTuple):
    variable: str  # through which the kernel reaches what is tested
    has_changed: Expression  # to raise an exception is also to have changed


class Guards:
    def __init__(self, guards: Iterable[Guard] = ()) -> None:
        self.all = tuple(guards)
        self.is_retired = False  # what they protect has been dropped, and so should any fast path that holds them

    def changed(self) -> str | None:
        """A variable through which something has changed, if there is one."""
        for variable, has_changed in self._tests:
            try:
                if has_changed():
                    return variable
            except Exception:
                return variable
        return None

    @functools.cached_property
    def _tests(self) -> list[tuple[str, Callable[[], object]]]:
        return [
            (variable, functools.partial(_function_of(text, len(operands)), *operands))
            for variable, (text, operands) in self.all
        ]


@functools.lru_cache(maxsize=1024)
def _function_of(text: str, count: int) -> Callable[..., object]:
    names = [f"k{number}" for number in range(count)]
    return eval(f"lambda {', '.join(names)}: {text.format(*names)}", {})


class Versions(Generic[T]):
    """What was made of the latest few states of a kernel's surroundings, each with the guards that recognise it."""

    def __init__(self) -> None:
        self._entries: tuple[tuple[Guards, T], ...] = ()  # newest first; replaced whole, so readers need no lock

    def current(self) -> T | None:
        return next((item for guards, item in self._entries if guards.changed() is None), None)

    def changed(self) -> str | None:
        """A variable that has changed since the newest was made."""
        return self._entries[0][0].changed() if self._entries else None

    def add(self, guards: Guards, item: T) -> T:
        entries = (guards, item), *self._entries
        for dropped, _ in entries[_MOST_VERSIONS:]:
            dropped.is_retired = True
        self._entries = entries[:_MOST_VERSIONS]
        return item


def is_same(now: object, then: object) -> bool:
    """Whether a kernel could not tell them apart. Unlike `==`, it never holds of 1 and 1.0, or of 0.0 and -0.0."""
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if type(then) in _EQUAL_BY_VALUE:
        return now == then
    if isinstance(now, tuple) and isinstance(then, tuple):
        return are_same(now, then)
    return _is_equal_by_repr(then) and repr(now) == repr(then)


def _is_equal_by_repr(value: object) -> bool:
    return type(value) is float or isinstance(value, getattr(sys.modules.get("numpy"), "number", ()))


def are_same(now: Collection[object], then: Collection[object]) -> bool:
    return len(now) == len(then) and (all(map(operator.is_, now, then)) or all(map(is_same, now, then)))


def differs(place: Expression, value: object) -> Expression:
    """Whether `place` has come to hold something else than `value`. Identity settles nearly every case."""
    if type(value) in (MethodType, BuiltinMethodType):  # each read makes a new one
        return Expression.of("{} != {}", place, value)
    if not (type(value) in _EQUAL_BY_VALUE or isinstance(value, tuple) or _is_equal_by_repr(value)):
        return Expression.of("{} is not {}", place, value)
    return Expression.of("(now := {}) is not {} and not {}(now, {})", place, value, is_same, value)
