"""Moves the tail of an epilogue into the next iteration of its loop, as `epilogues` has planned.

for tile (held):
    if the mainloop is empty:  tail(tile - 1, held)
    for k:
        mma
        if k is the first:  tail(tile - 1, held)
    held = head(tile)
tail(last tile, held)
"""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from tilewright_dialect.structure import Branch, blocks_of
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import Uses, after, before, carry_more, clone, end_with, erase, new_branch
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.tiles import zero_like
from tilewright_lowering.scheduler.epilogues import Part, Plan

Mapping = dict[ir.Value, ir.Value]


def rotate(plan: Plan) -> None:
    """Every handle to the old loop is invalid afterwards."""
    old, body, mainloop = plan.tile_loop.operation, plan.tile_loop.body, plan.mainloop
    tile, start, stop, step = map(Scalar, [body.arguments[0], *list(old.operands)[:3]])
    first, last = map(Scalar, list(mainloop.operation.operands)[:2])
    may_be_empty = IntegerRanges().difference(last.value, first.value)[0] <= 0
    held = [*dict.fromkeys(value for part in plan.parts for value in part.held), tile.value]
    with before(old):
        initial = [zero_like(value) for value in held]
    loop = carry_more(old, initial, held)
    previous = dict(zip(held, list(body.arguments)[-len(held) :], strict=True))

    def flush_previous(condition: Scalar, part: Part, places: Mapping) -> ir.Operation:
        """`places` are the accumulators in which held values now wait."""
        with _flushing(condition, list(places.values())) as branch:
            # The range analysis knows more of this than of a carried value, and does not see the test around it.
            _copy(part, previous | places | {tile.value: (tile - step).at_least(start).value})
        return branch

    with before(mainloop.operation):
        follows_a_tile = start < tile
        for part in plan.parts:
            places = {value: previous[value] for value in part.held if value in plan.in_place}
            results = list(places.values())
            if may_be_empty:
                results = list(flush_previous(follows_a_tile & (last <= first), part, places).results)
            for value, result in zip(places, results, strict=True):
                mainloop.operation.operands[plan.in_place[value] + 3] = result
    with before(statements(mainloop.body)[0]):
        is_due = follows_a_tile & Scalar(mainloop.body.arguments[0]).equals(first)
    for part in reversed(plan.parts):
        places = {each: mainloop.body.arguments[plan.in_place[each] + 1] for each in part.held if each in plan.in_place}
        uses = [Uses(accumulator) for accumulator in places.values()]
        with after(part.anchor.node.operation), part.nodes[-1].location:
            branch = flush_previous(is_due, part, places)
        Branch(branch).overlapped = True
        for use, result in zip(uses, branch.results, strict=True):
            use.replace_with(result)
    with after(loop), plan.tail[-1].location, _flushing(start < stop, []):
        for part in plan.parts:
            _copy(part, dict(zip(held, list(loop.results)[-len(held) :], strict=True)))
    erase([old, *(node.operation for node in plan.tail)])


def _copy(part: Part, mapping: Mapping) -> None:
    clone([node.operation for node in part.nodes], mapping)


@contextmanager
def _flushing(condition: Scalar, accumulators: list[ir.Value]) -> Iterator[ir.Operation]:
    """Builds in a branch that then gives zeros for `accumulators`, and otherwise gives them as they are."""
    branch = new_branch(condition.value, bool(accumulators), [value.type for value in accumulators])
    taken, *skipped = blocks_of(branch)
    with ir.InsertionPoint(taken):
        yield branch
        end_with(*map(zero_like, accumulators))
    for block in skipped:
        with ir.InsertionPoint(block):
            end_with(*accumulators)
