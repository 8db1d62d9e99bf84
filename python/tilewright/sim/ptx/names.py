"""Resolves names to registers, variables and labels. Calls are inlined, so each call has a frame of its own."""

from typing import NamedTuple

from tilewright.sim.ptx.layout import Layout, Symbol
from tilewright.sim.ptx.scalars import DTYPES
from tilewright.sim.ptx.syntax import Function, Module, Scope, Variable


class Register(NamedTuple):
    slot: int
    type: str
    size: int
    is_predicate: bool


class Names:
    """All the storage of one kernel. Only what its instructions mention is given a place."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.layout = Layout()
        self.registers: list[Register] = []
        self.static: dict[Variable, Symbol] = {}

    def new_register(self, type_name: str) -> Register:
        self.registers.append(Register(len(self.registers), type_name, DTYPES[type_name].itemsize, type_name == "pred"))
        return self.registers[-1]


class Frame:
    def __init__(self, names: Names, function: Function, caller: "Frame | None") -> None:
        self.names, self.function, self.caller = names, function, caller
        self.positions: list[int] = []  # where each instruction of the body, then its end, lies in the kernel
        self.bound: dict[tuple[Scope, str], Register | Symbol | None] = {}

    def lookup(self, name: str, scope: Scope) -> Register | Symbol | None:
        key = (scope, name)
        if key not in self.bound:
            found = self._declared(name, scope)
            self.bound[key] = found or (self.lookup(name, scope.parent) if scope.parent else None)
        return self.bound[key]

    def label(self, name: str, scope: Scope | None) -> int | None:
        while scope is not None and name not in scope.labels:
            scope = scope.parent
        return None if scope is None else self.positions[scope.labels[name]]

    def _declared(self, name: str, scope: Scope) -> Register | Symbol | None:
        names = self.names
        if name in scope.registers:
            return names.new_register(scope.registers[name])
        for cut in range(max(len(name.rstrip("0123456789")), len(name) - 9), len(name)):
            count, type_name = scope.register_ranges.get(name[:cut], (0, ""))
            if int(name[cut:]) < count:
                return names.new_register(type_name)
        variable = scope.variables.get(name)
        if variable is None:
            return None
        if variable.space in ("local", "param"):  # the arguments of a call live in the caller's local memory
            return names.layout.place(variable, "local")
        if variable not in names.static:
            names.static[variable] = names.layout.place(variable, variable.space)
        return names.static[variable]
