"""Closures that read and write an operand in all 128 lanes. Instructions with equal operands share them."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.lanes import WIDTH
from tilewright.sim.machine.state import Reader, Warpgroup
from tilewright.sim.ptx.layout import Symbol
from tilewright.sim.ptx.scalars import DTYPES, UNSIGNED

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


@lru_cache(maxsize=1 << 16)
def agreed_reader(slot: int, size: int, type_name: str, negated: bool) -> Reader:
    """For a register in which the clusters of a batch are known to agree, at least in the running lanes."""
    read = register_reader(slot, size, type_name, negated)

    def read_first(group: Warpgroup) -> Array:
        values = read(group)
        return values if values.ndim == 1 else values[0]

    return read_first


def address_reader(symbol: Symbol, offset: int) -> Reader:
    def read(group: Warpgroup) -> Array:
        base = {"shared": group.block.window, "global": group.cluster.launch.windows["global"]}.get(symbol.space, 0)
        return _address(base + symbol.offset + offset)

    return read


@lru_cache(maxsize=1 << 12)
def _address(value: int) -> Array:
    return np.full(WIDTH, value % (1 << 64), np.uint64).view(np.int64)


def stacked(values: list[Array], shape: tuple[int, ...]) -> Array:
    """A row for each register, in which the lanes of a batch's clusters lie end to end."""
    if not shape:
        return np.array(values)
    rows = np.empty((len(values), *shape, WIDTH), values[0].dtype)
    for row, value in zip(rows, values, strict=True):
        row[:] = value
    return rows.reshape(len(values), -1)


def side_by_side(values: list[Array]) -> Array:
    """A row of bytes for each lane, with its value from each register in turn."""
    if len(values) == 1:
        return values[0][..., None].view(np.uint8)
    rows = np.empty((*max((value.shape for value in values), key=len), len(values)), values[0].dtype)
    for position, value in enumerate(values):
        rows[..., position] = value
    return rows.view(np.uint8)
