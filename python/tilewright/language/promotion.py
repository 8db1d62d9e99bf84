"""Which type and shape an operation on several operands has: torch's rules for types, NumPy's for shapes."""

import functools
import itertools
import numbers
from collections.abc import Iterable, Sequence

import numpy as np

from tilewright.language.trace import error
from tilewright_dialect.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT64, DType
from tilewright_dialect.layouts.register_layout import Shape

Number = bool | int | float

_CATEGORIES = {"bool": 0, "int": 1, "uint": 1, "float": 2}


def as_number(thing: object) -> Number | None:
    """`thing` as a Python number, if it is one or is a NumPy scalar."""
    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, bool):
        return thing
    if isinstance(thing, numbers.Integral):
        return int(thing)
    return float(thing) if isinstance(thing, numbers.Real) else None


def default_dtype(number: Number) -> DType:
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else FLOAT32


def category(dtype: DType) -> int:
    return _CATEGORIES[dtype.kind]


def fits(number: Number, dtype: DType) -> bool:
    """Whether `dtype` has `number`, if only after rounding to a float."""
    if dtype.is_float:
        return True
    low, high = dtype.int_range
    return low <= number <= high and number == int(number)


def holding_both(a: DType, b: DType) -> DType | None:
    """The smallest type with every value of two integer types, if there is one."""
    if a.kind == b.kind:
        return a if a.bits >= b.bits else b
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    return DTYPES.get(f"int{max(signed.bits, 2 * unsigned.bits)}")


def computed_in(*dtypes: DType) -> DType:
    """The float type, of 32 bits at least, for a computation on these."""
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def promote(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if not (a.is_fp8 or b.is_fp8):
        if category(a) != category(b):
            return max(a, b, key=category)
        if common := computed_in(a, b) if a.is_float else holding_both(a, b):
            return common
    raise error(
        f"{a} and {b} have no common type",
        cause="FP8 is never promoted" if a.is_fp8 or b.is_fp8 else "no integer type holds every value of both",
        remedy="convert one of them with .to()",
    )


def result_dtype(tiles: Sequence[DType], scalars: Sequence[DType], literals: Sequence[Number]) -> DType:
    """Scalars yield to tiles, and literals to both, unless they are of a higher category."""
    tiers = (tiles, scalars, [default_dtype(number) for number in literals])
    # Of equals, `max` keeps the first.
    return max((functools.reduce(promote, tier) for tier in tiers if tier), key=category)


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    extents = [set(axis) - {1} or {1} for axis in itertools.zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(choices) > 1 for choices in extents):
        raise error(
            "these shapes do not broadcast",
            cause=f"they are {' and '.join(str(shape) for shape in shapes if shape)}",
            remedy="make each pair of extents, counted from the last, equal or 1; x[:, None] adds an axis",
        )
    return tuple(choices.pop() for choices in reversed(extents))
