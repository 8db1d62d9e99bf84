"""Makes a combiner of a block that was built inside a kernel, and removes those that nothing names."""

from collections.abc import Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.ops.combining import check_allowed_in_combiner
from tilewright_dialect.structure import Combiner, Kernel, ancestors, blocks_of, nested_in, with_nested
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.builders.rewriting import keep_only


def outline(body: ir.Block, outer: ir.Block, results: Sequence[ir.Value]) -> tuple[Combiner, list[ir.Value]]:
    """The combiner that returns `results`, and the scalars to pass for what `body` uses of the kernel's.

    What does not depend on the arguments of `body` goes to the end of `outer`, and so is computed once.
    """
    ir.Operation.create("func.return", [], list(results), ip=ir.InsertionPoint(body))
    own = set(body.arguments)
    _hoist(body, outer, own)
    passed: dict[ir.Value, ir.Value] = {}
    for operation in nested_in(body):
        for index, operand in enumerate(operation.operands):
            if operand not in own:
                operation.operands[index] = _stand_in(operand, body, passed)
    *_, module = ancestors(outer.owner.operation)
    combiner = Combiner.create(module, body, [result.type for result in results])
    keep_only(combiner.operation, [terminator(combiner.body)])
    return combiner, list(passed)


def _hoist(block: ir.Block, outer: ir.Block, own: set[ir.Value]) -> None:
    """Adds to `own` the values that have to stay."""
    for operation in statements(block):
        nested = with_nested(operation)
        is_harmless = all(op.is_removable if (op := as_tile_op(each)) else each.name != "scf.while" for each in nested)
        if is_harmless and not any(operand in own for each in nested for operand in each.operands):
            outer.append(operation)
            continue
        check_allowed_in_combiner(operation)
        own.update(operation.results)
        for inner in blocks_of(operation):
            _hoist(inner, outer, own)


def _stand_in(value: ir.Value, body: ir.Block, passed: dict[ir.Value, ir.Value]) -> ir.Value:
    if isinstance(constant := defining_op(value), ops.Constant):
        with ir.InsertionPoint.at_block_begin(body):
            return ops.Constant.of(constant.number, types.dtype_of(value.type))
    if value not in passed:
        passed[value] = body.add_argument(value.type, ir.Location.current)
    return passed[value]


def remove_unused_combiners(module: ir.Operation) -> None:
    if combiners := Combiner.all_in(module):
        everything = (as_tile_op(each) for kernel in Kernel.all_in(module) for each in nested_in(kernel.body))
        named = {op.combiner for op in everything if isinstance(op, ops.Combining)}
        for combiner in combiners:
            if combiner.name not in named:
                combiner.operation.erase()
