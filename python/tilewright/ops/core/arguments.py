"""Checks a call's arguments, before anything is written."""

import operator
from collections.abc import Mapping, Sequence
from typing import SupportsIndex, cast

import tilewright as tw
from tilewright.runtime.arrays.arguments import Array
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.arrays.nesting import label
from tilewright.runtime.devices import Destination, destination
from tilewright_dialect.targets import Feature, targets_with

FP8 = ("float8_e4m3fn", "float8_e5m2")
HALVES, FLOAT32, INT32 = ("bfloat16", "float16"), ("float32",), ("int32",)
FLOATS = (*HALVES, *FLOAT32)
SIGNED = ("int32", "int64", "int16", "int8")
INDICES = (*SIGNED, "uint32", "uint8")
MAX_INT32 = (1 << 31) - 1

Scaled = tuple[tw.ArrayLike, tw.ArrayLike]  # FP8 data, and its float32 scales
Axes = Sequence[str | int]  # names or extents; a string names an axis with each letter


class Arguments:
    """The arrays of one call, checked in turn. The first to have an axis of some name fixes its extent."""

    def __init__(self, extents: Mapping[str, int] | None = None) -> None:
        self.extents = dict(extents or {})
        self.arrays: dict[str, Array] = {}  # by how errors refer to them

    def __getitem__(self, name: str) -> Array:
        return self.arrays[label(name)]

    def check(self, name: str, value: object, dtypes: Sequence[str], axes: Axes | None = None, **blocks: int) -> Array:
        """With no `axes`, any shape will do. `blocks` has, for some, how many elements share one of this array's."""
        what = label(name)
        array = self.arrays[what] = describe_array(what, value)
        if array.dtype_name not in dtypes:
            raise TypeError(f"{what} has dtype {array.dtype_name}; convert it to {' or '.join(dtypes)}")
        if axes is not None:
            self._check_shape(what, array.shape, axes, blocks)
        return array

    def optional(self, name: str, value: object, dtypes: Sequence[str], axes: Axes) -> None:
        if value is not None:
            self.check(name, value, dtypes, axes)

    def destination(self, needs_fp8: bool = False) -> Destination:
        """Where the call runs, which must be where all its arrays are."""
        where = destination(self.arrays)
        if needs_fp8 and not where.target.has(Feature.FP8):
            raise TypeError(f"{where.target.name} has no FP8; use a 16-bit type, or one of {targets_with(Feature.FP8)}")
        return where

    def _check_shape(self, what: str, shape: tuple[int, ...], axes: Axes, blocks: Mapping[str, int]) -> None:
        if len(shape) != len(axes):
            raise ValueError(f"{what} has shape {shape}; pass one of rank {len(axes)}, as {_form(axes, blocks)}")
        named = {axis: extent for axis, extent in zip(axes, shape, strict=True) if isinstance(axis, str)}
        extents = named | self.extents
        expected = tuple(
            tw.cdiv(extents[axis], blocks.get(axis, 1)) if isinstance(axis, str) else axis for axis in axes
        )
        if shape != expected:
            known = ", ".join(f"{axis} = {extents[axis]}" for axis in named if axis in self.extents)
            demand = f"with {known} it must be {expected}" if known else f"it must be {expected}"
            raise ValueError(f"{what} has shape {shape}, but {demand}; pass {_form(axes, blocks)}")
        self.extents = extents


def _form(axes: Axes, blocks: Mapping[str, int]) -> str:
    shared = {axis: f"cdiv({axis}, {step})" for axis, step in blocks.items() if step > 1}
    return f"[{', '.join(shared.get(axis, axis) for axis in map(str, axes))}]"


def integer(name: str, value: object, least: int = 1, most: int = MAX_INT32) -> int:
    try:
        number = operator.index(cast(SupportsIndex, value))
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise TypeError(f"argument '{name}' is a {type(value).__name__}; pass an integer")
    if not least <= number <= most:
        raise ValueError(f"argument '{name}' is {number}; pass a number from {least} to {most}")
    return number


def pair(name: str, operand: Scaled) -> Scaled:
    if not isinstance(operand, (tuple, list)) or len(operand) != 2:
        raise TypeError(f"argument '{name}' is a {type(operand).__name__}; pass the pair ({name}, {name}_scales)")
    return operand


def with_scales(name: str, value: tw.ArrayLike | Scaled) -> tuple[tw.ArrayLike, tw.ArrayLike | None]:
    """Data and scales from a pair, or from an array that has no scales."""
    if not isinstance(value, tuple | list):
        return value, None
    if len(value) != 2:
        raise TypeError(f"argument '{name}' has {len(value)} items; pass an array, or the pair (data, scales)")
    return value[0], value[1]


def start_together(first: Array, second: Array) -> bool:
    """A kernel may be passed one array twice, but a GEMM's result would overwrite what other blocks still read."""
    return first.address == second.address != 0 and not (first.is_empty or second.is_empty)
