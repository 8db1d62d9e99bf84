"""The register layouts of a kernel's tiles, as tables that the page draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.show.places import At, Places
from tilewright_dialect import types
from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape
from tilewright_dialect.structure import Kernel, Role
from tilewright_lowering.analysis.memory.views import tile_ops


@dataclass
class Tiles:
    """All the tiles that have one shape and one layout, in one role."""

    shape: Shape
    layout: Layout
    first_warp: int = 0  # of the role, from which the layout counts its warps
    dtypes: list[str] = field(default_factory=list)
    makers: list[str] = field(default_factory=list)
    at: At = ()

    @property
    def copies(self) -> int:
        """How many threads hold each element."""
        return math.prod(digit.size for digit in self.layout.lanes + self.layout.warps if digit.axis is None)

    @property
    def holders(self) -> dict[str, list[list[int]]]:
        """By axis and coordinate. Summed over the axes, they give an element's register, and first lane and warp.

        The warp is counted from `first_warp`.
        """
        groups = {"warp": self.layout.warps, "lane": self.layout.lanes, "register": self.layout.registers}
        return {
            name: [[_share(digits, axis, at) for at in range(extent)] for axis, extent in enumerate(self.shape)]
            for name, digits in groups.items()
        }


def _share(digits: Sequence[Digit], axis: int, coordinate: int) -> int:
    share, weight = 0, 1
    for digit in digits:
        if digit.axis == axis:
            share += coordinate // digit.stride % digit.size * weight
        weight *= digit.size
    return share


def tiles_of(kernel: Kernel, places: Places) -> list[Tiles]:
    """The largest first."""
    found: dict[tuple[Shape, Layout, int], Tiles] = {}
    for op in tile_ops(kernel.body):
        first_warp = role.first_warp if (role := Role.around(op.operation)) else 0
        for result in op.operation.results:
            if layout := types.layout_of(result.type):
                shape = types.shape_of(result.type)
                tiles = found.setdefault((shape, layout, first_warp), Tiles(shape, layout, first_warp))
                tiles.dtypes = list(dict.fromkeys([*tiles.dtypes, str(types.dtype_of(result.type))]))
                tiles.makers = list(dict.fromkeys([*tiles.makers, op.name.removeprefix("tile.")]))
                tiles.at = tuple(dict.fromkeys(tiles.at + places.at(op.operation.location)))
    return sorted(found.values(), key=lambda tiles: -math.prod(tiles.shape))
