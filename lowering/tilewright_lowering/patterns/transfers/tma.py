"""Tensor and plain bulk copies."""

from collections.abc import Iterator, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import nvgpu, nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.locations import without_callers
from tilewright_dialect.targets import Feature
from tilewright_lowering.abi import tensor_map_of
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.memory.tma_boxes import box_starts, split_axis
from tilewright_lowering.analysis.memory.transfers import transfer_layout
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.patterns.addressing import SharedMemory, SubviewMemory, memory_of, shared_address
from tilewright_lowering.patterns.barriers.arrivals import signalled_by
from tilewright_lowering.patterns.barriers.mbarriers import Mbarrier
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx, nvgpu_values
from tilewright_lowering.patterns.emit.integers import Number, bounds, clamped, narrow, value_of
from tilewright_lowering.patterns.grid import cluster_rank
from tilewright_lowering.patterns.memory import device_maps
from tilewright_lowering.patterns.memory.elements import Elements

# A box that starts at either limit lies outside any tensor that has a map, as does one from further out.
_COORDINATE_LIMITS = -(1 << 30), (1 << 31) - 512


def _start_of(buffer: SubviewMemory, coords: Sequence[Number]) -> ir.Value:
    assert isinstance(buffer.base, SharedMemory)
    offset = buffer.base.layout.unswizzled([narrow(position) for position in buffer.in_base(coords)])
    return shared_address(buffer.e, buffer.base.offset + offset).pointer(buffer.e)


def _advanced(coordinate: Number, offset: Number) -> Number:
    """A coordinate far past the end stays there. Wrapped, it would be negative, which a store's must not be."""
    least, most = INT64.int_range
    return clamped(coordinate, least, most - bounds(offset)[1]) + offset


def _boxes(op: ops.TmaLoad | ops.TmaStore, ctx: Context, shares: int = 1) -> Iterator[tuple[ir.Value, list[Number]]]:
    """For each of this block's boxes: where it lies in shared memory, and its coordinates, innermost first."""
    tensor, buffer, share = memory_of(op.tensor, ctx), memory_of(op.buffer, ctx), list(op.access_shape())
    share[axis := split_axis(op.access_shape(), ViewInfo.of(op.buffer))] //= shares
    corner = tensor.in_base([ctx.integer(coord) for coord in op.coords])
    for start in box_starts(tuple(share), op.box):
        at: list[Number] = list(start)
        at[axis] += cluster_rank(ctx) * share[axis] if shares > 1 else 0
        coords = list(corner)
        for along, offset in zip(tensor.axes, at, strict=True):
            coords[along] = _advanced(corner[along], offset)
        yield (
            _start_of(buffer, at),
            [clamped(coords[a], *_COORDINATE_LIMITS) for a in reversed(tensor_map_of(op).order)],
        )


def _map_of(op: ops.TmaLoad | ops.TmaStore, ctx: Context) -> ir.Value:
    if isinstance(op, ops.TmaLoad) and ViewInfo.of(op.tensor).is_regrouped:
        return device_maps.current_map(op, ctx)
    return ctx.tensor_maps[tensor_map_of(op)]


def _for_nvgpu(
    op: ops.TmaLoad | ops.TmaStore, pointer: ir.Value, found: ir.Value, ctx: Context
) -> tuple[ir.Value, ir.Value]:
    e, tensor_map = ctx.e, tensor_map_of(op)
    box = nvgpu_values.memref_type(tensor_map.box, types.dtype_of(op.buffer.type).itemsize, types.SHARED_SPACE)
    swizzle = f"swizzle_{tensor_map.swizzle}b" if tensor_map.swizzle else "none"
    form = f"tensor = {box}, swizzle = {swizzle}, l2promo = none, oob = zero, interleave = none"
    descriptor = nvgpu_values.cast_to(e, found, f"!nvgpu.tensormap.descriptor<{form}>")
    return nvgpu_values.described(e, pointer, len(tensor_map.box), box), descriptor


def _byte_count(op: ops.Transfer) -> int:
    return types.dtype_of(op.buffer.type).bytes_of(op.access_shape())


@pattern(ops.TmaUsable)
def lower_tma_usable(op: ops.TmaUsable, ctx: Context) -> list[ir.Value]:
    e = ctx.e
    if ViewInfo.of(op.source).is_regrouped:
        return [e.flag(device_maps.can_be_mapped(op.source, ctx))]
    if ctx.usable_maps is None:
        return [e.flag(False)]
    bit = e.binary("and", ctx.usable_maps, e.constant(1 << ViewInfo.of(op.source).argument, 64))
    return [e.compare("ne", bit, e.constant(0, 64))]


def _neighbours(op: ops.SignallingLoad, step: int) -> list[ops.SignallingLoad]:
    """The loads into the same slot that come straight before `op`, or after it, nearest first."""
    block, found = statements(op.operation.block), []
    for operation in (
        block[block.index(op.operation) :: step][1:] if isinstance(defining_op(op.signal), ops.Put) else ()
    ):
        if isinstance(other := as_tile_op(operation), ops.SignallingLoad) and other.signal == op.signal:
            found.append(other)
        elif other is None or not other.is_pure:
            break
    return found


@pattern(ops.TmaLoad, ops.BulkLoad)
def lower_load(op: ops.SignallingLoad, ctx: Context) -> None:
    """The last of a run of loads issues them all. Every block expects all the bytes, also those multicast to it."""
    if _neighbours(op, 1):
        return
    e, (barrier, arrives), loads = ctx.e, signalled_by(op, ctx), [*reversed(_neighbours(op, -1)), op]

    def issue() -> None:
        nvvm.mbarrier_expect_tx(barrier.pointer(e), e.constant(sum(map(_byte_count, loads))))
        for load in loads:
            with without_callers(load.operation.location):
                _load_boxes(load, barrier, ctx) if isinstance(load, ops.TmaLoad) else _load_row(load, barrier, ctx)
        if arrives:
            barrier.arrive(e)

    ctx.as_leader(issue)


def _load_row(op: ops.SignallingLoad, barrier: Mbarrier, ctx: Context) -> None:
    e, target = ctx.e, _start_of(memory_of(op.target, ctx), [0] * len(op.coords))
    source = memory_of(op.source, ctx).address([ctx.integer(coord) for coord in op.coords]).pointer(e)
    nvvm.cp_async_bulk_shared_cluster_global(target, source, barrier.pointer(e), e.constant(_byte_count(op)))


def _load_boxes(op: ops.TmaLoad, barrier: Mbarrier, ctx: Context) -> None:
    e, shares = ctx.e, ctx.kernel.cluster_size if op.multicast else 1
    mask = e.constant((1 << shares) - 1, 16) if op.multicast else None
    policy = None if op.evict == "normal" else inline_ptx.eviction_policy(e, op.evict)
    tensor_map = _map_of(op, ctx)
    for pointer, coords in _boxes(op, ctx, shares):
        if ctx.target.has(Feature.MULTICAST) and policy is None:
            (box, descriptor), (group, index) = _for_nvgpu(op, pointer, tensor_map, ctx), barrier.in_group(e)
            at = [nvgpu_values.index(e, coord) for coord in coords]
            nvgpu.tma_async_load(box, group, descriptor, at, index, multicast_mask=mask)
        else:  # NVGPU takes no hint, and names only the cluster's memory, which is slow without multicast
            pointer = pointer if mask is None else e.convert("addrspacecast", pointer, e.type("!llvm.ptr<7>"))
            form = {"multicast_mask": mask, "l2_cache_hint": policy, "is_cta_only": mask is None}
            where = tensor_map, [value_of(e, coord) for coord in coords]
            nvvm.cp_async_bulk_tensor_shared_cluster_global(pointer, *where, barrier.pointer(e), [], **form)


@pattern(ops.TmaStore)
def lower_tma_store(op: ops.TmaStore, ctx: Context) -> None:
    e, tensor_map = ctx.e, _map_of(op, ctx)

    def issue() -> None:
        for pointer, coords in _boxes(op, ctx):
            if op.accumulate:
                nvvm.cp_async_bulk_tensor_reduce(
                    tensor_map, pointer, nvvm.TMAReduxKind.ADD, [value_of(e, c) for c in coords]
                )
            else:
                nvgpu.tma_async_store(
                    *_for_nvgpu(op, pointer, tensor_map, ctx), [nvgpu_values.index(e, c) for c in coords]
                )

    ctx.as_leader(issue, ViewInfo.of(op.source).is_per_warp)


@pattern(ops.BulkStore)
def lower_bulk_store(op: ops.BulkStore, ctx: Context) -> None:
    e, tensor, buffer, place = ctx.e, memory_of(op.target, ctx), memory_of(op.source, ctx), ViewInfo.of(op.target)
    if op.accumulate or place.inner is None:
        raise op.error("this is no plain bulk store", remedy="let --tile-select-transfers choose")
    size = e.constant(op.access_shape()[place.inner] * types.dtype_of(op.source.type).itemsize)

    def store_row(coords: list[Number], row: Sequence[Number]) -> None:
        source, target = _start_of(buffer, row), tensor.address(coords).pointer(e)
        e.when(tensor.contains(coords), lambda: nvvm.cp_async_bulk_global_shared_cta(target, source, size))

    if not place.gathers:
        ctx.as_leader(lambda: store_row([ctx.integer(coord) for coord in op.coords], [0] * len(op.coords)))
        return
    rows = Elements(op, layout := transfer_layout(op), ctx.threads, ctx)
    for register, at in enumerate(layout.offsets):
        row = [origin + offset for origin, offset in zip(rows.origin, at, strict=True)]
        is_mine = e.all(rows.is_real(register), ctx.holds_first_copy(layout, ctx.threads))
        e.when(is_mine, partial(store_row, rows.coords(register), row))
