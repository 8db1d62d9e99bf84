"""Epilogue subtiling: loads, computes and stores a large epilogue some columns at a time.

before: store(out, f(acc, load(bias), load(residual)))
after:  for each subtile: store(out, f(acc[subtile], load(bias[subtile]), load(residual[subtile])))
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.layouts.fragments import has_fragment_rows
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.structure import Kernel, with_nested
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of, tile_ops
from tilewright_lowering.analysis.resources.registers import registers_of
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import before, erase, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_SUBTILE_COLUMNS = (64, 32)
_MOST_REGISTERS = 160  # for accumulators and inputs. Addresses and the steps of the arithmetic take the rest.
_FEW_REGISTERS = 16


class _Part(NamedTuple):
    value: ir.Value
    starts: Shape
    shape: Shape


@kernel_pass("tile-subtile-epilogues")
def subtile_epilogues(kernel: Kernel, options: Options) -> None:
    """Split the store of an accumulator, with its loads and arithmetic, where all of it at once would spill.

    Each subtile's global loads start before the arithmetic of the one before. The bits are the same.
    """
    replaced = []
    for store in tile_ops(kernel.body):
        if not isinstance(store, ops.Store) or not (shape := _subtile_shape(store)):
            continue
        if (epilogue := _Epilogue(store)).would_spill():
            with before(store.operation):
                count = epilogue.build(shape)
            replaced.append(store.operation)
            summary = f"epilogue split into {count} subtiles of {shape[0]} x {shape[1]}, to save registers"
            remarks.applied(store.operation.location, summary)
    if replaced:
        erase(replaced)
        remove_dead_code(kernel.operation)


def _subtile_shape(store: ops.Store) -> Shape | None:
    """One in which every element stays in its thread."""
    layout, shape = types.layout_of(store.value.type), store.access_shape()
    if not layout or not has_fragment_rows(layout, shape) or layout.warps_along(1) > 1:
        return None
    if not types.is_global(store.target.type) or ViewInfo.of(store.target).gathers:
        return None
    return next(((shape[0], n) for n in _SUBTILE_COLUMNS if shape[1] % n == 0 and shape[1] > n), None)


class _Epilogue:
    """A store, and the ops before it that serve nothing else and can be done for a part of their tile."""

    def __init__(self, store: ops.Store) -> None:
        self._store, self._made = store, dict[_Part, ir.Value]()
        self._steps: dict[ir.Value, Op] = {}
        block, inside = statements(store.operation.block), {store.operation}
        written, has_passed_a_wait = set[ir.Value](), False
        for operation in reversed(block[: block.index(store.operation)]):
            op, users = as_tile_op(operation), {use.owner.operation for each in operation.results for use in each.uses}
            if op and users and users <= inside and types.is_tile(operation.result.type):
                may_be_late = isinstance(op, ops.Load) and not has_passed_a_wait and self._may_delay(op, written)
                if may_be_late or _is_divisible(op):
                    inside.add(operation)
                    self._steps[operation.result] = op
            for each in filter(None, map(as_tile_op, with_nested(operation))):
                written |= {root_of(use.view) for use in each.memory_uses() if use.effect.writes}
                has_passed_a_wait |= not (each.is_removable or isinstance(each, ops.Store | ops.Take))

    def _may_delay(self, load: ops.Load, written: set[ir.Value]) -> bool:
        """Past other writes, and past the stores of earlier subtiles."""
        store, root = self._store, root_of(load.source)
        is_in_place = load.source == store.target and load.coords == store.coords
        is_in_place = is_in_place and load.access_shape() == store.access_shape()
        is_overwritten = root in written or (root == root_of(store.target) and not is_in_place)
        return not (load.ordered or is_overwritten or ViewInfo.of(load.source).gathers)

    def would_spill(self) -> bool:
        """`ptxas` does arithmetic a few registers at a time, but holds all that is loaded, or widened to broadcast."""
        steps = list(self._steps.values())
        given = {value for op in steps for value in op.operation.operands} - self._steps.keys()
        inputs = {op.result for op in steps if isinstance(op, ops.Load)}
        inputs |= {op.source for op in steps if isinstance(op, ops.Broadcast)}
        return (
            sum(map(registers_of, inputs)) >= _FEW_REGISTERS
            and sum(map(registers_of, given | inputs)) > _MOST_REGISTERS
        )

    def build(self, shape: Shape) -> int:
        store = self._store
        origins = product(*(range(0, whole, step) for whole, step in zip(store.access_shape(), shape, strict=True)))
        parts = [_Part(store.value, starts, shape) for starts in origins]
        for index, part in enumerate(parts):
            for load in (load for each in parts[index : index + 2] for load in self._global_loads(each, set())):
                self._value(load)
            ops.Store.create(self._value(part), store.target, _moved(store.coords, part.starts))
        return len(parts)

    def _global_loads(self, part: _Part, seen: set[_Part]) -> Iterator[_Part]:
        if part not in seen and (op := self._steps.get(part.value)):
            seen.add(part)
            if isinstance(op, ops.Load) and types.is_global(op.source.type):
                yield part
            for each in _operand_parts(op, part).values():
                yield from self._global_loads(each, seen)

    def _value(self, part: _Part) -> ir.Value:
        if part.shape == types.shape_of(part.value.type):
            return part.value
        if part not in self._made:
            self._made[part] = self._make(part)
        return self._made[part]

    def _make(self, part: _Part) -> ir.Value:
        layout = assigned_layout(part.value).resized(part.shape)
        type_ = types.tile_type(part.shape, types.dtype_of(part.value.type), layout)
        op = defining_op(part.value)
        if isinstance(op, ops.Load) and part.value in self._steps:
            with op.operation.location:
                return ops.Load.build(op.source, op.fill, _moved(op.coords, part.starts), type=type_, evict=op.evict)
        if op is None or not (part.value in self._steps or isinstance(op, ops.Splat)):
            return ops.Extract.build(part.value, type=type_, starts=part.starts, steps=(1,) * len(part.shape))
        operands = {index: self._value(each) for index, each in _operand_parts(op, part).items()}
        copy = op.operation.clone().operation
        for index, value in operands.items():
            copy.operands[index] = value
        copy.result.set_type(type_)
        return copy.result


def _is_divisible(op: Op) -> bool:
    if isinstance(op, ops.Reshape):
        old, new = ([n for n in types.shape_of(each.type) if n > 1] for each in (op.source, op.result))
        return old == new
    return isinstance(op, ops.Elementwise | ops.Broadcast | ops.Splat)


def _operand_parts(op: Op, part: _Part) -> dict[int, _Part]:
    """What a part of the result needs of each operand that is a tile."""
    if isinstance(op, ops.Elementwise):
        return {index: part._replace(value=value) for index, value in enumerate(op.operation.operands)}
    if not isinstance(op, ops.Broadcast | ops.Reshape):
        return {}
    old, spans = types.shape_of(op.source.type), list(zip(part.starts, part.shape, strict=True))
    if isinstance(op, ops.Reshape):
        long = (span for span, n in zip(spans, types.shape_of(op.result.type), strict=True) if n > 1)
        spans = [next(long) if n > 1 else (0, 1) for n in old]
    starts, shape = zip(*(span if n > 1 else (0, 1) for span, n in zip(spans, old, strict=True)), strict=True)
    return {0: _Part(op.source, starts, shape)}


def _moved(coords: list[ir.Value], starts: Shape) -> list[ir.Value]:
    return scalars.values([Scalar(coord) + start for coord, start in zip(coords, starts, strict=True)])
