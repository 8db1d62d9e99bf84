"""Compile-time arguments, and when two of them call for the same code."""

import dataclasses
import enum
import functools
import sys
from collections.abc import Hashable
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.dtypes import SUPPORTED, dtype_name, packed_type
from tilewright_dialect.dtypes import DTYPES, DType

_SELF_EVIDENT = {int, str, type(None)}


@dataclasses.dataclass(frozen=True)
class Unsaved:
    """In a loaded kernel, stands for a constant that is code or is made of it."""

    kind: str


class _Identity:
    """Stands for an object in a key. The object's own `==` may overlook some of it, and its hash may change."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.target is other.target

    def __hash__(self) -> int:
        return id(self.target)


def normalised(value: object) -> object:
    """`value` as the kernel sees it: with Tilewright's dtypes for other libraries', and Python's numbers."""
    if type(value) is tuple:
        return tuple(map(normalised, value))
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        return value.item()
    return packed_type(name := dtype_name(value)) or DTYPES.get(name or "", value)


def key_of(name: str, value: Any) -> Hashable:
    """Equal for constants that mean the same, and unlike `==` never for 1, 1.0 and True.

    What can change while the key stays the same, such as a callable's attributes, is left to `dependencies`.
    """
    kind: Any = type(value)
    if kind in _SELF_EVIDENT:
        return value
    if kind is bool or kind is float:
        return kind, repr(value)
    if isinstance(value, tuple) and kind is not Array:
        return kind, *[key_of(name, item) for item in value]
    if kind is DType:
        return DType, value.name
    if (fields := frozen_fields(kind)) is not None:
        return kind, *[key_of(name, getattr(value, field)) for field in fields]
    if (spelling := dtype_name(value)) is not None:
        if packed := packed_type(spelling):
            return key_of(name, packed)
        if spelling not in DTYPES:
            raise TypeError(f"{name} is the dtype {spelling}, which kernels lack; pass one of {SUPPORTED}")
        return DType, spelling
    if kind is FunctionType:
        return _function_key(name, value)
    if kind is functools.partial:
        return kind, key_of(name, (value.func, value.args, tuple(value.keywords.items())))
    if kind is MethodType:  # each read of it makes a new one
        return kind, _Identity(value.__func__), _Identity(value.__self__)
    if (plain := normalised(value)) is not value:
        return key_of(name, plain)
    if isinstance(value, Hashable) and isinstance(value, int | float | str | enum.Enum | BuiltinMethodType):
        return kind, value
    if callable(value):
        return _Identity(value)
    raise TypeError(
        f"{name} is or holds a {'tensor' if kind is Array else kind.__name__}, which cannot be a tw.Const; "
        "pass a number, string, dtype, tuple, frozen dataclass or function"
    )


def is_settled(key: object) -> bool:
    """Whether the constant of this key always has it. A function or a partial can be changed in place."""
    if isinstance(key, tuple):
        return all(map(is_settled, key))
    return not isinstance(key, CodeType) and key is not functools.partial


@functools.lru_cache(maxsize=256)
def frozen_fields(kind: Any) -> tuple[str, ...] | None:
    is_frozen = dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen  # type: ignore[union-attr]
    return tuple(field.name for field in dataclasses.fields(kind)) if is_frozen else None


def _function_key(name: str, function: FunctionType) -> Hashable:
    """A lambda that is made afresh for each call is the same constant while it captures the same constants."""
    try:
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        captured += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        captured += [part for attribute in vars(function).items() for part in attribute]
        keys = [item if isinstance(item, FunctionType) else key_of(name, item) for item in captured]
    except (TypeError, ValueError):
        return function
    return function.__code__, id(function.__globals__), *keys
