"""In a kernel: a tensor that a score or mask function indexes with positions, as it would one of torch's."""

import math

import tilewright as tw


class Captured:
    """Takes an index for every axis: numbers, scalars, or tiles that broadcast together. Outside it, it gives 0."""

    def __init__(self, tensor: tw.Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype

    def __getitem__(self, index: tw.Tile | tuple[tw.Tile, ...]) -> tw.Tile:
        indices = index if isinstance(index, tuple) else (index,)
        tw.static_assert(len(indices) == len(self.shape), f"give an index for each of the {len(self.shape)} axes")
        shapes = [each.shape for each in indices if _is_tile(each)]
        if not shapes:
            return self.tensor[indices]
        if len(shapes) == 1 or (len(shapes) == 2 and shapes[0][1] == shapes[1][0] == 1):
            shape = shapes[0] if len(shapes) == 1 else (shapes[0][0], shapes[1][1])
            return self._outer(indices).reshape(*shape)
        if len(shapes) == 2 and shapes[0][0] == shapes[1][1] == 1:
            return self._outer(indices).T
        offset, is_inside = tw.zeros((1, 1), tw.int64), tw.full((1, 1), True)
        for each, extent in zip(indices, self.shape, strict=True):
            offset, is_inside = offset * extent + each, is_inside & (each >= 0) & (each < extent)
        return tw.load(self.tensor.reshape(-1), (_flat(tw.where(is_inside, offset, -1)),)).reshape(*offset.shape)

    def _outer(self, indices: tuple[tw.Tile, ...]) -> tw.Tile:
        view = self.tensor[tuple(slice(None) if _is_tile(each) else each for each in indices)]
        return tw.load(view, tuple(_flat(each) for each in indices if _is_tile(each)))


def _is_tile(index: tw.Tile | int) -> bool:
    return len(getattr(index, "shape", ())) > 0


def _flat(tile: tw.Tile) -> tw.Tile:
    return tile.reshape(math.prod(tile.shape))
