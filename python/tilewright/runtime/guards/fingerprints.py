"""What a guard tests by identity, spelled out so that another process can compare it."""

import functools
import hashlib
import re
import sys
from collections.abc import Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tilewright.runtime.guards.checks import Guards
from tilewright.runtime.guards.constants import frozen_fields, normalised

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_MOST_ELEMENTS = 1024


class Unportable(TypeError):
    """Another process could not tell whether it has the same."""


def fingerprint(*values: object) -> str:
    """For functions and constants. It covers what they are made of, and leaves what they read to `of_reads`."""
    return hashlib.sha256(ascii(_spelled(values, ())).encode()).hexdigest()


def of_reads(guards: Guards) -> str:
    """For all that a kernel reads from Python. A mapping's items have guards of their own, if the kernel needs them."""
    tests = (guard.has_changed for guard in guards.all)
    return fingerprint(
        *[(text, [each for each in operands if not isinstance(each, Mapping)]) for text, operands in tests]
    )


def contents(cell: CellType) -> tuple[object, ...]:
    """Its value, or nothing if its variable is not bound."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _spelled(value: Any, enclosing: tuple[int, ...]) -> object:
    """No file, line or module's name goes into it: a script is `__main__` to one process and not to the next."""
    if id(value) in enclosing:
        return "enclosing", enclosing.index(id(value))

    def parts(*items: object) -> list[object]:
        return [_spelled(item, (*enclosing, id(value))) for item in items]

    kind: Any = type(value)
    if isinstance(value, tuple | list):
        return kind.__qualname__, parts(*value)
    if isinstance(value, set | frozenset):
        return kind.__qualname__, sorted(map(ascii, parts(*value)))
    if isinstance(value, Mapping):
        return kind.__qualname__, parts(*value.items())
    if (fields := frozen_fields(kind)) is not None:
        return kind.__qualname__, parts(*(getattr(value, field, None) for field in fields))
    if kind is CodeType:
        names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount
        return value.co_code, names, parts(*value.co_consts)
    if kind is FunctionType:
        cells = [contents(cell) for cell in value.__closure__ or ()]
        home = value.__module__ if str(value.__module__).startswith("tilewright.") else None
        definition = value.__code__, value.__defaults__, value.__kwdefaults__, vars(value)
        return home, value.__qualname__, parts(*definition, *cells)
    if kind is MethodType:
        return "method", parts(value.__func__, value.__self__)
    if kind is functools.partial:
        return "partial", parts(value.func, value.args, value.keywords)
    if isinstance(value, type | ModuleType):
        return kind.__qualname__, getattr(value, "__qualname__", value.__name__)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if value.is_meta or value.numel() > _MOST_ELEMENTS:
            raise Unportable(f"it reads a tensor of shape {tuple(value.shape)} while it is compiled")
        return str(value.dtype), value.tolist()
    if kind.__repr__ is object.__repr__:  # its attributes have guards
        return kind.__qualname__
    text = repr(normalised(value))
    return text if isinstance(value, str | bytes) else without_addresses(text)
