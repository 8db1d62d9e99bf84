"""The parts of the language that host code uses too."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar, get_args

if TYPE_CHECKING:
    import typing_extensions

    _T = typing_extensions.TypeVar("_T", default=Any)
else:
    _T = TypeVar("_T")

_MARK = "tilewright.Const"

# Marks a kernel parameter as known at compile time. `Const[int]` also tells a type checker what it is.
Const: TypeAlias = Annotated[_T, _MARK]


def marks_constant(annotation: object) -> bool:
    """Whether an annotation is `Const`, `Const[...]`, or a union with either."""
    return _MARK in getattr(annotation, "__metadata__", ()) or any(map(marks_constant, get_args(annotation)))


def cdiv(dividend: Any, divisor: Any) -> Any:
    """`dividend / divisor` rounded up, for a positive `divisor`. Works on the host and in kernels."""
    return (dividend + (divisor - 1)) // divisor
