"""How `mma.sync` and `wgmma` spread a matrix over a warp's registers. Each function handles many warps at once.

A lane is (g, t) = divmod(lane, 4). Registers come as one array of shape (registers, lanes).
"""

from functools import cache

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.lanes import WARP
from tilewright.sim.ptx.formats import decode_operand
from tilewright.sim.ptx.scalars import DTYPES


def _elements(registers: Array, kind: str) -> Array:
    raw: Array = registers.view(np.uint8)
    if kind in ("s4", "u4", "e2m1x2"):
        raw = np.stack([raw << 4, raw & 0xF0], axis=-1).view(np.int8 if kind == "s4" else np.uint8) >> 4
        kind = {"s4": "s8", "u4": "u8", "e2m1x2": "e2m1"}[kind]
    elif kind == "e2m1":  # alone in a byte, it sits in the middle
        raw = raw >> 2
    return decode_operand(raw, kind)


def factor_matrix(registers: Array, kind: str, halves: int = 2) -> Array:
    """A as (warp, row, k), or with one half B as (warp, column, k).

    Registers alternate between rows g and g + 8, then step along K.
    """
    warps = registers.shape[1] // WARP
    ordered = _by_quads(registers).reshape(-1, halves, warps, 8).transpose(2, 1, 3, 0)
    return _elements(np.ascontiguousarray(ordered), kind).reshape(warps, 8 * halves, -1)


def _by_quads(registers: Array) -> Array:
    """The values of four neighbouring lanes stay together in a matrix, so they move as one."""
    return registers.view(f"V{4 * registers.itemsize}")


def accumulator_matrix(registers: Array, kind: str, halves: int = 2) -> Array:
    """C as (warp, row, column), with its columns in the order of `column_order`."""
    warps, pairs = registers.shape[1] // WARP, 1 if kind == "f16" else 2
    quads = _by_quads(registers).reshape(-1, halves, pairs, warps, 8).transpose(3, 1, 4, 0, 2)
    return np.ascontiguousarray(quads).reshape(warps, 8 * halves, -1).view(DTYPES[kind])


def accumulator_registers(matrix: Array, kind: str) -> Array:
    """The inverse of `accumulator_matrix`."""
    (warps, rows, _), pairs = matrix.shape, 1 if kind == "f16" else 2
    words = matrix.view(np.uint32) if kind == "f16" else matrix
    quads = _by_quads(words).reshape(warps, rows // 8, 8, -1, pairs).transpose(3, 1, 4, 0, 2)
    return np.ascontiguousarray(quads).reshape(-1, warps * 8).view(words.dtype)


@cache
def column_order(columns: int, kind: str) -> Array:
    """Lane (g, t) holds columns 2t and 2t + 1 of every 8, in one register if they are f16 and otherwise in two.

    Taking B's columns in this order gives a product in which the four lanes of a quad lie side by side.
    """
    order = np.arange(columns)
    return order if kind == "f16" else order.reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
