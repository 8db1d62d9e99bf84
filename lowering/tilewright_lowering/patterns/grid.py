"""Special registers, and promises about scalars."""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.integers import Number, value_of, wide

_MOST = (1 << 31) - 1


def _block_id(ctx: Context, axis: int) -> Number:
    return ctx.special(f"ctaid.{'xyz'[axis]}", 0, _MOST)


def _num_blocks(ctx: Context, axis: int) -> Number:
    return ctx.special(f"nctaid.{'xyz'[axis]}", 1, _MOST)


def cluster_rank(ctx: Context) -> Number:
    size = ctx.kernel.cluster_size
    return ctx.special("cluster.ctarank", 0, size - 1) if size > 1 else 0


@pattern(ops.Position)
def lower_position(op: ops.Position, ctx: Context) -> list[ir.Value]:
    cluster = ctx.kernel.cluster
    number: Number
    match op:
        case ops.BlockId():
            number = _block_id(ctx, op.axis)
        case ops.NumBlocks():
            number = _num_blocks(ctx, op.axis)
        case ops.ClusterRank():
            number = cluster_rank(ctx)
        case ops.WarpId():
            number = ctx.threads.warp
        case _:
            counts = [wide(_num_blocks(ctx, axis) // cluster[axis]) for axis in range(3)]
            number = math.prod(counts)
            if isinstance(op, ops.ClusterId):
                x, y, z = (wide(_block_id(ctx, axis) // cluster[axis]) for axis in range(3))
                number = (z * counts[1] + y) * counts[0] + x
    return [value_of(ctx.e, number, 64)]


@pattern(ops.CheckMultiple)
def lower_check_multiple(op: ops.CheckMultiple | ops.MultipleOf, ctx: Context) -> None:
    e, value, dtype = ctx.e, ctx.scalar(op.source), types.dtype_of(op.source.type)
    remainder = e.binary("srem" if dtype.kind == "int" else "urem", value, e.number(op.factor, dtype))
    e.when(e.compare("ne", remainder, e.number(0, dtype)), lambda: e.statement("llvm.intr.trap"))


@pattern(ops.MultipleOf)
def lower_multiple_of(op: ops.MultipleOf, ctx: Context) -> list[ir.Value]:
    """A producer role has its own copy, and may act on it before the role that checks the promise gets there."""
    if ctx.options.check_hints:
        lower_check_multiple(op, ctx)
    return [ctx.scalar(op.source)]
