"""The grid of a launch."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType

from tilewright.runtime.options import Extents, Triple, triple


class _NoGrid:
    """Stands for the grid of a persistent kernel that is launched without one."""


NO_GRID = _NoGrid()
Grid = Extents | Callable[..., Extents] | _NoGrid  # a function is given the kernel's constants

_LIMITS = ((1 << 31) - 1, 65535, 65535)


class GridError(ValueError):
    """The hardware has no such grid."""


class ResidentGrid(tuple[int, int, int]):
    """As many clusters as the whole GPU runs at once. A launch in a context with fewer SMs takes fewer."""


class Constants(dict[str, object]):
    """A kernel's constants, as items and as attributes."""

    def __missing__(self, name: str) -> object:
        raise ValueError(f"the grid function asks for '{name}'; the kernel's constants are {', '.join(self) or 'none'}")

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


def keywords_for(function: Callable[..., object], constants: Mapping[str, object]) -> dict[str, object] | None:
    """The constants that a grid function's parameters name. None if it takes them all as one mapping."""
    if isinstance(function, FunctionType):  # at a fraction of what `inspect` would cost
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        takes_all = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    else:
        parameters = inspect.signature(function).parameters.values()
        names = tuple(each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if takes_all:
        return dict(constants)
    if names and names[0] not in constants:
        return None
    return {name: constants[name] for name in names if name in constants}


class Grids:
    """Those of one kernel on one device. `resident_clusters` is None for a kernel that needs to be given a grid.

    `most_clusters` is for one whose blocks wait for one another.
    """

    def __init__(
        self,
        name: str,
        constants: Mapping[str, object],
        cluster: tuple[int, ...],
        resident_clusters: Callable[[], int] | None,
        most_clusters: Callable[[], int] | None = None,
    ) -> None:
        self._name, self._constants, self._cluster = name, constants, cluster
        self._resident_clusters, self._most_clusters = resident_clusters, most_clusters
        self._last_checked: Triple | None = None
        self._last_function: tuple[CodeType | None, dict[str, object] | None] = None, None  # and its keywords

    def extents(self, grid: Grid) -> Triple:
        if grid is NO_GRID:
            return self._persistent
        if callable(grid):
            code, keywords = self._last_function
            if type(grid) is not FunctionType:
                keywords = keywords_for(grid, self._constants)
            elif grid.__code__ is not code:
                keywords = keywords_for(grid, self._constants)
                self._last_function = grid.__code__, keywords
            grid = grid(Constants(self._constants)) if keywords is None else grid(**keywords)
        extents = (grid, 1, 1) if type(grid) is int else triple("the grid", grid)
        if extents != self._last_checked:
            self._check(extents)
            self._last_checked = extents
        return extents

    def _check(self, grid: Triple) -> None:
        (x, y, z), cluster = grid, self._cluster
        if not (0 <= x <= _LIMITS[0] and 0 <= y <= _LIMITS[1] and 0 <= z <= _LIMITS[2]):
            raise GridError(f"the grid is {grid}, and its extents run from 0 to {_LIMITS}; put the longest axis first")
        if (x % cluster[0] or y % cluster[1] or z % cluster[2]) and 0 not in grid:
            raise GridError(f"the grid {grid} is not a whole number of clusters of {cluster}; round it up")
        if self._most_clusters and x * y * z > (most := self._most_clusters() * math.prod(cluster)):
            raise GridError(
                f"the blocks of {self._name} wait for one another, so all must run at once; the grid {grid} has "
                f"{x * y * z} and this GPU holds {most}. Share the work with a tw.tiles loop, and give no grid"
            )

    @functools.cached_property
    def _persistent(self) -> Triple:
        if self._resident_clusters is None:
            name = self._name
            raise TypeError(f"{name} needs a grid, as it has no tw.tiles loop; launch it as {name}[blocks](...)")
        x, y, z = self._cluster
        return ResidentGrid((x * self._resident_clusters(), y, z))
