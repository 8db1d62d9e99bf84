"""The parts of the language that host code uses too."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar, get_args

if TYPE_CHECKING:
    import typing_extensions

    _T = typing_extensions.TypeVar("_T", default=Any)
else:
    _T = TypeVar("_T")

NARROW_GRID = 1 << 15  # with no more tiles a side, they are numbered in 32 bits, which spares a mainloop registers
_MARK = "tilewright.Const"

# Marks a kernel parameter as known at compile time. `Const[int]` also tells a type checker what it is.
Const: TypeAlias = Annotated[_T, _MARK]


def marks_constant(annotation: object) -> bool:
    """Whether an annotation is `Const`, `Const[...]`, or a union with either."""
    return _MARK in getattr(annotation, "__metadata__", ()) or any(map(marks_constant, get_args(annotation)))


def cdiv(dividend: Any, divisor: Any) -> Any:
    """`dividend / divisor` rounded up. Works on the host and in kernels, for every value of an integer type."""
    others = [given for given in (dividend, divisor) if not isinstance(given, int)]
    for given in others:
        if hasattr(given, "__tilewright_cdiv__"):
            return given.__tilewright_cdiv__(dividend, divisor)
    if any(hasattr(given, "dtype") or isinstance(given, float) for given in others):
        return dividend // divisor + (dividend % divisor != 0)
    # Python's integers do not wrap, and torch's symbolic ones are simplest in this form.
    return (dividend + divisor - (1 if divisor > 0 else -1)) // divisor
