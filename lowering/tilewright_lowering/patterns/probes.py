"""Probes. Each thread keeps a cursor into the records, which is past their end in all but the few that record.

So a probe is a read of the clock and a predicated store, with no branch to part a warp or to disturb `wgmma`.
"""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_lowering.patterns.addressing import address
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.integers import Int, equal, less, value_of
from tilewright_lowering.patterns.emit.words import to_words
from tilewright_lowering.profiling.records import END, SAMPLED_BLOCKS, START, Word, buffer_shape

_WORD_BYTES = 4
_RECORD_BYTES = _WORD_BYTES * len(Word)
_NOWHERE = (1 << 31) - 1  # the cursor of a thread that does not record


class _Cursor:
    """As it stands at one op. The last record is kept for the end of the role."""

    def __init__(self, op: ops.AnyProbe, ctx: Context) -> None:
        self._e, self._cell, self._records = ctx.e, _cell(ctx), ctx.lowered[op.records].pointer
        rows, *row = buffer_shape(len(ctx.kernel.roles))
        self._stride, rows = _WORD_BYTES * math.prod(row), rows - (not isinstance(op, ops.EndProbes))
        self._offset = Int(ctx.e, ctx.e.op("llvm.load", ctx.e.i32, self._cell), 32, 0, _NOWHERE)
        self.has_room = ctx.e.flag(less(self._offset, rows * self._stride))

    def write(self, first: Word, *words: ir.Value) -> None:
        at = address(self._e, "global", self._records, self._offset)
        inline_ptx.store_if(self._e, self.has_room, "global", at.base, first * _WORD_BYTES, list(words))

    def record(self, mark: int) -> None:
        self.write(Word.CLOCK, self._e.op("nvvm.read.ptx.sreg.clock", self._e.i32), self._e.constant(mark))

    def record_with_timer(self, mark: int) -> None:
        """The timer is slow to read, so only a thread that records does so."""
        e = self._e

        def write() -> None:
            self.write(Word.TIMER, e.convert("trunc", e.op("nvvm.read.ptx.sreg.globaltimer", e.i64), e.i32))
            self.record(mark)

        e.when(self.has_room, write)
        inline_ptx.rejoin(e)

    def advance(self) -> None:
        following = self._e.select(self.has_room, (self._offset + self._stride).value, self._offset.value)
        self._e.statement("llvm.store", following, self._cell)


def _cell(ctx: Context) -> ir.Value:
    return ctx.e.variable(("probe cursor", ctx.role and ctx.role.operation), ctx.e.constant(_NOWHERE))


@pattern(ops.StartProbes)
def lower_start(op: ops.StartProbes, ctx: Context) -> None:
    e = ctx.e
    x, y, z = (ctx.special(f"ctaid.{axis}", 0, _NOWHERE) for axis in "xyz")
    width, height = (ctx.special(f"nctaid.{axis}", 1, _NOWHERE) for axis in "xy")
    block, step = value_of(e, (z * height + y) * width + x), e.convert("trunc", ctx.scalar(op.step), e.i32)
    sample = e.binary("udiv", block, step)
    is_sampled = (
        e.compare("eq", e.binary("mul", sample, step), block),
        e.compare("ult", sample, e.constant(SAMPLED_BLOCKS)),
    )
    offset = (Int(e, sample, 32, 0, SAMPLED_BLOCKS - 1) * len(ctx.kernel.roles) + op.role) * _RECORD_BYTES
    records = e.all(*is_sampled, equal(ctx.threads.index, 0))
    e.statement("llvm.store", e.select(records, value_of(e, offset), e.constant(_NOWHERE)), _cell(ctx))
    cursor = _Cursor(op, ctx)
    cursor.record_with_timer(START)
    cursor.advance()


@pattern(ops.Probe)
def lower_probe(op: ops.Probe, ctx: Context) -> None:
    cursor = _Cursor(op, ctx)
    if op.awaited is not None:
        [word] = to_words(ctx.e, ctx.registers(op.awaited)[-1:], types.dtype_of(op.awaited.type))
        resize = "trunc" if word.type == ctx.e.i64 else "zext"
        cursor.write(Word.SINK, ctx.e.convert(resize, word, ctx.e.i32))
    cursor.record(op.phase)
    cursor.advance()


@pattern(ops.EndProbes)
def lower_end(op: ops.EndProbes, ctx: Context) -> None:
    _Cursor(op, ctx).record_with_timer(END)
