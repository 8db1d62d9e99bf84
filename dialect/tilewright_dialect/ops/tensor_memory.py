"""Tensor memory, and the MMAs that accumulate in it."""

from typing import Any

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, MARK, TEXT
from tilewright_dialect.definition import Attribute, Op, Result, operand, optional
from tilewright_dialect.dtypes import FLOAT32, INT32, UINT8
from tilewright_dialect.effects import Completion, Effect, Proxy, reads, writes
from tilewright_dialect.kinds import FLAG, MBARRIER, RING, SHARED, TENSOR_MEMORY, TENSOR_POOL, TILE
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, WGMMA_ROWS
from tilewright_dialect.layouts.tensor_layout import CELL_BYTES, AccumulatorCells, Cells, ScaleCells
from tilewright_dialect.ops.matrix import dot_type, scale_bytes
from tilewright_dialect.resources import LEAST_TENSOR_COLUMNS
from tilewright_dialect.targets import TENSOR_COLUMNS, TENSOR_LANES, WARP_SIZE, Feature


class TensorOp(Op):
    internal = True
    needs = Feature.TENSOR_MEMORY


def cells_of(type_: ir.Type) -> Cells:
    return (ScaleCells if types.dtype_of(type_) == UINT8 else AccumulatorCells)(types.shape_of(type_))


class TensorPool(TensorOp, name="tensor_pool"):
    """The `columns` of tensor memory that the block holds while it runs; with `pair`, together with its neighbour.

    Their address is kept at `offset` in shared memory.
    """

    unique = True
    columns = Attribute(INT)
    offset = Attribute(INT, -1)
    pair = Attribute(MARK, False)
    result = Result(TENSOR_POOL)

    def infer(self) -> ir.Type:
        if self.columns not in (32, 64, 128, 256, 512):
            raise self.error(
                f"tensor memory cannot be had in {self.columns} columns",
                remedy=f"use a power of two from {LEAST_TENSOR_COLUMNS} to {TENSOR_COLUMNS}",
            )
        return types.handle_type("tensor_pool")


class TensorBuffer(TensorOp, name="tensor_buffer"):
    """A 32-bit accumulator, or the uint8 block scales of an operand's rows, from `column` of the pool on.

    With `ring`, every slot has a copy, which is reached through `tile.slot_buffer`.
    """

    unique = True
    ring = optional(RING)
    label = Attribute(TEXT, "")
    column = Attribute(INT, -1)
    result = Result(TENSOR_MEMORY)

    def verify(self) -> None:
        shape, dtype = types.extents_of(self.result.type), types.dtype_of(self.result.type)
        accumulators = dict.fromkeys((FLOAT32, INT32), (WGMMA_ROWS, MMA_COLUMNS))
        multiples = {**accumulators, UINT8: (WARP_SIZE, CELL_BYTES)}.get(dtype, ())
        if len(shape) != len(multiples) or any(not n or n % each for n, each in zip(shape, multiples, strict=True)):
            raise self.error(
                "tensor memory cannot hold this",
                cause=f"it is {types.describe(self.result.type)}",
                remedy=f"use float32 or int32 in multiples of {WGMMA_ROWS} x {MMA_COLUMNS}, "
                f"or uint8 in multiples of {WARP_SIZE} x {CELL_BYTES}",
            )


def _check_holds(op: Op, buffer: ir.Value, tile: ir.Type) -> None:
    if (wanted := types.tensor_memory_type(types.shape_of(tile), types.dtype_of(tile))) != buffer.type:
        raise op.error(
            "the buffer in tensor memory does not match",
            cause=f"it is {types.describe(buffer.type)}",
            remedy=f"pass {types.describe(wanted)}",
        )


class TmemLoad(TensorOp, name="tmem_load"):
    """Reads a whole buffer into registers. Only a `tmem_load` wait frees its cells."""

    noun = "a load"
    source = operand(TENSOR_MEMORY, reads(Proxy.TENSOR, Completion.TMEM_LOAD))
    result = Result(TILE)

    def verify(self) -> None:
        _check_holds(self, self.source, self.result.type)


class TmemStore(TensorOp, name="tmem_store"):
    """Starts writing a tile to a whole buffer."""

    noun = "a store"
    value = operand(TILE)
    target = operand(TENSOR_MEMORY, writes(Proxy.TENSOR, Completion.TMEM_STORE))

    def verify(self) -> None:
        _check_holds(self, self.target, self.value.type)


class AnyTensorMma(TensorOp):
    """One thread starts it. The MMAs of one role on one `target` run in order; a wait for them uses `signal`."""

    noun = "an MMA"
    lhs = operand(SHARED, reads(Proxy.ASYNC, Completion.TENSOR_MMA))
    rhs = operand(SHARED, reads(Proxy.ASYNC, Completion.TENSOR_MMA))
    target = operand(TENSOR_MEMORY, Effect(reads=True, writes=True, proxy=Proxy.TENSOR, until=Completion.TENSOR_MMA))
    accumulate = operand(FLAG)
    signal = operand(MBARRIER)
    pair: Any = False

    def verify(self) -> None:
        m, n = types.shape_of(result := dot_type(self))
        _check_holds(self, self.target, types.tile_type((m, n * (1 + self.pair)), types.dtype_of(result)))


class TensorMma(AnyTensorMma, name="tensor_mma"):
    """Starts writing `lhs @ rhs` to `target`, or adding it if `accumulate` is true.

    With `pair`, two blocks make one MMA: each gives its own rows of `lhs` and its half of the columns of `rhs`,
    and gets its own rows of the result.
    """

    pair = Attribute(MARK, False)


class ScaledTensorMma(AnyTensorMma, name="scaled_tensor_mma"):
    """As `tile.tensor_mma`, with the block scales of `tile.dot_scaled`: M x K/32 and N x K/32."""

    lhs_scales = operand(TENSOR_MEMORY, reads(Proxy.TENSOR, Completion.TENSOR_MMA))
    rhs_scales = operand(TENSOR_MEMORY, reads(Proxy.TENSOR, Completion.TENSOR_MMA))

    def verify(self) -> None:
        super().verify()
        (m, k), (_, n) = types.shape_of(self.lhs.type), types.shape_of(self.rhs.type)
        if m % TENSOR_LANES or not ((dtype := types.dtype_of(self.lhs.type)).is_fp8 or dtype == UINT8):
            raise self.error(
                "no instruction scales this dot",
                cause=f"its first operand is {types.describe(self.lhs.type)}",
                remedy=f"use FP8 or packed FP4, and a multiple of {TENSOR_LANES} rows",
            )
        blocks = k // scale_bytes(self.lhs.type, self.lhs_scales.type)
        for scales, rows in ((self.lhs_scales, m), (self.rhs_scales, n)):
            _check_holds(self, scales, types.tile_type((rows, blocks), UINT8))
