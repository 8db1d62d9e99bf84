"""Dots, and the MMA instructions that they become."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import MARK
from tilewright_dialect.definition import Attribute, Op, Operand, Result, operand, optional
from tilewright_dialect.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from tilewright_dialect.effects import Completion, Proxy, reads
from tilewright_dialect.kinds import MATRIX, SHARED, TILE
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, MMA_DEPTH_BYTES, MMA_ROWS, SCALED_DEPTH
from tilewright_dialect.targets import Feature

NVFP4_BYTES = 8


def can_multiply(a: DType, b: DType) -> bool:
    return (a.is_fp8 and b.is_fp8) or (a == b and a in (FLOAT16, BFLOAT16, FLOAT32, INT8))


def dot_type(op: Op) -> ir.Type:
    """The type that a dot of the op's first two operands gives. With block scales, uint8 holds two FP4 numbers."""
    lhs, rhs = (op.operation.operands[index].type for index in (0, 1))
    given = f"the operands are {types.describe(lhs)} and {types.describe(rhs)}"
    left, right = types.extents_of(lhs), types.extents_of(rhs)
    if len(left) != 2 or len(right) != 2 or not all(left + right) or left[1] != right[0]:
        raise op.error(
            "these shapes cannot be multiplied",
            cause=given,
            remedy="pass an M x K and a K x N operand of static extents; .T turns an N x K one",
        )
    a, b = types.dtype_of(lhs), types.dtype_of(rhs)
    if not can_multiply(a, b) and not (a == b == UINT8 and hasattr(op, "lhs_scales")):
        raise op.error(
            "these types cannot be multiplied",
            cause=given,
            remedy="convert both to float16, bfloat16, float32, int8 or an FP8 type",
        )
    (m, k), (_, n) = types.shape_of(lhs), types.shape_of(rhs)
    depth = MMA_DEPTH_BYTES // a.itemsize
    if m % MMA_ROWS or n % MMA_COLUMNS or k % depth:
        raise op.error(
            "no matrix instruction covers this shape",
            cause=f"M, N, K are {m}, {n}, {k}, and for {a} must be multiples of {MMA_ROWS}, {MMA_COLUMNS}, {depth}",
            remedy="round the tile sizes up; elements outside a tensor load as zero",
        )
    return types.tile_type((m, n), INT32 if a == INT8 else FLOAT32)


def scale_bytes(lhs: ir.Type, scales: ir.Type) -> int:
    """The bytes of a row of `lhs` that share one of `scales`. For FP4, their number tells NVFP4 from MXFP4."""
    if types.dtype_of(lhs) != UINT8:
        return SCALED_DEPTH
    is_fine = types.extents_of(scales)[-1:] == (types.shape_of(lhs)[1] // NVFP4_BYTES,)
    return NVFP4_BYTES if is_fine else SCALED_DEPTH // 2


class MatrixMultiply(Op):
    """`lhs @ rhs + acc`, for an M x K `lhs` and a K x N `rhs`."""

    noun = "an MMA"
    lhs: Operand[ir.Value]
    rhs: Operand[ir.Value]
    acc: Operand[ir.Value | None]
    result = Result(TILE)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K."""
        (m, k), (_, n) = (types.shape_of(self.operation.operands[index].type) for index in (0, 1))
        return m, n, k

    def infer(self) -> ir.Type:
        result = dot_type(self)
        m, n, _ = self.sizes
        if self.acc is not None and types.with_layout(self.acc.type, None) != result:
            raise self.error(
                "the accumulator does not match the dot's result",
                cause=f"it is {types.describe(self.acc.type)}, and the result is {types.describe(result)}",
                remedy=f"start from tw.zeros(({m}, {n}), tw.{types.dtype_of(result)})",
            )
        return result


class AnyDot(MatrixMultiply):
    """A matrix multiplication for which no instruction has been chosen."""

    lhs = operand(MATRIX, reads())
    rhs = operand(MATRIX, reads())


class Dot(AnyDot, name="dot"):
    """`lhs @ rhs + acc` in float32, or in int32 for int8. Float32 operands are read as tf32, by truncation."""

    acc = optional(TILE)


class DotScaled(AnyDot, name="dot_scaled"):
    """As `tile.dot` on FP8, with each run of 32 elements along K first multiplied by 2 ^ (its scale - 127).

    `lhs_scales` is M x K/32 and `rhs_scales` is K/32 x N, both uint8. A scale of 255 is NaN.

    Where the target has them, uint8 operands hold two FP4 numbers in each byte. With a scale for each 8 bytes, the
    scales are the bits of float8_e4m3fn numbers with no sign.
    """

    lhs_scales = operand(TILE)
    rhs_scales = operand(TILE)
    acc = optional(TILE)

    def verify(self) -> None:
        if not (dtype := types.dtype_of(self.lhs.type)).is_fp8 and dtype != UINT8:
            raise self.error(
                "only FP8 operands take block scales",
                cause=f"the first is {types.describe(self.lhs.type)}",
                remedy="convert both to an FP8 type, or use tw.dot; for FP4, pass packed=tw.float4_e2m1fn",
            )
        m, n, k = self.sizes
        blocks = k // scale_bytes(self.lhs.type, self.lhs_scales.type)
        for scales, shape in ((self.lhs_scales, (m, blocks)), (self.rhs_scales, (blocks, n))):
            if types.with_layout(scales.type, None) != (wanted := types.tile_type(shape, UINT8)):
                raise self.error(
                    "the scales do not match their operand",
                    cause=f"they are {types.describe(scales.type)}, and M, N, K are {m}, {n}, {k}",
                    remedy=f"pass {types.describe(wanted)}: one exponent for each {SCALED_DEPTH} elements along K",
                )


class DotPacked(Op, name="dot_packed"):
    """A dot of FP4 in two forms, of which the target keeps one: `unpacked`, or `tile.dot_scaled` of the others."""

    lhs = operand(TILE)
    rhs = operand(TILE)
    lhs_scales = operand(TILE)
    rhs_scales = operand(TILE)
    unpacked = operand(TILE)
    acc = optional(TILE)
    result = Result(TILE)

    def infer(self) -> ir.Type:
        if (result := dot_type(self)) != types.with_layout(self.unpacked.type, None):
            cause = f"one is {types.describe(result)}, and the other {types.describe(self.unpacked.type)}"
            raise self.error("the two forms of this dot differ", cause=cause, remedy="unpack the same operands")
        return result


class MmaSync(MatrixMultiply, name="mma_sync"):
    """An MMA of register fragments, by `mma.sync`."""

    internal = True
    lhs = operand(TILE)
    rhs = operand(TILE)
    acc = optional(TILE)


class Wgmma(MatrixMultiply, name="wgmma"):
    """Starts an MMA on whole warpgroups, as one commit group.

    Until an `mma` wait covers it, the result may only be the `acc` of another `tile.wgmma`. `fence` first orders
    the thread's earlier register accesses, which every MMA needs unless it only continues one in flight.

    From an MMA that `takes_turn` to the next that `passes_turn`, only one warpgroup of the role starts any: ping-pong.
    """

    internal = True
    needs = Feature.WGMMA
    lhs = operand(MATRIX, reads(Proxy.ASYNC, Completion.MMA_GROUP))
    rhs = operand(SHARED, reads(Proxy.ASYNC, Completion.MMA_GROUP))
    acc = optional(TILE)
    fence = Attribute(MARK, False)
    takes_turn = Attribute(MARK, False)
    passes_turn = Attribute(MARK, False)
