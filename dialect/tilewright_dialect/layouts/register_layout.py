"""Which thread holds which element of a tile, in which register.

A register, lane or warp number is read as digits, lowest first, and each digit steps along one axis of the tile.
Binary digits make the usual linear map over GF(2). A digit of any other radix is a repeat count, which gives
extents such as 112 and warp counts such as 12. The accumulator of a 64 x 112 `wgmma` is

    reg[2x1@1, 2x8@0, 14x8@1] lane[4x2@1, 8x1@0] warp[4x16@0]

where `14x8@1` is a digit of 14 values that steps by 8 along axis 1. A digit with no axis, written as its size
alone, makes copies. The digits may cover more than the tile: the excess is padding, which is never stored.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright_dialect.targets import WARP_SIZE

Shape = tuple[int, ...]
Table = NDArray[np.int64]


class Digit(NamedTuple):
    size: int
    axis: int | None = None
    stride: int = 0

    def __str__(self) -> str:
        return str(self.size) if self.axis is None else f"{self.size}x{self.stride}@{self.axis}"

    def split(self, low: int) -> tuple["Digit", "Digit"]:
        return Digit(low, self.axis, self.stride), Digit(self.size // low, self.axis, self.stride * low)


def _merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    merged: list[Digit] = []
    for digit in digits:
        if digit.size == 1:
            continue
        if merged and (last := merged[-1]).axis == digit.axis and last.size * last.stride == digit.stride:
            merged[-1] = Digit(last.size * digit.size, last.axis, last.stride)
        else:
            merged.append(digit)
    return tuple(merged)


def digit_values(digits: Sequence[Digit], number: Any) -> list[tuple[Digit, Any]]:
    """Each digit with its value in `number`, which may be an int, an array or a symbolic integer."""
    values, below = [], 1
    for digit in digits:
        values.append((digit, number // below % digit.size))
        below *= digit.size
    return values


def _coordinates(digits: Sequence[Digit], number: Any, rank: int) -> list[Any]:
    coordinates = [number * 0] * rank
    for digit, value in digit_values(digits, number):
        if digit.axis is not None:
            coordinates[digit.axis] = coordinates[digit.axis] + value * digit.stride
    return coordinates


@dataclass(frozen=True)
class Layout:
    """Build one with `Layout.of`, which makes equal layouts compare equal."""

    rank: int
    registers: tuple[Digit, ...]
    lanes: tuple[Digit, ...]
    warps: tuple[Digit, ...]

    @staticmethod
    def of(rank: int, registers: Iterable[Digit], lanes: Iterable[Digit], warps: Iterable[Digit]) -> "Layout":
        return Layout(rank, _merged(d for d in registers if d.axis is not None), _merged(lanes), _merged(warps))

    @staticmethod
    def uniform(warps: int, rank: int = 0) -> "Layout":
        """One element that every thread holds, as it does a scalar."""
        return Layout.of(rank, (), [Digit(WARP_SIZE)], [Digit(warps)])

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str, rank: int) -> "Layout":
        groups = re.fullmatch(r"reg\[(.*)\] lane\[(.*)\] warp\[(.*)\]", text)
        if not groups:
            raise ValueError("a layout reads reg[...] lane[...] warp[...]")
        parsed: list[list[Digit]] = [[], [], []]
        for digits, group in zip(parsed, groups.groups(), strict=True):
            for word in filter(None, group.split(", ")):
                found = re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,6})@(\d))?", word)
                if not found or int(found[3] or -1) >= rank:
                    raise ValueError(f"'{word}' is not SIZE or SIZExSTRIDE@AXIS with an axis below {rank}")
                digits.append(Digit(int(found[1]), int(found[3]), int(found[2])) if found[3] else Digit(int(found[1])))
        return Layout.of(rank, *parsed)

    def __str__(self) -> str:
        registers, lanes, warps = (", ".join(map(str, group)) for group in (self.registers, self.lanes, self.warps))
        return f"reg[{registers}] lane[{lanes}] warp[{warps}]"

    @property
    def register_count(self) -> int:
        return math.prod(digit.size for digit in self.registers)

    @property
    def warp_count(self) -> int:
        return math.prod(digit.size for digit in self.warps)

    @cached_property
    def cover(self) -> Shape:
        """The extents that the digits span, padding included."""
        digits = self.registers + self.lanes + self.warps
        return tuple(math.prod(d.size for d in digits if d.axis == axis) for axis in range(self.rank))

    @property
    def has_copies(self) -> bool:
        return any(digit.axis is None for digit in self.lanes + self.warps)

    def describes(self, shape: Shape) -> bool:
        """Whether whole warps hold every element of `shape`, each under exactly one set of digits."""
        if math.prod(digit.size for digit in self.lanes) != WARP_SIZE:
            return False
        for axis, extent in enumerate(shape):
            covered = 1
            for digit in self.digits_along(axis):
                if digit.stride != covered:
                    return False
                covered *= digit.size
            if covered < extent:
                return False
        return True

    def digits_along(self, axis: int) -> list[Digit]:
        digits = self.registers + self.lanes + self.warps
        return sorted((digit for digit in digits if digit.axis == axis), key=lambda digit: digit.stride)

    def warps_along(self, axis: int) -> int:
        return math.prod(digit.size for digit in self.warps if digit.axis == axis)

    def warps_within(self, axis: int, extent: int) -> int:
        """How many of the warps along `axis` hold more than padding."""
        digits = [digit for digit in self.warps if digit.axis == axis]
        return sum(_coordinates(digits, warp, self.rank)[axis] < extent for warp in range(self.warps_along(axis)))

    def run_along(self, axis: int) -> int:
        """How many neighbours along `axis` one thread holds."""
        run = 1
        for digit in self.digits_along(axis):
            if digit not in self.registers:
                break
            run *= digit.size
        return run

    def thread_origin(self, lane: Any, warp: Any) -> list[Any]:
        """The coordinates of a thread's first register."""
        by_lane, by_warp = _coordinates(self.lanes, lane, self.rank), _coordinates(self.warps, warp, self.rank)
        return [a + b for a, b in zip(by_lane, by_warp, strict=True)]

    @cached_property
    def offsets(self) -> list[Shape]:
        """For each register, its coordinates less those of the thread's first."""
        return [tuple(_coordinates(self.registers, index, self.rank)) for index in range(self.register_count)]

    @cached_property
    def register_at(self) -> dict[Shape, int]:
        return {offset: index for index, offset in enumerate(self.offsets)}

    def runs(self, axis: int, length: int) -> list[list[int]]:
        """The registers, grouped into runs of `length` neighbours along `axis`."""
        return [
            [self.register_at[(*at[:axis], at[axis] + step, *at[axis + 1 :])] for step in range(length)]
            for at in self.offsets
            if at[axis] % length == 0
        ]

    def table(self) -> Table:
        """Every coordinate, indexed by axis, thread and register."""
        threads = np.arange(self.warp_count * WARP_SIZE)
        origins = np.array(self.thread_origin(threads % WARP_SIZE, threads // WARP_SIZE), dtype=np.int64)
        offsets = np.array(self.offsets, dtype=np.int64).T
        return origins.reshape(self.rank, len(threads), 1) + offsets[:, None, :]

    def holder(self, coordinates: Table, lane: Table, warp: Table) -> list[Table]:
        """The register, lane and warp that hold each element. Of several copies, the nearest to `lane` and `warp`."""
        numbers = []
        for digits, near in ((self.registers, 0), (self.lanes, lane), (self.warps, warp)):
            number, below = np.zeros(coordinates.shape[1:], dtype=np.int64), 1
            for digit, own in digit_values(digits, near):
                number += below * (own if digit.axis is None else coordinates[digit.axis] // digit.stride % digit.size)
                below *= digit.size
            numbers.append(number)
        return numbers

    def mapped(self, rank: int, change: Callable[[Digit], Iterable[Digit]]) -> "Layout":
        """Replaces each digit that has an axis by the digits that `change` gives for it."""
        groups = (self.registers, self.lanes, self.warps)
        return Layout.of(rank, *([new for d in g for new in ([d] if d.axis is None else change(d))] for g in groups))

    def with_axes(self, axes: Sequence[int | None]) -> "Layout":
        """Axis i of the result is `axes[i]` of this layout, or a new unit axis. Threads along the rest hold copies."""
        return self.mapped(
            len(axes), lambda d: [Digit(d.size, axes.index(d.axis), d.stride) if d.axis in axes else Digit(d.size)]
        )

    def without(self, axis: int) -> "Layout":
        return self.with_axes([kept for kept in range(self.rank) if kept != axis])

    def reshaped(self, shape: Shape, new_shape: Shape) -> "Layout | None":
        """The layout in which a row-major reshape moves nothing, if digits can express it."""
        long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        if [shape[axis] for axis in long_axes] == [extent for extent in new_shape if extent > 1]:
            remaining = iter(long_axes)
            return self.with_axes([next(remaining) if extent > 1 else None for extent in new_shape])
        if self.cover != shape:
            return None

        def redistribute(digit: Digit) -> Iterable[Digit]:
            assert digit.axis is not None
            size, stride = digit.size, digit.stride * math.prod(shape[digit.axis + 1 :])
            for axis in reversed(range(len(new_shape))):
                unit = math.prod(new_shape[axis + 1 :])
                if size > 1 and stride % unit == 0 and stride < unit * new_shape[axis]:
                    part = math.gcd(size, unit * new_shape[axis] // stride)
                    yield Digit(part, axis, stride // unit)
                    size, stride = size // part, stride * part

        result = self.mapped(len(new_shape), redistribute)
        return result if result.describes(new_shape) and result.cover == new_shape else None

    def thinned(self, axis: int, step: int) -> "Layout | None":
        """The layout of every `step`-th element along `axis`, if each thread holds whole steps."""
        if self.run_along(axis) % step or any(d.stride % step and step % d.stride for d in self.digits_along(axis)):
            return None

        def thin(digit: Digit) -> Iterable[Digit]:
            if digit.axis == axis:
                dropped = max(step // digit.stride, 1)
                digit = Digit(max(digit.size // dropped, 1), axis, digit.stride * dropped // step)
            return [digit]

        return self.mapped(self.rank, thin)

    def resized(self, shape: Shape) -> "Layout":
        """The same threads over another shape: only the outermost register digits change."""
        registers = list(self.registers)
        for axis, extent in enumerate(shape):
            digits = self.digits_along(axis)
            while digits and digits[-1] in registers and digits[-1].stride >= extent:
                registers.remove(digits.pop())
            if digits and (top := digits[-1]) in registers:
                registers[registers.index(top)] = Digit(-(-extent // top.stride), axis, top.stride)
            else:
                covered = math.prod(digit.size for digit in digits)
                registers.append(Digit(-(-extent // covered), axis, covered))
        return Layout.of(self.rank, registers, self.lanes, self.warps)

    def narrowed(self, shape: Shape) -> "Layout":
        """As `resized`, but threads that would hold only padding hold copies."""

        def cut(digit: Digit) -> Iterable[Digit]:
            assert digit.axis is not None
            used = -(-shape[digit.axis] // digit.stride)
            kept = next(size for size in range(min(used, digit.size), digit.size + 1) if digit.size % size == 0)
            return [Digit(kept, digit.axis, digit.stride), Digit(digit.size // kept)]

        return self.resized(shape).mapped(self.rank, cut)

    def widened(self, axis: int, factor: int) -> "Layout | None":
        """`factor` times as long along `axis`, in threads that held copies, if there are such."""
        groups = [list(self.lanes), list(self.warps)]
        for digits in groups:
            for index, digit in enumerate(digits):
                if digit.axis is None and digit.size % factor == 0:
                    digits[index : index + 1] = Digit(factor, axis, self.cover[axis]), Digit(digit.size // factor)
                    return Layout.of(self.rank, self.registers, *groups)
        return None

    def with_run(self, axis: int, longest: int) -> "Layout":
        """Each thread's elements along `axis` become runs of neighbours, if they were all apart."""
        digits = self.digits_along(axis)
        if not digits or digits[0] in self.registers or digits[-1] not in self.registers:
            return self
        run = math.gcd(digits[-1].size, longest)

        def moved(digit: Digit) -> Iterable[Digit]:
            if digit == digits[-1]:
                return Digit(run, axis, 1), Digit(digit.size // run, axis, digit.stride * run)
            return [Digit(digit.size, axis, digit.stride * run) if digit.axis == axis else digit]

        return self.mapped(self.rank, moved)


def register_sources(source: Layout, wanted: Table, needed: NDArray[np.bool_]) -> list[int | None] | None:
    """For each register of a result, the register of `source` that holds its element in the same thread.

    `wanted` is a table of source coordinates and `needed` says which entries matter; a register with none
    gives None. The whole answer is None if an element would have to change threads.
    """
    distance = wanted - source.table()[:, :, :1]
    sources: list[int | None] = []
    for register in range(needed.shape[1]):
        offsets = distance[:, needed[:, register], register]
        if not offsets.shape[1]:
            sources.append(None)
            continue
        found = source.register_at.get(tuple(offsets[:, 0].tolist()))
        if found is None or (offsets != offsets[:, :1]).any():
            return None
        sources.append(found)
    return sources
