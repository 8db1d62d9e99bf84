"""Block-scaled dots where the matrix unit cannot scale."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32, UINT8, UINT32
from tilewright_dialect.layouts.fragments import SCALED_DEPTH
from tilewright_dialect.layouts.shared_layout import SharedLayout
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, remove_dead_code
from tilewright_lowering.builders.subviews import SubviewBuilder, load_at, new_buffer, store_whole
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.mma.matrix_operands import in_new_buffer

_MANTISSA_BITS, _NAN_EXPONENT = 23, 255


@kernel_pass("tile-expand-scaled-dots", only_with=ops.DotScaled)
def expand_scaled_dots(kernel: Kernel, options: Options) -> None:
    """Replace each `dot_scaled` that is left by one `dot` for each block along K, scaled and summed in float32."""
    for dot in tile_ops(kernel.body):
        if isinstance(dot, ops.DotScaled):
            if types.dtype_of(dot.lhs.type) == UINT8:
                raise dot.error("no instruction here multiplies this FP4", remedy="write it as tile.dot_packed")
            with before(dot.operation):
                dot.result.replace_all_uses_with(_expanded(dot))
    remove_dead_code(kernel.operation)


def _factors(exponents: ir.Value, inner: int) -> ir.Value:
    """A buffer of 2 ^ (exponent - 127). Both ends of the range need one bit of the mantissa: a subnormal, and NaN."""
    shape = types.shape_of(exponents.type)
    words, floats = types.tile_type(shape, UINT32), types.tile_type(shape, FLOAT32)
    shift, zero, nan, top_bit = (
        ops.Splat.build(ops.Constant.of(number, UINT32), type=words)
        for number in (_MANTISSA_BITS, 0, _NAN_EXPONENT, 1 << _MANTISSA_BITS - 1)
    )
    wide = ops.Cast.build(exponents, type=words)
    is_end = ops.Or.build(*(ops.Compare.build(wide, end, predicate="eq") for end in (zero, nan)))
    bits = ops.Or.build(ops.ShiftLeft.build(wide, shift), ops.Select.build(is_end, top_bit, zero))
    buffer = new_buffer(SharedLayout(shape, FLOAT32.itemsize, inner), FLOAT32, "scales")
    store_whole(ops.Bitcast.build(bits, type=floats), buffer)
    return buffer


def _expanded(dot: ops.DotScaled) -> ir.Value:
    (m, n, k), type_ = dot.sizes, dot.result.type
    lhs, rhs = (
        value if types.is_shared(value.type) else in_new_buffer(value, dot, depth_axis)
        for value, depth_axis in ((dot.lhs, 1), (dot.rhs, 0))
    )
    by_row, by_column = _factors(dot.lhs_scales, 0), _factors(dot.rhs_scales, 1)

    def part(view: ir.Value, starts: tuple[int, int], shape: tuple[int, int]) -> ir.Value:
        return SubviewBuilder.of(view).part(starts, shape).build(shape)

    def spread(buffer: ir.Value, starts: tuple[int, int], shape: tuple[int, int]) -> ir.Value:
        return ops.Broadcast.build(load_at(buffer, starts, types.tile_type(shape, FLOAT32)), type=type_)

    acc = None if is_zero(dot.acc) else dot.acc
    for block, at in enumerate(range(0, k, SCALED_DEPTH)):
        scale = ops.Mul.build(spread(by_row, (0, block), (m, 1)), spread(by_column, (block, 0), (1, n)), type=type_)
        operands = part(lhs, (0, at), (m, SCALED_DEPTH)), part(rhs, (at, 0), (SCALED_DEPTH, n))
        partial = ops.Dot.build(*operands, type=type_)
        if acc is None:
            acc = ops.Mul.build(partial, scale, type=type_)
        else:
            acc = ops.Fma.build(partial, scale, acc, type=type_)
    assert acc is not None
    return acc
