"""Copies of operands and scales that TMA can load. They come from torch's allocator."""

import math
import sys
from typing import Any

import tilewright as tw
from tilewright.runtime.arrays import ALIGNMENT
from tilewright.runtime.simulation import active

_SIDES = {1: 64, 2: 64, 4: 32}  # of a tile, by the size of an element
_MOST_BLOCKS = 2048


@tw.kernel
def copy_matrices(source: Any, target: Any) -> None:
    side, is_batch = _SIDES[source.dtype.itemsize], source.ndim == 3
    counts = [tw.cdiv(extent, side) for extent in source.shape[-2:]]
    for g, i, j in tw.tiles(len(source) if is_batch else 1, *counts):
        coords = (g, i * side, j * side) if is_batch else (i * side, j * side)
        tw.store(target, coords, tw.load(source, coords, (side, side)))


def in_rows(tensor: Any) -> Any:
    """A copy of a matrix, or of a batch of them, whose rows start on 16-byte boundaries."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(tensor, torch.Tensor)):
        return tensor  # a NumPy array is only ever simulated, and the slow path is right too
    *groups, rows, length = tensor.shape
    vector, side = ALIGNMENT // tensor.itemsize, _SIDES[tensor.itemsize]
    pitch = tw.cdiv(length, vector) * vector
    copy = tensor.new_empty_strided(tensor.shape, (rows * pitch, pitch, 1)[-tensor.ndim :])
    if tensor.is_cuda == bool(active()):  # no kernel can reach it
        return copy.copy_(tensor.detach())
    copy_matrices[min(math.prod(groups) * tw.cdiv(rows, side) * tw.cdiv(length, side), _MOST_BLOCKS)](tensor, copy)
    return copy


def in_columns(tensor: Any) -> Any:
    return in_rows(tensor.mT).mT
