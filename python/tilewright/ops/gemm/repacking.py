"""Copies of operands and scales that TMA can load. They come from torch's allocator."""

import sys

import tilewright as tw
from tilewright.ops.core.arrays import column_major
from tilewright.runtime.arrays.arguments import ALIGNMENT
from tilewright.runtime.simulation import active

PACKED_SCALES = 4  # exponents in an int32
_PACKED_ROWS = 128
_SIDES = {1: 64, 2: 64, 4: 32}  # of a tile, by the size of an element
_MOST_BLOCKS = 65535  # along the grid's second and third axes


@tw.kernel
def copy_matrices(source: tw.Tensor, target: tw.Tensor) -> None:
    """One tile for each block: scales are so few that the divisions of `tw.tiles` would be felt."""
    side = _SIDES[source.dtype.itemsize]
    coords = (tw.block_id(2), tw.block_id(1) * side, tw.block_id(0) * side)[-source.ndim :]
    tw.store(target, coords, tw.load(source, coords, (side, side)))


def in_rows(tensor: tw.ArrayLike, alignment: int = ALIGNMENT) -> tw.ArrayLike:
    """A copy of a matrix, or of a batch of them, whose rows are a multiple of `alignment` bytes apart."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(tensor, torch.Tensor)):
        return tensor  # a NumPy array is only ever simulated, and the slow path is right too
    *groups, rows, length = tensor.shape
    vector, side = alignment // tensor.itemsize, _SIDES[tensor.itemsize]
    pitch = tw.cdiv(length, vector) * vector
    copy = tensor.new_empty_strided(tensor.shape, (rows * pitch, pitch, 1)[-tensor.ndim :])
    grid = tw.cdiv(length, side), tw.cdiv(rows, side), *groups
    if tensor.is_cuda == bool(active()) or max(grid[1:]) > _MOST_BLOCKS:  # no kernel can reach it, or no grid cover it
        return copy.copy_(tensor)
    copy_matrices[grid](tensor, copy)
    return copy


def in_columns(tensor: tw.ArrayLike, alignment: int = ALIGNMENT) -> tw.ArrayLike:
    return in_rows(tensor.mT, alignment).mT


@tw.kernel
def unpack_scales(packed: tw.Tensor, scales: tw.Tensor) -> None:
    *group, row, word = (tw.block_id(2), tw.block_id(0) * _PACKED_ROWS, tw.block_id(1))[-packed.ndim :]
    words = tw.load(packed, (*group, row, word), (_PACKED_ROWS, 1))
    tw.store(scales, (*group, row, word * PACKED_SCALES), tw.unpack(words, tw.float8_e8m0fnu))


def unpacked(packed: tw.ArrayLike, count: int) -> tw.ArrayLike:
    """The first `count` scales of each row as float32, in columns."""
    *groups, rows, words = packed.shape
    scales = column_major(packed, (*groups, rows, count), ALIGNMENT // 4)
    unpack_scales[tw.cdiv(rows, _PACKED_ROWS), words, *groups](packed, scales)
    return scales
