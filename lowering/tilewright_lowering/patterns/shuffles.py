"""Moves elements between the lanes of a warp."""

from functools import reduce

import numpy as np
from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.register_layout import Table
from tilewright_dialect.targets import WARP_SIZE
from tilewright_lowering.analysis.shuffles import ANY, Option, Shuffles, mask_of
from tilewright_lowering.patterns.context import ALL_LANES, Context
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import value_of
from tilewright_lowering.patterns.emit.words import from_words, to_words


def shuffled(e: Emitter, word: ir.Value, lanes: ir.Value, kind: nvvm.ShflKind) -> ir.Value:
    """An integer of any width, from the lane that `lanes` gives in the manner of `kind`."""
    if word.type == e.i64:
        halves = e.elements(e.convert("bitcast", word, e.type("vector<2xi32>")))
        return e.convert("bitcast", e.vector([shuffled(e, half, lanes, kind) for half in halves]), e.i64)
    wide = e.convert("zext", word, e.i32)
    moved = nvvm.shfl_sync(e.i32, e.constant(ALL_LANES), wide, lanes, e.constant(WARP_SIZE - 1), kind)
    return e.convert("trunc", moved, word.type)


def rearranged(plan: Shuffles, registers: list[ir.Value], dtype: DType, ctx: Context) -> list[ir.Value]:
    """`registers` are those of all the operands, one after another."""
    e, n = ctx.e, plan.together
    lane, warp = value_of(e, ctx.threads.lane), value_of(e, ctx.threads.warp)
    values = [
        word for first in range(0, len(registers), n) for word in to_words(e, registers[first : first + n], dtype)
    ]

    def chosen(options: list[Option]) -> ir.Value:
        value = values[options[0].value if options else 0]
        for option in options[1:]:
            is_taken = e.all(_has_bit(e, option.lanes, lane), _has_bit(e, option.warps, warp))
            value = e.select(is_taken, values[option.value], value)
        return value

    for each in plan.rounds:
        values.append(shuffled(e, chosen(each.offers), *_source_lane(e, each.read, lane)))
    return from_words(e, [chosen(options) for options in plan.results], dtype)


def _bit(e: Emitter, word: ir.Value, position: ir.Value) -> ir.Value:
    return e.binary("and", e.binary("lshr", word, position), e.constant(1))


def _has_bit(e: Emitter, mask: int, position: ir.Value) -> Flag:
    return mask == -1 or e.compare("ne", _bit(e, e.constant(mask), position), e.constant(0))


def _source_lane(e: Emitter, table: Table, lane: ir.Value) -> tuple[ir.Value, nvvm.ShflKind]:
    """The simplest formula for `table`, and the kind of shuffle that it is for."""
    readers = np.flatnonzero(table != ANY)
    holders = table[readers]
    if len(flips := set((holders ^ readers).tolist())) == 1:
        return e.constant(flips.pop()), nvvm.ShflKind.bfly
    if len(distances := set(((holders - readers) % WARP_SIZE).tolist())) == 1:  # the instruction wraps as well
        return e.binary("add", lane, e.constant(distances.pop())), nvvm.ShflKind.idx

    def bit_of_holder(position: int) -> ir.Value:
        bits = holders >> position & 1
        if (bits == bits[0]).all():
            return e.constant(int(bits[0]))
        for own in range(WARP_SIZE.bit_length() - 1):
            if len(differences := set((bits ^ (readers >> own & 1)).tolist())) == 1:
                return e.binary("xor", _bit(e, lane, e.constant(own)), e.constant(differences.pop()))
        return _bit(e, e.constant(mask_of(table >> position & 1 == 1)), lane)

    placed = (e.binary("shl", bit_of_holder(n), e.constant(n)) for n in range(WARP_SIZE.bit_length() - 1))
    return reduce(lambda a, b: e.binary("or", a, b), placed), nvvm.ShflKind.idx
