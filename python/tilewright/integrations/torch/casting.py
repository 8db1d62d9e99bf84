"""Casts a matrix to FP8 for the GEMMs of training, which need it both as it is and transposed."""

import functools

import torch

import tilewright as tw
from tilewright.integrations.torch.kernels import custom_op
from tilewright.runtime.arrays.arguments import ALIGNMENT

BLOCK = 128

_LARGEST = 448.0
_LEAST_MAXIMUM = 1e-30  # far below any gradient that matters, and its scale still has a reciprocal

Scaled = tuple[torch.Tensor, torch.Tensor]  # FP8 data and float32 scales, or None twice


def _store_cast(
    tile: tw.Tile,
    largest: tw.Tile | None,
    data: tw.Tensor,
    scales: tw.Tensor,
    coords: tuple[tw.Scalar, tw.Scalar],
    scale_coords: tuple[tw.Scalar, tw.Scalar],
) -> None:
    scale = tw.maximum(largest, _LEAST_MAXIMUM) / _LARGEST
    tw.store(data, coords, (tile * (1 / scale)).to(data.dtype))
    tw.store(scales, scale_coords, scale)


@custom_op
@tw.kernel(warps=8)
def cast_blocks(
    x: tw.Tensor,
    rows: tw.Tensor | None,
    row_scales: tw.Tensor,
    columns: tw.Tensor | None,
    column_scales: tw.Tensor,
    squares: tw.Const,
) -> None:
    i, j = tw.block_id(0), tw.block_id(1)
    coords = i * BLOCK, j * BLOCK
    tile = tw.load(x, coords, (BLOCK, BLOCK)).to(tw.float32)
    whole = tw.max(tw.abs(tile)) if squares else None
    if rows is not None:
        largest = whole if squares else tw.max(tw.abs(tile), 1, keepdims=True)
        _store_cast(tile, largest, rows, row_scales, coords, (i if squares else i * BLOCK, j))
    if columns is not None:
        largest = whole if squares else tw.max(tw.abs(tile), 0, keepdims=True)
        _store_cast(tile, largest, columns.T, column_scales.T, coords, (i, j if squares else j * BLOCK))


def _empty(like: torch.Tensor, rows: int, columns: int, squares: bool) -> Scaled:
    """An operand as the GEMMs load it with no copy: aligned rows of data, and aligned columns of scales.

    Torch compiles again when a size makes a padded tensor dense, so the data is always dense and the scales never are.
    """
    empty = functools.partial(torch.empty, device=like.device)  # Inductor would merge equal `new_empty`s, then copy one
    data = empty((rows, tw.cdiv(columns, ALIGNMENT) * ALIGNMENT), dtype=torch.float8_e4m3fn)
    blocks, vector = tw.cdiv(columns, BLOCK), ALIGNMENT // torch.float32.itemsize
    if squares:
        return data, empty((tw.cdiv(rows, BLOCK), blocks), dtype=torch.float32)
    return data, like.new_empty_strided((rows, blocks), (1, (rows // vector + 1) * vector), dtype=torch.float32)


def cast(x: torch.Tensor, *, rows: bool, columns: bool, squares: bool = False) -> tuple[Scaled, Scaled]:
    """`x` if `rows`, and `x.T` if `columns`, from one reading. A scale serves 128 of a row, or such a square.

    Zeros lengthen each row to a multiple of 16, which changes no GEMM along it.
    """
    height, width = x.shape
    straight = _empty(x, height, width, squares) if rows else (None, None)
    transposed = _empty(x, width, height, squares) if columns else (None, None)
    cast_blocks[tw.cdiv(height, BLOCK), tw.cdiv(width, BLOCK)](x, *straight, *transposed, squares)
    return straight, transposed
