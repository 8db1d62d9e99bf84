"""Matrix products."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.definition import MARK, MATRIX, SHARED, TILE, Attribute, Op, Result, operand, optional
from tilewright_dialect.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32
from tilewright_dialect.effects import Completion, Proxy, reads
from tilewright_dialect.fragments import MMA_COLUMNS, MMA_DEPTH_BYTES, MMA_ROWS
from tilewright_dialect.targets import Feature


class Product(Op):
    """`lhs @ rhs + acc`, for an M x K `lhs` and a K x N `rhs`."""

    result = Result(TILE)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K."""
        (m, k), (_, n) = (types.shape_of(self.operation.operands[index].type) for index in (0, 1))
        return m, n, k

    def infer(self) -> ir.Type:
        lhs, rhs, *acc = (value.type for value in self.operation.operands)
        given = f"the operands are {types.describe(lhs)} and {types.describe(rhs)}"
        left, right = types.extents_of(lhs), types.extents_of(rhs)
        if len(left) != 2 or len(right) != 2 or not all(left + right) or left[1] != right[0]:
            raise self.error(
                "these shapes cannot be multiplied",
                cause=given,
                remedy="pass an M x K and a K x N operand of static extents; .T turns an N x K one",
            )
        a, b = types.dtype_of(lhs), types.dtype_of(rhs)
        if not ((a.is_fp8 and b.is_fp8) or (a == b and a in (FLOAT16, BFLOAT16, FLOAT32, INT8))):
            raise self.error(
                "these types cannot be multiplied",
                cause=given,
                remedy="convert both to float16, bfloat16, float32, int8 or an FP8 type",
            )
        m, n, k = self.sizes
        depth = MMA_DEPTH_BYTES // a.itemsize
        if m % MMA_ROWS or n % MMA_COLUMNS or k % depth:
            raise self.error(
                "no matrix instruction covers this shape",
                cause=f"M, N, K are {m}, {n}, {k}, and for {a} must be multiples of {MMA_ROWS}, {MMA_COLUMNS}, {depth}",
                remedy="round the tile sizes up; elements outside a tensor load as zero",
            )
        result = types.tile_type((m, n), INT32 if a == INT8 else FLOAT32)
        if acc and types.with_layout(acc[0], None) != result:
            raise self.error(
                "the accumulator does not match the product",
                cause=f"it is {types.describe(acc[0])}, and the product is {types.describe(result)}",
                remedy=f"start from tw.zeros(({m}, {n}), tw.{types.dtype_of(result)})",
            )
        return result


class Dot(Product, name="dot"):
    """`lhs @ rhs + acc` in float32, or in int32 for int8. Float32 operands are read as tf32, by truncation."""

    lhs = operand(MATRIX, reads())
    rhs = operand(MATRIX, reads())
    acc = optional(TILE)


class MmaSync(Product, name="mma_sync"):
    """A product of register fragments, by `mma.sync`."""

    internal = True
    lhs = operand(TILE)
    rhs = operand(TILE)
    acc = optional(TILE)


class Wgmma(Product, name="wgmma"):
    """Starts a product on whole warpgroups, as one commit group.

    Until an `mma` wait covers it, the result may only be the `acc` of another `tile.wgmma`. `fence` first orders
    the thread's earlier register accesses, which every product needs unless it only continues one in flight.
    """

    internal = True
    needs = Feature.WGMMA
    lhs = operand(MATRIX, reads(Proxy.ASYNC, Completion.MMA_GROUP))
    rhs = operand(SHARED, reads(Proxy.ASYNC, Completion.MMA_GROUP))
    acc = optional(TILE)
    fence = Attribute(MARK, False)
