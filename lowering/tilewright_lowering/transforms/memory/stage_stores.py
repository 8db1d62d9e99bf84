"""Epilogue staging: sends accumulators to global memory by TMA, through small buffers of each warp's own.

before: store(c, acc)
after:  for each subtile of the warp's rows: store(buffer, subtile); store_buffer(buffer, c)
"""

import math
from collections import deque

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, MMA_ROWS, WarpGrid
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, MAX_PANEL_BYTES, SharedLayout
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.shared_access import allows_matrices, plan_access
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.analysis.resources.staging import (
    Write,
    is_worth_staging,
    spare_for_stores,
    writes_an_accumulator,
)
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import before, erase
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import new_buffer, store_whole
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
    spare, replaced = spare_for_stores(kernel, options.target), []
    for role in kernel.roles:
        pools: dict[tuple[int, DType], deque[ir.Value]] = {}
        results = [op for op in tile_ops(role.body) if isinstance(op, Write) and writes_an_accumulator(op)]
        writes = [op for op in results if is_worth_staging(op)]
        for op in results:
            if not is_worth_staging(op) and ViewInfo.of(op.target).is_aligned:  # else it is listed as a slow path
                cause = "its view is transposed, strided, gathered or reshaped"
                remarks.missed(op.operation.location, _MISSED, cause=cause, remedy="store to contiguous rows")
        keys = [(_warp_width(op), types.dtype_of(op.value.type)) for op in writes]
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


def _obstacle(width: int, dtype: DType, spare: int, target: Target) -> Obstacle:
    if _buffer_layout(width, dtype, target.shared_bytes, target):
        return Obstacle(f"only {max(spare, 0)} bytes of shared memory are free", "use fewer stages or a smaller tile")
    return Obstacle(
        f"no buffer takes a warp's {width} columns of {dtype} without bank conflicts",
        "store wider tiles, or a wider type",
    )


def _warp_width(op: Write) -> int:
    return op.access_shape()[1] // assigned_layout(op.value).warps_along(1)


def _buffer_layout(width: int, dtype: DType, budget: int, target: Target) -> SharedLayout | None:
    """A warp's buffer: the widest panels that are written without bank conflicts, and as many as suit."""
    itemsize = dtype.itemsize
    for panel in (128, 64, 32, CHUNK_BYTES):
        limit = min(budget // MMA_ROWS, panel if panel == MAX_PANEL_BYTES else _WIDEST_ROW)
        widths = [w for w in range(MMA_COLUMNS, limit // itemsize + 1, MMA_COLUMNS) if width % w == 0]
        for columns in reversed([w for w in widths if w * itemsize % panel == 0]):
            layout = SharedLayout((MMA_ROWS, columns), itemsize, 1, panel)
            part = _ONE_WARP.accumulator(MMA_ROWS, columns)
            plan = plan_access(part, layout.shape, layout, allows_matrices(part, True, target))
            if plan and not plan.conflicts:
                return layout
    return None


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
