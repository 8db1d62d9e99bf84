"""Chooses between the matrix unit's own FP4 instructions and a dot of unpacked operands."""

from tilewright_dialect import ops
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Feature
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.tensor_memory import obstacle_to_tensor_memory
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-select-packed-dots", only_with=ops.DotPacked)
def select_packed_dots(kernel: Kernel, options: Options) -> None:
    """Replace each `dot_packed` by a `dot_scaled` of its bytes where tensor memory suits that, else by `unpacked`."""
    for dot in [op for op in tile_ops(kernel.body) if isinstance(op, ops.DotPacked)]:
        result, where = dot.unpacked, dot.operation.location
        if options.target.has(Feature.TENSOR_MEMORY):
            with before(dot.operation):
                native = ops.DotScaled.create(dot.lhs, dot.rhs, dot.lhs_scales, dot.rhs_scales, dot.acc)
            if obstacle := obstacle_to_tensor_memory(native, options.target):
                obstacle.remark(where, "FP4 is unpacked in registers, and multiplied as bfloat16")
            else:
                remarks.applied(where, "FP4 is multiplied and scaled by the tensor cores")
                result = native.result
        dot.result.replace_all_uses_with(result)
    remove_dead_code(kernel.operation)
