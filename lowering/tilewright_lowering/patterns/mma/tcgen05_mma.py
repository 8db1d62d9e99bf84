"""`tcgen05.mma`."""

from itertools import product
from typing import Any

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT16, FLOAT32, INT8, UINT8, DType
from tilewright_dialect.layouts.fragments import MMA_DEPTH_BYTES, SCALED_DEPTH
from tilewright_dialect.layouts.tensor_layout import CELL_BYTES, AccumulatorCells
from tilewright_dialect.ops.matrix import NVFP4_BYTES, scale_bytes
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.integers import equal
from tilewright_lowering.patterns.grid import cluster_rank
from tilewright_lowering.patterns.memory.tcgen05_memory import cell_pointer
from tilewright_lowering.patterns.mma.descriptors import Matrix

_KINDS = {1: nvvm.Tcgen05MMAKind.F8F6F4, 2: nvvm.Tcgen05MMAKind.F16, 4: nvvm.Tcgen05MMAKind.TF32}
_SCALED_KINDS = {  # by the bytes that share a scale
    SCALED_DEPTH: (nvvm.MMABlockScaleKind.MXF8F6F4, None),
    SCALED_DEPTH // 2: (nvvm.MMABlockScaleKind.MXF4, nvvm.Tcgen05MMABlockScale.BLOCK32),
    NVFP4_BYTES: (nvvm.MMABlockScaleKind.MXF4NVF4, nvvm.Tcgen05MMABlockScale.BLOCK16),
}
_TYPE_CODES = {FLOAT16: 0, BFLOAT16: 1, FLOAT32: 2, FLOAT8_E4M3: 0, FLOAT8_E5M2: 1, INT8: 1, UINT8: 1}
_FLOAT32_RESULT, _INT32_RESULT, _POWER_OF_TWO_SCALES = 1 << 4, 2 << 4, 1 << 23


def instruction_descriptor(
    m: int,
    n: int,
    dtypes: tuple[DType, DType],
    transposed: tuple[bool, bool],
    scale_byte: int | None = None,
    is_nvfp4: bool = False,
) -> int:
    """`scale_byte` says which of a cell's four block scales applies, if the MMA has any."""
    operands = _TYPE_CODES[dtypes[0]] << 7 | _TYPE_CODES[dtypes[1]] << 10 | transposed[0] << 15 | transposed[1] << 16
    plain = _INT32_RESULT if dtypes[0] == INT8 else _FLOAT32_RESULT
    result = plain if scale_byte is None else _POWER_OF_TWO_SCALES * (not is_nvfp4) | scale_byte << 4 | scale_byte << 29
    return result | operands | n // 8 << 17 | m // 16 << 24


@pattern(ops.AnyTensorMma)
def lower_tensor_mma(op: ops.AnyTensorMma, ctx: Context) -> None:
    e, cells = ctx.e, AccumulatorCells(types.shape_of(op.target.type))
    (m, n), k, rows, columns = cells.shape, types.shape_of(op.lhs.type)[1], cells.block_rows, cells.block_columns
    dtypes = types.dtype_of(op.lhs.type), types.dtype_of(op.rhs.type)
    lhs, rhs = Matrix.of(op, op.lhs, 1, 0, ctx), Matrix.of(op, op.rhs, 0, 0, ctx)
    group = nvvm.CTAGroupKind.CTA_2 if op.pair else nvvm.CTAGroupKind.CTA_1

    def shape_bits(*scales: Any) -> ir.Value:
        transposed = lhs.is_transposed, rhs.is_transposed
        return e.constant(instruction_descriptor(rows * (1 + op.pair), columns, dtypes, transposed, *scales))

    def issue() -> None:
        depths = range(0, k, MMA_DEPTH_BYTES // dtypes[0].itemsize)
        for row, column, at in product(range(0, m, rows), range(0, n, columns), depths):
            acc, adds = cell_pointer(op, op.target, (row, column), ctx), e.flag(at > 0 or ctx.scalar(op.accumulate))
            operands = lhs.descriptor(row, at, version=1), rhs.descriptor(at, column, version=1)
            if isinstance(op, ops.ScaledTensorMma):
                block = at // (size := scale_bytes(op.lhs.type, op.lhs_scales.type))
                by_row = cell_pointer(op, op.lhs_scales, (row, block), ctx)
                by_column = cell_pointer(op, op.rhs_scales, (column, block), ctx)
                (kind, span), bits = _SCALED_KINDS[size], shape_bits(block % CELL_BYTES, size == NVFP4_BYTES)
                nvvm.tcgen05_mma_block_scale(
                    kind, group, acc, *operands, bits, adds, by_row, by_column, block_scale=span
                )
            else:
                plain = nvvm.Tcgen05MMAKind.I8 if dtypes[0] == INT8 else _KINDS[dtypes[0].itemsize]
                nvvm.tcgen05_mma(plain, group, acc, *operands, shape_bits(), adds)

    e.when(not op.pair or equal(cluster_rank(ctx), 0), lambda: ctx.as_leader(issue))
