"""Batches: clusters that run in lockstep, so that one step serves them all.

The clusters of a batch take the same branches and use the same on-chip addresses, so they share one set of clocks,
barriers and access logs. Only their data and their global addresses differ. An array of those has a leading axis with
an item for each cluster; it lacks that axis where they are known to agree, and always in a batch of one.

An instruction that finds the clusters disagreeing on anything else raises `Diverged` before it has any effect. The
batch is then forked, and each part starts that instruction again.
"""

import copy
import random
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import BuiltinFunctionType, CellType, EllipsisType, FunctionType, MethodType, NoneType
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
_Members: TypeAlias = int | slice | Array
_Key = TypeVar("_Key")
_T = TypeVar("_T")

EVERY = slice(None)  # cluster of a batch


class Diverged(Exception):
    """The clusters of a batch cannot go on together. Those with equal `labels` can."""

    def __init__(self, labels: Array) -> None:
        super().__init__()
        parts: dict[bytes, list[int]] = {}
        for member, label in enumerate(labels):
            parts.setdefault(label.tobytes(), []).append(member)
        self.parts = list(parts.values())


def agree(values: Array) -> bool:
    """Whether all items along the leading axis have the same bits."""
    raw = values.view(f"u{min(values.itemsize, 8)}") if values.dtype.kind in "fV" else values
    return not np.count_nonzero(raw != raw[0])


def agreed(values: Array, ndim: int = 1) -> Array:
    """What all the clusters hold, where that has `ndim` axes."""
    if values.ndim == ndim:
        return values
    if not agree(values):
        raise Diverged(values)
    first: Array = values[0]
    return first


class Shared:
    """Marks what the parts of a forked batch go on sharing: it never changes, or it belongs to the whole launch."""

    __slots__ = ()


class Divisible:
    """Marks what holds data of each cluster, and no other state."""

    __slots__ = ()

    def part(self, members: _Members) -> Self:
        raise NotImplementedError


class PerCluster(Divisible):
    """Keeps an array from one step to another, between which the batch may fork. One cluster's has `ndim` axes."""

    __slots__ = ("array", "ndim")

    def __init__(self, array: Array, ndim: int) -> None:
        self.array, self.ndim = array, ndim

    def part(self, members: _Members) -> Self:
        return type(self)(self.array[members], self.ndim) if self.array.ndim > self.ndim else self


class Mutable(PerCluster):
    """One that is changed in place, so that parts cannot share it even where the clusters agree."""

    __slots__ = ()

    def part(self, members: _Members) -> Self:
        return super().part(members) if self.array.ndim > self.ndim else type(self)(self.array.copy(), self.ndim)


class Registers(list[Array], Divisible):
    """A value for each of 128 lanes, by slot. The arrays are replaced, and never changed."""

    __slots__ = ()

    def part(self, members: _Members) -> Self:
        return type(self)(value[members] if value.ndim > 1 else value for value in self)


class Cache(dict[_Key, _T], Divisible):
    """What is derived from the clusters' data, and which each part derives again from its own."""

    __slots__ = ()

    def part(self, members: _Members) -> Self:
        return type(self)()


def fork(state: _T, members: list[int]) -> _T:
    """A deep copy of a batch's state for some of its clusters. The parts take over its memory: do not run it again."""
    first, last = members[0], members[-1]
    if last - first >= len(members):
        return _Copier(np.array(members)).run(state)
    return _Copier(first if first == last else slice(first, last + 1)).run(state)


_IMMUTABLE = (
    *(NoneType, EllipsisType, int, float, str, bytes, slice, range, type, BuiltinFunctionType),
    *(np.generic, np.dtype, np.ufunc, Shared),
)


class _Copier:
    """As `copy.deepcopy`, but it also copies closures, in which waits and asynchronous work keep their state."""

    def __init__(self, members: _Members) -> None:
        self._members = members
        self._copies: dict[int, Any] = {}
        self._unfilled: list[Callable[[], object]] = []  # filling later keeps the stack shallow, and closes cycles

    def run(self, root: _T) -> _T:
        result: _T = self._copy(root)
        while self._unfilled:
            self._unfilled.pop()()
        return result

    def _copy(self, original: Any) -> Any:
        kind: type = type(original)
        if _is_immutable(kind):
            return original
        if (key := id(original)) not in self._copies:
            self._copies[key] = self._begin(original)
        return self._copies[key]

    def _begin(self, original: Any) -> Any:
        each, kind = self._copy, type(original)
        if isinstance(original, Divisible):
            return original.part(self._members)
        if isinstance(original, np.ndarray | random.Random):
            return copy.copy(original)
        if isinstance(original, tuple):
            return tuple.__new__(kind, map(each, original))
        if kind is MethodType:
            return MethodType(original.__func__, each(original.__self__))
        if kind is FunctionType:
            if not original.__closure__:
                return original
            cells = tuple(map(each, original.__closure__))
            return FunctionType(original.__code__, original.__globals__, None, original.__defaults__, cells)
        shell = kind() if kind in (list, set, dict, CellType) else object.__new__(kind)
        self._unfilled.append(lambda: self._fill(shell, original))
        return shell

    def _fill(self, shell: Any, original: Any) -> None:
        each, kind = self._copy, type(original)
        if kind is list:
            shell.extend(map(each, original))
        elif kind is set:
            shell.update(map(each, original))
        elif kind is dict:
            shell.update(zip(map(each, original), map(each, original.values()), strict=True))
        elif kind is CellType:
            with suppress(ValueError):  # it is empty: a variable that its function never came to assign
                shell.cell_contents = each(original.cell_contents)
        else:
            for name in vars(original) if hasattr(original, "__dict__") else kind.__slots__:
                object.__setattr__(shell, name, each(getattr(original, name)))


@cache
def _is_immutable(kind: type) -> bool:
    return issubclass(kind, _IMMUTABLE)
