"""How what is pending looks from inside a loop, from its next iteration, and from after it."""

from mlir import ir

from tilewright_dialect.structure import Loop
from tilewright_lowering.analysis.scalars.linear import Linear
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.sync.model.nodes import EVERYWHERE, Statement
from tilewright_lowering.sync.model.pending import OLDEST, Entry, States


def iterations_awaited(
    guard: Linear | None, loop: Statement, ranges: IntegerRanges, inside: bool
) -> tuple[Statement, int] | None:
    """Reads a guard `i + k < stop` in a loop of unit step, or `start + k < stop` before it, as k."""
    operation = loop.operation
    if guard is None or operation.name != Loop.OP_NAME or ranges.constant(operation.operands[2]) != 1:
        return None
    position = Loop(operation).body.arguments[0] if inside else operation.operands[0]
    ahead = guard + ranges.form(operation.operands[1]) - ranges.form(position)
    return (loop, ahead.constant) if not ahead.terms and 0 <= ahead.constant <= OLDEST else None


class Iterations:
    """Each method restates an entry for one edge of the loop, or drops it if it cannot be pending there."""

    def __init__(self, loop: Statement, ranges: IntegerRanges, states: States) -> None:
        self.loop, self.ranges, self.states = loop, ranges, states
        operation = loop.operation
        is_for = operation.name == Loop.OP_NAME
        fewest, most = ranges.difference(operation.operands[1], operation.operands[0]) if is_for else (1, 2)
        self.may_skip = fewest <= 0
        self.may_repeat = not is_for or most > max(ranges.bounds(operation.operands[2])[0], 1)
        self._cycles = self._find_cycles() if is_for and ranges.constant(operation.operands[2]) else {}

    def entering(self, entry: Entry) -> Entry:
        access, region = entry.access, entry.region
        awaits = None if entry.is_stale else iterations_awaited(access.guard, self.loop, self.ranges, inside=False)
        if region != EVERYWHERE:
            region = region.entering(self._cycles.get(access.root, {}))
        return self.states.entry(access, region, awaits or entry.awaits, entry.is_stale)

    def repeating(self, entry: Entry) -> Entry | None:
        access, ahead = entry.access, self._ahead(entry)
        is_inside = self.loop in access.statement.enclosing()
        if self.loop in access.tiles:  # the next tile could as well have fallen to another block
            return None
        awaits = entry.awaits if ahead < 0 else (self.loop, ahead - 1) if ahead else None
        region = entry.region.in_earlier_iteration(self.loop.operation, self.ranges)
        return self.states.entry(access, region, awaits, entry.is_stale or (access.guard is not None and is_inside))

    def leaving(self, entry: Entry) -> Entry | None:
        if (ahead := self._ahead(entry)) > 0:
            return None
        region = entry.region.leaving(self.loop.operation)
        return self.states.entry(entry.access, region, entry.awaits if ahead < 0 else None, entry.is_stale)

    def skipping(self, entry: Entry) -> Entry | None:
        return entry if self._ahead(self.entering(entry)) < 0 else None

    def _ahead(self, entry: Entry) -> int:
        return entry.awaits[1] if entry.awaits and entry.awaits[0] is self.loop else -1

    def _find_cycles(self) -> dict[ir.Value, dict[int, tuple[Linear, int]]]:
        """For each buffer whose stages the loop goes round, the axis, and the trip number's part in the stage."""
        found: dict[ir.Value, dict[int, tuple[Linear, int]]] = {}
        counter = self.ranges.counter(Loop(self.loop.operation))
        for access in self.loop.all_accesses:
            for axis, span in enumerate(access.region.spans):
                if span and span.modulus and span.start.unknowns == [counter]:
                    found.setdefault(access.root, {})[axis] = (span.start - span.start.constant, span.modulus)
        return found
