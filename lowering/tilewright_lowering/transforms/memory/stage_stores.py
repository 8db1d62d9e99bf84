"""Epilogue staging: sends accumulators to global memory by TMA, through small buffers of each warp's own.

before: store(c, acc)
after:  for each subtile of the warp's rows: store(buffer, subtile); store_buffer(buffer, c)
"""

import math
from collections import deque
from collections.abc import Iterator

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, MMA_ROWS, WarpGrid, has_fragment_rows
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, MAX_PANEL_BYTES, SharedLayout
from tilewright_dialect.resources import WARP_STAGING_BYTES
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.shared_access import allows_matrices, plan_access
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.analysis.resources.budget import Usage
from tilewright_lowering.analysis.resources.staging import (
    Write,
    is_worth_staging,
    spare_for_stores,
    suits_tma_stores,
    writes_an_accumulator,
)
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import before, erase
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import SubviewBuilder, new_buffer, store_whole
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle

_MISSED = "store not staged through shared memory"
_MAX_BUFFERS = 4
_WIDEST_ROW = 512
_ONE_WARP = WarpGrid(1, 1, 1)


@kernel_pass("tile-stage-stores")
def stage_stores(kernel: Kernel, options: Options) -> None:
    """With TMA, let each warp write its rows of an accumulator to a buffer of its own, and store that in bulk.

    Warps then wait for no one else, and the buffers take what shared memory is left over.
    """
    if not options.target.has(Feature.TMA) or Economy.NO_OPTIONAL_BUFFERS.is_made_in(kernel):
        return
    _transpose_views(kernel)
    spare, replaced = spare_for_stores(kernel, options.target), []
    for role in kernel.roles:
        pools: dict[tuple[int, DType, int], deque[ir.Value]] = {}
        results = [op for op in tile_ops(role.body) if isinstance(op, Write) and writes_an_accumulator(op)]
        writes = [op for op in results if is_worth_staging(op)]
        for op in results:
            if not is_worth_staging(op) and ViewInfo.of(op.target).is_aligned:  # else it is listed as a slow path
                cause = "its view is strided, gathered or reshaped"
                remarks.missed(op.operation.location, _MISSED, cause=cause, remedy="store to contiguous rows")
        keys = [(_warp_width(op), types.dtype_of(op.value.type), ViewInfo.of(op.target).inner or 0) for op in writes]
        if writes and spare < role.warps * WARP_STAGING_BYTES:  # such as an operand that the mainloop is done with
            spare = max(spare, Usage(kernel).idle_bytes(writes))
        for op, key in zip(writes, keys, strict=True):
            if key not in pools and (layout := _buffer_layout(*key, spare // role.warps, options.target)):
                alike = [other for other, its in zip(writes, keys, strict=True) if its == key]
                parts = sum(math.prod(other.access_shape()) for other in alike) // role.warps // math.prod(layout.shape)
                count = min(parts, _MAX_BUFFERS, spare // role.warps // layout.size)
                spare -= count * role.warps * layout.size
                pools[key] = _new_pool(role, op, layout, count)
            if key in pools:
                with before(op.operation):
                    _stage(op, pools[key])
                replaced.append(op.operation)
                remarks.applied(op.operation.location, "store staged through shared memory, a warp at a time")
            else:
                _obstacle(*key, spare, options.target).remark(op.operation.location, _MISSED)
    erase(replaced)


def _transpose_views(kernel: Kernel) -> None:
    """Storing `acc.T` is storing `acc` to the transposed view. `stmatrix` then transposes it on the way."""
    for op in tile_ops(kernel.body):
        if not isinstance(op, Write) or len(shape := op.access_shape()) != 2 or not types.is_global(op.target.type):
            continue
        layout = types.layout_of(op.value.type)
        if not layout or not has_fragment_rows(layout := layout.with_axes((1, 0)), shape[::-1]):
            continue
        if suits_tma_stores(ViewInfo.of(op.target)) and not any(use for r in op.operation.results for use in r.uses):
            with before(op.operation):
                op.value = ops.Transpose.build(op.value, order=(1, 0))
                op.target = SubviewBuilder.of(op.target).permuted((1, 0)).build(types.extents_of(op.target.type)[::-1])
            op.operation.operands[2], op.operation.operands[3] = reversed(op.coords)
            for value in (op.value, *op.operation.results):
                value.set_type(types.with_layout(op.value.type, layout))


def _obstacle(width: int, dtype: DType, inner: int, spare: int, target: Target) -> Obstacle:
    if _buffer_layout(width, dtype, inner, target.shared_bytes, target):
        return Obstacle(f"only {max(spare, 0)} bytes of shared memory are free", "use fewer stages or a smaller tile")
    return Obstacle(
        f"no buffer takes a warp's {width} columns of {dtype} without bank conflicts",
        "store wider tiles, or a wider type",
    )


def _warp_width(op: Write) -> int:
    return op.access_shape()[1] // assigned_layout(op.value).warps_along(1)


def _buffer_layout(width: int, dtype: DType, inner: int, budget: int, target: Target) -> SharedLayout | None:
    """A warp's buffer: the first that is written without bank conflicts."""
    for layout in _candidates(width, dtype.itemsize, inner, budget // MMA_ROWS):
        part = _ONE_WARP.accumulator(*layout.shape)
        plan = plan_access(part, layout.shape, layout, allows_matrices(part, True, target))
        if plan and not plan.conflicts:
            return layout
    return None


def _candidates(width: int, itemsize: int, inner: int, row_bytes: int) -> Iterator[SharedLayout]:
    """The widest panels first, and as many as suit. Where columns are contiguous, each is one panel's row."""
    for panel in (128, 64, 32, CHUNK_BYTES) if inner else (MMA_ROWS * itemsize,):
        limit = min(row_bytes, panel if panel == MAX_PANEL_BYTES else _WIDEST_ROW if inner else MAX_PANEL_BYTES)
        for columns in reversed(range(MMA_COLUMNS, limit // itemsize + 1, MMA_COLUMNS)):
            if width % columns == 0 and (not inner or columns * itemsize % panel == 0):
                yield SharedLayout((MMA_ROWS, columns), itemsize, inner, panel)


def _new_pool(role: Role, op: Write, layout: SharedLayout, count: int) -> deque[ir.Value]:
    with ir.InsertionPoint.at_block_begin(role.body), op.operation.location:
        return deque(
            [new_buffer(layout, types.dtype_of(op.value.type), "staging", per_warp=True) for _ in range(count)]
        )


def _stage(op: Write, pool: deque[ir.Value]) -> None:
    layout, width = assigned_layout(op.value), _warp_width(op)
    origin = layout.thread_origin(Scalar(0), Scalar(ops.WarpId.build()))
    top, left = (start + Scalar(coord) for start, coord in zip(origin, op.coords, strict=True))
    shape = types.shape_of(pool[0].type)
    type_ = types.tile_type(shape, types.dtype_of(pool[0].type), _ONE_WARP.accumulator(*shape))
    rows = sorted({row for row, _ in layout.offsets if row % MMA_ROWS == 0})
    starts = [(row, column) for row in rows for column in range(0, width, shape[1])]
    # With a buffer for each part, one fence serves them all. With fewer, each is sent off as soon as it is full.
    for batch in [starts] if len(starts) <= len(pool) else [[start] for start in starts]:
        buffers = list(pool)[: len(batch)]
        pool.rotate(-len(batch))
        for start, buffer in zip(batch, buffers, strict=True):
            store_whole(ops.WarpPart.build(op.value, type=type_, starts=start), buffer)
        for (row, column), buffer in zip(batch, buffers, strict=True):
            coords = scalars.values([top + row, left + column])
            ops.StoreBuffer.create(buffer, op.target, coords, accumulate=isinstance(op, ops.AtomicAdd))
