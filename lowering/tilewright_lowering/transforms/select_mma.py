"""Turns each product into the target's matrix instructions, with operands where those want them."""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import producer
from tilewright_dialect.dtypes import INT8
from tilewright_dialect.fragments import MMA_DEPTH_BYTES, WGMMA_ROWS, WarpGrid, is_accumulator, wgmma_columns
from tilewright_dialect.layout import Layout
from tilewright_dialect.shared_layout import PATTERN_ROWS, SharedLayout
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature, Target
from tilewright_lowering.analysis.facts import Facts
from tilewright_lowering.analysis.placement import Placement, tile_ops
from tilewright_lowering.analysis.registers import assigned_layout, holds_all_of, warps_at
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import after, before, remove_dead_code
from tilewright_lowering.transforms.layout_rules import natural_layout
from tilewright_lowering.windows import load_at, load_whole, new_buffer, store_whole


@kernel_pass("tile-select-mma")
def select_mma(kernel: Kernel, options: Options) -> None:
    """Replace each `dot` by `wgmma` where the target and the shape allow, else by `mma_sync` steps along K."""
    facts = Facts()
    for dot in tile_ops(kernel.body):
        if isinstance(dot, ops.Dot):
            layout = assigned_layout(dot.result)
            if not is_accumulator(layout, dot.sizes[:2]):
                raise dot.error("no matrix instruction gives this layout", remedy="leave the result's layout out")
            grid = WarpGrid.of(layout)
            with before(dot.operation):
                product = _wgmma(dot, grid, facts) if _suits_wgmma(dot, grid, options.target) else _mma_sync(dot, grid)
            dot.result.replace_all_uses_with(product)
    remove_dead_code(kernel.operation)


def _suits_wgmma(dot: ops.Dot, grid: WarpGrid, target: Target) -> bool:
    columns = wgmma_columns(dot.sizes[1] // grid.columns)
    has_shape = types.dtype_of(dot.lhs.type) != INT8 or columns <= 32 or columns % 16 == 0
    return target.has(Feature.WGMMA) and grid.rows % WARPGROUP_WARPS == 0 and has_shape


def _in_registers(value: ir.Value, layout: Layout) -> ir.Value | None:
    if types.is_tile(value.type) and holds_all_of(assigned_layout(value), layout, types.shape_of(value.type)):
        return ops.ConvertLayout.build(value, type=types.with_layout(value.type, layout))
    return None


def _in_new_buffer(value: ir.Value, dot: ops.Dot, depth_axis: int) -> ir.Value:
    """A tile is stored where it is made, so that a loop does not store it again and again."""
    shape, dtype = types.shape_of(value.type), types.dtype_of(value.type)
    if types.is_shared(value.type):
        value = load_whole(value, types.tile_type(shape, dtype, natural_layout(value, warps_at(dot.operation))))
    owner = value.owner
    with before(dot.operation) if isinstance(owner, ir.Block) else after(owner.operation):
        buffer = new_buffer(SharedLayout.widest(shape, dtype.itemsize, depth_axis), dtype, "operand")
        store_whole(value, buffer)
    return buffer


def _accumulator(dot: ops.Dot) -> ir.Value | None:
    splat = producer(dot.acc) if dot.acc is not None else None
    start = producer(splat.source) if isinstance(splat, ops.Splat) else None
    return None if isinstance(start, ops.Constant) and start.number == 0 else dot.acc


def _wgmma(dot: ops.Dot, grid: WarpGrid, facts: Facts) -> ir.Value:
    (m, n, k), itemsize = dot.sizes, types.dtype_of(dot.lhs.type).itemsize

    def described(value: ir.Value, depth_axis: int, span: int) -> ir.Value:
        is_ready = types.is_shared(value.type) and _fit_descriptor(value, depth_axis, span, facts)
        return value if is_ready else _in_new_buffer(value, dot, depth_axis)

    lhs = _in_registers(dot.lhs, grid.lhs(m, k, itemsize)) or described(dot.lhs, 1, WGMMA_ROWS)
    rhs = described(dot.rhs, 0, wgmma_columns(n // grid.columns))
    return ops.Wgmma.build(lhs, rhs, _accumulator(dot), type=dot.result.type)


def _fit_descriptor(view: ir.Value, depth_axis: int, span: int, facts: Facts) -> bool:
    """Whether descriptors of `span` rows or columns can address `view`. May narrow the buffer's panels to that end."""
    place = Placement.of(view)
    if not all(place.covers(facts, types.shape_of(view.type))):
        return False
    buffer, start = place.buffer, place.start(facts)
    layout = buffer.layout
    if not layout.panel or set(place.axes) != {layout.inner, layout.row_axis}:
        return False
    along = start[layout.inner] * layout.itemsize
    if layout.row_axis is None or start[layout.row_axis].factor % PATTERN_ROWS:
        return False
    if place.inner == depth_axis:
        return along.factor % MMA_DEPTH_BYTES == 0
    narrowed = SharedLayout.widest(layout.shape, 2, layout.inner, math.gcd(layout.panel, along.factor, 2 * span))
    if layout.itemsize != 2 or not narrowed.panel:
        return False
    buffer.panel = narrowed.panel
    return True


def _mma_sync(dot: ops.Dot, grid: WarpGrid) -> ir.Value:
    (m, n, k), lhs_dtype, rhs_dtype = dot.sizes, types.dtype_of(dot.lhs.type), types.dtype_of(dot.rhs.type)
    itemsize = lhs_dtype.itemsize
    depth = MMA_DEPTH_BYTES // itemsize

    def source(value: ir.Value, layout: Layout, depth_axis: int) -> ir.Value:
        if types.is_shared(value.type):
            return value
        return _in_registers(value, layout) or _in_new_buffer(value, dot, depth_axis)

    def step(value: ir.Value, starts: tuple[int, int], type_: ir.Type) -> ir.Value:
        if types.is_shared(value.type):
            return load_at(value, starts, type_)
        return ops.Extract.build(value, type=type_, starts=starts, steps=(1, 1))

    lhs, rhs = source(dot.lhs, grid.lhs(m, k, itemsize), 1), source(dot.rhs, grid.rhs(k, n, itemsize), 0)
    lhs_type = types.tile_type((m, depth), lhs_dtype, grid.lhs(m, depth, itemsize))
    rhs_type = types.tile_type((depth, n), rhs_dtype, grid.rhs(depth, n, itemsize))
    total = _accumulator(dot)
    for at in range(0, k, depth):
        fragments = step(lhs, (0, at), lhs_type), step(rhs, (at, 0), rhs_type)
        total = ops.MmaSync.build(*fragments, total, type=dot.result.type)
    assert total is not None
    return total
