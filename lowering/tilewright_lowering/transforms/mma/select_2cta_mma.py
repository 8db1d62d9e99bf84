"""2-CTA MMA: lets two blocks that multiply by the same matrix hold half of it each."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.layouts.tensor_layout import AccumulatorCells
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import TENSOR_LANES
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of, slot_of, tile_ops
from tilewright_lowering.analysis.uniformity import differs_between_blocks
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle

_PAIR = (2, 1, 1)
_SAME_IN_BOTH = "loop with tw.tiles(..., per_cluster=True), and keep tw.cluster_rank() to the left operand"
_COLUMN_STEP = 32  # of an instruction on two blocks, for every type and either major


@kernel_pass("tile-select-2cta-mma")
def select_2cta_mma(kernel: Kernel, options: Options) -> None:
    """In a cluster of two, turn multicast copies of right operands into halves, and the MMAs into 2-CTA ones.

    A kernel cannot mix the two kinds of MMA, so this is done only if every one of them allows it.
    """
    operations = tile_ops(kernel.body)
    mmas = [op for op in operations if isinstance(op, ops.AnyTensorMma)]
    if not mmas or kernel.cluster_size == 1:
        return
    buffers = {root_of(mma.rhs): ViewInfo.of(mma.rhs).axes[1] for mma in mmas}
    accesses = [(op, use.view) for op in operations for use in op.memory_uses() if root_of(use.view) in buffers]
    copies = [op for op, _ in accesses if isinstance(op, ops.Copy)]
    try:
        _check_cluster(kernel)
        _check_in_step(kernel, mmas)
        if not all(_is_halvable(op, view, buffers[root_of(view)]) for op, view in accesses):
            raise Obstacle(
                "a right operand cannot be split between the blocks",
                f"fill it by one multicast copy of a multiple of {_COLUMN_STEP} columns, and use it for nothing else",
            )
        if differs_between_blocks(kernel, [copy.operation for copy in copies]):
            raise Obstacle("the two blocks may load different right operands", _SAME_IN_BOTH)
    except Obstacle as obstacle:
        obstacle.remark(mmas[0].operation.location, "MMA not shared by two blocks (2-CTA)")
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
        remarks.applied(mma.operation.location, "MMA shared by two blocks (2-CTA), each with half of the right operand")
    remove_dead_code(kernel.operation)


def _check_cluster(kernel: Kernel) -> None:
    if kernel.cluster != _PAIR:
        raise Obstacle(f"the cluster is {kernel.cluster}", f"make it {_PAIR}")
    if any(isinstance(op, ops.Ring) and op.closable for op in tile_ops(kernel.body)):
        # Only one block of a pair could drain it.
        raise Obstacle("a ring's puts and takes are not proved equal in number", "give both sides the same loops")


def _check_in_step(kernel: Kernel, mmas: list[ops.AnyTensorMma]) -> None:
    """That one warp makes them all, between slots, and does the same in both blocks."""
    role = Role.around(mmas[0].operation)
    own = [op for op in tile_ops(role.body) if not op.is_removable] if role and role.warps == 1 else []
    is_between_slots = all(slot_of(use.view) is not None for mma in mmas for use in mma.memory_uses())
    if not all(isinstance(mma, ops.TensorMma) for mma in mmas):
        raise Obstacle("the kernel has a block-scaled dot", "move that to a kernel of its own")
    if sum(isinstance(op, ops.AnyTensorMma) for op in own) != len(mmas) or not is_between_slots:
        raise Obstacle("no one MMA warp makes all the kernel's dots", "make them in one role, straight from a ring")
    for mma in mmas:
        cells = AccumulatorCells(types.shape_of(mma.target.type))
        if cells.block_rows != TENSOR_LANES or cells.block_columns != cells.shape[1]:
            raise Obstacle(
                "a dot's result is {} x {}".format(*cells.shape),
                f"use a multiple of {TENSOR_LANES} rows, and of {_COLUMN_STEP} columns up to 256",
            )
    if differs_between_blocks(kernel, [op.operation for op in own]):
        raise Obstacle("the two blocks may not make the same MMAs", _SAME_IN_BOTH)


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
