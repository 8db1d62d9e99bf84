"""K slicing: cuts dots along K, for a kernel whose operands do not fit in shared memory whole."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import MMA_DEPTH_BYTES
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.resources.budget import Usage
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.subviews import SubviewBuilder
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-slice-dots")
def slice_dots(kernel: Kernel, options: Options) -> None:
    """With the economy `sliced_dots`, replace each `dot` by a chain of dots over slices of K.

    An operand that has to pass through shared memory then needs room for only one slice.
    """
    if not Economy.SLICED_DOTS.is_made_in(kernel):
        return
    room = Usage(kernel).shared_memory(options.target).spare // max(len(kernel.roles), 1)
    for dot in tile_ops(kernel.body):
        if isinstance(dot, ops.Dot):
            with before(dot.operation):
                dot.result.replace_all_uses_with(_sliced(dot, room))
    remove_dead_code(kernel.operation)


def _sliced(dot: ops.Dot, room: int) -> ir.Value:
    (m, n, k), acc = dot.sizes, dot.acc
    width = max(1 << (room // (m + n)).bit_length() >> 1, MMA_DEPTH_BYTES)  # a power of two suits every swizzle
    step = width // types.dtype_of(dot.lhs.type).itemsize
    for at in range(0, k, step):
        depth = min(step, k - at)
        operands = _slice(dot.lhs, (0, at), (m, depth)), _slice(dot.rhs, (at, 0), (depth, n))
        acc = ops.Dot.build(*operands, acc, type=dot.result.type)
    assert acc is not None
    return acc


def _slice(operand: ir.Value, origin: Shape, shape: Shape) -> ir.Value:
    if types.is_shared(operand.type):
        return SubviewBuilder.of(operand).part(origin, shape).build(shape)
    buffer = ops.Shared.build(type=types.shared_type(shape, types.dtype_of(operand.type)), label="operand")
    ops.Store.create(operand, buffer, scalars.values([-at for at in origin]))  # the rest falls outside the buffer
    return buffer
