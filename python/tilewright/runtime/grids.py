"""The grid of a launch."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from tilewright.runtime.options import Triple, triple

NO_GRID: Any = object()

_LIMITS = ((1 << 31) - 1, 65535, 65535)


class GridError(ValueError):
    """The hardware has no such grid."""


class Constants(dict[str, object]):
    """A kernel's constants, as items and as attributes."""

    def __missing__(self, name: str) -> object:
        raise ValueError(f"the grid function asks for '{name}'; the kernel's constants are {', '.join(self) or 'none'}")

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


@functools.lru_cache(maxsize=256)
def _parameters_of_code(code: CodeType) -> tuple[tuple[str, ...], bool]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], bool(code.co_flags & inspect.CO_VARKEYWORDS)


def _parameters(function: Callable[..., object]) -> tuple[tuple[str, ...], bool]:
    """The names of a function's parameters, and whether it takes any other keyword."""
    if isinstance(function, FunctionType):
        return _parameters_of_code(function.__code__)
    parameters = inspect.signature(function).parameters.values()
    named = tuple(each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return named, any(each.kind is each.VAR_KEYWORD for each in parameters)


def _resolve(grid: Any, constants: Mapping[str, object]) -> Triple:
    """A function is given the constants that its parameters name, or else all of them as one mapping."""
    if callable(grid):
        names, takes_all = _parameters(grid)
        if takes_all:
            grid = grid(**constants)
        elif names and names[0] not in constants:
            grid = grid(Constants(constants))
        else:
            grid = grid(**{name: constants[name] for name in names if name in constants})
    return triple("the grid", grid)


class Grids:
    """Those of one kernel on one device. `resident_clusters` is None for a kernel that needs to be given a grid."""

    def __init__(
        self,
        name: str,
        constants: Mapping[str, object],
        cluster: tuple[int, ...],
        resident_clusters: Callable[[], int] | None,
    ) -> None:
        self._name, self._constants, self._cluster, self._resident_clusters = (
            name,
            constants,
            cluster,
            resident_clusters,
        )
        self._last_checked: Triple | None = None

    def extents(self, grid: Any) -> Triple:
        if grid is NO_GRID:
            return self._persistent
        extents = (grid, 1, 1) if type(grid) is int else _resolve(grid, self._constants)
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

    @functools.cached_property
    def _persistent(self) -> Triple:
        if self._resident_clusters is None:
            name = self._name
            raise TypeError(f"{name} needs a grid, as it has no tw.tiles loop; launch it as {name}[blocks](...)")
        x, y, z = self._cluster
        return x * self._resident_clusters(), y, z
