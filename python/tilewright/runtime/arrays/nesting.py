"""Arguments that hold others: taken apart for a launch, and put together again for the kernel."""

import dataclasses
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tilewright.runtime.arrays import lists
from tilewright.runtime.arrays.arguments import RANK_ZERO, Argument, Array, Nest
from tilewright.runtime.arrays.descriptions import describe, is_describable

Leaf = TypeVar("Leaf")

_MOST_ITEMS = 256  # in one argument, at every depth; it also ends a list that holds itself


def label(name: str) -> str:
    return f"argument '{name}'"


def _has_rank_zero(value: Any) -> bool:
    if type(value) is Array:
        return not value.shape
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    is_array = isinstance(value, (getattr(torch, "Tensor", ()), getattr(numpy, "ndarray", ())))
    return is_array and not value.ndim


def _opened(value: Any) -> tuple[Nest, Sequence[object]] | None:
    if _has_rank_zero(value):
        return RANK_ZERO, [value._replace(shape=(1,), strides=(1,)) if type(value) is Array else value[None]]
    if is_describable(value):
        return None
    if isinstance(value, lists.TensorList):
        return lists.NEST, value.arguments()
    kind: Any = type(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return Nest(kind, tuple(f".{field}" for field in kind._fields)), value
    if dataclasses.is_dataclass(type(value)):
        fields = [field.name for field in dataclasses.fields(kind)]
        return Nest(kind, tuple(f".{field}" for field in fields)), [getattr(value, field) for field in fields]
    if isinstance(value, tuple | list):
        plain = tuple if isinstance(value, tuple) else list
        return Nest(plain, tuple(f"[{index}]" for index in range(min(len(value), _MOST_ITEMS + 1)))), value
    return None


def _walk(top: str, value: object) -> Iterator[tuple[str, object, Nest | None]]:
    """The value and all that it holds, each before its own items."""
    pending = [(top, value)]
    for _ in range(_MOST_ITEMS + 1):
        name, value = pending.pop()
        nest, items = _opened(value) or (None, ())
        yield name, value, nest
        if nest:
            pending += reversed(list(zip(nest.names(name), items, strict=False)))
        if not pending:
            return
    raise ValueError(f"{label(top)} holds over {_MOST_ITEMS} items; pass a long list of tensors as a tw.TensorList")


def described(bound: dict[str, object], names: Iterable[str]) -> dict[str, Argument]:
    """The arguments of these names and all that they hold, which is also added to `bound`."""
    arguments: dict[str, Argument] = {}
    for top in names:
        if is_describable(value := bound[top]) and not _has_rank_zero(value):  # as most are, which need no walk
            arguments[top] = describe(label(top), value)
            continue
        for name, value, nest in _walk(top, bound[top]):
            bound[name], arguments[name] = value, nest or describe(label(name), value)
    return arguments


def leaves(values: Iterable[object]) -> Iterator[object]:
    """These values, with what a container holds in its place. It may be a constant, and so of any length."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if _has_rank_zero(value) or not (opened := _opened(value)):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += opened[1]


def mapped(value: object, kind: type[Leaf], function: Callable[[Leaf], object]) -> object:
    """`value`, with `function` applied to each `kind` in it. A container that holds none stays the same object."""
    if isinstance(value, kind):
        return function(value)
    if _has_rank_zero(value) or not (opened := _opened(value)):
        return value
    items = [mapped(item, kind, function) for item in opened[1]]
    return value if all(map(operator.is_, items, opened[1])) else rebuilt(opened[0], items)


def rebuilt(nest: Nest, items: list[object]) -> object:
    """A container like the caller's. Its `__init__` has had its say already, and is not run again."""
    kind: Any = nest.kind
    if kind is list:
        return items
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    record = object.__new__(kind)
    for suffix, item in zip(nest.suffixes, items, strict=True):
        object.__setattr__(record, suffix[1:], item)
    return record
