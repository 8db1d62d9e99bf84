"""Matrix products."""

from typing import Any

from mlir import ir

from tilewright.language import promotion, static, values
from tilewright.language.builtins.elementwise import fma
from tilewright.language.builtins.memory import load, shared, store
from tilewright.language.builtins.packing import scaled_operand
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.builtins.tiles import as_tile, concat, full, stack, zeros
from tilewright.language.host import cdiv
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value, as_value, operand
from tilewright_dialect import ops
from tilewright_dialect.dtypes import FLOAT32, FLOAT64, INT8, INT32, UINT8
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, MMA_DEPTH_BYTES, MMA_ROWS
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.ops.matrix import can_multiply

Matrix = Value | Tensor

_SUMS = {INT8: INT32, FLOAT64: FLOAT64}
_E4M3_SIGN = 0x80


def _matrix(thing: object) -> Matrix:
    return thing if isinstance(thing, Tensor) and thing.is_shared else as_tile(thing, "dot")


@builtin
def dot(a: Any, b: Any, acc: Any = None, *, precision: str | None = None) -> Value:
    """`a @ b + acc` on the matrix unit, in float32, or in int32 for int8. `a` and `b` are tiles or shared buffers.

    Float64 operands give float64, and use no matrix unit.
    Float32 operands keep only 10 bits of their mantissas, which `precision="tf32"` must acknowledge.
    Sizes that no instruction has are padded with zeros. Axes before the last two are batches, and broadcast.
    """
    lhs, rhs = _matrix(a), _matrix(b)
    if not isinstance(precision, str | None) or precision not in (None, "tf32"):
        raise error("there is no such precision", cause=f"it is {describe(precision)}", remedy='pass "tf32" or none')
    if precision is None and lhs.dtype == rhs.dtype == FLOAT32:
        raise error(
            "tw.dot would lose precision on float32 operands",
            cause="the matrix unit reads float32 as tf32, with a 10-bit mantissa",
            remedy='pass precision="tf32" to accept that, or convert both with .to(tw.bfloat16)',
        )
    if max(lhs.ndim, rhs.ndim) > 2 and min(lhs.ndim, rhs.ndim) >= 2:
        return _batched(lhs, rhs, acc, precision)
    start = _accumulator(acc, lhs, rhs)
    if lhs.dtype == rhs.dtype == FLOAT64 and lhs.ndim == rhs.ndim == 2 and lhs.shape[1] == rhs.shape[0]:
        return _outer_products(_in_shared_memory(lhs), _in_shared_memory(rhs), start)
    if (whole := _whole_instructions(lhs, rhs)) is None:
        return Value.of(ops.Dot.build(lhs.handle, rhs.handle, None if start is None else start.handle))
    (m, n, k), shape = whole, (lhs.shape[0], rhs.shape[1])
    if start is not None:
        _check_accumulator(start, shape)
    operands = _padded(lhs, (m, k)), _padded(rhs, (k, n)), None if start is None else _padded(start, (m, n))
    return Value.of(ops.Dot.build(*operands))[: shape[0], : shape[1]]


def _in_shared_memory(matrix: Matrix) -> Tensor:
    if isinstance(matrix, Tensor):
        return matrix
    store(buffer := shared(matrix.shape, matrix.dtype), (0, 0), matrix)
    return buffer


def _outer_products(lhs: Tensor, rhs: Tensor, start: Value | None) -> Value:
    """One multiply-add for each step of K, in order, since most cards have no matrix unit for float64."""
    shape = lhs.shape[0], rhs.shape[1]
    total = zeros(shape, FLOAT64) if start is None else start
    _check_accumulator(total, shape)
    if total.dtype != FLOAT64:
        raise error("the accumulator is not float64", cause=f"it is {total!r}", remedy="start from float64 zeros")
    for k in range(lhs.shape[1]):
        total = fma(load(lhs, (0, k), (shape[0], 1)), load(rhs, (k, 0), (1, shape[1])), total)
    return total


def _batched(lhs: Matrix, rhs: Matrix, acc: object, precision: str | None) -> Value:
    """A dot for each index of the first axis, or a single tall one where all share their right operand."""
    sizes = [static.shape(each.shape) for each in (lhs, rhs)]
    shape = (*promotion.broadcast_shapes(each[:-2] for each in sizes), sizes[0][-2], sizes[1][-1])
    start = acc if isinstance(acc, Value) and acc.shape else None
    if start is not None:
        _check_accumulator(start, shape)
    if isinstance(lhs, Value) and rhs.ndim == 2:
        tall = acc if start is None else start.reshape(-1, shape[-1])
        return dot(lhs.reshape(-1, lhs.shape[-1]), rhs, tall, precision=precision).reshape(shape)

    def part(each: Matrix, index: int) -> Matrix:
        return each if each.ndim < len(shape) else each[index % each.shape[0]]

    starts = [acc] * shape[0] if start is None else list(start)
    return stack([dot(part(lhs, n), part(rhs, n), each, precision=precision) for n, each in enumerate(starts)])


def _check_accumulator(start: Value, shape: Shape) -> None:
    if start.shape != shape:
        raise error(
            "the accumulator does not match the product",
            cause=f"it is {start!r}, and the product has shape {shape}",
            remedy=f"start from zeros of shape {shape}",
        )


def _whole_instructions(lhs: Matrix, rhs: Matrix) -> tuple[int, ...] | None:
    """M, N and K, rounded up to what the matrix unit takes. None if they are so already, or the op will refuse them."""
    extents = (*lhs.shape, *rhs.shape)
    if (lhs.ndim, rhs.ndim) != (2, 2) or not all(isinstance(extent, int) and extent for extent in extents):
        return None
    m, k, rows, n = extents
    steps = MMA_ROWS, MMA_COLUMNS, MMA_DEPTH_BYTES // lhs.dtype.itemsize
    whole = tuple(cdiv(size, step) * step for size, step in zip((m, n, k), steps, strict=True))
    return whole if k == rows and can_multiply(lhs.dtype, rhs.dtype) and whole != (m, n, k) else None


def _padded(matrix: Matrix, shape: tuple[int, int]) -> ir.Value:
    if matrix.shape == shape:
        return matrix.handle
    if isinstance(matrix, Tensor):
        return load(matrix, (0, 0), shape).handle
    for axis, extent in enumerate(shape):
        if missing := extent - matrix.shape[axis]:
            filler = zeros((*matrix.shape[:axis], missing, *matrix.shape[axis + 1 :]), matrix.dtype)
            matrix = concat((matrix, filler), axis)
    return matrix.handle


@builtin
def dot_scaled(a: Any, a_scales: Any, b: Any, b_scales: Any, acc: Any = None, *, packed: Any = None) -> Value:
    """`tw.dot` in MXFP8: each 32 elements along K are first multiplied by 2 ** (their scale - 127).

    `a` is M x K and `b` K x N, in FP8. The scales are uint8 tiles, M x K/32 and K/32 x N; a scale of 255 is NaN.

    With `packed=tw.float4_e2m1fn`, `a` and `b` are uint8 with two numbers along K in each byte. Scales as above make
    that MXFP4, and a float8_e4m3fn scale for each 16 elements makes it NVFP4. With
    `packed=(None, tw.float4_e2m1fn)` or the reverse, the other operand is MXFP8, or bfloat16 with None for its scales.
    """
    left, right = packed if isinstance(packed, tuple) and len(packed) == 2 else (packed, packed)
    if left is not None or right is not None:
        x, y = _tile(a), _tile(b)
        unpacked = dot(scaled_operand(x, a_scales, left, 1), scaled_operand(y, b_scales, right, 0), acc)
        return unpacked if left is None or right is None else _or_packed(unpacked, x, a_scales, y, b_scales, acc)
    lhs, rhs = _matrix(a), _matrix(b)
    scales = [as_value(each, "the scales").handle for each in (a_scales, b_scales)]
    start = _accumulator(acc, lhs, rhs)
    return Value.of(ops.DotScaled.build(lhs.handle, rhs.handle, *scales, None if start is None else start.handle))


def _or_packed(unpacked: Value, a: Value, a_scales: Value, b: Value, b_scales: Value, acc: object) -> Value:
    """Leaves the target the choice of its own FP4 instructions."""
    (m, k), n = a.shape, b.shape[1]
    if m % MMA_ROWS or n % MMA_COLUMNS or k % MMA_DEPTH_BYTES or a_scales.dtype != b_scales.dtype:
        return unpacked
    start, scales = _accumulator(acc, a, b), [_unsigned(each).handle for each in (a_scales, b_scales)]
    return Value.of(
        ops.DotPacked.build(a.handle, b.handle, *scales, unpacked.handle, None if start is None else start.handle)
    )


def _unsigned(scales: Value) -> Value:
    """The instructions have no sign for NVFP4's scales, so a negative one becomes NaN rather than its magnitude."""
    if scales.dtype == UINT8:
        return scales
    bits = scales.bitcast(UINT8)
    return values.select(bits > _E4M3_SIGN, _E4M3_SIGN - 1, bits & _E4M3_SIGN - 1)


def _tile(thing: object) -> Value:
    matrix = _matrix(thing)
    return load(matrix, (0,) * matrix.ndim, matrix.shape) if isinstance(matrix, Tensor) else matrix


def _accumulator(acc: object, lhs: Matrix, rhs: Matrix) -> Value | None:
    start = None if acc is None else operand(acc, "the accumulator")
    if start is not None and not values.shape_of(start):
        start = full((lhs.shape[0], rhs.shape[-1]), start, _SUMS.get(lhs.dtype, FLOAT32))
    return None if start is None else as_value(start)
