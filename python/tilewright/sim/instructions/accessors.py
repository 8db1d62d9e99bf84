"""Closures that read and write an operand in all 128 lanes. Instructions with equal operands share them."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tilewright.sim.lanes import WIDTH, Array
from tilewright.sim.machine.state import Warpgroup
from tilewright.sim.ptx.layout import Symbol
from tilewright.sim.ptx.scalars import DTYPES, UNSIGNED

Reader: TypeAlias = Callable[[Warpgroup], Array]
Writer: TypeAlias = Callable[[Warpgroup, Array], None]


@lru_cache(maxsize=1 << 14)
def constant_reader(raw: bytes, type_name: str) -> Reader:
    value = np.frombuffer(raw * WIDTH, DTYPES[type_name])
    return lambda group: value


@lru_cache(maxsize=1 << 16)
def register_reader(slot: int, size: int, type_name: str, negated: bool) -> Reader:
    dtype = DTYPES[type_name]
    if negated:
        return lambda group: ~group.registers[slot]
    if size != dtype.itemsize:
        wide, narrow = UNSIGNED[size], UNSIGNED[dtype.itemsize]
        return lambda group: group.registers[slot].view(wide).astype(narrow).view(dtype)

    def read(group: Warpgroup) -> Array:
        value = group.registers[slot]
        return value if value.dtype is dtype else value.view(dtype)

    return read


@lru_cache(maxsize=1 << 16)
def register_writer(slot: int, size: int, type_name: str) -> Writer:
    dtype = DTYPES[type_name]
    extend_from, wide = dtype if dtype.kind == "i" else UNSIGNED[dtype.itemsize], UNSIGNED[size]

    def write(group: Warpgroup, value: Array) -> None:
        group.registers[slot] = value

    def extend(group: Warpgroup, value: Array) -> None:
        group.registers[slot] = value.view(extend_from).astype(wide)

    return write if size == dtype.itemsize else extend


def address_reader(symbol: Symbol, offset: int) -> Reader:
    key = (symbol, offset)

    def read(group: Warpgroup) -> Array:
        if key not in group.constants:
            base = {"shared": group.block.window, "global": group.cluster.launch.windows["global"]}.get(symbol.space, 0)
            address = (base + symbol.offset + offset) % (1 << 64)
            group.constants[key] = np.full(WIDTH, address, np.uint64).view(np.int64)
        return group.constants[key]

    return read
