"""Builds `tile` arithmetic on int64 and bool scalars with Python's operators. `tile-canonicalize` tidies up."""

from collections.abc import Callable, Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BOOL, INT64, UINT64
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges


def _binary(op: type[ops.Binary], **attributes: str) -> Callable[["Scalar", "Scalar | int"], "Scalar"]:
    return lambda lhs, rhs: Scalar(op.build(lhs.value, Scalar(rhs).value, **attributes))


class Scalar:
    def __init__(self, value: "Scalar | ir.Value | int") -> None:
        if isinstance(value, int):
            value = ops.Constant.of(value, BOOL if isinstance(value, bool) else INT64)
        self.value: ir.Value = value.value if isinstance(value, Scalar) else value

    __add__ = _binary(ops.Add)
    __sub__ = _binary(ops.Sub)
    __mul__ = _binary(ops.Mul)
    __floordiv__ = _binary(ops.FloorDiv)
    __mod__ = _binary(ops.Mod)
    __and__ = _binary(ops.And)
    __or__ = _binary(ops.Or)
    __lt__ = _binary(ops.Compare, predicate="lt")
    __le__ = _binary(ops.Compare, predicate="le")
    __ge__ = _binary(ops.Compare, predicate="ge")
    equals = _binary(ops.Compare, predicate="eq")
    at_most = _binary(ops.Minimum)
    at_least = _binary(ops.Maximum)

    def choose(self, if_true: "Scalar | int", if_false: "Scalar | int") -> "Scalar":
        return Scalar(ops.Select.build(self.value, Scalar(if_true).value, Scalar(if_false).value))


def values(scalars: Sequence[Scalar | ir.Value | int]) -> list[ir.Value]:
    return [Scalar(scalar).value for scalar in scalars]


def trip_count(start: Scalar, stop: Scalar, step: Scalar) -> Scalar:
    """How often a loop with a positive step runs. The distance between two int64 bounds may take a uint64."""
    (low, high), (least, most) = IntegerRanges().difference(stop.value, start.value), INT64.int_range
    if least <= low and high <= most:
        return Scalar(ops.CeilDiv.build((stop - start).value, step.value)).at_least(0)
    span, stride = (ops.Cast.to(each.value, UINT64) for each in (stop.at_least(start) - start, step))
    trips = ops.Minimum.build(ops.CeilDiv.build(span, stride), ops.Constant.of(most, UINT64))
    return Scalar(ops.Cast.to(trips, INT64))


def zeros(rank: int) -> list[ir.Value]:
    return values([0]) * rank


def extent(base: ir.Value, axis: int) -> Scalar:
    """The extent of a root, a slot's buffer or a regrouped view."""
    static = types.extents_of(base.type)[axis]
    return Scalar(ops.Dim.build(base, axis=axis) if static is None else static)
