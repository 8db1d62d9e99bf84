"""The elements that an access may touch, in a form that can be compared across loop iterations."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.definition import MemoryUse, Op
from tilewright_dialect.structure import Loop, is_within
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of
from tilewright_lowering.analysis.scalars.linear import Linear, Unknown
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges

_FAR = 1 << 54


class Span(NamedTuple):
    """`extent` elements along one axis from `start`, or with a `modulus` from `start % modulus`."""

    start: Linear
    extent: int
    modulus: int = 0

    @staticmethod
    def of(start: Linear, extent: int) -> "Span":
        if len(start.terms) == 1 and not start.constant and extent == 1:
            [(unknown, coefficient)] = start.terms
            if unknown.remainder_of and coefficient == 1:
                return Span.cyclic(*unknown.remainder_of)
        return Span(start, extent)

    @staticmethod
    def cyclic(start: Linear, modulus: int) -> "Span":
        return Span(start.mapped(lambda n: n % modulus), 1, modulus)

    def misses(self, other: "Span") -> bool:
        difference = other.start.in_another_warp() - self.start
        if modulus := self.modulus or other.modulus:
            if {self.modulus, other.modulus} - {0, modulus} or self.extent > 1 or other.extent > 1:
                return False
            return difference.constant % math.gcd(difference.step, modulus) != 0
        (low, high), step = difference.bounds, difference.step
        if low >= self.extent or high <= -other.extent:
            return True
        return step > 0 and self.extent <= difference.constant % step <= step - other.extent


@dataclass(frozen=True)
class Region:
    spans: tuple[Span | None, ...]  # for each axis of the root; None: anywhere

    @staticmethod
    def of(op: Op, use: MemoryUse, ranges: IntegerRanges) -> "Region":
        place = ViewInfo.of(use.view)
        if place.is_regrouped:
            return Region((None,) * types.rank_of(root_of(use.view).type))
        sizes: list[int | None] = list(op.access_shape() if use.coords else types.extents_of(use.view.type))
        if place.subview and not use.coords:
            sizes = [ranges.bounds(size)[1] for size in place.subview.sizes]
        extents = dict(zip(place.axes, sizes, strict=True)) | {place.axes[axis]: None for axis in place.gathers}
        starts = enumerate(place.start(ranges, use.coords))
        return Region(
            tuple(None if (n := extents.get(axis, 1)) is None else Span.of(start, n) for axis, start in starts)
        )

    def may_overlap(self, other: "Region") -> bool:
        return not any(a and b and a.misses(b) for a, b in zip(self.spans, other.spans, strict=True))

    def surely_overlaps(self, other: "Region") -> bool:
        """For regions that may overlap: whether that is so for all run-time values."""
        pairs = zip(self.spans, other.spans, strict=False)
        return all(a and b and not (a.start - b.start).terms for a, b in pairs)

    @property
    def is_known(self) -> bool:
        return None not in self.spans

    def in_earlier_iteration(self, loop: ir.Operation, ranges: IntegerRanges) -> "Region":
        """The same elements, in terms of the values of a later iteration: the next one, if they are multi-buffered."""
        counter = ranges.counter(Loop(loop)) if loop.name == Loop.OP_NAME else None
        moves_by_one = counter is not None and bool(ranges.constant(loop.operands[2]))

        def shifted(span: Span | None) -> Span | None:
            if span is None:
                return None
            own = [counter, counter.advance] if counter else []
            if any(u not in own and _varies_in(u, loop) for u in span.start.unknowns):
                return None
            if counter is None or not (coefficient := span.start.coefficient(counter)):
                return span
            if span.modulus:
                return Span.cyclic(span.start - coefficient, span.modulus) if moves_by_one else None
            if span.start.coefficient(counter.advance):
                return span
            return Span(span.start - Linear.of(counter.advance) * coefficient, span.extent)

        return Region(tuple(map(shifted, self.spans)))

    def entering(self, cycles: dict[int, tuple[Linear, int]]) -> "Region":
        """Restates a fixed stage in terms of a loop's trip number, which is zero on entry, so that it cycles too.

        `cycles` gives, for an axis, the multiple of the trip number and the modulus that the loop uses on it.
        """
        spans = list(self.spans)
        for axis, (trips, modulus) in cycles.items():
            if not (span := spans[axis]) or span.extent != 1 or span.start.terms:
                continue
            if span.modulus in (0, modulus) and 0 <= span.start.constant < modulus:
                spans[axis] = Span.cyclic(trips + span.start, modulus)
        return Region(tuple(spans))

    def leaving(self, loop: ir.Operation) -> "Region":
        return Region(
            tuple(
                s if s and not any(_varies_in(u, loop) for u in s.start.unknowns) else _hull(s, loop)
                for s in self.spans
            )
        )


def _hull(span: Span | None, loop: ir.Operation) -> Span | None:
    """All that `span` covers over the iterations of `loop`."""
    if span is None or span.modulus:
        return None
    varying = Linear(0, frozenset(term for term in span.start.terms if _varies_in(term[0], loop)))
    low, high = varying.bounds
    return Span(span.start - varying + low, span.extent + high - low) if high - low < _FAR else None


def _varies_in(unknown: Unknown, loop: ir.Operation) -> bool:
    return unknown.scope is not None and is_within(unknown.scope.owner.operation, loop)
