"""Loads, stores and atomics of tiles and scalars."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.memory.shared_access import SharedAccess, plan_of
from tilewright_lowering.analysis.memory.traffic import remark_on_bank_conflicts, remark_on_coalescing
from tilewright_lowering.analysis.memory.vectors import is_reduction
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.patterns.addressing import Address, memory_of
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.memory import accesses, atomics
from tilewright_lowering.patterns.memory.elements import Elements
from tilewright_lowering.patterns.memory.shared_tiles import load_matrices, planned_addresses, store_matrices
from tilewright_lowering.patterns.memory.vectors import load_together, write_tile

T = TypeVar("T")

_WORD_UPDATES: dict[type[ops.WordAtomic], str] = {
    ops.AtomicAnd: "_and",
    ops.AtomicOr: "_or",
    ops.AtomicXor: "_xor",
    ops.AtomicExchange: "xchg",
}


def each_element(op: ops.RegisterAccess, ctx: Context, move: Callable[[Address, Flag, int], T]) -> list[T]:
    """What `move` gives for each register, in the first thread that holds it."""
    layout, view = ctx.layout(op.data, len(op.coords)), memory_of(op.tensor, ctx)
    team = ctx.team(ViewInfo.of(op.tensor).is_per_warp)
    elements, takes_part, results = Elements(op, layout, team, ctx), ctx.holds_first_copy(layout, team), []
    remark_on_coalescing(op, layout, 1)
    if op.release:
        ctx.e.when(takes_part, accesses.fence_device)
    for register in range(layout.register_count):
        at, is_inside = view.locate(elements.coords(register))
        results.append(move(at, ctx.e.all(takes_part, elements.is_real(register), is_inside), register))
    if op.acquire:
        ctx.e.when(takes_part, accesses.fence_device)
    return results


def _plan(op: ops.Load | ops.Store, ctx: Context) -> SharedAccess | None:
    return plan_of(op, ctx.ranges, ctx.target) if types.is_shared(op.tensor.type) else None


def _planned(op: ops.Load | ops.Store, plan: SharedAccess, ctx: Context) -> Iterator[tuple[list[int], Address, Flag]]:
    layout, team = ctx.layout(op.data, len(op.coords)), ctx.team(ViewInfo.of(op.tensor).is_per_warp)
    elements, takes_part = (
        Elements(op, layout, team, ctx),
        isinstance(op, ops.Load) or ctx.holds_first_copy(layout, team),
    )
    remark_on_bank_conflicts(op, plan)
    addresses = planned_addresses(plan, memory_of(op.tensor, ctx), elements.start, team)
    for group, at in zip(plan.groups, addresses, strict=True):
        yield list(group), at, ctx.e.all(takes_part, elements.is_real(group[0]))


def _neighbours(op: ops.Load, step: int) -> Iterator[ops.Load]:
    """The loads of global tiles that come straight before `op`, or after it, nearest first."""
    block = statements(op.operation.block)
    for other in map(as_tile_op, block[block.index(op.operation) :: step][1:]):
        if not (isinstance(other, ops.Load) and _is_of_a_global_tile(other)):
            return
        yield other


def _is_of_a_global_tile(load: ops.Load) -> bool:
    return types.is_global(load.source.type) and types.is_tile(load.result.type) and not load.ordered


@pattern(ops.Load)
def lower_load(op: ops.Load, ctx: Context) -> list[ir.Value] | None:
    """The last of a run of global loads makes them all."""
    e, dtype, fill = ctx.e, types.dtype_of(op.result.type), ctx.scalar(op.fill)
    if op.ordered:
        return each_element(op, ctx, lambda at, condition, _: accesses.load_flag(e, at, condition, fill, dtype))
    if plan := _plan(op, ctx):
        registers: dict[int, ir.Value] = {}
        for group, at, condition in _planned(op, plan, ctx):
            if plan.instruction == "vector":
                registers |= zip(group, accesses.load(e, at, condition, fill, dtype, len(group)), strict=True)
            else:
                registers |= zip(group, load_matrices(e, plan, at, dtype), strict=True)
        return [registers[register] for register in sorted(registers)]
    if not _is_of_a_global_tile(op):
        return load_together([op], ctx)[0]
    if any(_neighbours(op, 1)):
        return None
    run = [*reversed(list(_neighbours(op, -1))), op]
    ctx.lowered |= zip((load.result for load in run), load_together(run, ctx), strict=True)
    return ctx.registers(op.result)


@pattern(ops.Store)
def lower_store(op: ops.Store, ctx: Context) -> None:
    e, dtype, registers = ctx.e, types.dtype_of(op.value.type), ctx.registers(op.value)
    if op.ordered:
        each_element(op, ctx, lambda at, condition, r: accesses.store_flag(e, at, condition, registers[r], dtype))
    elif plan := _plan(op, ctx):
        for group, at, condition in _planned(op, plan, ctx):
            values = [registers[register] for register in group]
            if plan.instruction == "vector":
                accesses.store(e, at, condition, values, dtype)
            else:
                store_matrices(e, plan, at, values, dtype)
    else:
        write_tile(op, ctx, partial(accesses.store_words, e))


@pattern(ops.AtomicAdd)
def lower_atomic_add(op: ops.AtomicAdd, ctx: Context) -> list[ir.Value]:
    dtype, registers = types.dtype_of(op.value.type), ctx.registers(op.value)
    if is_reduction(op, ctx.target):
        write_tile(op, ctx, partial(atomics.reduce_words, ctx.e, dtype))
        return []
    return each_element(op, ctx, lambda at, condition, r: atomics.add(ctx, at, condition, registers[r], dtype))


@pattern(ops.AtomicExtreme)
def lower_atomic_extreme(op: ops.AtomicExtreme, ctx: Context) -> list[ir.Value]:
    dtype, registers = types.dtype_of(op.value.type), ctx.registers(op.value)
    update = partial(atomics.extreme, ctx.e, isinstance(op, ops.AtomicMax), dtype)
    return each_element(op, ctx, lambda at, condition, register: update(at, condition, registers[register]))


@pattern(*_WORD_UPDATES)
def lower_word_atomic(op: ops.WordAtomic, ctx: Context) -> list[ir.Value]:
    registers, update = ctx.registers(op.value), partial(atomics.update, ctx.e, _WORD_UPDATES[type(op)])
    return each_element(op, ctx, lambda at, condition, register: update(at, condition, registers[register]))


@pattern(ops.AtomicCas)
def lower_atomic_cas(op: ops.AtomicCas, ctx: Context) -> list[ir.Value]:
    pairs = list(zip(ctx.registers(op.expected), ctx.registers(op.value), strict=True))
    return each_element(op, ctx, lambda at, condition, r: atomics.compare_and_swap(ctx.e, at, condition, *pairs[r]))
