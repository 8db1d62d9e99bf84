"""A thread's share of a load or store, cut into vectors that are each under their own predicate.

The view's end can cut at most one vector of each row. That one goes in pieces of a half, a quarter and so on, behind a
branch that all threads take alike. Vectors that start off the alignment are left to `realigned.py`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.locations import without_callers
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.traffic import remark_on_coalescing
from tilewright_lowering.analysis.memory.vectors import known_excess, may_realign, realigned_vector, widest_vector
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of
from tilewright_lowering.patterns.addressing import Address, memory_of
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Number, equal, less
from tilewright_lowering.patterns.emit.words import Words, chosen, from_words, halves, joined, to_words
from tilewright_lowering.patterns.memory import accesses, rolled_accesses
from tilewright_lowering.patterns.memory.accesses import Write
from tilewright_lowering.patterns.memory.elements import Elements, Window
from tilewright_lowering.patterns.memory.realigned import Realigner

_MOST_UNROLLED = 64  # elements, in code that may never run


class Share:
    """What one thread moves of an access."""

    def __init__(self, op: ops.RegisterAccess, ctx: Context) -> None:
        e, place = ctx.e, ViewInfo.of(op.tensor)
        layout, team = ctx.layout(op.data, len(op.coords)), ctx.team(place.is_per_warp)
        self.e, self.op, self.dtype, self.inner = e, op, types.dtype_of(op.data.type), place.inner or 0
        self.takes_part = (isinstance(op, ops.Load) and not op.ordered) or ctx.holds_first_copy(layout, team)
        self.elements, self.any_view = Elements(op, layout, team, ctx), memory_of(op.tensor, ctx)
        self.is_strided, self.view = self.any_view.strided()
        self.window = Window(self.elements, self.view)
        aligned, run = widest_vector(op, ctx.ranges, ctx.target), layout.run_along(self.inner)
        realigned = realigned_vector(op, aligned, run)
        self.always_realigns = realigned is not None and self.view.is_contiguous_along(self.inner)
        self.is_aligned: Flag = True
        if realigned and self.always_realigns:
            self.width = realigned
        else:
            width = math.gcd(aligned, run)
            is_aligned = accesses.starts_a_vector(self.view, self.inner, self.elements.start[self.inner], width)
            self.width, self.is_aligned = (1, True) if is_aligned is False else (width, is_aligned)
        excess = known_excess(op, self.width, ctx.ranges) if self.always_realigns else None
        self.realigner = Realigner(self.window, self.inner, self.width, self.dtype, excess)
        self.has_vectors = e.all(self.is_strided, self.is_aligned)
        self.groups = layout.runs(self.inner, self.width)
        self._remark()
        remark_on_coalescing(op, layout, self.width)

    def _remark(self) -> None:
        where, name = self.op.operation.location, name_of(root_of(self.op.tensor))
        if self.is_strided is not True:
            remarks.fallback(
                where,
                f"for {name}: no strides describe its reshaped view",
                cost="divisions for each element, through local memory",
                remedy="merge only axes that are contiguous, or pass a contiguous tensor",
            )
        if self.is_aligned is not True:
            size = self.width * self.dtype.itemsize
            remarks.fallback(
                where,
                f"for {name}: the tile does not start on a multiple of {size} bytes",
                cost=f"{self.width} times the memory traffic",
                remedy=f"start views and tiles at multiples of {self.width} elements",
            )

    def _pieces(self, width: int, condition: Flag = True) -> Iterator[tuple[Address, Flag]]:
        """Each run of `width` elements, and whether all of it is to be moved."""
        for register in (register for group in self.groups for register in group[::width]):
            coords, is_inside = self.elements.coords(register), self.window.holds(register, self.inner, width)
            yield (
                self.view.address(coords),
                self.e.all(self.takes_part, condition, is_inside, self.view.is_backed(coords)),
            )

    @property
    def _end(self) -> Number:
        return self.window.spans[self.inner].high

    @property
    def is_cut(self) -> Flag:
        """Whether the view ends within a vector."""
        return self.width > 1 and not self.always_realigns and less(0, self._end % self.width)

    def _cut_rows(self) -> Iterator[tuple[int, dict[int, Flag], Flag]]:
        """For each row: a register of it, whether each of its vectors is the cut one, and whether to move that."""
        layout, rows = self.elements.layout, defaultdict(dict)
        cut = self._end // self.width * self.width - self.elements.origin[self.inner]
        for index, group in enumerate(self.groups):
            at = layout.offsets[group[0]]
            rows[at[: self.inner], at[self.inner + 1 :]][index] = equal(cut, at[self.inner])
        for row in rows.values():
            register = self.groups[min(row)][0]
            is_wanted = self.e.all(self.takes_part, self.has_vectors, self.e.any(*row.values()))
            yield register, row, self.e.all(is_wanted, self.window.holds_row(register, self.inner))

    def _front_half(self, register: int, width: int) -> tuple[Address, Flag]:
        """Where the run of `width` elements in which the view ends begins, and whether half of it is inside."""
        coords = self.elements.coords(register)
        coords[self.inner] = self.elements.start[self.inner] + self._end // width * width
        return self.view.address(coords), less(width // 2 - 1, self._end % width)

    def _fallback(self, unrolled: Callable[[], Words | None], rolled: Callable[[], Words | None], like: Words) -> Words:
        is_short = self.is_aligned is not True and self.elements.layout.register_count <= _MOST_UNROLLED
        return self.e.either(is_short and self.is_strided, unrolled, rolled, types=[word.type for word in like])

    @property
    def _may_realign(self) -> bool:
        return may_realign(self.op, self.width) and self.view.is_contiguous_along(self.inner)

    def _start_realigning(self, condition: Flag, fill: ir.Value) -> list[Words]:
        blank = to_words(self.e, [fill] * self.width, self.dtype)
        return [self.realigner.start_load(group[0], condition, blank) for group in self.groups]

    def _finish_realigning(self, pairs: list[Words], condition: Flag, fill: ir.Value) -> Words:
        return _flat(
            [self.realigner.finish_load(*each, condition, fill) for each in zip(self.groups, pairs, strict=True)]
        )

    def _packed(self, registers: Sequence[ir.Value]) -> list[Words]:
        return [to_words(self.e, [registers[register] for register in group], self.dtype) for group in self.groups]

    def load_whole(self, fill: ir.Value) -> list[Words]:
        blank = to_words(self.e, [fill] * self.width, self.dtype)
        with without_callers(self.op.operation.location):
            if self.always_realigns:
                return self._start_realigning(self.has_vectors, fill)
            return [accesses.load_words(self.e, *piece, blank) for piece in self._pieces(self.width, self.has_vectors)]

    def load_cut(self, vectors: list[Words], fill: ir.Value) -> list[Words]:
        e, mended = self.e, list(vectors)

        def load(register: int, condition: Flag, width: int) -> Words:
            if width == 1:
                return to_words(e, [fill], self.dtype)
            (at, has_half), blank = self._front_half(register, width), to_words(e, [fill] * (width // 2), self.dtype)
            front = accesses.load_words(e, at, e.all(condition, has_half), blank)
            rest = load(register, condition, width // 2)
            return joined(e, chosen(e, has_half, front, rest), chosen(e, has_half, rest, blank))

        for register, row, condition in self._cut_rows():
            cut = load(register, condition, self.width)
            for index, is_the_one in row.items():
                mended[index] = chosen(e, is_the_one, cut, vectors[index])
        return mended

    def registers(self, vectors: list[Words], fill: ir.Value) -> list[ir.Value]:
        """The tile that `vectors` make, unless the view has turned out to have none."""
        e = self.e
        words = self._finish_realigning(vectors, self.has_vectors, fill) if self.always_realigns else _flat(vectors)

        def unrolled() -> Words:
            if self._may_realign:
                return self._finish_realigning(self._start_realigning(True, fill), True, fill)
            loaded = [accesses.load(e, *piece, fill, self.dtype, 1)[0] for piece in self._pieces(1)]
            return _flat(
                [to_words(e, loaded[i : i + self.width], self.dtype) for i in range(0, len(loaded), self.width)]
            )

        def rolled() -> Words:
            return _flat(rolled_accesses.load(self.elements, self.any_view, self.groups, self.dtype, fill))

        slowly = partial(self._fallback, unrolled, rolled, words)
        words = e.either(self.has_vectors, lambda: words, slowly, types=[word.type for word in words])
        order = [register for group in self.groups for register in group]
        values = dict(zip(order, from_words(e, words, self.dtype), strict=True))
        return [values[register] for register in sorted(values)]

    def write(self, registers: Sequence[ir.Value], write: Write) -> None:
        e, vectors = self.e, self._packed(registers)

        def write_cut() -> None:
            for register, row, condition in self._cut_rows():
                words, width = vectors[min(row)], self.width
                for index in sorted(row)[1:]:
                    words = chosen(e, row[index], vectors[index], words)
                while width > 1:
                    (at, has_half), (front, back) = self._front_half(register, width), halves(e, words)
                    write(at, e.all(condition, has_half), front)
                    words, width = chosen(e, has_half, back, front), width // 2

        def in_vectors() -> None:
            for piece, words in zip(self._pieces(self.width), vectors, strict=True):
                write(*piece, words)
            e.when(self.is_cut, write_cut)

        def unrolled() -> None:
            if self._may_realign and self.realigner.has_neighbours:
                for group in self.groups:
                    self.realigner.write(group, [registers[register] for register in group], self.takes_part, write)
                return
            order = [register for group in self.groups for register in group]
            for piece, register in zip(self._pieces(1), order, strict=True):
                write(*piece, to_words(e, [registers[register]], self.dtype))

        def rolled() -> None:
            grouped = list(zip(self.groups, vectors, strict=True))
            rolled_accesses.write(self.elements, self.any_view, grouped, self.dtype, self.takes_part, write)

        e.either(self.has_vectors, in_vectors, partial(self._fallback, unrolled, rolled, []))


def _flat(vectors: Sequence[Words]) -> Words:
    return [word for words in vectors for word in words]


def load_together(loads: Sequence[ops.Load], ctx: Context) -> list[list[ir.Value]]:
    """The registers of each load. All are started, cut vectors too, before the thread waits for any.

    For that they also stay whole words until the last branch is behind them.
    """
    e, shares, fills = ctx.e, [Share(load, ctx) for load in loads], [ctx.scalar(load.fill) for load in loads]
    tiles = [share.load_whole(fill) for share, fill in zip(shares, fills, strict=True)]
    cut = [index for index, share in enumerate(shares) if share.is_cut is not False]
    words = _flat([_flat(tiles[index]) for index in cut])

    def mended() -> Words:
        return _flat([_flat(shares[index].load_cut(tiles[index], fills[index])) for index in cut])

    is_any_cut = e.any(*(shares[index].is_cut for index in cut))
    met = iter(e.either(is_any_cut, mended, lambda: words, types=[word.type for word in words]))
    for index in cut:
        tiles[index] = [[next(met) for _ in vector] for vector in tiles[index]]
    return [share.registers(tile, fill) for share, tile, fill in zip(shares, tiles, fills, strict=True)]
