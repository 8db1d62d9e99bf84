"""When an asynchronous product needs its registers fenced."""

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, producer
from tilewright_lowering.rewriting import statements, users


def continues_a_product(op: ops.Wgmma) -> bool:
    """Whether no thread has touched any register of `op` since an earlier product of the same shape began."""
    earlier = producer(op.acc) if op.acc is not None else None
    if not isinstance(earlier, ops.Wgmma) or types.is_tile(op.lhs.type) or len(users(earlier.result)) > 1:
        return False
    if earlier.operation.block != op.operation.block or types.dtype_of(earlier.rhs.type) != types.dtype_of(op.rhs.type):
        return False
    block = statements(op.operation.block)
    between = map(as_tile_op, block[block.index(earlier.operation) : block.index(op.operation)])
    return not any(isinstance(other, ops.Wait) and other.until == "mma" for other in between)
