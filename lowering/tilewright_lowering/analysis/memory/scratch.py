"""Which ops move elements between threads through shared memory, and how much of it that takes."""

import math

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_lowering.analysis.layouts import assigned_layout, renaming
from tilewright_lowering.analysis.shuffles import plan_shuffles


def needs_scratch(op: Op) -> bool:
    if isinstance(op, ops.Rearrangement):
        return renaming(op) is None and plan_shuffles(op) is None
    if (
        isinstance(op, ops.Atomic | ops.Load) and not op.is_removable
    ):  # only an element's first holder updates or polls it
        layout = types.layout_of(op.result.type)
        return any(True for _ in op.result.uses) and (layout is None or layout.has_copies)
    is_unfinished = isinstance(op, ops.Reduce) or (isinstance(op, ops.Cumsum) and op.warp_totals is None)
    return isinstance(op, ops.AlongAxis) and is_unfinished and assigned_layout(op.source).warps_along(op.axis) > 1


def scratch_bytes(op: Op) -> int:
    """What `op` sends through shared memory in all."""
    if not isinstance(op, ops.Rearrangement | ops.Atomic | ops.Load | ops.AlongAxis):
        return 0
    values = (*op.operation.operands, *op.operation.results)
    # A tile with no layout has just been made by a pass, and will take that of its uses.
    if any(types.is_tile(each.type) and not types.layout_of(each.type) for each in values) or not needs_scratch(op):
        return 0
    source, result = values[0], op.operation.result
    shape = types.shape_of(source.type)
    if isinstance(op, ops.AlongAxis):
        count = math.prod(shape) // shape[op.axis] * assigned_layout(source).warps_along(op.axis)
    else:
        count = max(math.prod(shape), math.prod(types.shape_of(result.type)))
    return count * types.dtype_of(source.type).itemsize
