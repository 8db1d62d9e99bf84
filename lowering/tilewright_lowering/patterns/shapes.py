"""Ops that only name registers anew."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT32
from tilewright_lowering.analysis.layouts import renaming
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.conversions import cast
from tilewright_lowering.patterns.emit.integers import value_of


@pattern(ops.Splat)
def lower_splat(op: ops.Splat, ctx: Context) -> list[ir.Value]:
    return ctx.registers(op.source) * ctx.layout(op.result).register_count


@pattern(ops.Arange)
def lower_arange(op: ops.Arange, ctx: Context) -> list[ir.Value]:
    layout, dtype = ctx.layout(op.result), types.dtype_of(op.result.type)
    [origin] = layout.thread_origin(ctx.threads.lane, ctx.threads.warp)
    return [cast(ctx.e, value_of(ctx.e, origin + offset), INT32, dtype) for (offset,) in layout.offsets]


@pattern(ops.Rearrangement)
def lower_rearrangement(op: ops.Rearrangement, ctx: Context) -> list[ir.Value]:
    if (sources := renaming(op)) is None:
        raise op.error(
            f"this {op.name} moves elements between threads", remedy="run --tile-insert-scratch-buffers first"
        )
    operands = [ctx.registers(operand) for operand in op.operation.operands]
    return [operands[index][register] for index, register in sources]


@pattern(ops.WarpPart)
def lower_warp_part(op: ops.WarpPart, ctx: Context) -> list[ir.Value]:
    return [ctx.registers(op.source)[register] for register in op.registers() or ()]
