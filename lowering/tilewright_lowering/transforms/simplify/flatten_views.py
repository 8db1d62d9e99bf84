"""Turns chains of views into explicit arithmetic, so that one analysis of scalars also bounds every view."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.ops.memory import gathers_of
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import SubviewBuilder, fresh_gathers
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-flatten-views")
def flatten_views(kernel: Kernel, options: Options) -> None:
    """Replace each chain of `index`, `slice` and `permute` by one `subview`, and give each access its own gathers."""
    for op in tile_ops(kernel.body):
        with before(op.operation):
            if (replacement := _flattened(op)) is not None:
                op.operation.result.replace_all_uses_with(replacement)
            elif isinstance(op, ops.TileAccess):
                op.operation.replace_uses_of_with(op.tensor, fresh_gathers(op.tensor))
    remove_dead_code(kernel.operation)


def _flattened(op: Op) -> ir.Value | None:
    match op:
        case ops.Index():
            subview = SubviewBuilder.of(op.source).indexed(op.axis, Scalar(op.position))
        case ops.Slice():
            subview = SubviewBuilder.of(op.source).sliced(op.axis, Scalar(op.start), Scalar(op.stop))
        case ops.Permute():
            subview = SubviewBuilder.of(op.source).permuted(op.order)
        case ops.Dim():
            view, gathers = gathers_of(op.source)
            if op.axis in gathers:
                return Scalar(types.shape_of(op.source.type)[op.axis]).value
            is_dynamic_argument = defining_op(op.source) is None and types.extents_of(view.type)[op.axis] is None
            return None if is_dynamic_argument else SubviewBuilder.of(view).sizes[op.axis].value
        case _:
            return None
    return subview.build(types.extents_of(op.result.type))
