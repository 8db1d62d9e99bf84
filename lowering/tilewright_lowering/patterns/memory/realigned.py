"""Vectors that start at any element, moved as the aligned vectors that they straddle.

A load reads both and shifts its own elements out of them. A store takes the next lane's first elements, and writes the
one aligned vector that it then holds. At an edge, where those would reach outside, single elements make up the rest.
"""

from collections.abc import Sequence
from functools import partial

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect.dtypes import DType
from tilewright_lowering.patterns.addressing import Address, address
from tilewright_lowering.patterns.context import ALL_LANES
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, factor_of, less, value_of
from tilewright_lowering.patterns.emit.words import Words, chosen, to_words
from tilewright_lowering.patterns.memory import accesses
from tilewright_lowering.patterns.memory.accesses import Write
from tilewright_lowering.patterns.memory.elements import Span, Window

_WORD_BYTES = 4


def excess_of(e: Emitter, at: Address, size: int, itemsize: int) -> Number:
    """By how many bytes `at` lies past a multiple of `size`."""
    low_bits = e.binary("add", e.convert("ptrtoint", at.base, e.i32), e.constant(at.immediate % size))
    return Int(e, e.binary("and", low_bits, e.constant(size - itemsize)), 32, 0, size - itemsize, itemsize)


def _moved(e: Emitter, at: Address, distance: Number) -> Address:
    return address(e, at.space, at.base, distance + at.immediate)


def load_around(e: Emitter, at: Address, excess: Number, condition: Flag, blank: Words) -> Words:
    """The two aligned vectors that the one at `at` straddles."""
    first, second = (_moved(e, at, step - excess) for step in (0, len(blank) * _WORD_BYTES))
    return accesses.load_words(e, first, condition, blank) + accesses.load_words(e, second, condition, blank)


def shifted(e: Emitter, pair: Words, distance: Number) -> Words:
    """The vector that begins `distance` bytes into a pair of them: whole words are selected, the rest funnelled."""
    count, words = len(pair) // 2, pair
    step = count // 2
    while step:
        is_taken = less(step * _WORD_BYTES - 1, distance % (2 * step * _WORD_BYTES))
        words, step = chosen(e, is_taken, words[step:], words[:-step]), step // 2
    if factor_of(distance) % _WORD_BYTES == 0:
        return words[:count]
    bits = value_of(e, distance % _WORD_BYTES * 8)
    return [e.pure("llvm.intr.fshr", e.i32, words[index + 1], words[index], bits) for index in range(count)]


class Realigner:
    """For the vectors of one access, each known by its first register. `excess` is in bytes, where it is known."""

    def __init__(self, window: Window, inner: int, width: int, dtype: DType, excess: int | None) -> None:
        self.e, self.window, self.elements, self.view = window.view.e, window, window.elements, window.view
        self.inner, self.width, self.dtype, self.size, self.excess = inner, width, dtype, width * dtype.itemsize, excess

    def _place(self, register: int) -> tuple[Address, Number]:
        at = self.view.address(self.elements.coords(register))
        return at, excess_of(self.e, at, self.size, self.dtype.itemsize) if self.excess is None else self.excess

    def _offset(self, register: int) -> int:
        return self.elements.layout.offsets[register][self.inner]

    def _element(self, register: int) -> tuple[Address, Flag]:
        return self.view.address(self.elements.coords(register)), self.window.holds(register, self.inner, 1)

    def _is_interior(self, register: int) -> Flag:
        """Whether the view goes on for a vector's length on either side. That may be beyond the tile."""
        elements, inner, width, offset = self.elements, self.inner, self.width, self._offset(register)
        if self.window.is_interior:
            return self.window.holds(register, inner, width)
        span = Span.inside(self.view.sizes[inner], elements.start[inner] - width, elements.shape[inner] + 2 * width)
        return self.e.all(
            self.window.holds_row(register, inner), span.holds(self.e, elements.origin[inner], offset, 3 * width)
        )

    def start_loads(self, groups: list[list[int]], condition: Flag, blank: Words) -> list[Words]:
        e, firsts = self.e, [group[0] for group in groups]
        return [load_around(e, *self._place(r), e.all(condition, self._is_interior(r)), blank) for r in firsts]

    def finish_loads(self, groups: list[list[int]], pairs: list[Words], condition: Flag, fill: ir.Value) -> list[Words]:
        return [self._finish_load(group, pair, condition, fill) for group, pair in zip(groups, pairs, strict=True)]

    def _finish_load(self, group: Sequence[int], pair: Words, condition: Flag, fill: ir.Value) -> Words:
        e, first = self.e, group[0]
        words = shifted(e, pair, self._place(first)[1])
        if self.window.is_interior:
            return words
        low, high = (end - self.elements.origin[self.inner] for end in self.window.spans[self.inner])
        overlaps = e.all(less(low, self._offset(first) + self.width), less(self._offset(first), high))
        is_wanted = e.all(condition, self.window.holds_row(first, self.inner), overlaps)

        def one_by_one() -> Words:
            loaded = [accesses.load(e, *self._element(register), fill, self.dtype, 1)[0] for register in group]
            return to_words(e, loaded, self.dtype)

        is_at_an_edge = e.all(is_wanted, _negated(e, self._is_interior(first)))
        return e.either(is_at_an_edge, one_by_one, lambda: words, types=[word.type for word in words])

    @property
    def has_neighbours(self) -> bool:
        """Whether the next lane holds the next vector."""
        digit = self.elements.layout.lanes[0]
        return (digit.axis, digit.stride) == (self.inner, self.width)

    def write(self, groups: list[list[int]], values: list[list[ir.Value]], takes_part: Flag, write: Write) -> None:
        """All lanes of the warp must call this together.

        The sync model takes an element's writer to be the lane that holds it, so the lanes meet before and after.
        """
        nvvm.bar_warp_sync(self.e.constant(ALL_LANES))
        for group, each in zip(groups, values, strict=True):
            self._write_vector(group, each, takes_part, write)
        nvvm.bar_warp_sync(self.e.constant(ALL_LANES))

    def _write_vector(self, group: Sequence[int], values: Sequence[ir.Value], takes_part: Flag, write: Write) -> None:
        e, first, width, lanes = self.e, group[0], self.width, self.elements.layout.lanes[0].size
        (at, excess), place = self._place(first), self.elements.origin[self.inner] // width % lanes
        ahead = (self.size - excess) % self.size
        holds_pair = partial(self.window.holds_along, self.inner, count=2 * width)
        writes_front = e.all(less(0, place), holds_pair(self._offset(first) - width))  # the lane before does
        writes_back = e.all(less(place, lanes - 1), holds_pair(self._offset(first)))
        own = to_words(e, values, self.dtype)
        following = [
            nvvm.shfl_sync(e.i32, e.constant(ALL_LANES), word, e.constant(1), e.constant(31), nvvm.ShflKind.down)
            for word in own
        ]
        is_wanted = e.all(takes_part, self.window.holds_row(first, self.inner), writes_back)
        write(_moved(e, at, ahead), is_wanted, shifted(e, own + following, ahead))
        for index, (register, value) in enumerate(zip(group, values, strict=True)):
            is_written = e.select(less(index * self.dtype.itemsize, ahead), e.flag(writes_front), e.flag(writes_back))
            at, is_inside = self._element(register)
            write(at, e.all(takes_part, is_inside, _negated(e, is_written)), to_words(e, [value], self.dtype))


def _negated(e: Emitter, flag: Flag) -> Flag:
    return not flag if isinstance(flag, bool) else e.binary("xor", flag, e.flag(True))
