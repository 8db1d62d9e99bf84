"""Loads, stores and atomics of tiles and scalars: vectors where that is right, single elements where not."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import DType
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.shared_access import SharedAccess, plan_of
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of
from tilewright_lowering.patterns.addressing import Address, Memory, memory_of
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.words import from_words, to_words, word_shape
from tilewright_lowering.patterns.memory import accesses
from tilewright_lowering.patterns.memory.accesses import Elements
from tilewright_lowering.patterns.memory.rolled_accesses import move_elements
from tilewright_lowering.patterns.memory.shared_tiles import load_matrices, planned_addresses, store_matrices

_MOST_UNROLLED = 8
_Side = Callable[[], list[ir.Value]]


class _Piece(NamedTuple):
    """One instruction. With `matrices`, it is an `ldmatrix` or `stmatrix`."""

    registers: Sequence[int]
    address: Address
    condition: Flag
    matrices: SharedAccess | None = None


def _lower(op: ops.RegisterAccess, ctx: Context, move: Callable[[_Piece], Sequence[ir.Value] | None]) -> list[ir.Value]:
    """Calls `move` on each piece, and gathers what it gives into the result's registers."""
    e, place, dtype = ctx.e, ViewInfo.of(op.tensor), types.dtype_of(op.data.type)
    layout, view, team = ctx.layout(op.data, len(op.coords)), memory_of(op.tensor, ctx), ctx.team(place.is_per_warp)
    elements = Elements(op, layout, team, ctx)
    takes_part = (isinstance(op, ops.Load) and not op.ordered) or ctx.holds_first_copy(layout, team)

    def run(pieces: Iterator[_Piece]) -> list[ir.Value]:
        results: dict[int, ir.Value] = {}
        for piece in pieces:
            results |= zip(piece.registers, move(piece) or (), strict=False)
        return [results[register] for register in sorted(results)]

    def checked(memory: Memory, width: int) -> Iterator[_Piece]:
        for group in layout.runs(place.inner or 0, width):
            coords = elements.coords(group[0])
            yield _Piece(
                group, memory.address(coords), e.all(takes_part, elements.is_real(group[0]), memory.contains(coords))
            )

    if op.ordered:
        if not isinstance(op, ops.Load):
            accesses.fence_device()
        values = run(checked(view, 1))
        if not isinstance(op, ops.Store):
            accesses.fence_device()
        return values
    if types.is_shared(op.tensor.type) and (plan := plan_of(op, ctx.ranges, ctx.target)):
        places = zip(plan.groups, planned_addresses(plan, view, elements.start, team), strict=True)
        matrices = None if plan.instruction == "vector" else plan
        return run(_Piece(group, at, e.all(takes_part, elements.is_real(group[0])), matrices) for group, at in places)
    fast_view: Memory = view
    is_fast, width = False, 1
    if (inner := place.inner) is not None and inner not in place.gathers and not isinstance(op, ops.Atomic):
        start, extent = elements.start[inner], elements.shape[inner]
        width = accesses.widest_vector(dtype, view.origin[view.axes[inner]] + start, layout.run_along(inner), extent)
        is_fast, fast_view = accesses.whole_vectors(view, inner, start, extent, width)
    if isinstance(is_fast, bool):
        return run(checked(fast_view, width) if is_fast else checked(view, 1))
    cause = f"a vector of {width * dtype.itemsize} bytes is unaligned or crosses the view's edge"
    remarks.fallback(op.operation.location, f"for {name_of(root_of(op.tensor))}: {cause}")
    groups = layout.runs(inner or 0, width)

    def slowly() -> list[ir.Value]:
        if layout.register_count <= _MOST_UNROLLED:
            return run(checked(view, 1))
        return move_elements(op, elements, view, groups, takes_part, ctx)

    return _joined(
        e, is_fast, lambda: run(checked(fast_view, width)), slowly, groups if isinstance(op, ops.Load) else [], dtype
    )


def _joined(
    e: Emitter, is_fast: Flag, fast: _Side, slow: _Side, groups: list[list[int]], dtype: DType
) -> list[ir.Value]:
    """The sides meet as whole words. Unpacking them first would make the thread wait for each load at once."""
    bits, count = word_shape(dtype, len(groups[0])) if groups else (32, 0)

    def packed(side: _Side) -> list[ir.Value]:
        registers = side()
        return [word for group in groups for word in to_words(e, [registers[r] for r in group], dtype)]

    word_types = [e.integer_type(bits)] * count * len(groups)
    words = e.either(is_fast, partial(packed, fast), partial(packed, slow), types=word_types)
    order = [register for group in groups for register in group]
    registers = dict(zip(order, from_words(e, words, dtype) if words else [], strict=True))
    return [registers[register] for register in sorted(registers)]


@pattern(ops.Load)
def lower_load(op: ops.Load, ctx: Context) -> list[ir.Value]:
    e, dtype, fill = ctx.e, types.dtype_of(op.result.type), ctx.scalar(op.fill)

    def move(piece: _Piece) -> list[ir.Value]:
        if piece.matrices:
            return load_matrices(e, piece.matrices, piece.address, dtype)
        if op.ordered:
            return accesses.load_flag(e, piece.address, piece.condition, fill, dtype)
        return accesses.load(e, piece.address, piece.condition, fill, dtype, len(piece.registers))

    return _lower(op, ctx, move)


@pattern(ops.Store)
def lower_store(op: ops.Store, ctx: Context) -> None:
    dtype, registers = types.dtype_of(op.value.type), ctx.registers(op.value)

    def move(piece: _Piece) -> None:
        values = [registers[register] for register in piece.registers]
        if piece.matrices:
            store_matrices(ctx.e, piece.matrices, piece.address, values, dtype)
        elif op.ordered:
            accesses.store_flag(ctx.e, piece.address, piece.condition, values, dtype)
        else:
            accesses.store(ctx.e, piece.address, piece.condition, values, dtype)

    _lower(op, ctx, move)


@pattern(ops.AtomicAdd)
def lower_atomic_add(op: ops.AtomicAdd, ctx: Context) -> list[ir.Value]:
    dtype, registers = types.dtype_of(op.value.type), ctx.registers(op.value)
    return _lower(
        op, ctx, lambda p: [accesses.atomic_add(ctx, p.address, p.condition, registers[p.registers[0]], dtype)]
    )


@pattern(ops.AtomicExtreme)
def lower_atomic_extreme(op: ops.AtomicExtreme, ctx: Context) -> list[ir.Value]:
    dtype, registers = types.dtype_of(op.value.type), ctx.registers(op.value)
    update = partial(accesses.atomic_extreme, ctx.e, isinstance(op, ops.AtomicMax), dtype)
    return _lower(op, ctx, lambda p: [update(p.address, p.condition, registers[p.registers[0]])])
