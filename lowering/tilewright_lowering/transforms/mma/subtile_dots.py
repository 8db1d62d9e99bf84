"""Subtiling: computes a large dot in parts, where all of it would not fit beside the accumulator it is added to."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.layouts.fragments import MMA_COLUMNS, WarpGrid, is_accumulator
from tilewright_dialect.layouts.register_layout import Layout, Shape
from tilewright_dialect.resources import MOST_TILE_REGISTERS
from tilewright_dialect.structure import Kernel, Loop, with_nested
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import statements, users
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import after, before, carry_more, erase, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import SubviewBuilder
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_SUBTILE_REGISTERS = 64


@kernel_pass("tile-subtile-dots", only_with=ops.Dot)
def subtile_dots(kernel: Kernel, options: Options) -> None:
    """Split a dot of shared operands, with the arithmetic that scales it and adds it to an accumulator, into subtiles.

    Each subtile is used up before the next is made. An accumulator that a loop carries is also carried and stored in
    subtiles. The elements stay in their threads, and the bits are the same.
    """
    accumulators, replaced = [], list[ir.Operation]()
    for dot in [op for op in tile_ops(kernel.body) if isinstance(op, ops.Dot) and _is_too_large(op)]:
        layout, shape, where = assigned_layout(dot.result), dot.sizes[:2], dot.operation.location
        if not (steps := _steps_to_sum(dot)):
            continue
        if not (part := _part_shape(layout, shape)):
            cause = f"a result of {shape[0]} x {shape[1]} has no equal parts that stay in their threads"
            remarks.missed(where, "dot not split into subtiles", cause=cause, remedy="use a multiple of 64 columns")
            continue
        subtiles = _Subtiles(layout, shape, part)
        with before(steps[-1].operation):
            parts = [subtiles.repeated(steps, dot.result, _subtile_of(dot, subtiles, at), at) for at in subtiles.starts]
            steps[-1].operation.result.replace_all_uses_with(accumulator := subtiles.joined(parts))
        accumulators.append((accumulator, parts, subtiles))
        replaced += [dot.operation, *(step.operation for step in steps)]
        remarks.applied(where, f"dot split into {len(parts)} subtiles of {part[0]} x {part[1]}, to save registers")
    for accumulator, parts, subtiles in accumulators:
        replaced += _carry_apart(accumulator, parts, subtiles, set(replaced))
    erase(replaced)
    remove_dead_code(kernel.operation)


def _is_too_large(dot: ops.Dot) -> bool:
    """Whether it needs registers of its own, and they would not fit beside as many for an accumulator."""
    if not is_zero(dot.acc) or not all(types.is_shared(operand.type) for operand in (dot.lhs, dot.rhs)):
        return False
    layout = assigned_layout(dot.result)
    return 2 * layout.register_count > MOST_TILE_REGISTERS and is_accumulator(layout, dot.sizes[:2])


def _part_shape(layout: Layout, shape: Shape) -> Shape | None:
    (m, n), grid, count = shape, WarpGrid.of(layout), -(-layout.register_count // _SUBTILE_REGISTERS)
    if layout.registers[-1].axis == 0 and layout.registers[-1].size % count == 0:
        return m // count, n
    return (m, n // count) if grid.columns == 1 and n % (count * MMA_COLUMNS) == 0 else None


def _steps_to_sum(dot: ops.Dot) -> list[ops.Elementwise]:
    """The dot's only uses, one after another, up to an addition, if nothing on the way changes its operands."""
    steps: list[ops.Elementwise] = []
    value = dot.result
    while not steps or not isinstance(steps[-1], ops.Add | ops.Sub | ops.Fma):
        found = users(value)
        if len(found) != 1 or not isinstance(step := found[0], ops.Elementwise):
            return []
        if step.operation.block != dot.operation.block:
            return []
        steps.append(step)
        value = step.operation.result
    block = statements(dot.operation.block)
    between = block[block.index(dot.operation) : block.index(steps[-1].operation)]
    inside = (as_tile_op(nested) for statement in between for nested in with_nested(statement))
    return steps if all(op is None or op.is_removable for op in inside) else []


@dataclass(frozen=True)
class _Subtiles:
    """The parts of tiles of one shape and layout."""

    whole: Layout
    shape: Shape
    part: Shape

    @property
    def starts(self) -> list[Shape]:
        return list(product(*(range(0, extent, step) for extent, step in zip(self.shape, self.part, strict=True))))

    def type_for(self, value: ir.Value) -> ir.Type:
        return types.tile_type(self.part, types.dtype_of(value.type), self.whole.resized(self.part))

    def cut(self, value: ir.Value, starts: Shape) -> ir.Value:
        if isinstance(splat := defining_op(value), ops.Splat):
            return ops.Splat.build(splat.source, type=self.type_for(value))
        return ops.Extract.build(value, type=self.type_for(value), starts=starts, steps=(1, 1))

    def joined(self, parts: Sequence[ir.Value]) -> ir.Value:
        value = parts[0]
        for part in parts[1:]:
            value = ops.Concat.build(value, part, axis=int(self.part[0] == self.shape[0]))
            value.set_type(types.with_layout(value.type, self.whole.resized(types.shape_of(value.type))))
        return value

    def repeated(self, steps: list[ops.Elementwise], old: ir.Value, new: ir.Value, starts: Shape) -> ir.Value:
        """What `steps` make of the subtile `new` of `old`."""
        made = {old: new}
        for step in steps:
            operands = [made[value] if value in made else self.cut(value, starts) for value in step.operation.operands]
            copy = step.operation.clone().operation
            for index, value in enumerate(operands):
                copy.operands[index] = value
            copy.result.set_type(self.type_for(copy.result))
            new = made[step.operation.result] = copy.result
        return new


def _subtile_of(dot: ops.Dot, subtiles: _Subtiles, starts: Shape) -> ir.Value:
    (rows, columns), k = subtiles.part, dot.sizes[2]
    lhs = SubviewBuilder.of(dot.lhs).part((starts[0], 0), (rows, k)).build((rows, k))
    rhs = SubviewBuilder.of(dot.rhs).part((0, starts[1]), (k, columns)).build((k, columns))
    with dot.operation.location:
        return ops.Dot.build(lhs, rhs, type=subtiles.type_for(dot.result))


def _carry_apart(
    accumulator: ir.Value, parts: list[ir.Value], subtiles: _Subtiles, dead: set[ir.Operation]
) -> list[ir.Operation]:
    """Lets a loop carry an accumulator, and the code after it store that, in subtiles. Gives the ops to erase."""
    uses = list(accumulator.uses)
    if len(uses) != 1 or uses[0].owner.name != "scf.yield" or (loop := uses[0].owner.parent).name != Loop.OP_NAME:
        return []
    index = uses[0].operand_number
    cuts = [cut for cut in users(Loop(loop).body.arguments[index + 1]) if cut is None or cut.operation not in dead]
    wanted = [cut for cut in cuts if isinstance(cut, ops.Extract) and cut.result.type == parts[0].type]
    if len(wanted) < len(cuts) or any(cut.starts not in subtiles.starts or cut.steps != (1, 1) for cut in wanted):
        return []
    with before(loop):
        initial = [subtiles.cut(loop.operands[index + 3], starts) for starts in subtiles.starts]
    wider = carry_more(loop, initial, parts)
    arguments, results = list(Loop(wider).body.arguments)[-len(parts) :], list(wider.results)[-len(parts) :]
    for cut in wanted:
        cut.result.replace_all_uses_with(arguments[subtiles.starts.index(cut.starts)])
    with after(wider):
        wider.results[index].replace_all_uses_with(whole := subtiles.joined(results))
    return [loop, *_store_apart(whole, results, subtiles)]


def _store_apart(whole: ir.Value, parts: list[ir.Value], subtiles: _Subtiles) -> list[ir.Operation]:
    steps, store = _epilogue_of(whole)
    if store is None or len(store.coords) != 2 or ViewInfo.of(store.target).gathers:
        return []
    with before(store.operation):
        for part, starts in zip(parts, subtiles.starts, strict=True):
            coords = scalars.values([Scalar(coord) + start for coord, start in zip(store.coords, starts, strict=True)])
            ops.Store.create(subtiles.repeated(steps, whole, part, starts), store.target, coords)
    return [store.operation]


def _epilogue_of(accumulator: ir.Value) -> tuple[list[ops.Elementwise], ops.Store | None]:
    """The element-wise arithmetic on `accumulator`, if one store is the only other use of any of it."""
    block, derived = accumulator.owner.operation.block, {accumulator}
    steps: list[ops.Elementwise] = []
    for op in map(as_tile_op, statements(block)):
        if isinstance(op, ops.Elementwise) and not derived.isdisjoint(op.operation.operands):
            steps.append(op)
            derived.add(op.operation.result)
    inside = {step.operation for step in steps}
    others = [use.owner for value in derived for use in value.uses if use.owner.operation not in inside]
    store = as_tile_op(others[0]) if len(others) == 1 else None
    last = steps[-1].operation.result if steps else accumulator
    return steps, store if isinstance(store, ops.Store) and store.value == last else None
