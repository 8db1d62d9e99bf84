"""The one rule by which multiplies and adds fuse. LLVM and `ptxas` are allowed no other."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import producer
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import before, remove_dead_code, users


@kernel_pass("tile-fuse-multiply-add")
def fuse_multiply_add(kernel: Kernel, options: Options) -> None:
    """Fuse a float32 product into the sum or difference that is its only use. Of two products, the left one fuses."""
    for op in tile_ops(kernel.body):
        if not isinstance(op, ops.Add | ops.Sub) or types.dtype_of(op.result.type) != FLOAT32:
            continue
        subtracts = isinstance(op, ops.Sub)
        with before(op.operation):
            if product := _lone_product(op.lhs):
                fused = ops.Fma.build(product.lhs, product.rhs, ops.Neg.build(op.rhs) if subtracts else op.rhs)
            elif product := _lone_product(op.rhs):
                fused = ops.Fma.build(ops.Neg.build(product.lhs) if subtracts else product.lhs, product.rhs, op.lhs)
            else:
                continue
        op.result.replace_all_uses_with(fused)
    remove_dead_code(kernel.operation)


def _lone_product(value: ir.Value) -> ops.Mul | None:
    op = producer(value)
    return op if isinstance(op, ops.Mul) and len(users(value)) == 1 else None
