"""Folding, merging and dead-code removal. MLIR's own passes leave IRDL ops alone, since those have no traits."""

from collections import ChainMap
from collections.abc import Hashable

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.structure import Branch, Kernel, Role, attributes_of, blocks_of, with_nested
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges, is_integer_scalar
from tilewright_lowering.builders.rewriting import before, inline, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

Known = ChainMap[Hashable, ir.Value]


@kernel_pass("tile-canonicalize")
def canonicalize(kernel: Kernel, options: Options) -> None:
    """Fold integer scalars by their ranges and factors, settle constant branches, merge equal ops, drop dead ones."""
    settled: list[ir.Operation] = []
    _simplify(statements(kernel.body), ChainMap(), IntegerRanges(), settled)
    for branch in settled:
        branch.erase()
    remove_dead_code(kernel.operation)
    _sink_masks(kernel)


def _sink_masks(kernel: Kernel) -> None:
    """To their use. A thread has seven predicates, and saving another across a branch takes two instructions."""
    for op in tile_ops(kernel.body):
        if isinstance(op, ops.Compare) and types.is_tile(op.result.type) and all(map(_is_index, (op.lhs, op.rhs))):
            uses = [use.owner.operation for use in op.result.uses]
            if len(uses) == 1 and uses[0].block == op.operation.block:
                op.operation.move_before(uses[0])


def _is_index(tile: ir.Value) -> bool:
    """Whether it is a scalar plus constants, and so takes next to no registers."""
    op = defining_op(tile)
    if isinstance(op, ops.Add) and isinstance(defining_op(op.lhs), ops.Splat):
        op = defining_op(op.rhs)
    return isinstance(op, ops.Arange | ops.Splat)


def _simplify(operations: list[ir.Operation], known: Known, ranges: IntegerRanges, settled: list[ir.Operation]) -> None:
    loaded: dict[Hashable, ir.Value] = {}  # scalars, since the last op that may write or wait
    for operation in operations:
        if not (op := as_tile_op(operation)) or not op.is_removable:
            loaded.clear()
        if isinstance(op, ops.Load) and op.is_removable and types.is_scalar(op.result.type):
            key = *attributes_of(operation).values(), *operation.operands
            if loaded.setdefault(key, op.result) != op.result:
                op.result.replace_all_uses_with(loaded[key])
        elif op:
            if op.is_pure and len(operation.results) == 1 and not isinstance(op, ops.Gather):
                _merge(op, known, ranges)
        elif (taken := _taken_blocks(operation, ranges)) is not None:
            for block in taken:
                contents = statements(block)
                inline(operation, block)
                _simplify(contents, known, ranges, settled)
            settled.append(operation)
        else:
            for block in blocks_of(operation):
                _simplify(statements(block), known.new_child(), ranges, settled)


def _taken_blocks(operation: ir.Operation, ranges: IntegerRanges) -> list[ir.Block] | None:
    """What is left of a branch with a constant condition."""
    if operation.name != Branch.OP_NAME or (condition := ranges.constant(operation.operands[0])) is None:
        return None
    if any(nested.name == Role.OP_NAME for nested in with_nested(operation)):
        return None
    return list(operation.regions[1 - condition])


def _merge(op: Op, known: Known, ranges: IntegerRanges) -> None:
    operation, result = op.operation, op.operation.result
    key: Hashable
    if is_integer_scalar(result) and not isinstance(op, ops.Dim | ops.Position | ops.MultipleOf):
        key = (result.type, ranges.form(result))
        if key not in known and not isinstance(op, ops.Constant) and (number := ranges.constant(result)) is not None:
            with before(operation):
                known[key] = ops.Constant.of(number, types.dtype_of(result.type))
        for operand in operation.operands:
            if operand.type == result.type and ranges.form(operand) == ranges.form(result):
                known.setdefault(key, operand)
        if key in known:
            result.replace_all_uses_with(known[key])
            return
        known[key] = result
    if (same := _identity(op, ranges)) is not None:
        result.replace_all_uses_with(same)
        return
    attributes = tuple(attributes_of(operation).values())
    holder = Role.around(operation) if types.is_tile(result.type) else None  # no tile passes into a role
    key = (operation.name, result.type, attributes, tuple(operation.operands), *([holder.operation] if holder else []))
    if known.setdefault(key, result) != result:
        result.replace_all_uses_with(known[key])


def _identity(op: Op, ranges: IntegerRanges) -> ir.Value | None:
    """The operand that `op` gives back unchanged."""
    match op:
        case ops.Conversion() | ops.Broadcast() | ops.Reshape() | ops.ConvertLayout():
            return op.source if op.source.type == op.result.type else None
        case ops.Select() if is_integer_scalar(op.condition) and (chosen := ranges.constant(op.condition)) is not None:
            return op.if_true if chosen else op.if_false
        case ops.Subview() if op.source.type == op.result.type and op.axes == tuple(range(len(op.origin))):
            bounds = [ranges.constant(bound) for bound in op.bounds]
            return op.source if bounds == [0] * len(op.axes) + list(types.shape_of(op.source.type)) else None
    return None
