"""Loads a producer's indices an iteration early, so that a copy does not wait for the load of its own address.

before: for t: copy(table[t])
after:  i = table[0]
        for t: i, old = table[min(t + 1, last)], i; copy(old)

It loads only for counts that the loop runs, since bounds tests have been folded with the counter's range.
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import Kernel, Loop, blocks_of, loops_around
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice, statements
from tilewright_lowering.analysis.memory.global_order import may_change_during
from tilewright_lowering.analysis.memory.views import name_of, root_of, tile_ops
from tilewright_lowering.analysis.resources.registers import registers_of
from tilewright_lowering.builders.rewriting import (
    before,
    carry_more,
    clone,
    end_with,
    erase,
    new_branch,
    remove_dead_code,
)
from tilewright_lowering.builders.scalars import Scalar, trip_count
from tilewright_lowering.builders.tiles import zero_like
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_MOST_REGISTERS = 16


@kernel_pass("tile-prefetch-indices", only_with=ops.Put)
def prefetch_indices(kernel: Kernel, options: Options) -> None:
    """In an innermost loop that fills a ring, load what says where its copies read an iteration early."""
    loops = dict.fromkeys(op.operation.parent for op in tile_ops(kernel.body) if isinstance(op, ops.Put))
    nested = {outer for loop in loops for outer in loops_around(loop)}
    is_changed = False
    for loop in [Loop(each) for each in loops if each.name == Loop.OP_NAME and each not in nested]:
        if loads := _index_loads(loop):
            _prefetch(loop, loads)
            is_changed = True
    if is_changed:
        remove_dead_code(kernel.operation)


def _index_loads(loop: Loop) -> list[ops.Load]:
    operations = tile_ops(loop.body)
    if any(isinstance(op, ops.MatrixMultiply) for op in operations):  # whose role has no registers to spare
        return []
    needed = backward_slice([op.operation for op in operations if isinstance(op, ops.Transfer)], loop.operation)
    loads = [op for op in map(as_tile_op, statements(loop.body)) if isinstance(op, ops.Load)]
    loads = [load for load in loads if load.operation in needed.operations and _follows_the_counter(load, loop)]
    changing = may_change_during(loop.operation) if loads else set()
    loads = [load for load in loads if root_of(load.source) not in changing]
    return loads if sum(registers_of(load.result) for load in loads) <= _MOST_REGISTERS else []


def _prefetch(loop: Loop, loads: list[ops.Load]) -> None:
    old, body = loop.operation, statements(loop.body)
    needed = backward_slice([load.operation for load in loads], old).operations
    steps, counter = [each for each in body if each in needed], loop.body.arguments[0]
    start, stop, step = map(Scalar, list(old.operands)[:3])

    def load_for(count: Scalar) -> list[ir.Value]:
        clone(steps, mapping := {counter: count.value})
        return [mapping[load.result] for load in loads]

    with before(old):
        last = start + (trip_count(start, stop, step) - 1) * step
        first = new_branch((start < stop).value, has_else=True, results=[load.result.type for load in loads])
        with ir.InsertionPoint(blocks_of(first)[0]):
            end_with(*load_for(start))
        with ir.InsertionPoint(blocks_of(first)[1]):
            end_with(*(zero_like(load.result) for load in loads))
    with before(body[0]):
        later = load_for((Scalar(counter) < last).choose(Scalar(counter) + step, Scalar(counter)))
    for load in loads:
        remarks.applied(load.operation.location, f"indices in {name_of(root_of(load.source))} loaded a step ahead")
        load.result.replace_all_uses_with(loop.body.add_argument(load.result.type, old.location))
    carry_more(old, list(first.results), later)
    erase([old])


def _follows_the_counter(load: ops.Load, loop: Loop) -> bool:
    """Whether plain arithmetic on the counter says where it loads."""
    needs = backward_slice([load.operation], loop.operation)
    others = [each for each in statements(loop.body) if each in needs.operations and each != load.operation]
    is_plain = all((op := as_tile_op(each)) and op.is_pure for each in others)
    carries = needs.values.intersection(list(loop.body.arguments)[1:])
    return is_plain and not carries and not load.ordered and types.is_global(load.source.type)
