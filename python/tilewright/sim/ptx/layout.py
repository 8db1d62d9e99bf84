"""Gives a kernel's variables their places in the shared, local, constant and parameter spaces."""

import re
from dataclasses import dataclass

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.ptx.operand_parser import parse_constant
from tilewright.sim.ptx.scalars import literal_bytes
from tilewright.sim.ptx.syntax import Variable
from tilewright.sim.report import refusal

RESERVED_SHARED = 1024  # the driver keeps the first KiB
_LIMITS = {"shared": 1 << 20, "local": 512 << 10, "const": 1 << 20, "param": 32764, "global": 1 << 30}


@dataclass(eq=False)
class Symbol(Shared):
    variable: Variable
    space: str
    offset: int
    size: int


class Layout(Shared):
    def __init__(self) -> None:
        self.sizes = {"shared": RESERVED_SHARED, "local": 0, "const": 0, "param": 0, "global": 0}
        self.symbols: list[Symbol] = []
        self.dynamic_start = RESERVED_SHARED
        self.uses_reserved_shared = False

    def place(self, variable: Variable, space: str) -> Symbol:
        if space not in _LIMITS:
            raise refusal(variable.line, f"{variable.name} is in the .{space} space", "declare it as .param")
        size = variable.size or len(_initial_bytes(variable))
        offset = _round_up(self.sizes[space], variable.align)
        if size:
            self.sizes[space] = offset + size
        if self.sizes[space] > _LIMITS[space]:
            cause = f"{variable.name} takes the .{space} space past {_LIMITS[space]} bytes"
            raise refusal(variable.line, cause, "make it smaller")
        self.symbols.append(Symbol(variable, space, offset, size))
        return self.symbols[-1]

    def close(self) -> None:
        """Puts dynamic shared memory after the static variables, aligned for the widest swizzle."""
        self.dynamic_start = _round_up(self.sizes["shared"], 1024)
        for symbol in self._of("shared"):
            if not symbol.size:
                symbol.offset = self.dynamic_start

    def shared_extents(self, dynamic_bytes: int) -> Array:
        """For each byte of the shared window, whether the kernel owns it."""
        owned = np.zeros(self.dynamic_start + dynamic_bytes, np.bool_)
        owned[self.dynamic_start :] = True
        owned[:RESERVED_SHARED] = self.uses_reserved_shared
        for symbol in self._of("shared"):
            owned[symbol.offset : symbol.offset + symbol.size] = True
        return owned

    def name_shared(self, offset: int) -> str:
        before = [symbol for symbol in self._of("shared") if symbol.offset <= offset]
        if not before:
            return f"address {offset}"
        symbol = max(before, key=lambda symbol: symbol.offset)
        return f"{symbol.variable.name}+{offset - symbol.offset}"

    def image(self, space: str) -> Array:
        """The initial contents of a space."""
        data = aligned_zeros(self.sizes[space])
        for symbol in self._of(space):
            initial = _initial_bytes(symbol.variable)[: symbol.size]
            data[symbol.offset : symbol.offset + len(initial)] = np.frombuffer(initial, np.uint8)
        return data

    def _of(self, space: str) -> list[Symbol]:
        return [symbol for symbol in self.symbols if symbol.space == space]


def aligned_zeros(size: int) -> Array:
    return np.zeros(-(-size // 16), np.complex128).view(np.uint8)[:size]


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _initial_bytes(variable: Variable) -> bytes:
    items = re.sub(r"[{}]", "", variable.initializer or "").split(",")
    try:
        return b"".join(literal_bytes(parse_constant(item.strip()), variable.type) for item in items if item.strip())
    except ValueError as error:
        cause = f"cannot initialise {variable.name}: {error}"
        raise refusal(variable.line, cause, "only numbers are supported in initialisers") from None
