"""What a `for` statement can loop over at run time, and `static_range`."""

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tilewright.language import static, values
from tilewright.language.builtins.elementwise import maximum
from tilewright.language.host import cdiv
from tilewright.language.trace import builtin, error
from tilewright.language.values import Value
from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import INT64, UINT64
from tilewright_dialect.structure import MAX_STAGES, MAX_UNROLL

MAX_UNROLLED = 4096
_LEAST, _MOST = INT64.int_range


class Hints(NamedTuple):
    """0 leaves either to the compiler."""

    stages: int = 0
    unroll: int = 0


_NO_HINTS = Hints()


@dataclass(frozen=True, eq=False)
class Counter:
    """A loop as the IR has it: a counter that rises from `start` to `stop`, and the item for each count."""

    start: Any
    stop: Any
    step: Any
    item: Callable[[Value], object] = lambda count: count
    hints: Hints = _NO_HINTS
    independent: bool = False

    @property
    def runs(self) -> bool | None:
        """Whether there is an iteration, if that is known at compile time."""
        return None if isinstance(self.start, Value) or isinstance(self.stop, Value) else self.start < self.stop

    def continues_after(self, count: Value) -> Value:
        """Whether `count + step < stop`, without the sum, which may wrap."""
        return count < maximum(self.stop, _LEAST + self.step) - self.step


class Iterations:
    """Items that exist only at run time."""

    def counter(self) -> Counter:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        raise error(
            "this range can only be the subject of a `for` statement",
            cause="its items are known only at run time",
            remedy="use tw.static_range with constant bounds in comprehensions, zip and enumerate",
        )


@dataclass(frozen=True, eq=False)
class Range(Iterations):
    """The bounds are constants, or int64 or uint64 scalars."""

    start: Any
    stop: Any
    step: Any
    hints: Hints = _NO_HINTS

    def counter(self) -> Counter:
        start, stop, step = bounds = self.start, self.stop, self.step
        if any(isinstance(bound, Value) and bound.dtype == UINT64 for bound in bounds):
            return Counter(0, self.length(), 1, self.item, self.hints)
        if isinstance(defining_op(step.handle), ops.NumBlocks) if isinstance(step, Value) else step > 0:
            return Counter(start, stop, step, hints=self.hints)
        if not isinstance(step, Value) and step > _LEAST:  # `-1 - x` reverses the order, and unlike `-x` never wraps
            return Counter(-1 - start, -1 - stop, -step, lambda count: -1 - count, self.hints)
        choose = partial(values.select, values.as_value(step) > 0)  # which folds where the step is known to be positive
        limits = choose(start, 0), choose(stop, self.length()), choose(step, 1)
        return Counter(*limits, lambda count: choose(count, self.item(count)), self.hints)

    def length(self) -> Any:
        """The number of items. The distance between the bounds may take a uint64."""
        if not any(isinstance(bound, Value) for bound in (self.start, self.stop, self.step)):
            return min(max(-((self.start - self.stop) // self.step), 0), _MOST)
        start, stop, step = map(values.as_value, (self.start, self.stop, self.step))
        falls = step < 0
        first = start.to(UINT64)
        last = values.select(values.select(falls, start > stop, start < stop), stop.to(UINT64), first)
        span = values.select(falls, first - last, last - first)
        return values.index(cdiv(span, values.select(falls, -step, step).to(UINT64)), "a loop's length")

    def item(self, position: Value) -> Value:
        start, step = (values.convert(bound, INT64) for bound in (self.start, self.step))
        return start + position * step

    def __reversed__(self) -> Iterations:
        return _Reversed(self)


@dataclass(frozen=True, eq=False)
class _Reversed(Iterations):
    forwards: Range

    def counter(self) -> Counter:
        length = self.forwards.length()
        return Counter(0, length, 1, lambda count: self.forwards.item(length - 1 - count), self.forwards.hints)


def bound_of(thing: object, what: str) -> Any:
    return values.index(thing, what) if isinstance(thing, Value) else static.integer(thing, what)


def _range_bound(thing: object, what: str) -> Any:
    is_uint64 = isinstance(thing, Value) and thing.dtype == UINT64 and not thing.shape
    return thing if is_uint64 else bound_of(thing, what)


def _bounds(start: object, stop: object, step: object, check: Callable[[object, str], Any]) -> list[Any]:
    given = (0, start, step) if stop is None else (start, stop, step)
    bounds = [check(bound, "a loop's bound") for bound in given]
    if not isinstance(bounds[2], Value) and bounds[2] == 0:
        raise error("a loop's step cannot be zero", cause="the loop would never end", remedy="use another step")
    return bounds


@builtin
def range(start: Any, stop: Any = None, step: Any = 1, *, stages: Any = None, unroll: Any = None) -> Range:
    """Python's `range`, as a loop at run time in which the loads of `stages` iterations are in flight.

    By default, the compiler pipelines a loop that multiplies what it loads. `stages=1` turns that off. With `unroll`,
    the code holds the body so many times over, and once more for the iterations that are left.
    """
    first, last, stride = _bounds(start, stop, step, _range_bound)
    depth = 0 if stages is None else static.integer(stages, "the number of stages", 1, MAX_STAGES)
    copies = 0 if unroll is None else static.integer(unroll, "unroll", 1, MAX_UNROLL)
    return Range(first, last, stride, Hints(depth, copies))


def too_long_to_unroll() -> Exception:
    return error(
        "this loop is too long to unroll",
        cause=f"the limit is {MAX_UNROLLED} iterations",
        remedy="loop over range() or tw.range(), which run on the device",
    )


@builtin
def static_range(start: Any, stop: Any = None, step: Any = 1) -> tuple[int, ...]:
    """Python's `range` over constants. A loop over it is unrolled, so its variable is a constant."""
    numbers = builtins.range(*_bounds(start, stop, step, static.integer))
    if numbers[MAX_UNROLLED:]:
        raise too_long_to_unroll()
    return tuple(numbers)
