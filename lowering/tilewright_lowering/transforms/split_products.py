"""Makes a large product in parts, where all of it would not fit beside the total that it is added to."""

from functools import reduce

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.fragments import MMA_COLUMNS, WarpGrid, is_accumulator
from tilewright_dialect.layout import Layout, Shape
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.analysis.registers import assigned_layout
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import before, remove_dead_code, statements, users, with_nested
from tilewright_lowering.transforms.matrix_operands import is_zero
from tilewright_lowering.windows import Box

_FITS_TWICE, _PART = 96, 64  # registers of a thread


@kernel_pass("tile-split-products")
def split_products(kernel: Kernel, options: Options) -> None:
    """Split a fresh product of shared operands, with the arithmetic that adds it to another tile, into bands.

    Each band is used up before the next is made. The elements stay in their threads, and the bits are the same.
    """
    for dot in tile_ops(kernel.body):
        if isinstance(dot, ops.Dot) and is_zero(dot.acc) and all(types.is_shared(v.type) for v in (dot.lhs, dot.rhs)):
            layout, shape = assigned_layout(dot.result), dot.sizes[:2]
            is_large = layout.register_count > _FITS_TWICE and is_accumulator(layout, shape)
            if is_large and (part := _part_shape(layout, shape)) and (steps := _steps_to_sum(dot)):
                with before(steps[-1].operation):
                    steps[-1].operation.result.replace_all_uses_with(_in_parts(dot, steps, part))
    remove_dead_code(kernel.operation)


def _part_shape(layout: Layout, shape: Shape) -> Shape | None:
    (m, n), grid, count = shape, WarpGrid.of(layout), -(-layout.register_count // _PART)
    if layout.registers[-1].axis == 0 and layout.registers[-1].size % count == 0:
        return m // count, n
    return (m, n // count) if grid.columns == 1 and n % (count * MMA_COLUMNS) == 0 else None


def _steps_to_sum(dot: ops.Dot) -> list[ops.Elementwise]:
    """The product's only uses, one after another, up to an addition, if nothing on the way changes its operands."""
    steps: list[ops.Elementwise] = []
    value = dot.result
    while not steps or not isinstance(steps[-1], ops.Add | ops.Sub | ops.Fma):
        found = users(value)
        if len(found) != 1 or not isinstance(step := found[0], ops.Elementwise):
            return []
        if step.operation.block != dot.operation.block:
            return []
        steps.append(step)
        value = step.operation.result
    block = statements(dot.operation.block)
    between = block[block.index(dot.operation) : block.index(steps[-1].operation)]
    inside = (as_tile_op(nested) for statement in between for nested in with_nested(statement))
    return steps if all(op is None or op.is_removable for op in inside) else []


def _in_parts(dot: ops.Dot, steps: list[ops.Elementwise], part: Shape) -> ir.Value:
    (m, n, k), whole = dot.sizes, assigned_layout(dot.result)
    axis, layout = int(part[0] == m), whole.resized(part)

    def narrowed(value: ir.Value) -> ir.Type:
        return types.tile_type(part, types.dtype_of(value.type), layout)

    def computed(starts: Shape) -> ir.Value:
        lhs = Box.of(dot.lhs).part((starts[0], 0), (part[0], k)).build((part[0], k))
        rhs = Box.of(dot.rhs).part((0, starts[1]), (k, part[1])).build((k, part[1]))
        with dot.operation.location:
            old, new = dot.result, ops.Dot.build(lhs, rhs, type=narrowed(dot.result))
        for step in steps:
            operands = [
                new if value == old else ops.Extract.build(value, type=narrowed(value), starts=starts, steps=(1, 1))
                for value in step.operation.operands
            ]
            copy = step.operation.clone().operation
            for index, value in enumerate(operands):
                copy.operands[index] = value
            copy.result.set_type(narrowed(copy.result))
            old, new = step.operation.result, copy.result
        return new

    def joined(first: ir.Value, rest: ir.Value) -> ir.Value:
        value = ops.Concat.build(first, rest, axis=axis)
        value.set_type(types.with_layout(value.type, whole.resized(types.shape_of(value.type))))
        return value

    starts = [(row, column) for row in range(0, m, part[0]) for column in range(0, n, part[1])]
    return reduce(joined, [computed(each) for each in starts])
