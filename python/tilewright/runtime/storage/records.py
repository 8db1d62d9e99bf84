"""Dataclasses as JSON and back. Reading checks every field against its annotation, and runs no code from the data."""

import base64
import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

from tilewright_dialect.dtypes import DTYPES, DType

T = TypeVar("T")

_fields = functools.cache(typing.get_type_hints)


def plain(value: object) -> object:
    """`value` as `json.dumps` takes it."""
    if isinstance(value, DType):
        return value.name
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def typed(kind: type[T], data: object) -> T:
    """The inverse of `plain`. Raises `ValueError` if `data` is not a `kind`."""
    return _typed(kind, data, kind.__name__.lstrip("_").lower())


def _typed(kind: Any, data: object, field: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # always `X | None`
        return None if data is None else _typed(arguments[0], data, field)
    if origin is tuple and type(data) is list:  # always `tuple[X, ...]`
        return tuple(_typed(arguments[0], item, field) for item in data)
    if kind is bytes and type(data) is str:
        return base64.b64decode(data, validate=True)
    if kind is DType:
        if type(data) is str and data in DTYPES:
            return DTYPES[data]
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
        if type(data) is dict:
            if odd := data.keys() ^ _fields(kind).keys():
                raise ValueError(f"'{min(odd)}' is {'not a known field' if min(odd) in data else 'missing'}")
            return kind(**{name: _typed(each, data[name], name) for name, each in _fields(kind).items()})
    elif kind is object or type(data) is kind:
        return data
    raise ValueError(f"'{field}' is malformed")
