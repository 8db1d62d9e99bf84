"""Moves a thread's share of a tile in vectors.

Most tiles lie in the interior of their view, and after one test for that need no predicates. At an edge, the view's end
can cut at most one vector of each row. That one goes in pieces of a half, a quarter and so on, behind a branch that all
threads take alike. Vectors that start off the alignment are left to `realigned.py`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.locations import without_callers
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.words import Words, chosen, from_words, halves, joined, to_words, word_shape
from tilewright_lowering.patterns.memory import accesses, rolled_accesses
from tilewright_lowering.patterns.memory.accesses import Write
from tilewright_lowering.patterns.memory.shares import Share


def load_together(loads: Sequence[ops.Load], ctx: Context) -> list[list[ir.Value]]:
    """The registers of each load. All are started, cut vectors too, before the thread waits for any.

    For that they also stay whole words until the last branch is behind them.
    """
    e, shares = ctx.e, []
    for load in loads:
        with without_callers(load.operation.location):
            shares.append(Share(load, ctx))
    gains = [share.gains_in_the_interior for share in shares]
    kinds = [_word_types(share) for share in shares]

    def load_with(change: Callable[[Share], Share]) -> Words:
        placed = [change(share) if gain else share.anywhere() for share, gain in zip(shares, gains, strict=True)]
        return _load_all(placed, ctx)

    words = e.either(
        any(gains) and e.all(*(share.is_interior for share in compress(shares, gains))),
        partial(load_with, Share.in_the_interior),
        partial(load_with, Share.for_a_fallback),
        types=[kind for each in kinds for kind in each],
    )
    return [_registers(share, [words.pop(0) for _ in each]) for share, each in zip(shares, kinds, strict=True)]


def _word_types(share: Share) -> list[ir.Type]:
    bits, count = word_shape(share.dtype, share.width)
    return [share.e.integer_type(bits)] * count * len(share.groups)


def _registers(share: Share, words: Words) -> list[ir.Value]:
    order = [register for group in share.groups for register in group]
    registers = dict(zip(order, from_words(share.e, words, share.dtype), strict=True))
    return [registers[register] for register in sorted(registers)]


def _load_all(shares: list[Share], ctx: Context) -> Words:
    e, started = ctx.e, [_Load(share, ctx) for share in shares]
    cut = [load for load in started if load.share.is_cut is not False]
    words = _flat([_flat(load.vectors) for load in cut])
    met = e.either(
        e.any(*(load.share.is_cut for load in cut)),
        lambda: _flat([load.with_cut_vectors() for load in cut]),
        lambda: words,
        types=_types(words),
    )
    for load in cut:
        load.vectors = [[met.pop(0) for _ in vector] for vector in load.vectors]
    return _flat([load.finish() for load in started])


class _Load:
    """One whose whole vectors are in flight."""

    def __init__(self, share: Share, ctx: Context) -> None:
        assert isinstance(share.op, ops.Load)
        self.e, self.share, self.fill = ctx.e, share, ctx.scalar(share.op.fill)
        self.location = without_callers(share.op.operation.location)
        with self.location:
            blank = self._blank(share.width)
            if share.always_realigns:
                self.vectors = share.realigner.start_loads(share.groups, share.has_vectors, blank)
            else:
                pieces = share.pieces(share.width, share.has_vectors)
                self.vectors = [accesses.load_words(self.e, *piece, blank) for piece in pieces]

    def _blank(self, width: int) -> Words:
        return to_words(self.e, [self.fill] * width, self.share.dtype)

    def with_cut_vectors(self) -> Words:
        vectors = list(self.vectors)
        with self.location:
            for register, row, condition in self.share.cut_rows():
                cut = self._cut_run(register, condition, self.share.width)
                for index, is_the_one in row.items():
                    vectors[index] = chosen(self.e, is_the_one, cut, vectors[index])
        return _flat(vectors)

    def _cut_run(self, register: int, condition: Flag, width: int) -> Words:
        if width == 1:
            return self._blank(1)
        e, (at, has_half), blank = self.e, self.share.front_half(register, width), self._blank(width // 2)
        front = accesses.load_words(e, at, e.all(condition, has_half), blank)
        rest = self._cut_run(register, condition, width // 2)
        return joined(e, chosen(e, has_half, front, rest), chosen(e, has_half, rest, blank))

    def finish(self) -> Words:
        e, share, vectors = self.e, self.share, self.vectors
        with self.location:
            if share.always_realigns:
                vectors = share.realigner.finish_loads(share.groups, vectors, share.has_vectors, self.fill)
            words, is_unrolled = _flat(vectors), share.has_unrolled_fallback and share.is_strided
            fallback = partial(e.either, is_unrolled, self._unrolled, self._rolled, types=_types(words))
            return e.either(share.has_vectors, lambda: words, fallback, types=_types(words))

    def _unrolled(self) -> Words:
        e, share = self.e, self.share.for_a_fallback()
        if share.may_realign:
            pairs = share.realigner.start_loads(share.groups, True, self._blank(share.width))
            return _flat(share.realigner.finish_loads(share.groups, pairs, True, self.fill))
        loaded = [accesses.load(e, *piece, self.fill, share.dtype, 1)[0] for piece in share.pieces(1)]
        return _flat(
            [to_words(e, loaded[n : n + share.width], share.dtype) for n in range(0, len(loaded), share.width)]
        )

    def _rolled(self) -> Words:
        return _flat(rolled_accesses.load(self.share.for_a_fallback(), self.fill))


def write_tile(op: ops.Store | ops.AtomicAdd, ctx: Context, write: Write) -> None:
    share, registers = Share(op, ctx), ctx.registers(op.value)
    values = [[registers[register] for register in group] for group in share.groups]
    vectors = [to_words(ctx.e, each, share.dtype) for each in values]
    if share.gains_in_the_interior:
        ctx.e.either(
            share.is_interior,
            lambda: _write(share.in_the_interior(), values, vectors, write),
            lambda: _write(share.for_a_fallback(), values, vectors, write),
        )
    else:
        _write(share.anywhere(), values, vectors, write)


def _write(share: Share, values: list[list[ir.Value]], vectors: list[Words], write: Write) -> None:
    e = share.e

    def in_vectors() -> None:
        for piece, words in zip(share.pieces(share.width), vectors, strict=True):
            write(*piece, words)
        e.when(share.is_cut, lambda: _write_cut_vectors(share, vectors, write))

    def unrolled() -> None:
        if (rare := share.for_a_fallback()).may_realign and (realigner := rare.realigner).has_neighbours:
            realigner.write(share.groups, values, share.takes_part, write)
        else:
            for piece, value in zip(rare.pieces(1), _flat(values), strict=True):
                write(*piece, to_words(e, [value], share.dtype))

    def rolled() -> None:
        rolled_accesses.write(share.for_a_fallback(), vectors, write)

    is_unrolled = share.has_unrolled_fallback and share.is_strided
    e.either(share.has_vectors, in_vectors, lambda: e.either(is_unrolled, unrolled, rolled))


def _write_cut_vectors(share: Share, vectors: list[Words], write: Write) -> None:
    e = share.e
    for register, row, condition in share.cut_rows():
        words, width = vectors[min(row)], share.width
        for index in sorted(row)[1:]:
            words = chosen(e, row[index], vectors[index], words)
        while width > 1:
            (at, has_half), (front, back) = share.front_half(register, width), halves(e, words)
            write(at, e.all(condition, has_half), front)
            words, width = chosen(e, has_half, back, front), width // 2


def _flat(vectors: Sequence[Words]) -> Words:
    return [word for words in vectors for word in words]


def _types(words: Words) -> list[ir.Type]:
    return [word.type for word in words]
