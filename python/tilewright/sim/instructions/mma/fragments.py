"""How `mma.sync` and `wgmma` spread a matrix over a warp's registers. Each function handles many warps at once.

A lane is (g, t) = divmod(lane, 4). Registers come as one array of shape (registers, lanes).
"""

import math
from functools import cache

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.lanes import WARP
from tilewright.sim.ptx.formats import decode_operand
from tilewright.sim.ptx.scalars import DTYPES

_LARGEST_PRODUCT = 1 << 18
_CACHED_ELEMENTS = 1 << 15  # a float64 result of this size stays in a core's cache


def _elements(registers: Array, kind: str) -> Array:
    raw: Array = registers.view(np.uint8)
    if kind in ("s4", "u4", "e2m1x2"):
        raw = np.stack([raw << 4, raw & 0xF0], axis=-1).view(np.int8 if kind == "s4" else np.uint8) >> 4
        kind = {"s4": "s8", "u4": "u8", "e2m1x2": "e2m1"}[kind]
    elif kind == "e2m1":  # alone in a byte, it sits in the middle
        raw = raw >> 2
    return decode_operand(raw, kind)


def left_matrix(registers: Array, kind: str, halves: int = 2) -> Array:
    """A as (warp, row, k). Registers alternate between rows g and g + 8, then step along K."""
    warps = registers.shape[1] // WARP
    ordered = _by_quads(registers).reshape(-1, halves, warps, 8).transpose(2, 1, 3, 0)
    return _elements(np.ascontiguousarray(ordered), kind).reshape(warps, 8 * halves, -1)


def right_matrix(registers: Array, kind: str) -> Array:
    """B as (warp, column, k). Lane (g, t) holds column g."""
    return left_matrix(registers, kind, halves=1)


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


def multiply_add(total: Array, a: Array, b: Array, adds: bool = True, saturates: bool = False) -> None:
    """Sets each matrix of `total` to `a @ b.T`, plus itself if `adds`, summed in float64 and rounded once."""
    (rows, columns), depth = total.shape[-2:], a.shape[-1]
    # BLAS would start threads for a larger product, and those stall for milliseconds on a busy machine.
    slab = math.gcd(rows, 1 << (_LARGEST_PRODUCT // (columns * depth)).bit_length() - 1)
    total, a = (each.reshape(-1, rows // slab, slab, each.shape[-1]) for each in (total, a))
    b, step = b.reshape(-1, 1, columns, depth).swapaxes(2, 3), max(_CACHED_ELEMENTS // (rows * columns), 1)
    for start in range(0, len(total), step):
        part = total[start : start + step]
        products = a[start : start + step] @ b[start : start + step]
        if total.dtype.kind == "i":
            part[:] = accumulated(products + part if adds else products, "s32", saturates)
        elif adds:
            np.add(products, part, out=part, casting="same_kind")
        else:
            part[:] = products


def accumulated(total: Array, kind: str, saturates: bool = False) -> Array:
    """Rounds a float64 sum once into the accumulator's type."""
    if kind != "s32":
        return total.astype(DTYPES[kind])
    return (np.clip(total, -(2.0**31), 2.0**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)
