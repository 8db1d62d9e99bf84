"""Counting arrivals, and waiting for other blocks. Only the first thread that holds a flag touches it."""

from collections.abc import Callable

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_lowering.patterns.addressing import Address
from tilewright_lowering.patterns.barriers.timeouts import Timeout
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.memory import accesses, atomics
from tilewright_lowering.patterns.memory.loads_stores import each_element


def _poll(op: ops.RegisterAccess, at: Address, is_done: Callable[[ir.Value], ir.Value], ctx: Context) -> ir.Value:
    """The first value of the flag that ends the wait."""
    e, dtype = ctx.e, types.dtype_of(op.tensor.type)
    kind, timeout = e.register_type(dtype), Timeout(op, f"{op.noun} for other blocks never ended", ctx)
    loop = ir.Operation.create("scf.while", [kind], [], regions=2)
    with e.inside(loop.regions[0].blocks.append()):
        found = accesses.load_flag(e, at, True, e.number(0, dtype), dtype)
        goes_on = e.binary("xor", is_done(found), e.flag(True))
        timeout.check(goes_on)
        e.statement("scf.condition", goes_on, found)
    with e.inside(loop.regions[1].blocks.append(kind)):
        e.statement("scf.yield")
    return loop.result


@pattern(ops.Await)
def lower_await(op: ops.Await, ctx: Context) -> list[ir.Value]:
    e, least = ctx.e, ctx.scalar(op.fill)
    predicate = "sge" if types.dtype_of(op.source.type).kind == "int" else "uge"

    def wait(at: Address, condition: Flag, register: int) -> ir.Value:
        def poll() -> list[ir.Value]:
            return [_poll(op, at, lambda found: e.compare(predicate, found, least), ctx)]

        return e.either(condition, poll, lambda: [least], types=[least.type])[0]

    return each_element(op, ctx, wait)


@pattern(ops.CountArrival)
def lower_count_arrival(op: ops.CountArrival, ctx: Context) -> list[ir.Value]:
    last = ctx.scalar(op.value)
    return each_element(op, ctx, lambda at, condition, _: atomics.update(ctx.e, "uinc_wrap", at, condition, last))


@pattern(ops.GridBarrier)
def lower_grid_barrier(op: ops.GridBarrier, ctx: Context) -> list[ir.Value]:
    e, share, zero = ctx.e, ctx.scalar(op.value), ctx.e.constant(0)

    def meet(at: Address, condition: Flag, register: int) -> ir.Value:
        old = atomics.update(e, "add", at, condition, share)
        e.when(condition, lambda: _poll(op, at, lambda now: e.compare("slt", e.binary("xor", old, now), zero), ctx))
        return old

    return each_element(op, ctx, meet)
