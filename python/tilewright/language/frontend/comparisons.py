"""`==`, `<`, `is` and `in`, for anything that is or holds a run-time value."""

import dataclasses
import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from tilewright.language import values
from tilewright.language.builtins.ranges import Iterations
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.objects import cells
from tilewright.language.objects.heap import Heap
from tilewright.language.promotion import as_number
from tilewright.language.trace import Traced, describe, error
from tilewright.language.values import Condition, Value

Comparison = Callable[[Any, Any], Any]

_SEQUENCES: tuple[Any, ...] = (tuple, list, deque)


def _both(first: Condition, second: Condition) -> Condition:
    if isinstance(first, Value) and isinstance(second, Value):
        return first & second
    return second and first if isinstance(first, Value) else first and second


def _either(first: Condition, second: Condition) -> Condition:
    if isinstance(first, Value) and isinstance(second, Value):
        return first | second
    return second or first if isinstance(first, Value) else first or second


def identical(heap: Heap, left: object, right: object) -> bool:
    """`left is right`."""
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        is_number = isinstance(one, Value) and (isinstance(other, Value) or as_number(other) is not None)
        is_tensor = isinstance(one, Tensor) and isinstance(other, Tensor) and not (one.is_shared or other.is_shared)
        is_tuple = isinstance(one, tuple) and isinstance(other, tuple) and cells.first_traced([one]) is not None
        if is_number or is_tensor or is_tuple or heap.may_be(one, other):
            raise error(
                "whether these are one object is not known at compile time",
                cause=f"they are {describe(left)} and {describe(right)}",
                remedy="compare numbers with ==, test a flag with `if`, and tell other cases apart by a tw.Const",
            )
    return False


def _paired_items(left: Any, right: Any) -> tuple[Sequence[object], Sequence[object]] | None:
    """The items by which Python compares two containers or dataclasses."""
    method: Any = type(left).__eq__
    if method is not type(right).__eq__:
        return None
    if any(method is kind.__eq__ for kind in _SEQUENCES):
        return list(left), list(right)
    if method is dict.__eq__ and left.keys() == right.keys():
        return list(left.values()), [right[key] for key in left]
    is_generated = getattr(getattr(method, "__code__", None), "co_filename", "") == "<string>"
    if dataclasses.is_dataclass(left) and type(left) is type(right) and is_generated:
        names = [field.name for field in dataclasses.fields(left) if field.compare]
        return [getattr(left, name) for name in names], [getattr(right, name) for name in names]
    return None


def equal_items(heap: Heap, left: object, right: object) -> Any:
    """Equality as a container tests it, for which any object equals itself."""
    if left is right and not isinstance(left, cells.Unusable):
        return True
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return identical(heap, left, right)
    equal = compare(heap, operator.eq, left, right)
    return equal if isinstance(equal, Value) else bool(equal)


def _in_order(heap: Heap, comparison: Comparison, left: Sequence[object], right: Sequence[object]) -> Condition:
    """The first items that differ decide, or else the lengths."""
    if not left or not right:
        return bool(comparison(len(left), len(right)))
    equal = values.truth(equal_items(heap, left[0], right[0]))
    if equal is True:
        return _in_order(heap, comparison, left[1:], right[1:])
    first = values.truth(compare(heap, comparison, left[0], right[0]))
    if equal is False:
        return first
    return _either(_both(values.negation(equal), first), _both(equal, _in_order(heap, comparison, left[1:], right[1:])))


def compare(heap: Heap, comparison: Comparison, left: Any, right: Any) -> Any:
    is_equality = comparison in (operator.eq, operator.ne)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, cells.Unusable):
            raise one.error("an item or attribute")
        if is_equality and isinstance(one, Value | Tensor) and isinstance(other, str | None):
            return comparison is operator.ne
    for given in (left, right):
        if isinstance(given, Tensor | Iterations):
            raise values.not_an_operand(given, "an operand")
    if cells.is_atom(left) and cells.is_atom(right):
        return comparison(left, right)
    if (items := _paired_items(left, right)) and cells.first_traced(items) is not None:
        if is_equality:
            equal: Condition = len(items[0]) == len(items[1])
            for pair in zip(*items, strict=True) if equal else ():
                equal = _both(equal, values.truth(equal_items(heap, *pair)))
            return equal if comparison is operator.eq else values.negation(equal)
        if type(left).__lt__ in (tuple.__lt__, list.__lt__):
            return _in_order(heap, comparison, *items)
    return heap.run(comparison, left, right)


def contains(heap: Heap, container: Any, item: Any) -> Any:
    """`item in container`."""
    if isinstance(container, Traced):
        raise error(
            "`in` takes a tuple or a list", cause=f"it is given {container!r}", remedy="use tw.any(tile == item)"
        )
    is_keyed = isinstance(container, Mapping | Set | range)
    is_listed = isinstance(container, tuple | list | deque | type({}.values()))
    is_listed |= isinstance(container, np.ndarray) and container.ndim == 1
    if not (is_keyed or is_listed) or cells.is_record(container):
        return heap.run(operator.contains, container, item)
    traced = cells.first_traced([item] if is_keyed else [item, container])
    if traced is None or (is_keyed and isinstance(traced, Tensor)):
        return heap.run(operator.contains, container, item)
    if isinstance(container, range) and container.step == 1 and isinstance(item, Value) and not item.dtype.is_float:
        return (item >= container.start) & (item < container.stop)
    members: Iterable[object] = container
    return functools.reduce(operator.or_, (equal_items(heap, item, member) for member in members), False)
