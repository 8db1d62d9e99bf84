"""The loop in which threads share the elements of any view, and fills by such loops."""

import math
from collections.abc import Callable, Sequence

from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import UINT8
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.targets import Feature
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.patterns.addressing import (
    Memory,
    SharedMemory,
    SubviewMemory,
    memory_of,
    shared_address,
)
from tilewright_lowering.patterns.context import Context, Threads, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, bounds, factor_of, less, narrow, value_of
from tilewright_lowering.patterns.memory import accesses
from tilewright_lowering.patterns.memory.reshapes import product, unravelled

Point = tuple[list[Number], Flag]  # coordinates, and whether they are part of the copy

_BULK_FILL_UNIT = 8


def copy_loop(
    e: Emitter,
    team: Threads | None,
    sizes: Sequence[Number],
    inner: int,
    width: int,
    body: Callable[[list[Point]], None],
    batch: int = 1,
) -> None:
    """Visits every run of `width` elements along `inner`: shared among `team`, or all by each thread."""
    order = [axis for axis in range(len(sizes)) if axis != inner] + [inner]
    counts = [sizes[axis] // width if axis == inner else sizes[axis] for axis in order]
    total, (first, threads) = product(counts), (team.index, team.count) if team else (0, 1)
    most = bounds(total)[1]
    batch, bits = min(batch, max(-(-most // threads), 1)), 32 if most < 1 << 30 else 64

    def visit(index: Number, is_inside: Flag) -> None:
        points = []
        for step in range(batch):
            found = unravelled(e, index + step * threads, counts)
            coords = [found[order.index(axis)] * (width if axis == inner else 1) for axis in range(len(sizes))]
            points.append((coords, less(index + step * threads, total) if step else is_inside))
        body(points)

    if most <= threads * batch:
        visit(first, less(first, total))
    else:
        limits = [value_of(e, number, bits) for number in (first, total, threads * batch)]
        e.repeat(*limits, lambda index: visit(Int(e, index, bits, 0, most - 1), True))  # type: ignore[call-arg]


@pattern(ops.Clear)
def lower_clear(op: ops.Clear, ctx: Context) -> None:
    e, place, view, dtype = ctx.e, ViewInfo.of(op.target), memory_of(op.target, ctx), types.dtype_of(op.target.type)
    team = ctx.team(place.is_per_warp)
    if span := _byte_span(view):
        _clear_bytes(*span, team, place.is_per_warp, ctx)
        return
    inner = len(view.sizes) - 1 if place.inner is None else place.inner
    size, zero = view.sizes[inner], e.number(0, dtype)
    width = accesses.widest_vector(dtype, view.origin[view.axes[inner]])
    is_strided, fast = view.strided()
    is_fast = width > 1 and e.all(is_strided, fast.is_aligned_at(inner, 0, width))

    def fill(memory: Memory, first: Number, count: Number, each: int) -> None:
        def body(points: list[Point]) -> None:
            [(coords, is_part)] = points
            coords[inner] += first
            at, is_backed = memory.resolve(coords)
            accesses.store(e, at, e.all(is_part, is_backed), [zero] * each, dtype)

        copy_loop(e, team, [count if axis == inner else n for axis, n in enumerate(view.sizes)], inner, each, body)

    def vectors_then_tail() -> None:
        fill(fast, 0, size, width)
        fill(fast, size // width * width, size % width, 1)

    e.either(is_fast, vectors_then_tail, lambda: fill(view, 0, size, 1))


def _byte_span(view: SubviewMemory) -> tuple[Number, Number] | None:
    """The first byte and the byte count of a view of shared memory that has no gaps."""
    if not isinstance(view.base, SharedMemory):
        return None
    layout, sizes = view.base.layout, dict(zip(view.axes, view.sizes, strict=True))
    last = [axis for axis in (layout.row_axis, layout.inner) if axis is not None]
    order = [axis for axis in range(len(layout.shape)) if axis not in last] + last
    partial = [axis for axis in order if bounds(sizes.get(axis, 1))[0] < layout.shape[axis]]
    if partial:
        is_cut_up = (
            partial[-1] in last
            and layout.panel
            and (partial[-1] == layout.inner or layout.panel < layout.shape[layout.inner] * layout.itemsize)
        )
        if is_cut_up or any(bounds(sizes.get(axis, 1))[1] > 1 for axis in order[: order.index(partial[-1])]):
            return None
    start = view.base.offset + layout.unswizzled([narrow(position) for position in view.origin])
    return start, narrow(product(view.sizes)) * layout.itemsize


def _clear_bytes(start: Number, size: Number, team: Threads, per_warp: bool, ctx: Context) -> None:
    e, unit = ctx.e, math.gcd(VECTOR_BYTES, factor_of(start))

    def fill(first: Number, count: Number, each: int) -> None:
        def body(points: list[Point]) -> None:
            [([at], is_part)] = points
            accesses.store(e, shared_address(e, first + narrow(at)), is_part, [e.constant(0, 8)] * each, UINT8)

        copy_loop(e, team, [count], 0, each, body)

    if ctx.target.has(Feature.BULK_FILL) and unit >= _BULK_FILL_UNIT:
        unit = _BULK_FILL_UNIT
        in_register = Int(e, inline_ptx.opaque(e, value_of(e, start)), 32, *bounds(start))  # ptxas refuses a symbol
        pointer, count = shared_address(e, in_register).pointer(e), value_of(e, size // unit * unit, 64)
        e.when(less(unit - 1, size), lambda: ctx.as_leader(lambda: nvvm.st_bulk(pointer, count), per_warp))
    else:
        fill(start, size, unit)
    fill(start + size // unit * unit, size % unit, 1)
