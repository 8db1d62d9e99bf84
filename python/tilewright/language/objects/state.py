"""Snapshots of everything that a kernel's statements can change at compile time.

Both arms of an `if` are translated, and a loop's body may be translated more than once, so the interpreter must be
able to see what a piece of code changed and to undo it. It can do both for cells. Of any other object it can see only
that it changed, and then refuses its further use.
"""

from collections.abc import Iterable

from tilewright.language.objects import cells
from tilewright.language.objects.cells import Cells, Unusable, cells_of, refill
from tilewright.language.objects.fingerprints import Fingerprint, Stepping, is_opaque
from tilewright.language.objects.heap import Heap
from tilewright.language.objects.scopes import Scope
from tilewright.language.trace import error
from tilewright_dialect.errors import CompileError


def changes_the_host(culprit: str, what: str) -> CompileError:
    return error(
        f"{culprit} changes {what}, which belongs to the host",
        cause="Python changes it while the kernel is compiled, not each time that the kernel gets there",
        remedy="keep the state in a variable or a tensor, or change it on the host and pass the result as an argument; "
        "cache with functools.cache",
    )


def _kind(thing: object) -> str:
    return "generator" if isinstance(thing, Stepping) else type(thing).__name__


class State:
    """The cells of the kernel's own objects at one moment."""

    def __init__(self, heap: Heap, roots: Iterable[object]) -> None:
        self.heap = heap
        host = heap.host
        self._things = {id(each): each for each in cells.reachable(roots, host.__contains__) if each not in host}
        self.containers = [thing for thing in self._things.values() if cells.is_container(thing)]
        self._saved = {id(container): cells_of(container) for container in self.containers}

    def again(self) -> "State":
        """The same containers, and any that they have come to hold, as they are now."""
        return State(self.heap, self.containers)

    def has(self, thing: object) -> bool:
        return id(thing) in self._things or id(cells.namespace_of(thing)) in self._things or thing in self.heap.host

    def cells(self, container: object) -> Cells:
        """What `container` held, by key or position."""
        saved = self._saved.get(id(container))
        return cells_of(container) if saved is None else saved

    def restore(self) -> None:
        for container in self.containers:
            refill(container, self.cells(container))


class Snapshot(State):
    """The state before a construct: also that of the opaque objects, and of the host's."""

    def __init__(self, heap: Heap, roots: Iterable[object]) -> None:
        self.host = heap.host_now()
        super().__init__(heap, roots)
        things = self._things.values()
        self._opaque = [Fingerprint(thing) for thing in things if is_opaque(thing)]
        self._variables = {id(thing.variables) for thing in things if isinstance(thing, Scope)}
        owners = (thing for thing in things if cells.is_record(thing) or callable(thing))
        self._attributes = {id(cells.namespace_of(owner)) for owner in owners}

    @property
    def has_opaque(self) -> bool:
        return any(not cells.is_record(state.thing) for state in self._opaque)

    def holds_variables(self, container: object) -> bool:
        return id(container) in self._variables

    def is_ordered(self, container: object) -> bool:
        """Whether the order of the keys of `container` is something that a program relies on."""
        return isinstance(container, dict) and id(container) not in self._variables | self._attributes

    def settle(self, construct: str) -> bool:
        """Deals with the changes that cannot be undone, and says whether any was new."""
        for label, _ in self.host.changes():
            raise changes_the_host(construct, f"'{label}'")
        changed = [state for state in self._opaque if state.has_changed()]
        for state in changed:
            self._opaque.remove(state)
            reason = Unusable(
                f"{construct} changes the {_kind(state.thing)}, whose state the compiler cannot carry",
                "keep the state in variables, lists, dicts or attributes, or unroll with tw.static_range",
            )
            self.heap.spoil(state.thing, reason)
        return bool(changed)

    def undo(self) -> bool:
        """Restores the host's containers too, and says whether all is then as it was."""
        self.restore()
        for _, thing in self.host.changes():
            if (saved := self.host.saved(thing)) is not None:
                refill(thing, saved)
        return not self.host.changes() and self.is_unchanged()

    def is_unchanged(self) -> bool:
        """Whether the kernel's own objects are as they were."""
        same = all(cells.same_cells(self.cells(container), cells_of(container)) for container in self.containers)
        return same and not any(state.has_changed() for state in self._opaque)

    def mark_changes(self, mark: object) -> None:
        """Puts `mark` in every cell that has changed."""
        for container in self.containers:
            old, new = self.cells(container), cells_of(container)
            refill(container, {key: held if old.get(key, mark) is held else mark for key, held in new.items()})
