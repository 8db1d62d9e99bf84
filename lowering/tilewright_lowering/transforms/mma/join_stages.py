"""Lets the copies of tiles that a mainloop joins into one operand land side by side.

before: copy(a, first); copy(b, second); dot(concat(load(first), load(second)), y)
after:  copy(a, both[:n]); copy(b, both[n:]); dot(load(both), y)
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.layouts.shared_layout import MAX_PANEL_BYTES, PATTERN_ROWS
from tilewright_dialect.structure import Kernel
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.subviews import SubviewBuilder, load_whole
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.mma.matrix_operands import pieces_of


@kernel_pass("tile-join-stages")
def join_stages(kernel: Kernel, options: Options) -> None:
    """Merge the buffers of a ring whose tiles are joined and multiplied, so that the dot can read them in place."""
    dots = [op for op in tile_ops(kernel.body) if isinstance(op, ops.AnyDot)]
    joins = {join.operation: join for dot in dots for each in (dot.lhs, dot.rhs) if (join := _join_behind(each))}
    merged = [join for join in joins.values() if _merge(join)]
    for join in merged:
        remarks.applied(join.operation.location, "joined tiles copied side by side")
    if merged:
        remove_dead_code(kernel.operation)


def _join_behind(operand: ir.Value) -> ops.Concat | None:
    while isinstance(op := defining_op(operand), ops.Transpose):
        operand = op.source
    return op if isinstance(op, ops.Concat) else None


def _merge(join: ops.Concat) -> bool:
    pieces = pieces_of(join.result)
    reads = [read for piece, starts in pieces if (read := _whole_stage(piece, starts))]
    if len({read.buffer for read in reads}) < len(pieces) or len({read.slot for read in reads}) > 1:
        return False
    first = ops.RingBuffer(reads[0].buffer.owner.operation)
    type_ = types.shared_type(types.shape_of(join.result.type), types.dtype_of(join.result.type))
    with before(first.operation):
        whole = ops.RingBuffer.build(first.ring, type=type_, label=first.label)
    with before(pieces[0][0].owner.operation):  # while the slot is held
        join.result.replace_all_uses_with(load_whole(ops.SlotBuffer.build(reads[0].slot, whole), join.result.type))
    for read, (piece, starts) in zip(reads, pieces, strict=True):
        shape = types.shape_of(piece.type)
        for view in [ops.SlotBuffer(use.owner.operation) for use in read.buffer.uses]:
            with before(view.operation):
                part = SubviewBuilder.of(ops.SlotBuffer.build(view.slot, whole)).part(starts, shape).build(shape)
            view.result.replace_all_uses_with(part)
    return True


def _whole_stage(piece: ir.Value, starts: Shape) -> ops.SlotBuffer | None:
    """The stage that `piece` is all of, if only copies fill it and TMA could fill it at `starts` of a larger one."""
    load = defining_op(piece)
    if not isinstance(load, ops.Load) or not isinstance(read := defining_op(load.source), ops.SlotBuffer):
        return None
    ranges, shape = IntegerRanges(), load.access_shape()
    if shape != types.shape_of(read.result.type) or any(ranges.constant(coord) != 0 for coord in load.coords):
        return None
    for view in users(read.buffer):
        if not isinstance(view, ops.SlotBuffer):
            return None
        is_taken = isinstance(defining_op(view.slot), ops.Take)
        if not all(isinstance(op, ops.Load) if is_taken else _lands_at(op, starts) for op in users(view.result)):
            return None
    return read


def _lands_at(op: Op | None, starts: Shape) -> bool:
    if not isinstance(op, ops.Copy) or (inner := ViewInfo.of(op.tensor).inner) is None:
        return False
    offset = starts[inner] * types.dtype_of(op.tensor.type).itemsize
    return offset % MAX_PANEL_BYTES == 0 and starts[1 - inner] % PATTERN_ROWS == 0
