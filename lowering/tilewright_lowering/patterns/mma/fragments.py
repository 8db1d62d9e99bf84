"""Picks the registers of one matrix instruction out of a tile's."""

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.fragments import WarpGrid, is_accumulator
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_lowering.patterns.context import Context

_PTX_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "tf32",
    "int8": "s8",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}


def ptx_type(dtype: DType) -> str:
    return _PTX_TYPES[dtype.name]


def grid_of(op: ops.MatrixMultiply, ctx: Context) -> WarpGrid:
    """Checks that the operands in registers are the fragments that go with the result."""
    layout, (m, n, k) = ctx.layout(op.result), op.sizes
    if is_accumulator(layout, (m, n)):
        grid, itemsize = WarpGrid.of(layout), types.dtype_of(op.operation.operands[0].type).itemsize
        expected = zip(
            op.operation.operands, (grid.lhs(m, k, itemsize), grid.rhs(k, n, itemsize), layout), strict=False
        )
        if all(ctx.layout(operand) == wanted for operand, wanted in expected if types.is_tile(operand.type)):
            return grid
    raise op.error("these layouts are no fragments of a matrix instruction", remedy="let --tile-select-mma choose them")


def accumulator_registers(layout: Layout, row: int, column: int, columns: int) -> list[int]:
    starts = range(column, column + columns, 8)
    return [layout.register_at[row + down, start + right] for start in starts for down in (0, 8) for right in (0, 1)]


def lhs_registers(layout: Layout, row: int, depth: int, itemsize: int) -> list[int]:
    packed = 4 // itemsize
    starts = (depth, depth + 4 * packed)
    return [layout.register_at[row + down, start + i] for start in starts for down in (0, 8) for i in range(packed)]


def rhs_registers(layout: Layout, depth: int, column: int, itemsize: int) -> list[int]:
    packed = 4 // itemsize
    return [layout.register_at[start + i, column] for start in (depth, depth + 4 * packed) for i in range(packed)]
