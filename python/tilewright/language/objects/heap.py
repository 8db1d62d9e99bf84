"""What the interpreter knows of Python's objects beyond their cells, and the guard on code that Python itself runs."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np

from tilewright.language.objects import cells
from tilewright.language.objects.cells import Unusable
from tilewright.language.objects.environment import Watch
from tilewright.language.objects.memos import Memos
from tilewright.language.trace import active, error

# These move the items of what they are given, and look at none.
_MOVE_ITEMS = frozenset(
    {len, iter, enumerate, zip, reversed, list, tuple, deque, isinstance, operator.setitem, setattr}
)
_METHODS_THAT_MOVE_ITEMS = frozenset({"append", "extend", "insert", "pop", "copy", "items", "keys", "values"})

_TABLES = (list, tuple, dict, np.ndarray)

_CHOSEN = Unusable(
    "its container may be one that run-time control flow chose, and has been changed under another name",
    "choose among copies, as in list(a) if c else list(b), or change it inside the branch that chooses it",
)
_MEMO = Unusable("a helper adds to it under run-time control flow", "call that helper before the loop or the branch")


def _looks_at_items(function: object) -> bool:
    if type(getattr(function, "__self__", None)) in (list, dict, deque):
        return getattr(function, "__name__", None) not in _METHODS_THAT_MOVE_ITEMS
    return not any(function is each for each in _MOVE_ITEMS)


def _hides_its_items(thing: object) -> bool:
    """Unlike a view or an iterator, which passes on those of another."""
    return cells.is_code(thing) or cells.is_container(thing) or cells.is_record(thing)


class Heap:
    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        """`roots` are the kernel's function and its constants."""
        self._roots = list(roots)
        self.host = Watch(self._roots)
        self.has_absent_cells = False
        self.memos = Memos()
        self._spoiled: dict[int, tuple[object, Unusable]] = {}
        self._aliases: dict[int, tuple[object, dict[int, object]]] = {}

    def host_now(self) -> Watch:
        """The host's objects as they are now. Outside run-time control flow, a helper is free to change them."""
        if self.host.changes():
            self.host = Watch(self._roots)
        return self.host

    def adopt(self, label: str, thing: object) -> None:
        """Counts among the host's objects one that no name led to, such as what a cache holds."""
        if not cells.is_atom(thing) and thing not in self.host:
            self._roots.append((label, thing))
            self.host.extend([(label, thing)])

    def prepare_for(self, function: FunctionType) -> None:
        """Makes sure that the globals of a function of the host's are watched before it runs."""
        if function in self.host and function not in self.host.functions:
            self._roots.append((function.__name__, function))
            self.host.extend(self._roots[-1:])

    def spoil(self, thing: object, reason: Unusable) -> None:
        """From now on `thing` has a state that depends on the path taken, so that using it is an error."""
        self._spoiled.setdefault(id(thing), (thing, reason))

    def spoiled(self, roots: Iterable[object]) -> Unusable | None:
        things = cells.reachable(roots, cells.is_code) if self._spoiled else ()
        return next((self._spoiled[id(thing)][1] for thing in things if id(thing) in self._spoiled), None)

    def doubt_about(self, thing: object) -> Unusable | None:
        """Why `thing` cannot be used as a whole."""
        if isinstance(thing, Unusable):
            return thing
        if id(thing) in self._spoiled:
            return self._spoiled[id(thing)][1]
        if thing in self.memos:
            return _MEMO
        if self.has_absent_cells and isinstance(thing, dict) and thing not in self.host:
            return next((held for held in thing.values() if isinstance(held, Unusable) and held.may_be_absent), None)
        return None

    def link(self, choice: object, other: object) -> None:
        """Notes that `choice`, which a join made, is `other` on some path."""
        for one, another in ((choice, other), (other, choice)):
            self._aliases.setdefault(id(one), (one, {}))[1][id(another)] = another

    def aliases(self, thing: object) -> list[object]:
        """The objects that `thing` may be."""
        return list(self._aliases[id(thing)][1].values()) if id(thing) in self._aliases else []

    def may_be(self, one: object, other: object) -> bool:
        return id(one) in self._aliases and id(other) in self._aliases[id(one)][1]

    def run(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Has Python call `function`, and refuses if the result could depend on what only the kernel will know."""
        operands = [function, *args, *kwargs.values()]
        if (reason := self.spoiled(operands)) is not None:
            raise reason.error("an object that this uses")
        only_reads = (function is operator.getitem or function is len) and any(
            type(each) in _TABLES for each in args[:1]
        )
        self.host.expose(() if only_reads else operands)
        with self._checking(function, operands):
            result = function(*args, **kwargs)
        if only_reads and isinstance(result, np.ndarray):  # a view, which may be written
            self.host.expose(operands)
        return result

    def advance(self, iterator: Iterator[object], default: object) -> object:
        """`next`, for a caller that has itself made sure where `iterator` stands."""
        self.host.expose([iterator])
        with self._checking(next, [next, iterator]):
            return next(iterator, default)

    @contextmanager
    def _checking(self, function: object, operands: Sequence[object]) -> Iterator[None]:
        before = self._aliased(function, operands) if self._aliases or self.has_absent_cells else []
        trace = active()
        with trace.own_questions():
            yield
            if trace.asked is not None:
                raise error(
                    "Python's own code cannot read a run-time value",
                    cause=f"it asks for the text, the truth or the hash of {trace.asked!r}",
                    remedy="show values with an f-string, and test them with `if`, in the kernel or a helper",
                )
        for thing, old in before:
            self._tell_aliases(thing, old, _fields(thing))

    def _aliased(self, function: object, operands: Sequence[object]) -> list[tuple[object, cells.Cells]]:
        """What the call may change that has aliases, with its present contents."""
        is_write = function in (setattr, operator.setitem)
        if _looks_at_items(function):
            things = list(cells.reachable(operands, cells.is_code))
            if function is not next:
                self._refuse_doubts(things)
        else:
            for thing in cells.reachable(() if is_write else operands, _hides_its_items):
                if isinstance(thing, dict) and (doubt := self.doubt_about(thing)) is not None:
                    raise doubt.error("a dict")
            things = [operands[1] if is_write else getattr(function, "__self__", None)]
        return [(thing, _fields(thing)) for thing in things if id(thing) in self._aliases]

    def _refuse_doubts(self, things: Sequence[object]) -> None:
        present = set(map(id, things))
        for thing in things:
            if isinstance(thing, Unusable) and thing.may_be_absent:
                raise thing.error("an item or attribute")
            if not isinstance(thing, tuple) and any(id(other) in present for other in self.aliases(thing)):
                raise error(
                    "Python cannot be given two objects that may be one",
                    cause=f"run-time control flow chose a {type(thing).__name__} among others that are given too",
                    remedy="choose an index or a copy instead",
                )

    def _tell_aliases(self, thing: object, old: cells.Cells, new: cells.Cells) -> None:
        changed = [key for key, held in new.items() if old.get(key, old) is not held and held is not _CHOSEN]
        is_reshaped = list(old) != list(new)
        for other in self.aliases(thing) if changed or is_reshaped else ():
            if other in self.host or cells.is_frozen(other):
                raise error(
                    f"a kernel cannot change this {type(thing).__name__}",
                    cause="run-time control flow chose it, and it may be a global or a constant",
                    remedy="change a copy of it",
                )
            if is_reshaped:
                self.spoil(other, _CHOSEN)
                continue
            for container in (other if cells.is_container(other) else None, cells.namespace_of(other)):
                if container is not None:
                    held = cells.cells_of(container)
                    cells.refill(container, held | {key: _CHOSEN for key in changed if key in held})


def _fields(thing: object) -> cells.Cells:
    return cells.cells_of(thing) if isinstance(thing, list | dict | deque) else cells.attributes_of(thing)
