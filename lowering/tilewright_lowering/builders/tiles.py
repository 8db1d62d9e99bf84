"""Small questions about tiles that several passes ask."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.structure import values_defined_by


def zero_tile(type_: ir.Type) -> ir.Value:
    return ops.Splat.build(ops.Constant.of(0, types.dtype_of(type_)), type=type_)


def zero_like(value: ir.Value) -> ir.Value:
    return zero_tile(value.type) if types.is_tile(value.type) else ops.Constant.of(0, types.dtype_of(value.type))


def is_zero(value: ir.Value | None) -> bool:
    splat = defining_op(value) if value is not None else None
    number = defining_op(splat.source) if isinstance(splat, ops.Splat) else None
    return value is None or (isinstance(number, ops.Constant) and number.number == 0)


def tiles_defined_by(operation: ir.Operation) -> list[ir.Value]:
    return [value for value in values_defined_by(operation) if types.is_tile(value.type)]


def in_layout(value: ir.Value, layout: Layout | None) -> ir.Value:
    """`value`, converted if it has another layout. A scalar has none."""
    if types.layout_of(value.type) == layout:
        return value
    return ops.ConvertLayout.build(value, type=types.with_layout(value.type, layout))
