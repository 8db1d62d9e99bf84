"""A kernel's constants as JSON, which is how a graph can hold them."""

import dataclasses
import functools
import itertools
from enum import Enum
from types import FunctionType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilewright.integrations.torch.identity import really_call
from tilewright.runtime.arrays.dtypes import dtype_name
from tilewright_dialect.dtypes import DType

_objects: dict[str, object] = {}  # kernels, functions and classes, which JSON can only name


def reference_to(target: Any) -> str:
    """The same in each process that meets the same objects in the same order."""
    named = target if hasattr(target, "__qualname__") else type(target)
    references = (f"{named.__module__}.{named.__qualname__}#{count}" for count in itertools.count())
    return next(reference for reference in references if _objects.setdefault(reference, target) is target)


def referent(reference: str) -> Any:
    if reference not in _objects:
        raise LookupError(
            f"a traced launch needs {reference.rpartition('#')[0]}, which this process has not met; import the "
            "kernel's module, and if that is one of its constants, trace the launch in this process"
        )
    return _objects[reference]


def _reference_to(target: Any) -> str:
    if (reference := really_call(reference_to, target)) is None:
        raise TypeError(  # unless the graph must be whole, Dynamo breaks it and comes back with the real object
            "a constant of this launch is made by the code that torch.compile traces; make it outside that code"
        )
    return reference


def encoded(value: Any) -> Any:
    """Dynamo traces this. It guards whatever is read here, and so compiles again when any part of `value` changes."""
    if value is None or type(value) is str:
        return value
    if type(value) in (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat):
        return guard_scalar(value)
    if isinstance(value, (DType, torch.dtype)):
        return "dtype", dtype_name(value)
    if type(value) in (tuple, torch.Size):
        return "tuple", *[encoded(item) for item in value]
    if isinstance(value, tuple):
        return "record", _reference_to(type(value)), *[(name, encoded(getattr(value, name))) for name in value._fields]  # type: ignore[attr-defined]
    # Of the type of an enum or of a function, torch 2.11 cannot ask that.
    if not isinstance(value, (Enum, FunctionType)) and hasattr(type(value), "__dataclass_fields__"):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        return "record", _reference_to(type(value)), *[(name, encoded(getattr(value, name))) for name in names]
    if isinstance(value, functools.partial):
        keywords = [(name, encoded(item)) for name, item in value.keywords.items()]
        return "partial", encoded(value.func), encoded(tuple(value.args)), *keywords
    return "object", _reference_to(value)


def decoded(item: Any) -> Any:
    match item:
        case ["dtype", name]:
            return getattr(torch, name)
        case ["tuple", *items]:
            return tuple(map(decoded, items))
        case ["record", kind, *fields]:
            return referent(kind)(**{name: decoded(value) for name, value in fields})
        case ["partial", function, args, *keywords]:
            return functools.partial(decoded(function), *decoded(args), **{name: decoded(v) for name, v in keywords})
        case ["object", reference]:
            return referent(reference)
    return item
