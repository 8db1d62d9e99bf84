"""Python objects as the interpreter sees them: cells that it can join and undo, and the references between them.

Variables, list items, dict items, attributes and closure cells are all cells of some container, and are treated
alike, however they are aliased. Any other state is opaque: see `fingerprints`.
"""

import contextlib
import functools
import gc
import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from types import CellType, CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from tilewright.language.frontend.source import belongs_to_author
from tilewright.language.trace import Traced, error
from tilewright_dialect.errors import CompileError

Cells = dict[Any, Any]

_ATOMS = frozenset({int, bool, float, complex, str, bytes, range, type(None), type(...)})
# Some of these fill caches as they are used, which changes nothing that they give.
_INERT = (Traced, Enum, np.number, np.bool_, np.dtype, PurePath, logging.Logger, CodeType, FrameType, ModuleType)
_STATELESS_BASES = ("object", "ABC", "Generic", "Protocol", "SimpleNamespace")
CACHED_FUNCTION = type(functools.cache(len))


@dataclass(frozen=True, eq=False)
class Unusable:
    """What a cell holds when control flow left it without one value. It is an error only if it is read."""

    cause: str
    remedy: str
    may_be_absent: bool = False  # on some path there is no such cell, so even its container's keys are in doubt

    def error(self, name: str) -> CompileError:
        return error(f"{name} has no usable value here", cause=self.cause, remedy=self.remedy)

    def _refuse(self, *others: object) -> NoReturn:
        raise self.error("an item or attribute")

    __bool__ = __eq__ = __lt__ = __gt__ = __hash__ = __str__ = _refuse


class Holder:
    """A piece of the interpreter's own state, which says what it refers to."""

    __slots__ = ()

    def parts(self) -> Iterable[object]:
        return ()


def is_literal(thing: object) -> bool:
    return type(thing) in _ATOMS


def is_atom(thing: object) -> bool:
    """Whether `thing` has no state, and refers to none."""
    kind: Any = type(thing)
    return kind in _ATOMS or isinstance(thing, _INERT) or _is_of_the_language(kind)


@functools.lru_cache(maxsize=1024)
def _is_of_the_language(kind: type) -> bool:
    is_ours = str(kind.__module__).startswith("tilewright") and not belongs_to_author(kind)
    return is_ours and not issubclass(kind, Holder)


@functools.lru_cache(maxsize=1024)
def is_record_type(kind: type) -> bool:
    """Whether the objects of a class of the author's have no state but their attributes."""
    bases = (base for base in kind.__mro__ if str(base.__module__).partition(".")[0] in sys.stdlib_module_names)
    is_plain = all(base.__name__ in _STATELESS_BASES for base in bases) and not issubclass(kind, np.ndarray)
    return is_plain and (kind is SimpleNamespace or belongs_to_author(kind))


def is_record(thing: object) -> bool:
    kind: Any = type(thing)
    return is_record_type(kind)


def is_frozen(thing: object) -> bool:
    return isinstance(thing, tuple) or getattr(getattr(type(thing), "__dataclass_params__", None), "frozen", False)


@functools.lru_cache(maxsize=1024)
def _members(kind: type, sort: type) -> dict[str, Any]:
    """The slots, say, or the cached properties of a class and of its bases."""
    own = (base for base in reversed(kind.__mro__) if belongs_to_author(base))
    return {name: member for base in own for name, member in vars(base).items() if isinstance(member, sort)}


def members(thing: object, sort: type) -> dict[str, Any]:
    kind: Any = type(thing)
    return _members(kind, sort)


def namespace_of(thing: object) -> dict[str, object] | None:
    """The dict of an object's attributes, found without running any code of its class."""
    return object.__getattribute__(thing, "__dict__") if type(thing).__dictoffset__ else None


def attributes_of(thing: object) -> Cells:
    return (namespace_of(thing) or {}) | _slots_of(thing)


def _slots_of(thing: object) -> Cells:
    slots = {}
    for name, slot in members(thing, MemberDescriptorType).items():
        with contextlib.suppress(AttributeError):
            slots[name] = slot.__get__(thing)
    return slots


def is_container(thing: object) -> bool:
    """Whether `thing` has cells of its own. A record has only its slots: its other attributes are those of a dict."""
    if isinstance(thing, list | dict | deque | CellType):
        return True
    return is_record(thing) and bool(members(thing, MemberDescriptorType)) and not is_frozen(thing)


def _base(container: object) -> Any:
    """The class that keeps a container's items, whose methods an author's subclass may override."""
    return next(base for base in type(container).__mro__ if not belongs_to_author(base))


def cells_of(container: Any) -> Cells:
    """A copy of what `container` holds, by key or position."""
    if type(container) is dict:
        return container.copy()
    if isinstance(container, dict):
        return dict(_base(container).items(container))
    if isinstance(container, list | deque):
        return dict(enumerate(container if type(container) is list else _base(container).__iter__(container)))
    if isinstance(container, CellType):
        try:
            return {0: container.cell_contents}
        except ValueError:
            return {}
    return _slots_of(container)


def same_cells(first: Cells, second: Cells) -> bool:
    return list(first) == list(second) and list(map(id, first.values())) == list(map(id, second.values()))


def refill(container: Any, cells: Cells) -> None:
    if same_cells(present := cells_of(container), cells):
        return
    if isinstance(container, list | deque):
        _base(container).clear(container)
        _base(container).extend(container, cells.values())
    elif isinstance(container, dict):
        base = dict if type(container) is dict else _base(container)
        if list(present) != list(cells):  # clearing would disturb a loop over its items
            base.clear(container)
        for key, held in cells.items():
            base.__setitem__(container, key, held)
    elif isinstance(container, CellType):
        if cells:
            container.cell_contents = cells[0]
        else:
            del container.cell_contents
    else:
        for name, slot in members(container, MemberDescriptorType).items():
            if name in cells:
                slot.__set__(container, cells[name])
            elif name in present:
                slot.__delete__(container)


def parts_of(thing: Any) -> Iterable[object]:
    """What `thing` refers to, apart from the globals of its code."""
    kind: Any = type(thing)
    if kind is tuple or kind is list:
        return thing
    if kind is dict:
        return [*thing, *thing.values()]
    if isinstance(thing, Holder):
        return thing.parts()
    if isinstance(thing, type):
        return [*vars(thing).values(), *thing.__bases__] if belongs_to_author(thing) else ()
    if kind is CACHED_FUNCTION or (kind is FunctionType and not belongs_to_author(thing)):
        return (getattr(thing, "__wrapped__", None),)
    if kind is FunctionType:
        return *(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__, vars(thing)
    namespace = namespace_of(thing)
    if not is_record_type(kind):
        return [namespace, *gc.get_referents(thing)]
    return [*(attributes_of(thing).values() if is_frozen(thing) else (namespace, *_slots_of(thing).values())), kind]


def reachable(roots: Iterable[object], stop: Callable[[object], bool] | None = None) -> Iterator[object]:
    """`roots` and all that they hold, in a repeatable order. What `stop` accepts is given, but not looked into."""
    seen: set[int] = set()
    pending = list(roots)
    for thing in pending:
        if type(thing) not in _ATOMS and id(thing) not in seen:
            seen.add(id(thing))
            yield thing
            if not is_atom(thing) and not (stop and stop(thing)):
                pending.extend(parts_of(thing))


def is_code(thing: object) -> bool:
    """Whether `thing` is a class, or something that the interpreter itself runs."""
    return isinstance(thing, type | Holder)


def first_traced(roots: Iterable[object]) -> Traced | None:
    return next((thing for thing in reachable(roots, is_code) if isinstance(thing, Traced)), None)
