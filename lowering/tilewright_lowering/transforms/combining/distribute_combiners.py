"""Splits a reduction or scan with a combiner into what each warp does alone, and what follows from their totals.

before: y = reduce_with(x)
after:  totals = warp_reduce_with(x); y = reduce_with(convert_layout(totals))
"""

from collections.abc import Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.combining import result_layout, working_layout
from tilewright_lowering.analysis.layouts import all_in_registers, assigned_layout, one_per_warp
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, erase
from tilewright_lowering.builders.tiles import in_layout
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-distribute-combiners")
def distribute_combiners(kernel: Kernel, options: Options) -> None:
    """Leave each reduction and scan with a combiner only work within a warp, with layout conversions between."""
    found = [op for op in tile_ops(kernel.body) if isinstance(op, ops.ReduceWith | ops.ScanWith) and not op.warp_totals]
    for op in found:
        with before(op.operation):
            for old, new in zip(op.results, _distributed(op), strict=True):
                old.replace_all_uses_with(in_layout(new, types.layout_of(old.type)))
    erase(op.operation for op in found)


def _distributed(op: ops.Combining) -> list[ir.Value]:
    layout, shape = working_layout(op, assigned_layout(op.source)), types.shape_of(op.source.type)
    tiles = [in_layout(source, layout) for source in op.sources]
    if layout.warps_along(op.axis) > 1:
        counted = (*shape[: op.axis], layout.warps_within(op.axis, shape[op.axis]), *shape[op.axis + 1 :])
        totals = _like(op, ops.WarpReduceWith, tiles, counted, one_per_warp(layout, op.axis))
        totals = [in_layout(total, all_in_registers(layout, op.axis)) for total in totals]
        tiles = tiles + totals if isinstance(op, ops.ScanWith) else totals
    return _like(op, type(op), tiles, op.result_shape(shape), result_layout(op, layout))


def _like(
    op: ops.Combining, kind: type[ops.Combining], tiles: list[ir.Value], shape: Sequence[int], layout: Layout
) -> list[ir.Value]:
    results = [types.tile_type(shape, types.dtype_of(each.type), layout if shape else None) for each in op.results]
    attributes = {field.name: getattr(op, field.name) for field in op.attribute_fields}
    return kind.build_all(tiles[0], tiles[1:] + op.scalars, types=results, **attributes)
