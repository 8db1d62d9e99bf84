"""Spells out every trip that values make through shared memory, so that synchronisation sees them all."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.layout import Layout
from tilewright_dialect.shared_layout import SharedLayout
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering import scalars
from tilewright_lowering.analysis.exchanges import needs_exchange
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.analysis.registers import all_in_registers, assigned_layout, one_per_warp
from tilewright_lowering.analysis.shared_access import best_layout
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import Uses, after, before, remove_dead_code
from tilewright_lowering.windows import load_at, load_whole, new_buffer, store_whole

_LABEL = "exchange"


@kernel_pass("tile-expand-exchanges")
def expand_exchanges(kernel: Kernel, options: Options) -> None:
    """Route through a scratch buffer each conversion, rearrangement, reduction or scan that crosses threads."""
    for op in tile_ops(kernel.body):
        if isinstance(op, ops.Atomic):
            _share_old_values(op, options.target)
        elif needs_exchange(op):
            with before(op.operation):
                op.operation.result.replace_all_uses_with(_expanded(op, options.target))
    remove_dead_code(kernel.operation)


def _expanded(op: Op, target: Target) -> ir.Value:
    if isinstance(op, ops.Reduce):
        return ops.Reduce.build(_warp_totals(op, op.kind, target), type=op.result.type, kind=op.kind, axis=op.axis)
    if isinstance(op, ops.Cumsum):
        return ops.Cumsum.build(op.source, _warp_totals(op, "sum", target), axis=op.axis)
    assert isinstance(op, ops.Rearrangement)
    return _rearranged(op, target)


def _scratch(like: ir.Type, tiles: list[tuple[ir.Type, bool]], target: Target) -> ir.Value:
    shape, dtype = types.shape_of(like) or (1,), types.dtype_of(like)
    accesses = [(layout, writes) for type_, writes in tiles if (layout := types.layout_of(type_))]
    return new_buffer(best_layout(shape, dtype.itemsize, accesses, target), dtype, _LABEL)


def _exchanged(value: ir.Value, type_: ir.Type, target: Target) -> ir.Value:
    buffer = _scratch(value.type, [(value.type, True), (type_, False)], target)
    store_whole(value, buffer)
    return load_whole(buffer, type_)


def _warp_totals(op: ops.AlongAxis, kind: str, target: Target) -> ir.Value:
    layout = assigned_layout(op.source)
    totals = ops.WarpReduce.build(op.source, kind=kind, axis=op.axis)
    totals.set_type(types.with_layout(totals.type, one_per_warp(layout, op.axis)))
    return _exchanged(totals, types.with_layout(totals.type, all_in_registers(layout, op.axis)), target)


def _rearranged(op: ops.Rearrangement, target: Target) -> ir.Value:
    source, type_ = op.source, op.result.type
    shape, dtype = types.shape_of(source.type), types.dtype_of(type_)
    match op:
        case ops.ConvertLayout():
            return _exchanged(source, type_, target)
        case ops.Concat():
            buffer = _scratch(type_, [(type_, False)], target)
            store_whole(source, buffer)
            starts = [extent * (axis == op.axis) for axis, extent in enumerate(shape)]
            ops.Store.create(op.rest, buffer, scalars.values(starts))
            return load_whole(buffer, type_)
        case ops.Reshape():
            buffer = new_buffer(SharedLayout(shape, dtype.itemsize, len(shape) - 1), dtype, _LABEL)
            store_whole(source, buffer)
            return load_whole(ops.Regroup.build(buffer, scalars.values(types.shape_of(type_) or (1,))), type_)
        case ops.Extract():
            view = _scratch(source.type, [(source.type, True)], target)
            store_whole(source, view)
            starts = list(op.starts)
            for axis, step in enumerate(op.steps):
                if step != 1:
                    count, layout = types.shape_of(type_)[axis], assigned_layout(op.result).with_axes([axis])
                    view = ops.Gather.build(view, _progression(starts[axis], step, count, layout), axis=axis)
                    starts[axis] = 0
            return load_at(view, starts, type_)
    raise op.error(f"the layouts of {op.name} do not match", remedy="run --tile-assign-layouts first")


def _progression(start: int, step: int, count: int, layout: Layout) -> ir.Value:
    type_ = types.tile_type((count,), INT64, layout)
    first, stride = (ops.Splat.build(value, type=type_) for value in scalars.values([start, step]))
    return ops.Add.build(first, ops.Mul.build(stride, ops.Arange.build(type=type_)))


def _share_old_values(op: ops.Atomic, target: Target) -> None:
    """Where several threads hold an element, only the first applies it, and so only that one learns the old value."""
    layout = types.layout_of(op.result.type)
    uses = Uses(op.result)
    if uses.places and (layout is None or layout.has_copies):
        with after(op.operation):
            shared = _exchanged(op.result, op.result.type, target)
        uses.replace_with(shared)
