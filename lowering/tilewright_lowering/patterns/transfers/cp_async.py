"""`cp.async`. Every copy is issued, and its source size says how much of it to fill with zeros."""

import math
from collections.abc import Sequence

from mlir.dialects import nvgpu

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.structure import Role
from tilewright_lowering.analysis.memory.shared_access import plan_access
from tilewright_lowering.analysis.memory.transfers import transfer_layout
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.patterns.addressing import Address, memory_of
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx, nvgpu_values
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, clamped, divides, value_of
from tilewright_lowering.patterns.memory.elements import Elements, Window
from tilewright_lowering.patterns.memory.shared_tiles import planned_addresses
from tilewright_lowering.patterns.transfers.copy_loops import Point, copy_loop

_MOST_UNROLLED, _MOST_UNROLLED_IN_A_FALLBACK = 16, 8  # copies a thread; a lone warp has no registers for any


@pattern(ops.AsyncCopy)
def lower_async_copy(op: ops.AsyncCopy, ctx: Context) -> None:
    e, shape, width, itemsize = ctx.e, op.access_shape(), op.vector, types.dtype_of(op.source.type).itemsize
    place, buffer_place = ViewInfo.of(op.source), ViewInfo.of(op.target)
    _, tensor = memory_of(op.source, ctx).strided()  # its route has tested that
    buffer, team = memory_of(op.target, ctx), ctx.team(buffer_place.is_per_warp)
    inner, origin = len(shape) - 1 if place.inner is None else place.inner, [0] * len(shape)
    if shape[inner] % width or (width > 1 and (inner != buffer_place.inner or inner in place.gathers)):
        raise op.error(f"these views have no vectors of {width} elements", remedy="let --tile-select-transfers choose")

    def copy(coords: Sequence[Number], to: Address, takes_part: Flag, is_inside: Flag, room: Number | None) -> None:
        """With no `room`, the vector is known to be all inside or all outside."""
        pointers, size = (to.pointer(e), tensor.address(coords).pointer(e)), width * itemsize
        if room is None:
            skips = e.binary("xor", e.flag(is_inside), e.flag(True))
            e.when(takes_part, lambda: inline_ptx.copy_async(e, *pointers, size, skips, op.evict))
            return
        count = e.select(is_inside, value_of(e, clamped(room, 0, width) if width > 1 else 1), e.constant(0))
        if op.evict != "normal":  # NVGPU takes no hint
            read = e.binary("mul", count, e.constant(itemsize))
            e.when(takes_part, lambda: inline_ptx.copy_async(e, *pointers, size, read, op.evict))
            return
        ends = zip(pointers, (types.SHARED_SPACE, types.GLOBAL_SPACE), strict=True)
        target, source = (
            nvgpu_values.described(e, at, 1, nvgpu_values.memref_type([width], itemsize, s)) for at, s in ends
        )
        first, elements = [nvgpu_values.index(e, 0)], nvgpu_values.index(e, Int(e, count, 32, 0, width))
        skips_l1 = size == VECTOR_BYTES
        e.when(
            takes_part,
            lambda: nvgpu.device_async_copy(
                target, first, source, first, width, src_elements=elements, bypass_l1=skips_l1
            ),
        )

    most = _MOST_UNROLLED_IN_A_FALLBACK * (team.warps > 1) if ctx.is_slow_path else _MOST_UNROLLED
    if not place.gathers and math.prod(shape) > most * width * team.count:
        start = [ctx.integer(coord) for coord in op.coords]

        def body(points: list[Point]) -> None:
            [(coords, is_part)] = points
            at = [a + b for a, b in zip(start, coords, strict=True)]
            copy(at, buffer.address(coords), is_part, tensor.contains(at), tensor.sizes[inner] - at[inner])

        copy_loop(e, team, shape, inner, width, body)
        return
    layout = transfer_layout(op)
    elements, groups = Elements(op, layout, team, ctx), layout.runs(inner, width)
    shared, start_forms = buffer_place.buffer.layout, buffer_place.start(ctx.ranges)
    plan = plan_access(layout, shape, shared, False, buffer_place.axes, start_forms, width * itemsize)
    if plan and [group[0] for group in plan.groups] == [group[0] for group in groups]:
        targets = planned_addresses(plan, buffer, origin, team)
    else:
        targets = [
            buffer.address([a + b for a, b in zip(elements.origin, layout.offsets[g[0]], strict=True)]) for g in groups
        ]
    window, takes_part = Window(elements, tensor), ctx.holds_first_copy(layout, team)
    end = window.spans[inner].high if width > 1 else 0

    def copy_all(are_whole: bool) -> None:
        for (first, *_), to in zip(groups, targets, strict=True):
            room = None if are_whole else end - elements.origin[inner] - layout.offsets[first][inner]
            is_part, is_inside = e.all(takes_part, elements.is_real(first)), window.holds(first, inner, 1)
            copy(elements.coords(first), to, is_part, is_inside, room)

    # A copy that may stop short takes six more instructions, which can make a producer the limit.
    is_producer = width > 1 and not _has_mmas(op) and not ctx.is_slow_path
    e.either(is_producer and divides(width, end), lambda: copy_all(True), lambda: copy_all(False))


def _has_mmas(op: ops.AsyncCopy) -> bool:
    role = Role.around(op.operation)
    return role is None or any(isinstance(each, ops.MatrixMultiply) for each in tile_ops(role.body))
