"""Which layouts an op needs, and whether it can work without moving elements between threads."""

import math

import numpy as np
from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape, Table, register_sources
from tilewright_dialect.locations import error_at


def assigned_layout(value: ir.Value) -> Layout:
    if (layout := types.layout_of(value.type)) is None:
        raise error_at(value.location, "this tile has no layout", remedy="run --tile-assign-layouts first")
    return layout


def is_inside(coordinates: Table, shape: Shape) -> np.ndarray:
    extents = np.array(shape, dtype=np.int64).reshape(-1, 1, 1)
    return np.asarray(((coordinates >= 0) & (coordinates < extents)).all(axis=0))


def holds_all_of(source: Layout, target: Layout, shape: Shape) -> bool:
    """Whether a tile goes from one layout to the other by renaming registers."""
    table = target.table()
    return source == target or register_sources(source, table, is_inside(table, shape)) is not None


def renaming(op: ops.Rearrangement) -> list[tuple[int, int]] | None:
    """For each register of the result, the operand and register that already hold it; None if another thread does."""
    warps = assigned_layout(op.source).warp_count
    result = types.layout_of(op.result.type) or Layout.uniform(warps)
    table = result.table()
    real = is_inside(table, types.shape_of(op.result.type))
    found: list[tuple[int, int] | None] = [None] * result.register_count
    for index, operand in enumerate(op.operation.operands):
        wanted = op.source_coordinates(table, index)
        needed = real & is_inside(wanted, types.shape_of(operand.type))
        sources = register_sources(assigned_layout(operand), wanted, needed)
        if sources is None or any(s is not None and f is not None for s, f in zip(sources, found, strict=True)):
            return None
        found = [f if s is None else (index, s) for s, f in zip(sources, found, strict=True)]
    return [f or (0, 0) for f in found]


def with_warps_outermost(layout: Layout, axis: int) -> Layout:
    """The nearest layout in which each warp holds one unbroken run along `axis`."""
    strides, covered = {}, 1
    for digit in sorted(layout.digits_along(axis), key=lambda d: d in layout.warps):
        strides[digit], covered = covered, covered * digit.size
    return layout.mapped(layout.rank, lambda d: [Digit(d.size, d.axis, strides.get(d, d.stride))])


def one_per_warp(layout: Layout, axis: int) -> Layout:
    """The layout of what each warp gets by reducing its own elements along `axis`."""
    along = [digit for digit in layout.digits_along(axis) if digit in layout.warps]

    def change(digit: Digit) -> list[Digit]:
        if digit in along:
            return [Digit(digit.size, axis, math.prod(d.size for d in along[: along.index(digit)]))]
        return [Digit(digit.size)] if digit.axis == axis else [digit]

    return layout.mapped(layout.rank, change)


def all_in_registers(layout: Layout, axis: int) -> Layout:
    """`one_per_warp`, once every thread has every warp's element."""
    rest = layout.with_axes([None if a == axis else a for a in range(layout.rank)])
    return Layout.of(layout.rank, [Digit(layout.warps_along(axis), axis, 1), *rest.registers], rest.lanes, rest.warps)
