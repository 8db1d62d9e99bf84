"""vLLM's `per_token_group_quant_fp8`, and the rule that the layer's epilogue shares with it."""

import math
import numbers

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, FP8, Arguments, Scaled, integer
from tilewright.ops.core.arrays import as_output_rows, as_rows, column_major, empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tiling import SCALE_BLOCK
from tilewright.ops.moe.row_tiles import tile_count, tile_origin, tile_shape
from tilewright.runtime.arrays.dtypes import dtype_name
from tilewright.runtime.devices import Destination

EPSILON = 1e-10

_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}
_LARGEST_FLOAT32 = float.fromhex("0x1.fffffep127")
_TILE_ELEMENTS, _LARGEST_GROUP = 4096, 16384
_MANTISSA, _EXPONENT = 0x007FFFFF, 0x7F800000


def quantised(x: tw.Tile, dtype: tw.DType, eps: tw.Scalar | float, power_of_two: bool) -> tuple[tw.Tile, tw.Tile]:
    """A tile in the FP8 `dtype`, and one scale for each run along its last axis."""
    x = x.to(tw.float32)
    scales = tw.maximum(tw.max(tw.abs(x), -1, keepdims=True), eps) / _LARGEST[dtype.name]
    if not power_of_two:
        return _divided(x, scales).to(dtype), scales
    rounded = ((tw.maximum(scales, EPSILON).bitcast(tw.int32) + _MANTISSA) & _EXPONENT).bitcast(tw.float32)
    scales = tw.where(scales < math.inf, rounded, scales)  # a NaN's bits would carry into the sign, and leave zero
    return (x * (1 / scales)).to(dtype), scales


def _divided(x: tw.Tile, scales: tw.Tile) -> tw.Tile:
    """`x / scales` with one division for each scale: a step of Newton's method corrects the product's last bit."""
    reciprocals = 1 / scales
    estimate = x * reciprocals
    excess = tw.fma(estimate, tw.minimum(scales, _LARGEST_FLOAT32), -x)  # a number over infinity stays zero
    return tw.fma(-excess, reciprocals, estimate)


def quantise_tile(
    x: tw.Tensor,
    out: tw.Tensor,
    out_scales: tw.Tensor,
    number: tw.Scalar,
    shape: tuple[int, int],
    group: int,
    eps: tw.Scalar | float,
    power_of_two: bool,
) -> None:
    (rows, columns), (row, column) = shape, tile_origin(x, shape, number)
    groups = tw.load(x, (row, column), shape).reshape(rows, columns // group, group)
    values, scales = quantised(groups, out.dtype, eps, power_of_two)
    tw.store(out, (row, column), values.reshape(rows, columns))
    tw.store(out_scales, (row, column // group), scales.reshape(rows, columns // group))


@tw.kernel(warps=4)
def quantise_groups(
    x: tw.Tensor, out: tw.Tensor, out_scales: tw.Tensor, eps: tw.Scalar | float, group: tw.Const, power_of_two: tw.Const
) -> None:
    """Takes matrices, or batches of them."""
    shape, number = tile_shape(_TILE_ELEMENTS, group), tw.block_id(0)
    if x.ndim == 3:
        matrix, number = divmod(number, max(tile_count(x, shape), 1))
        x, out, out_scales = x[matrix], out[matrix], out_scales[matrix]
    quantise_tile(x, out, out_scales, number, shape, group, eps, power_of_two)


def launch_quantise(
    where: Destination, x: tw.ArrayLike, out: tw.ArrayLike, scales: tw.ArrayLike, group: int, eps: float, ue8m0: bool
) -> None:
    grid = math.prod(x.shape[:-2]) * tile_count(x, tile_shape(_TILE_ELEMENTS, group))
    with_early_start(quantise_groups, where)[grid](x, out, scales, eps, group, ue8m0)


@tw.kernel(warps=8)
def quantise_blocks(w: tw.Tensor, out: tw.Tensor, out_scales: tw.Tensor) -> None:
    matrix, i, j = tw.block_id(2), tw.block_id(1), tw.block_id(0)
    block = tw.load(w[matrix], (i * SCALE_BLOCK, j * SCALE_BLOCK), (SCALE_BLOCK, SCALE_BLOCK)).to(tw.float32)
    scale = tw.maximum(tw.max(tw.abs(block)), EPSILON) / _LARGEST[out.dtype.name]
    tw.store(out[matrix], (i * SCALE_BLOCK, j * SCALE_BLOCK), (block * (1 / scale)).to(out.dtype))
    tw.store(out_scales, (matrix, i, j), scale)


def quantised_weights(where: Destination, w: tw.ArrayLike) -> Scaled:
    """A batch of matrices in FP8 rows, with a scale for each 128 x 128 block. Their transposes give the same values."""
    count, down, across = len(w), tw.cdiv(w.shape[1], SCALE_BLOCK), tw.cdiv(w.shape[2], SCALE_BLOCK)
    out, scales = empty(w, tuple(w.shape), FP8[0]), empty(w, (count, down, across), "float32")
    with_early_start(quantise_blocks, where)[across, down, count](w, out, scales)
    return out, scales


def per_token_group_quant_fp8(
    x: tw.ArrayLike,
    group_size: int,
    eps: float = EPSILON,
    dtype: object = None,
    column_major_scales: bool = False,
    tma_aligned_scales: bool = False,
    out_q: tw.ArrayLike | None = None,
    use_ue8m0: bool | None = None,
) -> Scaled:
    """Gives `q = x / s` in FP8 and float32 `s = max(amax, eps) / 448`, for each group along the last axis.

    The last group may be short. `use_ue8m0` rounds the scales up to powers of two, and None leaves it off.
    `column_major_scales` lays each matrix's scales out in columns, and `tma_aligned_scales` starts those on 16 bytes.
    """
    call, group_size = Arguments(), integer("group_size", group_size, 1, _LARGEST_GROUP)
    shape = call.check("x", x, FLOATS).shape
    name = FP8[0] if dtype is None else dtype_name(dtype)
    if name is None or name not in FP8:
        raise TypeError(f"argument 'dtype' is {dtype!r}; pass {' or '.join(FP8)}")
    if not isinstance(eps, numbers.Real) or not 1e-30 <= float(eps) <= 1e30:
        raise ValueError(f"argument 'eps' is {eps!r}; pass a number from 1e-30 to 1e30")
    given = None if out_q is None else call.check("out_q", out_q, [name], shape)
    where, groups = call.destination(needs_fp8=True), tw.cdiv(shape[-1], group_size)
    q = empty(x, shape, name) if given is None else out_q
    rows = as_rows(q) if given is None else as_output_rows("out_q", q, given)
    if column_major_scales and len(shape) > 1:
        scales = column_major(x, (*shape[:-1], groups), 4 if tma_aligned_scales else 1)
    else:
        scales = empty(x, (*shape[:-1], groups), "float32")
    arrays = [x, rows, scales]
    if column_major_scales and len(shape) > 2:  # the scales' rows are evenly spaced only within each matrix
        x, rows, row_scales = (each.reshape(math.prod(shape[:-2]), shape[-2], each.shape[-1]) for each in arrays)
    else:
        x, rows, row_scales = map(as_rows, arrays)
    launch_quantise(where, x, rows, row_scales, group_size, float(eps), bool(use_ue8m0))
    return q, scales
