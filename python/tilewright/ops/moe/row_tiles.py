"""How the memory-bound kernels share a matrix among their blocks."""

import tilewright as tw

_COLUMNS = 256


def tile_shape(elements: int, group: int = 1) -> tuple[int, int]:
    """Rows and columns for about that many elements, with whole groups of columns."""
    columns = tw.cdiv(_COLUMNS, group) * group
    return max(elements // columns, 1), columns


def tile_count(matrix: tw.ArrayLike | tw.Tensor, shape: tuple[int, int]) -> int:
    return tw.cdiv(matrix.shape[-2], shape[0]) * tw.cdiv(matrix.shape[-1], shape[1])


def row_and_piece(matrix: tw.Tensor, piece: int, number: tw.Scalar) -> tuple[tw.Scalar, tw.Scalar]:
    """A block's number as a row and a piece of it, so that neighbouring blocks read neighbouring memory."""
    pieces = max(tw.cdiv(matrix.shape[1], piece), 1)
    return number // pieces, number % pieces


def tile_origin(matrix: tw.Tensor, shape: tuple[int, int], number: tw.Scalar) -> tuple[tw.Scalar, tw.Scalar]:
    row, column = row_and_piece(matrix, shape[1], number)
    return row * shape[0], column * shape[1]
