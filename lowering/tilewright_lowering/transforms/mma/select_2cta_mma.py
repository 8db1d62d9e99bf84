"""2-CTA MMA: lets two blocks that multiply by the same matrix hold half of it each."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.layouts.tensor_layout import AccumulatorCells
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import TENSOR_LANES
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of, slot_of, tile_ops
from tilewright_lowering.analysis.uniformity import differs_between_blocks
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_PAIR = (2, 1, 1)
_COLUMN_STEP = 32  # of an instruction on two blocks, for every type and either major


@kernel_pass("tile-select-2cta-mma")
def select_2cta_mma(kernel: Kernel, options: Options) -> None:
    """In a cluster of two, turn multicast copies of right operands into halves, and the MMAs into 2-CTA ones.

    A kernel cannot mix the two kinds of MMA, so this is done only if every one of them allows it.
    """
    operations = tile_ops(kernel.body)
    mmas = [op for op in operations if isinstance(op, ops.AnyTensorMma)]
    if kernel.cluster != _PAIR or not mmas or not _run_in_step(kernel, mmas):
        return
    if any(isinstance(op, ops.Ring) and op.closable for op in operations):  # only one block of a pair could drain it
        return
    buffers = {root_of(mma.rhs): ViewInfo.of(mma.rhs).axes[1] for mma in mmas}
    accesses = [(op, use.view) for op in operations for use in op.memory_uses() if root_of(use.view) in buffers]
    copies = [op for op, _ in accesses if isinstance(op, ops.Copy)]
    is_halvable = all(_is_halvable(op, view, buffers[root_of(view)]) for op, view in accesses)
    if not is_halvable or differs_between_blocks(kernel, [copy.operation for copy in copies]):
        return
    for buffer, axis in buffers.items():
        _halve(ops.RingBuffer(buffer.owner.operation), axis)
    for copy in copies:
        axis = buffers[root_of(copy.target)]
        with before(copy.operation):
            start = Scalar(copy.coords[axis]) + Scalar(ops.ClusterRank.build()) * copy.access_shape()[axis]
        copy.operation.operands[ops.Copy.operand_fields[-1].position + axis] = start.value
        copy.multicast = False
    for mma in mmas:
        mma.pair = True
    remove_dead_code(kernel.operation)


def _run_in_step(kernel: Kernel, mmas: list[ops.AnyTensorMma]) -> bool:
    """Whether one warp makes them all, between slots, and does the same in both blocks."""
    role = Role.around(mmas[0].operation)
    if role is None or role.warps != 1:
        return False
    own = [op for op in tile_ops(role.body) if not op.is_removable]
    for mma in mmas:
        cells = AccumulatorCells(types.shape_of(mma.target.type))
        has_shape = cells.block_rows == TENSOR_LANES and cells.block_columns == cells.shape[1]
        is_between_slots = all(slot_of(use.view) is not None for use in mma.memory_uses())
        if not (isinstance(mma, ops.TensorMma) and has_shape and is_between_slots):
            return False
    is_alone = sum(isinstance(op, ops.AnyTensorMma) for op in own) == len(mmas)
    return is_alone and not differs_between_blocks(kernel, [op.operation for op in own])


def _is_halvable(op: Op, view: ir.Value, axis: int) -> bool:
    place, shape = ViewInfo.of(view), types.shape_of(root_of(view).type)
    if place.is_regrouped or len(shape) != 2 or shape[axis] % _COLUMN_STEP:
        return False
    if isinstance(op, ops.Copy):
        if not _halved_layout(place.buffer, axis).swizzle:
            return False
        return op.multicast and place.subview is None and not ViewInfo.of(op.source).gathers
    if not isinstance(op, ops.TensorMma) or root_of(op.lhs) == root_of(view) or place.axes[1] != axis:
        return False
    return types.shape_of(view.type)[1] == shape[axis]


def _halved(type_: ir.Type, axis: int) -> ir.Type:
    shape = [extent // 2 if index == axis else extent for index, extent in enumerate(types.shape_of(type_))]
    return types.shared_type(shape, types.dtype_of(type_))


def _halved_layout(buffer: ops.Buffer, axis: int) -> SharedLayout:
    old = buffer.layout
    return SharedLayout.widest(types.shape_of(_halved(buffer.result.type, axis)), old.itemsize, old.inner, old.panel)


def _halve(buffer: ops.RingBuffer, axis: int) -> None:
    old, type_ = buffer.layout, _halved(buffer.result.type, axis)
    buffer.panel = _halved_layout(buffer, axis).panel
    buffer.result.set_type(type_)
    for copy in (use.owner.result for use in buffer.result.uses):
        copy.set_type(type_)
        for subview in users(copy):
            if isinstance(subview, ops.Subview):
                subview.result.set_type(_halved(subview.result.type, 1))
                with before(subview.operation):
                    subview.operation.operands[len(subview.operation.operands) - 1] = Scalar(old.shape[axis] // 2).value
