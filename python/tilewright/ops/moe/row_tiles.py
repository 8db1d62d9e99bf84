"""How the memory-bound kernels share a matrix among their blocks."""

from typing import Any

import tilewright as tw

_ELEMENTS, _COLUMNS = 4096, 256


def tile_shape(group: int = 1) -> tuple[int, int]:
    """Rows and columns, with whole groups of columns."""
    columns = tw.cdiv(_COLUMNS, group) * group
    return max(_ELEMENTS // columns, 1), columns


def tile_count(rows: int, columns: int, group: int = 1) -> int:
    height, width = tile_shape(group)
    return tw.cdiv(rows, height) * tw.cdiv(columns, width)


def row_and_piece(matrix: Any, piece: int) -> tuple[Any, Any]:
    """This block's number as a row and a piece of it, so that neighbouring blocks read neighbouring memory."""
    pieces = max(tw.cdiv(matrix.shape[1], piece), 1)
    return tw.block_id(0) // pieces, tw.block_id(0) % pieces


def tile_origin(matrix: Any, shape: tuple[int, int]) -> tuple[Any, Any]:
    """Where this block's tile starts."""
    row, column = row_and_piece(matrix, shape[1])
    return row * shape[0], column * shape[1]
