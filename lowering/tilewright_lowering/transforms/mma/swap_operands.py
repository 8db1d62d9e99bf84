"""Operand swapping: transposes a dot whose right operand is computed, as `wgmma` takes only its left from registers.

before: dot(load(x), dequantise(load(w)), acc)
after:  dot(dequantise(load(w)).T, load(x).T, acc.T).T

The weights then take no second trip through shared memory, and `x` may have as few as 16 rows.
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.layouts.fragments import WGMMA_MAX_COLUMNS, WGMMA_ROWS, WarpGrid
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.views import tile_ops, warps_at
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.layouts.layout_rules import default_warps
from tilewright_lowering.transforms.layouts.operand_layouts import as_fragments, is_only_loaded


@kernel_pass("tile-swap-operands")
def swap_operands(kernel: Kernel, options: Options) -> None:
    """With `wgmma`, compute the transpose of a mainloop's dot whose right operand alone is made in registers.

    Results that meet must share a layout, so this is done for all of a kernel's dots or for none. A reduction would
    then cross warps, and rules it out.
    """
    operations = tile_ops(kernel.body)
    dots = [op for op in operations if isinstance(op, ops.Dot)]
    is_ruled_out = any(isinstance(op, ops.AlongAxis | ops.MatrixMultiply) and op not in dots for op in operations)
    if not dots or is_ruled_out or not options.target.has(Feature.WGMMA):
        return
    if all(_gains(dot, warps_at(dot.operation) or default_warps(operations)) for dot in dots):
        for dot in dots:
            with before(dot.operation):
                acc = None if dot.acc is None or is_zero(dot.acc) else _transposed(dot.acc)
                dot.result.replace_all_uses_with(
                    _transposed(ops.Dot.build(_transposed(dot.rhs), _transposed(dot.lhs), acc))
                )
            remarks.applied(dot.operation.location, "operands swapped, so that the computed one stays in registers")
        remove_dead_code(kernel.operation)


def _gains(dot: ops.Dot, warps: int) -> bool:
    m, n, _ = dot.sizes
    if warps % WARPGROUP_WARPS or n % WGMMA_ROWS or m > WGMMA_MAX_COLUMNS or types.layout_of(dot.result.type):
        return False
    if not types.is_tile(dot.lhs.type) or not is_only_loaded(dot.lhs) or is_only_loaded(dot.rhs):
        return False
    return as_fragments(dot.rhs, dot, WarpGrid.for_wgmma(n, m, warps), is_transposed=True) is not None


def _transposed(tile: ir.Value) -> ir.Value:
    op = defining_op(tile)
    return (
        op.source if isinstance(op, ops.Transpose) and op.order == (1, 0) else ops.Transpose.build(tile, order=(1, 0))
    )
