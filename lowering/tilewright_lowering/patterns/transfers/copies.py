"""Copies through registers, which take any view: the last resort of `tile-select-transfers`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_lowering.analysis.memory.transfers import transfer_layout
from tilewright_lowering.analysis.memory.vectors import may_realign
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.patterns.addressing import (
    Memory,
    memory_of,
)
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Number, less
from tilewright_lowering.patterns.emit.words import Words, from_words, to_words
from tilewright_lowering.patterns.memory import accesses, atomics, realigned
from tilewright_lowering.patterns.memory.elements import Elements
from tilewright_lowering.patterns.transfers.copy_loops import Point, copy_loop

_VECTORS_IN_FLIGHT, _SINGLES_IN_FLIGHT, _BLOCKS_IN_FLIGHT = 4, 16, 2
_WORD_BYTES = 4


@pattern(ops.Copy, ops.StoreBuffer)
def lower_plain_transfer(op: ops.Copy | ops.StoreBuffer, ctx: Context) -> None:
    transfer = _Transfer(op, ctx)
    if transfer.place.gathers:
        transfer.by_rows()
    else:
        is_strided, plain = transfer.tensor.strided()
        ctx.e.either(is_strided, partial(transfer.with_strides, plain), transfer.by_division)


def _moved(start: Sequence[Number], coords: Sequence[Number]) -> list[Number]:
    return [a + b for a, b in zip(start, coords, strict=True)]


class _Transfer:
    """A fallback that is nearly never run is kept short, so it moves few elements at once."""

    def __init__(self, op: ops.Copy | ops.StoreBuffer, ctx: Context) -> None:
        self.op, self.ctx, self.e, self.is_load = op, ctx, ctx.e, isinstance(op, ops.Copy)
        self.dtype, self.shape, self.place = types.dtype_of(op.buffer.type), op.access_shape(), ViewInfo.of(op.tensor)
        self.tensor, self.buffer = memory_of(op.tensor, ctx), memory_of(op.buffer, ctx)
        self.team = ctx.team(ViewInfo.of(op.buffer).is_per_warp)
        self.inner = len(self.shape) - 1 if self.place.inner is None else self.place.inner
        self.start = [ctx.integer(coord) for coord in op.coords]
        self.accumulates = isinstance(op, ops.StoreBuffer) and op.accumulate
        self.is_rare = self.accumulates or (ctx.is_slow_path and (self.is_load or not self.place.subview))
        first = self.tensor.origin[self.tensor.axes[self.inner]] + self.start[self.inner]
        self.width = 1 if self.accumulates else accesses.widest_vector(self.dtype, first, self.shape[self.inner])

    def _has_vectors(self, view: Memory) -> Flag:
        return accesses.whole_vectors(view, self.inner, self.start[self.inner], self.shape[self.inner], self.width)

    def _takes_vectors(self, axis: int, width: int) -> Flag:
        return accesses.whole_vectors(self.buffer, axis, 0, self.shape[axis], width)

    def with_strides(self, view: Memory) -> None:
        e, widest = self.e, math.gcd(VECTOR_BYTES // self.dtype.itemsize, self.shape[self.inner])
        has_vectors = not self.is_rare and self._has_vectors(view)
        across, per_word = ViewInfo.of(self.op.buffer).inner, _WORD_BYTES // self.dtype.itemsize
        last = partial(self._loop, view, 1)
        if self.is_load and across is not None and across != self.inner and per_word > 1:
            can_transpose = e.all(has_vectors, self._takes_vectors(across, per_word))
            e.either(can_transpose, partial(self._transpose, view, across, per_word), last)
            return
        e.either(
            e.all(has_vectors, self._takes_vectors(self.inner, self.width)),
            partial(self._loop, view, self.width),
            lambda: e.either(self._can_realign(view, widest), partial(self._realign, view, widest), last),
        )

    def _in_vectors_or_not(self, move: Callable[[int], None]) -> None:
        """For a reshaped view this is no rare fallback: no strides describe some that are common."""
        has_vectors = (self.place.is_regrouped or not self.is_rare) and self._has_vectors(self.tensor)
        can_move = self.e.all(has_vectors, self._takes_vectors(self.inner, self.width))
        self.e.either(self.inner not in self.place.gathers and can_move, partial(move, self.width), partial(move, 1))

    def by_division(self) -> None:
        self._in_vectors_or_not(partial(self._loop, self.tensor))

    def by_rows(self) -> None:
        """Each thread moves the rows whose indices it holds."""
        e, gathers = self.e, self.place.gathers
        if len(gathers) > 1:
            raise self.op.error("this copy gathers on several axes", remedy="run --tile-select-transfers first")
        rows = Elements(self.op, layout := transfer_layout(self.op), self.team, self.ctx)
        rest = [1 if axis in gathers else extent for axis, extent in enumerate(self.shape)]

        def move_rows(width: int) -> None:
            for register, at in enumerate(layout.offsets):
                move = partial(self._move, self.tensor, rows.coords(register), _moved(rows.origin, at), width)
                is_mine = e.all(rows.is_real(register), self.ctx.holds_first_copy(layout, self.team))
                e.when(is_mine, partial(copy_loop, e, None, rest, self.inner, width, move, self._batch(width)))

        self._in_vectors_or_not(move_rows)

    def _batch(self, width: int) -> int:
        is_plain = width == 1 and not self.is_rare and not self.place.is_regrouped
        return 1 if not self.is_load else _SINGLES_IN_FLIGHT if is_plain else _VECTORS_IN_FLIGHT

    def _loop(self, view: Memory, width: int) -> None:
        move = partial(self._move, view, self.start, [0] * len(self.shape), width)
        copy_loop(self.e, self.team, self.shape, self.inner, width, move, self._batch(width))

    def _move(
        self, view: Memory, start: Sequence[Number], in_buffer: Sequence[Number], width: int, points: list[Point]
    ) -> None:
        e, dtype, sides, loaded = self.e, self.dtype, [(view, start), (self.buffer, in_buffer)], []
        (source, source_start), (target, target_start) = sides if self.is_load else sides[::-1]
        for coords, is_part in points:
            at, is_inside = source.locate(_moved(source_start, coords))
            loaded.append(accesses.load_words(e, at, e.all(is_part, is_inside), self._zeros(width)))
        for (coords, is_part), words in zip(points, loaded, strict=True):
            at, is_inside = target.locate(_moved(target_start, coords))
            if self.accumulates:
                atomics.add(self.ctx, at, e.all(is_part, is_inside), from_words(e, words, dtype)[0], dtype)
            else:
                accesses.store_words(e, at, e.all(is_part, is_inside), words)

    def _zeros(self, width: int) -> Words:
        return to_words(self.e, [self.e.number(0, self.dtype)] * width, self.dtype)

    def _fill(self, coords: Sequence[Number], is_part: Flag, words: Words) -> None:
        at, is_inside = self.buffer.locate(coords)
        accesses.store_words(self.e, at, self.e.all(is_part, is_inside), words)

    def _can_realign(self, view: Memory, width: int) -> Flag:
        """When the view goes on for a vector's length on either side of the tile's rows."""
        inner, start = self.inner, self.start[self.inner]
        if self.is_rare or not (self.is_load and may_realign(self.op, width) and view.is_contiguous_along(inner)):
            return False
        is_interior = less(width - 1, start), less(start, view.sizes[inner] - self.shape[inner] - width + 1)
        return self.e.all(self._takes_vectors(inner, width), *is_interior)

    def _realign(self, view: Memory, width: int) -> None:
        e, itemsize = self.e, self.dtype.itemsize

        def move(points: list[Point]) -> None:
            loaded = []
            for coords, is_part in points:
                at, is_inside = view.locate(_moved(self.start, coords))
                excess, is_wanted = realigned.excess_of(e, at, width * itemsize, itemsize), e.all(is_part, is_inside)
                loaded.append((realigned.load_around(e, at, excess, is_wanted, self._zeros(width)), excess))
            for point, pair in zip(points, loaded, strict=True):
                self._fill(*point, realigned.shifted(e, *pair))

        copy_loop(e, self.team, self.shape, self.inner, width, move, _VECTORS_IN_FLIGHT)

    def _transpose(self, view: Memory, across: int, per_word: int) -> None:
        """A thread loads a vector from each of `per_word` rows, and stores each column of them as one word."""
        e, inner, width, dtype = self.e, self.inner, self.width, self.dtype

        def at_element(coords: list[Number], row: int, column: int) -> list[Number]:
            return [n * width + column if a == inner else n + row * (a == across) for a, n in enumerate(coords)]

        def move(points: list[Point]) -> None:
            blocks = []
            for coords, is_part in points:
                rows = [view.locate(_moved(self.start, at_element(coords, row, 0))) for row in range(per_word)]
                zeros = self._zeros(width)
                blocks.append([accesses.load_words(e, at, e.all(is_part, is_inside), zeros) for at, is_inside in rows])
            for (coords, is_part), block in zip(points, blocks, strict=True):
                for column, values in enumerate(zip(*(from_words(e, row, dtype) for row in block), strict=True)):
                    self._fill(at_element(coords, 0, column), is_part, to_words(e, values, dtype))

        blocks = [extent // width if axis == inner else extent for axis, extent in enumerate(self.shape)]
        copy_loop(e, self.team, blocks, across, per_word, move, _BLOCKS_IN_FLIGHT)
