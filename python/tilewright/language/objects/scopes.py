"""Variables, and how far the running function has got."""

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

from mlir import ir

from tilewright.language.objects.cells import Holder, Unusable
from tilewright.language.objects.heap import Heap
from tilewright.language.trace import error
from tilewright_dialect.errors import CompileError


@dataclass(frozen=True, eq=False)
class Provisional(Holder):
    """What a variable holds when it has `value` only on the paths that took no `break` or `continue`."""

    value: object

    def parts(self) -> Iterable[object]:
        return (self.value,)


class Scope(Holder):
    """The variables of one call or comprehension. The outermost scope reads those of a real Python function."""

    def __init__(self, own: frozenset[str], parent: "Scope | FunctionType") -> None:
        self.variables: dict[str, object] = {}
        self.own = own
        self.parent = parent
        self.captured: set[str] = set()  # the names that inner functions may read, even after this call has returned

    def parts(self) -> Iterable[object]:
        return self.variables, self.parent

    def owner(self, name: str) -> "Scope | None":
        if name in self.own or name in self.variables:
            return self
        return self.parent.owner(name) if isinstance(self.parent, Scope) else None

    def read(self, name: str) -> object:
        if name in self.variables:
            return self.variables[name]
        if name in self.own:
            raise error(
                f"'{name}' is read before it is assigned",
                cause="no statement on the way here gives it a value",
                remedy="assign it first; to carry a value between iterations, assign it before the loop",
            )
        return self.parent.read(name) if isinstance(self.parent, Scope) else _captured(self.parent, name)

    def capture(self, names: Iterable[str]) -> None:
        for name in names:
            if scope := self.owner(name):
                scope.captured.add(name)

    def find(self, name: str) -> object:
        """As `read`, but None for a name with no value yet."""
        try:
            return self.read(name)
        except CompileError:
            return None

    def cell(self, name: str) -> CellType | None:
        """Where a variable lives that belongs to a function which Python ran."""
        return self.parent.cell(name) if isinstance(self.parent, Scope) else _cells(self.parent).get(name)


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _captured(function: FunctionType, name: str) -> object:
    if name in function.__code__.co_freevars:
        return _cells(function)[name].cell_contents
    for namespace in (function.__globals__, vars(builtins)):
        if name in namespace:
            return namespace[name]
    raise error(
        f"name '{name}' is not defined",
        cause="it is neither a variable, a parameter nor a global",
        remedy="correct the name, or define it before the kernel is first called",
    )


class _Absent(Holder):
    """Stands for a value that nothing will read, such as the result on a path that has not yet returned."""


ABSENT = _Absent()


class Exits(Holder):
    """Which jumps are under way, each a Python bool or a bool scalar. Each flag implies those before it."""

    def __init__(self) -> None:
        self.clear()

    def parts(self) -> Iterable[object]:
        return (vars(self),)

    def clear(self) -> None:
        self.skipping: Any = False  # `continue`: the rest of the iteration is not run
        self.broke: Any = False  # `break`: nor are further iterations
        self.returned: Any = False  # `return`: nor is the rest of the function
        self.result: object = ABSENT

    def set_all(self, flag: object) -> None:
        self.skipping = self.broke = self.returned = flag


class Frame(Holder):
    """One inlined call."""

    def __init__(self, heap: Heap, scope: Scope, file: str, call_site: ir.Location | None) -> None:
        self.heap = heap
        self.scope = scope
        self.file = file
        self.call_site = call_site
        self.exits = Exits()
        self.constructs: list[str] = []  # the loops and roles around the current statement, outermost first

    def parts(self) -> Iterable[object]:
        return self.scope, self.exits

    def write(self, name: str, value: object) -> None:
        if (scope := self.scope.owner(name)) or (cell := self.scope.cell(name)) is None:
            (scope or self.scope).variables[name] = value
        elif cell in self.heap.host:
            raise error(
                f"a kernel cannot change '{name}'",
                cause="it is a variable of a function on the host",
                remedy="store results to a tensor argument, or work on a variable of the kernel's",
            )
        else:
            cell.cell_contents = value

    def confirm_provisionals(self) -> None:
        variables = self.scope.variables
        variables.update({name: held.value for name, held in variables.items() if isinstance(held, Provisional)})

    def drop_provisionals(self) -> None:
        variables = self.scope.variables
        for name in [name for name, held in variables.items() if isinstance(held, Provisional)]:
            variables[name] = Unusable("a `break` or `continue` may skip its assignment", "assign it before the loop")
