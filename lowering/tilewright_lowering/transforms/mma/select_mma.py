"""Instruction selection for dots: `wgmma` or `mma.sync`, with operands where those want them."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT8
from tilewright_dialect.layouts.fragments import MMA_DEPTH_BYTES, WGMMA_ROWS, WarpGrid, is_accumulator, wgmma_columns
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.resources import MOST_LHS_REGISTERS, tile_registers
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.scratch import needs_scratch
from tilewright_lowering.analysis.memory.views import tile_ops, warps_at
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import after, before, remove_dead_code
from tilewright_lowering.builders.subviews import load_at
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.transforms.mma.matrix_operands import described, in_new_buffer


@kernel_pass("tile-select-mma", only_with=ops.Dot)
def select_mma(kernel: Kernel, options: Options) -> None:
    """Replace each `dot` by `wgmma` where the target and the shape allow, else by `mma_sync` steps along K."""
    ranges, target = IntegerRanges(), options.target
    has_wgmma = target.has(Feature.WGMMA) and not Economy.NO_WGMMA.is_made_in(kernel)
    for dot in tile_ops(kernel.body):
        if isinstance(dot, ops.Dot):
            layout = assigned_layout(dot.result)
            if not is_accumulator(layout, dot.sizes[:2]):
                raise dot.error("no matrix instruction gives this layout", remedy="leave the result's layout out")
            grid = WarpGrid.of(layout)
            if Economy.LHS_IN_REGISTERS.is_made_in(kernel):
                _convert_lhs(dot, grid)
            uses_wgmma = has_wgmma and _chooses_wgmma(dot, grid)
            with before(dot.operation):
                result = _wgmma(dot, grid, ranges, target) if uses_wgmma else _mma_sync(dot, grid)
            dot.result.replace_all_uses_with(result)
    remove_dead_code(kernel.operation)


def _chooses_wgmma(dot: ops.Dot, grid: WarpGrid) -> bool:
    if obstacle := _obstacle_to_wgmma(dot, grid):
        obstacle.remark(dot.operation.location, "dot uses mma.sync, not wgmma")
    else:
        remarks.applied(dot.operation.location, "dot uses wgmma")
    return obstacle is None


def _obstacle_to_wgmma(dot: ops.Dot, grid: WarpGrid) -> Obstacle | None:
    (m, n, _), warps = dot.sizes, warps_at(dot.operation)
    if grid.rows % WARPGROUP_WARPS:
        if m % WGMMA_ROWS:
            return Obstacle(f"it has {m} rows", f"use a multiple of {WGMMA_ROWS}; swapping the operands may give one")
        if warps % WARPGROUP_WARPS:
            return Obstacle("its warps are not whole warpgroups", f"use a multiple of {WARPGROUP_WARPS}, not {warps}")
        return Obstacle(
            "its result takes its layout from a tile that wgmma cannot give",
            f"combine it only with dots of a multiple of {WGMMA_ROWS} rows",
        )
    columns = wgmma_columns(n // grid.columns)
    if types.dtype_of(dot.lhs.type) == INT8 and columns > 32 and columns % 16:
        return Obstacle(f"no int8 wgmma has {columns} columns", "give each warpgroup a multiple of 16 columns")
    return None


def _in_registers(value: ir.Value, layout: Layout) -> ir.Value | None:
    """`value` as fragments, if that takes no shared memory. An accumulator of 32 or 8 bits takes shuffles."""
    if not types.is_tile(value.type):
        return None
    conversion = ops.ConvertLayout.create(value, type=types.with_layout(value.type, layout))
    return None if needs_scratch(conversion) else conversion.result


def _convert_lhs(dot: ops.Dot, grid: WarpGrid) -> None:
    """Into fragments, where it is made. A conversion can go in pieces, and leaves no buffer that a loop must keep."""
    (m, _, k), tile = dot.sizes, dot.lhs
    dtype = types.dtype_of(tile.type)
    layout = grid.lhs(m, k, dtype.itemsize)
    if types.is_tile(tile.type) and tile_registers(layout, dtype) <= MOST_LHS_REGISTERS:
        with before(dot.operation) if isinstance(tile.owner, ir.Block) else after(tile.owner.operation):
            dot.lhs = ops.ConvertLayout.build(tile, type=types.with_layout(tile.type, layout))


def _accumulator(dot: ops.Dot) -> ir.Value | None:
    return None if is_zero(dot.acc) else dot.acc


def _wgmma(dot: ops.Dot, grid: WarpGrid, ranges: IntegerRanges, target: Target) -> ir.Value:
    (m, n, k), itemsize = dot.sizes, types.dtype_of(dot.lhs.type).itemsize

    lhs = _in_registers(dot.lhs, grid.lhs(m, k, itemsize)) or described(dot, 0, WGMMA_ROWS, ranges, target)
    rhs = described(dot, 1, wgmma_columns(n // grid.columns), ranges, target)
    return ops.Wgmma.build(lhs, rhs, _accumulator(dot), type=dot.result.type)


def _mma_sync(dot: ops.Dot, grid: WarpGrid) -> ir.Value:
    (m, n, k), lhs_dtype, rhs_dtype = dot.sizes, types.dtype_of(dot.lhs.type), types.dtype_of(dot.rhs.type)
    itemsize = lhs_dtype.itemsize
    depth = MMA_DEPTH_BYTES // itemsize

    def source(value: ir.Value, layout: Layout, depth_axis: int) -> ir.Value:
        if types.is_shared(value.type):
            return value
        span = types.shape_of(value.type)[1 - depth_axis] if itemsize == 2 else 0  # `ldmatrix` transposes those
        return _in_registers(value, layout) or in_new_buffer(value, dot, depth_axis, span)

    def step(value: ir.Value, starts: tuple[int, int], type_: ir.Type) -> ir.Value:
        if types.is_shared(value.type):
            return load_at(value, starts, type_)
        return ops.Extract.build(value, type=type_, starts=starts, steps=(1, 1))

    lhs, rhs = source(dot.lhs, grid.lhs(m, k, itemsize), 1), source(dot.rhs, grid.rhs(k, n, itemsize), 0)
    lhs_type = types.tile_type((m, depth), lhs_dtype, grid.lhs(m, depth, itemsize))
    rhs_type = types.tile_type((depth, n), rhs_dtype, grid.rhs(depth, n, itemsize))
    acc = _accumulator(dot)
    for at in range(0, k, depth):
        fragments = step(lhs, (0, at), lhs_type), step(rhs, (at, 0), rhs_type)
        acc = ops.MmaSync.build(*fragments, acc, type=dot.result.type)
    assert acc is not None
    return acc
