"""Which dots run in tensor memory, and how much of it things take."""

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import INT32
from tilewright_dialect.layouts.tensor_layout import CELL_BYTES, AccumulatorCells
from tilewright_dialect.ops.matrix import scale_bytes
from tilewright_dialect.ops.tensor_memory import cells_of
from tilewright_dialect.targets import (
    TENSOR_COLUMNS,
    TENSOR_LANES,
    WARP_SIZE,
    WARPGROUP_WARPS,
    Feature,
    Target,
    targets_with,
)
from tilewright_lowering.analysis.memory.views import kernel_of, warps_at
from tilewright_lowering.economies import Economy
from tilewright_lowering.remarks import Obstacle

_INT8_COLUMNS = 32  # every multiple has an instruction, for one block and for a pair


def suits_tensor_memory(dot: ops.MatrixMultiply, target: Target) -> bool:
    return target.has(Feature.TENSOR_MEMORY) and obstacle_to_tensor_memory(dot, target) is None


def obstacle_to_tensor_memory(dot: ops.MatrixMultiply, target: Target) -> Obstacle | None:
    m, n, k = dot.sizes
    if (warps := warps_at(dot.operation)) % WARPGROUP_WARPS:
        return Obstacle("only whole warpgroups can read it", f"use a multiple of {WARPGROUP_WARPS} warps, not {warps}")
    is_integer = types.dtype_of(dot.result.type) == INT32
    if is_integer and not target.has(Feature.TENSOR_INT8):
        return Obstacle("it accumulates in int32", f"multiply floats, or build for {targets_with(Feature.TENSOR_INT8)}")
    if not AccumulatorCells.covers(m, n):
        return Obstacle(f"its result is {m} x {n}", "use a multiple of 64 rows and of 8 columns")
    if is_integer and AccumulatorCells((m, n)).block_columns % _INT8_COLUMNS:
        return Obstacle(f"its int32 result is {m} x {n}", f"use a multiple of {_INT8_COLUMNS} columns")
    whole_lanes = f"use a multiple of {TENSOR_LANES} rows and of 16 columns"
    if m * n <= TENSOR_LANES * TENSOR_COLUMNS and (columns := AccumulatorCells((m, n)).columns) > TENSOR_COLUMNS:
        # Only the unused lanes keep it out, and the registers may still hold it.
        return Obstacle(f"in blocks of 64 rows it needs {columns} of the {TENSOR_COLUMNS} columns", whole_lanes)
    is_wasteful = m % TENSOR_LANES or isinstance(dot, ops.DotScaled)  # half the lanes idle, or scales beside it
    if is_wasteful and Economy.FULL_TENSOR_COLUMNS.is_made_in(kernel_of(dot.operation)):
        return Obstacle("the kernel's accumulators do not all fit there", "use fewer or smaller ones")
    if not isinstance(dot, ops.DotScaled):
        return None
    piece, depth = AccumulatorCells((m, n)).block_columns, CELL_BYTES * scale_bytes(dot.lhs.type, dot.lhs_scales.type)
    if k % depth or n % WARP_SIZE or m % TENSOR_LANES or (piece != n and piece % TENSOR_LANES):
        return Obstacle(
            f"the block scales of a {m} x {n} x {k} dot do not fill whole cells",
            f"make M a multiple of {TENSOR_LANES}, K of {depth}, and N of {WARP_SIZE} up to 256",
        )
    return None


def copy_columns(buffer: ops.TensorBuffer) -> int:
    """From one slot's copy to the next."""
    return cells_of(buffer.result.type).columns


def column_count(buffer: ops.TensorBuffer) -> int:
    ring = defining_op(buffer.ring) if buffer.ring is not None else None
    return copy_columns(buffer) * (ring.stages if isinstance(ring, ops.Ring) else 1)


def columns_of(buffer: ops.TensorBuffer) -> range:
    """Those of all its copies. Empty until it has been placed."""
    return range(buffer.column, buffer.column + column_count(buffer)) if buffer.column >= 0 else range(0)
