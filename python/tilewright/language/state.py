"""Snapshots of everything that a kernel's statements can change at compile time.

Both arms of an `if` are translated, and a loop's body may be translated more than once, so the interpreter must be
able to see what a piece of code changed and to undo it. Variables, list items, dict items and attributes are all
cells of some list or dict, and are treated alike, however they are aliased.
"""

import copy
from collections.abc import Iterable, Iterator
from enum import Enum
from types import SimpleNamespace
from typing import Any

from tilewright.language.scopes import Exits, Frame, Provisional, Scope
from tilewright.language.source import belongs_to_author
from tilewright.language.trace import Traced

Container = list[Any] | dict[Any, Any]

_ATOMS = (int, float, str, Traced, type(None))


class HoldsScope:
    """A function that the kernel defines, and which keeps the variables around it alive."""

    scope: Any


def is_record(thing: object) -> bool:
    """Whether `thing` is an object of the author's whose attributes may hold scalars and tiles."""
    kind = type(thing)
    is_plain = belongs_to_author(kind) and hasattr(thing, "__dict__") and not isinstance(thing, Enum | type)
    return is_plain or kind is SimpleNamespace


def _parts(thing: object) -> Iterable[object]:
    if isinstance(thing, tuple | list):
        return thing
    if isinstance(thing, dict):
        return thing.values()
    if isinstance(thing, Frame):
        return thing.scope, thing.exits
    if isinstance(thing, Scope):
        return thing.variables, thing.parent
    if isinstance(thing, HoldsScope):
        return (thing.scope,)
    if isinstance(thing, Provisional):
        return (thing.value,)
    if not (isinstance(thing, Exits) or is_record(thing)):
        return ()
    # All that can change in a frozen dataclass is a cached property, and that is the host's affair.
    is_frozen = getattr(getattr(thing, "__dataclass_params__", None), "frozen", False)
    return vars(thing).values() if is_frozen else (vars(thing),)


def reachable(roots: Iterable[object]) -> Iterator[object]:
    """Everything that `roots` hold, in an order that depends on nothing else."""
    seen: set[int] = set()
    pending = list(roots)
    for thing in pending:
        if isinstance(thing, _ATOMS):
            yield thing
        elif id(thing) not in seen:
            seen.add(id(thing))
            yield thing
            pending.extend(_parts(thing))


class Snapshot:
    def __init__(self, roots: Iterable[object]) -> None:
        self.containers: list[Container] = [thing for thing in reachable(roots) if isinstance(thing, list | dict)]
        self._saved = {id(container): copy.copy(container) for container in self.containers}

    def again(self) -> "Snapshot":
        """The same containers, and any that they have come to hold, as they are now."""
        return Snapshot(self.containers)

    def has(self, container: Container) -> bool:
        return id(container) in self._saved

    def cells(self, container: Container) -> dict[Any, Any]:
        """What `container` held, by key or position."""
        saved = self._saved.get(id(container), container)
        return saved if isinstance(saved, dict) else dict(enumerate(saved))

    def restore(self) -> None:
        for container in self.containers:
            refill(container, self.cells(container))

    def mark_changes(self, mark: object) -> None:
        """Puts `mark` in every cell that has changed."""
        for container in self.containers:
            old, new = self.cells(container), container if isinstance(container, dict) else dict(enumerate(container))
            refill(container, {key: held if old.get(key, mark) is held else mark for key, held in new.items()})


def refill(container: Container, cells: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = cells.values()
    elif len(container) != len(cells) or any(container.get(key, cells) is not held for key, held in cells.items()):
        container.clear()
        container.update(cells)
