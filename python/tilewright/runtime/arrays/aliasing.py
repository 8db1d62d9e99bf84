"""Whether arrays share elements. Compiled code assumes that a written one shares none, not even with itself."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilewright.runtime.arrays.arguments import NOWHERE, Array, Members

if TYPE_CHECKING:
    import numpy as np

_MOST_WORK: Any = 1_000_000  # the exact question is NP-hard, though easy for every layout that slicing gives


def identical_to_earlier(arrays: Mapping[str, Array]) -> dict[str, str]:
    """For each array that is the very same view of memory as an earlier one, the name of the first."""
    if len({array.address for array in arrays.values()}) == len(arrays):
        return {}
    first: dict[object, str] = {}
    aliases = {}
    for name, array in arrays.items():
        if array.device != NOWHERE and not array.is_empty:
            view = array._replace(strides=array.launch_strides(None), writable=True)
            if (earlier := first.setdefault(view, name)) != name:
                aliases[name] = earlier
    return aliases


@functools.lru_cache(maxsize=1024)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The offsets of the first element in memory and of the one after the last."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(n for n in reaches if n < 0), sum(n for n in reaches if n > 0) + 1


def span(array: Array) -> tuple[int, int]:
    """The address of the first byte in memory, and of the one after the last."""
    size, (low, high) = array.dtype.itemsize, _reach(array.shape, array.strides)
    return array.address + low * size, array.address + high * size


def _may_share(a: "np.ndarray", b: "np.ndarray") -> bool:
    import numpy as np

    try:
        return bool(np.shares_memory(a, b, max_work=_MOST_WORK))
    except np.exceptions.TooHardError:
        return True


def _near_pairs(arrays: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The positions of each two whose spans meet."""
    reaching: list[tuple[int, int]] = []
    for (low, high), number in sorted((span(each), n) for n, each in enumerate(arrays) if not each.is_empty):
        reaching = [(end, other) for end, other in reaching if end > low]
        yield from ((other, number) for _, other in reaching)
        reaching.append((high, number))


@functools.lru_cache(maxsize=64)
def _parts_share_elements(a: Array, b: Array) -> bool:
    parts, count = a.parts + b.parts, len(a.parts)
    return any((i < count) != (j < count) and share_elements(parts[i], parts[j]) for i, j in _near_pairs(parts))


@functools.lru_cache(maxsize=64)
def overlapping_members(members: Members) -> tuple[int, int] | None:
    """The positions of two that share elements, if any do. Each is contiguous, so those are two whose spans meet."""
    return next(_near_pairs(members.arrays), None)


def share_elements(a: Array, b: Array) -> bool:
    if a.members or b.members:
        return _parts_share_elements(a, b)
    if a.is_empty or b.is_empty:
        return False
    (a_low, a_high), (b_low, b_high) = span(a), span(b)
    return a_low < b_high and b_low < a_high and _may_share(a.as_numpy(), b.as_numpy())


def _first_and_rest(array: Array) -> "Iterator[tuple[np.ndarray, np.ndarray]]":
    """Two indices that name one element first differ on some axis, and can be shifted so that one is 0 there."""
    view = array.as_numpy()
    for _ in array.shape:
        yield view[:1], view[1:]
        view = view[0, ...]


def overlaps_itself(array: Array) -> bool:
    if array.is_empty:
        return False
    reach = 0
    for stride, extent in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride <= reach:
            return any(_may_share(first, rest) for first, rest in _first_and_rest(array))
        reach += stride * (extent - 1)
    return False
