"""Calls from a kernel to torch, NumPy and `math`, which Python runs while the kernel is compiled."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.language import advice
from tilewright.language.objects.cells import first_traced
from tilewright.language.objects.heap import Heap
from tilewright.language.trace import Traced, error
from tilewright.runtime.arrays.dtypes import numpy_dtype
from tilewright_dialect.dtypes import DType
from tilewright_dialect.errors import CompileError

_LIBRARIES = ("torch", "numpy", "ml_dtypes", "math")


def _library_of(function: object) -> str | None:
    module = getattr(function, "__module__", None) or type(function).__module__
    return next((library for library in _LIBRARIES if str(module).partition(".")[0] == library), None)


def _spelt_for(library: str, thing: object) -> object:
    """So that `torch.finfo(x.dtype)` works."""
    if not isinstance(thing, DType):
        return thing
    return getattr(sys.modules["torch"], thing.name) if library == "torch" else numpy_dtype(thing.name)


def _takes_only_constants(what: str, name: str, traced: Traced, remedy: str) -> CompileError:
    return error(
        f"{what} {name} takes only constants in a kernel",
        cause=f"it is given {traced!r}, which has no value until the kernel runs",
        remedy=remedy,
    )


def call(heap: Heap, function: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    name = getattr(function, "__name__", type(function).__name__)
    if hasattr(function, "registry") and args and isinstance(args[0], Traced):
        raise _takes_only_constants("the generic function", name, args[0], "call the implementation that is meant")
    if (library := _library_of(function)) is None or function is math.prod:  # that one only multiplies
        return heap.run(function, *args, **kwargs)
    traced = first_traced([args, kwargs])
    try:
        result = heap.run(
            function,
            *(_spelt_for(library, each) for each in args),
            **{keyword: _spelt_for(library, each) for keyword, each in kwargs.items()},
        )
    except Exception:
        if traced is None:
            raise
    else:
        if traced is None or first_traced([result]) is not None:  # else it has answered for what it cannot know
            return result
    raise _takes_only_constants(f"{library}'s", name, traced, advice.for_function(name))
