"""Where the gate and up columns lie in the first GEMM's output: one half after the other, or interleaved.

To keep that output, or its gradient, a kernel takes it as `[slots, parts, columns]`. Halves that follow one another are
two parts, so that a tile at the end of the first is clipped there.
"""

import tilewright as tw
from tilewright.ops.core.mainloop import Index
from tilewright.ops.moe.activations import Activation


def in_parts(matrix: tw.ArrayLike, activation: Activation) -> tw.ArrayLike:
    parts = 2 if activation.is_gated and not activation.is_interleaved else 1
    return matrix.reshape(len(matrix), parts, matrix.shape[1] // parts)


def places(activation: Activation, column: Index, count: int) -> list[tuple[int, Index]]:
    """The part and first column of each panel of `count` columns that goes into as many activations from `column`."""
    if activation.is_interleaved:
        return [(0, 2 * column), (0, 2 * column + count)]
    return [(part, column) for part in range(1 + activation.is_gated)]


def separated(activation: Activation, panels: list[tw.Tile]) -> list[tw.Tile]:
    """The gate, and then the up projection if there is one."""
    if not activation.is_interleaved:
        return panels
    return [tw.concat([panel[:, half::2] for panel in panels], axis=1) for half in tw.static_range(2)]


def as_panels(activation: Activation, halves: list[tw.Tile]) -> list[tw.Tile]:
    """The inverse of `separated`."""
    if not activation.is_interleaved:
        return halves
    rows, count = halves[0].shape
    both = tw.stack(halves, axis=2).reshape(rows, 2 * count)
    return [both[:, :count], both[:, count:]]
