"""How `mma.sync` and `wgmma` spread a matrix over a warp's registers. Each function handles four warps at once.

A lane is (g, t) = divmod(lane, 4). Registers come as one array of shape (registers, 128).
"""

import numpy as np

from tilewright.sim.lanes import WIDTH, Array
from tilewright.sim.ptx.formats import FORMATS, decode_operand
from tilewright.sim.ptx.scalars import DTYPES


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
    values = _elements(registers, kind).reshape(len(registers) // halves, halves, 4, 8, 4, -1)
    return values.transpose(2, 1, 3, 0, 4, 5).reshape(4, 8 * halves, -1)


def right_matrix(registers: Array, kind: str) -> Array:
    """B as (warp, k, column). Lane (g, t) holds column g."""
    values = _elements(registers, kind).reshape(len(registers), 4, 8, 4, -1)
    return values.transpose(1, 0, 3, 4, 2).reshape(4, -1, 8)


def accumulator_matrix(registers: Array, kind: str, halves: int = 2) -> Array:
    """C as (warp, row, column). Lane (g, t) holds columns 2t and 2t + 1 of rows g and g + 8, for every 8 columns."""
    if kind == "f16":
        values = FORMATS["f16"].decode(registers).reshape(-1, halves, 4, 8, 4, 2).transpose(2, 1, 3, 0, 4, 5)
    else:
        values = registers.view(DTYPES[kind]).reshape(-1, halves, 2, 4, 8, 4).transpose(3, 1, 4, 0, 5, 2)
    return values.reshape(4, 8 * halves, -1)


def accumulator_registers(matrix: Array, kind: str) -> Array:
    """The inverse of `accumulator_matrix`, for a matrix that `accumulated` has rounded."""
    values = matrix.reshape(4, matrix.shape[1] // 8, 8, -1, 4, 2)
    if kind == "f16":
        return np.ascontiguousarray(values.transpose(3, 1, 0, 2, 4, 5)).view(np.uint32).reshape(-1, WIDTH)
    return np.ascontiguousarray(values.transpose(3, 1, 5, 0, 2, 4)).reshape(-1, WIDTH)


def row_products(a: Array, b: Array) -> Array:
    """`a @ b.T`, in slabs too small for BLAS to start its threads, which stall for milliseconds on a busy machine."""
    return (a.reshape(-1, 8, a.shape[1]) @ b.T).reshape(len(a), len(b))


def accumulated(total: Array, kind: str, saturates: bool = False) -> Array:
    """Rounds a float64 sum once into the accumulator's type."""
    if kind != "s32":
        return total.astype(DTYPES[kind])
    return (np.clip(total, -(2.0**31), 2.0**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)
