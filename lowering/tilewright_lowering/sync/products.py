"""Products that run in registers: which ops must wait for one, and when its registers need a fence."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, producer
from tilewright_dialect.structure import Loop
from tilewright_lowering.analysis.dependence import terminator
from tilewright_lowering.analysis.placement import same
from tilewright_lowering.rewriting import statements, users


def _adds_to(op: Op | None, earlier: ops.Wgmma) -> bool:
    """Whether `op` may take over the registers of a product that is still running."""
    return (
        isinstance(op, ops.Wgmma)
        and same(op.acc, earlier.result)
        and len(users(earlier.result)) == 1
        and op.result.type == earlier.result.type
        and types.dtype_of(op.rhs.type) == types.dtype_of(earlier.rhs.type)
    )


def continues_a_product(op: ops.Wgmma) -> bool:
    """Whether no thread has touched any register of `op` since an earlier product of the same shape began."""
    earlier = producer(op.acc) if op.acc is not None else None
    if not isinstance(earlier, ops.Wgmma) or types.is_tile(op.lhs.type) or not _adds_to(op, earlier):
        return False
    if earlier.operation.block != op.operation.block:
        return False
    block = statements(op.operation.block)
    between = map(as_tile_op, block[block.index(earlier.operation) : block.index(op.operation)])
    return not any(isinstance(other, ops.Wait) and other.until == "mma" for other in between)


def carried_products(loop: ir.Operation) -> dict[ir.Value, list[ops.Wgmma]]:
    """For each result of `loop` that only products add to: those products, which may run on into the next iteration.

    Their registers never move. One with an operand in registers is left out, as the next iteration overwrites that.
    """
    if loop.name != Loop.OP_NAME:
        return {}
    body, chains = Loop(loop).body, {}
    if any(len(operation.regions) for operation in statements(body)):
        return {}
    for result, argument, value in zip(loop.results, list(body.arguments)[1:], terminator(body).operands, strict=True):
        chain: list[ops.Wgmma] = []
        while isinstance(op := producer(value), ops.Wgmma) and op.acc is not None and op.operation.block == body:
            if types.is_tile(op.lhs.type) or not (_adds_to(chain[0], op) if chain else len(users(value)) == 1):
                break
            chain.insert(0, op)
            value = op.acc
        if chain and value == argument and len(users(argument)) == 1:
            chains[result] = chain
    return chains


class Products:
    def __init__(self) -> None:
        self.carried: set[ir.Value] = set()  # the results of products that may cross their loop's back edge
        self._behind: dict[ir.Value, ir.Value] = {}

    def enter(self, loop: ir.Operation) -> None:
        for result, chain in carried_products(loop).items():
            self.carried |= {op.result for op in chain}
            self._behind[result] = chain[-1].result

    def needed_by(self, operation: ir.Operation) -> list[ir.Value]:
        """The results of the products that must have ended before `operation` runs."""
        needed = []
        for value in operation.operands:
            if value in self._behind:
                needed.append(self._behind[value])
            elif types.is_tile(value.type) and isinstance(op := producer(value), ops.Wgmma):
                needed += [] if value in self.carried or _adds_to(as_tile_op(operation), op) else [value]
        return needed
