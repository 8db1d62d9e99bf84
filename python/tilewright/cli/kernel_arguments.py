"""The `--arg` and `--const` values of the commands that take a kernel."""

import ast
import contextlib
import re
from collections.abc import Callable, Sequence
from types import ModuleType

import click

import tilewright as tw
from tilewright_dialect.dtypes import DTYPES, FLOAT8_E4M3, FLOAT8_E5M2

_DTYPES = {
    **DTYPES,
    **{dtype.mlir.replace("ui", "u"): dtype for dtype in DTYPES.values()},
    **{dtype.mlir: dtype for dtype in DTYPES.values()},
    **{f"s{dtype.bits}": dtype for dtype in DTYPES.values() if dtype.kind == "int"},  # as PTX spells them
    "e4m3": FLOAT8_E4M3,
    "e5m2": FLOAT8_E5M2,
}
_SHORT_NAMES = "f64, f32, f16, bf16, e4m3, e5m2, i8 to i64, u8 to u64, bool"
_WORDS = {"none": None, "true": True, "false": False}
_NUMBERS = r"\[\s*(-?\d+(?:\s*,\s*-?\d+)*)\s*\]"
_TENSOR = re.compile(rf"(\w+)\s*{_NUMBERS}(?::{_NUMBERS})?")


def arguments(pairs: Sequence[str]) -> dict[str, object]:
    return _named("--arg", pairs, _argument)


def constants(pairs: Sequence[str], module: ModuleType) -> dict[str, object]:
    return _named("--const", pairs, lambda text: _constant(text, module))


def _integers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _argument(text: str) -> object:
    if match := _TENSOR.fullmatch(text):
        dtype, shape, strides = match.groups()
        if dtype not in _DTYPES:
            raise ValueError(f"'{dtype}' is not a dtype; use one of {_SHORT_NAMES}")
        return tw.spec(_integers(shape), _DTYPES[dtype], _integers(strides) if strides else None)
    if text.endswith(".npy"):
        from tilewright.cli.check_arguments import from_file  # which imports NumPy

        return from_file(text)
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    raise ValueError("write a tensor as f16[512,512], f16[512,512]:[1,512] or FILE.npy; or a number, or none")


def _constant(text: str, module: ModuleType) -> object:
    """A Python literal, a dtype or a name that the file defines; anything else is a string."""
    with contextlib.suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return (_WORDS | _DTYPES | vars(module)).get(text.removeprefix("tw."), text)


def _named(option: str, pairs: Sequence[str], read: Callable[[str], object]) -> dict[str, object]:
    values: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = map(str.strip, pair.partition("="))
        try:
            if not equals or name in values:
                raise ValueError("give each parameter once, as NAME=VALUE")
            values[name] = read(text)
        except ValueError as problem:
            raise click.UsageError(f"{option} {pair}: {problem}") from None
    return values
