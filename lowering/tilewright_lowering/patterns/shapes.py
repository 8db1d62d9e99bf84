"""Ops that name registers anew, or move them within a warp."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT32
from tilewright_dialect.structure import is_within, loops_around
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.layouts import renaming
from tilewright_lowering.analysis.memory.views import same
from tilewright_lowering.analysis.shuffles import plan_shuffles
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.conversions import cast
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.integers import value_of
from tilewright_lowering.patterns.shuffles import rearranged


@pattern(ops.Splat)
def lower_splat(op: ops.Splat, ctx: Context) -> list[ir.Value]:
    return ctx.registers(op.source) * ctx.layout(op.result).register_count


@pattern(ops.Arange)
def lower_arange(op: ops.Arange, ctx: Context) -> list[ir.Value]:
    layout, dtype = ctx.layout(op.result), types.dtype_of(op.result.type)
    # Hoisted out of a loop of MMAs, a tile of indices would hold registers that the accumulators need.
    is_beside_mmas = any(
        is_within(mma.operation, loop) for loop in loops_around(op.operation)[:1] for mma in ctx.in_flight.mmas
    )
    team = ctx.team(is_unhoisted=is_beside_mmas)
    [origin] = layout.thread_origin(team.lane, team.warp)
    return [cast(ctx.e, value_of(ctx.e, origin + offset), INT32, dtype) for (offset,) in layout.offsets]


@pattern(ops.Rearrangement)
def lower_rearrangement(op: ops.Rearrangement, ctx: Context) -> list[ir.Value]:
    operands = [ctx.registers(operand) for operand in op.operation.operands]
    if (sources := renaming(op)) is not None:
        renamed = [operands[index][register] for index, register in sources]
        return _apart(renamed, ctx) if _starts_an_accumulator(op) else renamed
    if (plan := plan_shuffles(op)) is None:
        raise op.error(
            f"this {op.name} moves elements between threads", remedy="run --tile-insert-scratch-buffers first"
        )
    return rearranged(plan, [value for each in operands for value in each], types.dtype_of(op.source.type), ctx)


def _starts_an_accumulator(op: ops.Rearrangement) -> bool:
    return isinstance(op, ops.Broadcast) and any(
        isinstance(user, ops.Wgmma) and same(user.acc, op.result) for user in users(op.result)
    )


def _apart(registers: list[ir.Value], ctx: Context) -> list[ir.Value]:
    """Each in a register of its own. `ptxas` would make the copies only once it had waited for earlier MMAs."""
    firsts = {value: index for index, value in reversed(list(enumerate(registers)))}
    return [each if firsts[each] == n else inline_ptx.redefined(ctx.e, each) for n, each in enumerate(registers)]


@pattern(ops.WarpPart)
def lower_warp_part(op: ops.WarpPart, ctx: Context) -> list[ir.Value]:
    return [ctx.registers(op.source)[register] for register in op.registers() or ()]
