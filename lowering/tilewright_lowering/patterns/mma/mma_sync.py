"""`mma.sync`, through LLVM's intrinsics: NVGPU's op lacks bfloat16 and FP8, and saturates int8."""

from itertools import product

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT16
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, MMA_DEPTH_BYTES, MMA_ROWS
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.words import to_words
from tilewright_lowering.patterns.mma import fragments


@pattern(ops.MmaSync)
def lower_mma_sync(op: ops.MmaSync, ctx: Context) -> list[ir.Value]:
    e, grid, (m, n, k), layout = ctx.e, fragments.grid_of(op, ctx), op.sizes, ctx.layout(op.result)
    a, b, acc_type = (types.dtype_of(value.type) for value in (op.lhs, op.rhs, op.result))
    depth, element = MMA_DEPTH_BYTES // a.itemsize, e.register_type(acc_type)
    suffix = f"f32.{fragments.ptx_type(a)}.{fragments.ptx_type(b)}.f32" if a.is_fp8 else fragments.ptx_type(a)
    name = f"llvm.nvvm.mma.m16n8k{depth}.row.col.{'f32.f32' if a == FLOAT16 else suffix}"

    def words(operand: ir.Value, registers: list[int]) -> list[ir.Value]:
        packed = to_words(e, [ctx.registers(operand)[register] for register in registers], a)
        return [e.convert("bitcast", word, e.type("vector<2xf16>")) for word in packed] if a == FLOAT16 else packed

    acc = list(ctx.registers(op.acc)) if op.acc is not None else [e.number(0, acc_type)] * layout.register_count
    for at in range(0, k, depth):
        rows, columns = range(0, m, MMA_ROWS * grid.rows), range(0, n // grid.columns, MMA_COLUMNS)
        lhs = {row: words(op.lhs, fragments.lhs_registers(ctx.layout(op.lhs), row, at, a.itemsize)) for row in rows}
        rhs = {col: words(op.rhs, fragments.rhs_registers(ctx.layout(op.rhs), at, col, a.itemsize)) for col in columns}
        for row, column in product(rows, columns):
            places = fragments.accumulator_registers(layout, row, column, MMA_COLUMNS)
            result = e.intrinsic(name, e.struct_type(element, 4), *lhs[row], *rhs[column], *(acc[p] for p in places))
            for place, value in zip(places, e.unpack(result, element, 4), strict=True):
                acc[place] = value
    return acc
