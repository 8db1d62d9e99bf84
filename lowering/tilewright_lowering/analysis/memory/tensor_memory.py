"""Which dots run in tensor memory, and how much of it things take."""

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.layouts.fragments import SCALED_DEPTH
from tilewright_dialect.layouts.tensor_layout import CELL_BYTES, AccumulatorCells
from tilewright_dialect.ops.tensor_memory import cells_of
from tilewright_dialect.targets import TENSOR_COLUMNS, TENSOR_LANES, WARP_SIZE, WARPGROUP_WARPS, Feature, Target
from tilewright_lowering.analysis.memory.views import kernel_of, warps_at
from tilewright_lowering.economies import Economy


def suits_tensor_memory(dot: ops.MatrixMultiply, target: Target) -> bool:
    """It takes whole warpgroups to read every lane."""
    m, n, k = dot.sizes
    if not target.has(Feature.TENSOR_MEMORY) or warps_at(dot.operation) % WARPGROUP_WARPS:
        return False
    if types.dtype_of(dot.result.type) != FLOAT32 or not AccumulatorCells.covers(m, n):
        return False
    if m * n <= TENSOR_LANES * TENSOR_COLUMNS and AccumulatorCells((m, n)).columns > TENSOR_COLUMNS:
        return False  # only the unused lanes of 64-row blocks keep it out, and the registers may still hold it
    is_wasteful = m % TENSOR_LANES or isinstance(dot, ops.DotScaled)  # half the lanes idle, or scales beside it
    if is_wasteful and Economy.FULL_TENSOR_COLUMNS.is_made_in(kernel_of(dot.operation)):
        return False
    if not isinstance(dot, ops.DotScaled):
        return True
    piece = AccumulatorCells((m, n)).block_columns
    has_whole_words = k % (CELL_BYTES * SCALED_DEPTH) == 0 and n % WARP_SIZE == 0
    return has_whole_words and m % TENSOR_LANES == 0 and (piece == n or piece % TENSOR_LANES == 0)


def copy_columns(buffer: ops.TensorBuffer) -> int:
    """From one slot's copy to the next."""
    return cells_of(buffer.result.type).columns


def column_count(buffer: ops.TensorBuffer) -> int:
    ring = defining_op(buffer.ring) if buffer.ring is not None else None
    return copy_columns(buffer) * (ring.stages if isinstance(ring, ops.Ring) else 1)


def columns_of(buffer: ops.TensorBuffer) -> range:
    """Those of all its copies. Empty until it has been placed."""
    return range(buffer.column, buffer.column + column_count(buffer)) if buffer.column >= 0 else range(0)
