"""Calls from a kernel to torch, NumPy and `math`, which Python runs while the kernel is compiled."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright._dtypes import numpy_dtype
from tilewright.language import advice
from tilewright.language.state import reachable
from tilewright.language.trace import Traced, error
from tilewright_dialect.dtypes import DType

_LIBRARIES = ("torch", "numpy", "ml_dtypes", "math")


def _library_of(function: object) -> str | None:
    module = getattr(function, "__module__", None) or type(function).__module__
    return next((library for library in _LIBRARIES if module.partition(".")[0] == library), None)


def _spelt_for(library: str, thing: object) -> object:
    """So that `torch.finfo(x.dtype)` works."""
    if not isinstance(thing, DType):
        return thing
    return getattr(sys.modules["torch"], thing.name) if library == "torch" else numpy_dtype(thing.name)


def call(function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    if (library := _library_of(function)) is None:
        return function(*args, **kwargs)
    try:
        return function(
            *(_spelt_for(library, each) for each in args),
            **{keyword: _spelt_for(library, each) for keyword, each in kwargs.items()},
        )
    except Exception:
        traced = next((thing for thing in reachable([args, kwargs]) if isinstance(thing, Traced)), None)
        if traced is None or function is math.prod:  # that one only multiplies, and may take tiles
            raise
        name = getattr(function, "__name__", type(function).__name__)
        raise error(
            f"{library}'s {name} takes only constants in a kernel",
            cause=f"it is given {traced!r}, which has no value until the kernel runs",
            remedy=advice.for_function(name),
        ) from None
