"""Finds the loops that wait for another block and the branches of the last to arrive, and the flags that they use."""

from collections.abc import Iterator

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.structure import Branch, Kernel, blocks_of, is_within, walk
from tilewright_lowering.analysis.dependence import backward_slice, terminator, users
from tilewright_lowering.analysis.memory.global_order import global_uses
from tilewright_lowering.analysis.memory.views import root_of, tile_ops, written_roots
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-keep-waits")
def keep_waits(kernel: Kernel, options: Options) -> None:
    """Give device scope to the accesses with which a `while` loop polls a tensor, and to all writes of that tensor.

    So too for the writes of a tensor that a `tile.await` reads, or on which blocks count to find the last. Each poll
    then reaches memory, and sees what its writer did before. A loop that does nothing else that could keep it gets a
    `tile.pause`, since it may never end.
    """
    written, accesses = written_roots(kernel.body), _global_accesses(tile_ops(kernel.body))
    writes = [op for op in accesses if not isinstance(op, ops.Load)]
    _make_flags({root_of(op.source) for op in accesses if isinstance(op, ops.Await)}, writes)
    _make_flags({root_of(op.target) for op in _arrivals(kernel, accesses)}, writes)
    for loop in [operation for operation in walk(kernel.body) if operation.name == "scf.while"]:
        inside = [op for block in blocks_of(loop) for op in tile_ops(block)]
        deciding = _deciding_accesses(loop, kernel)
        flags = {
            root_of(op.tensor) for op in deciding if is_within(op.operation, loop) and _polls(op, loop, inside, written)
        }
        _make_flags(flags, deciding + writes)
        if all(op.is_removable for op in inside) and not any(True for result in loop.results for _ in result.uses):
            with before(terminator(blocks_of(loop)[1]), loop.location):
                ops.Pause.create()


def _make_flags(roots: set[ir.Value], accesses: list[ops.RegisterAccess]) -> None:
    for access in accesses:
        if root_of(access.tensor) in roots:
            access.scope = "device"


def _arrivals(kernel: Kernel, accesses: list[ops.RegisterAccess]) -> Iterator[ops.AtomicAdd]:
    """The additions whose old value picks the one block that goes on to read what each has written before them."""
    counts = {op.operation: op for op in accesses if isinstance(op, ops.AtomicAdd) and types.is_scalar(op.value.type)}
    if not any(users(op.result) for op in counts.values()):
        return
    written, written_before = set[ir.Value](), {}
    for op in tile_ops(kernel.body):
        if op.operation in counts:
            written_before[op.operation] = written - {root_of(counts[op.operation].target)}
        written |= {root_of(use.view) for use in global_uses(op) if use.effect.writes}
    for branch in (operation for operation in walk(kernel.body) if operation.name == Branch.OP_NAME):
        uses = (use for block in blocks_of(branch) for op in tile_ops(block) for use in global_uses(op))
        read = {root_of(use.view) for use in uses if not use.effect.writes}
        for test in map(as_tile_op, backward_slice([branch], branch.parent).operations):
            if isinstance(test, ops.Compare) and test.predicate in ("eq", "ne"):
                sources = backward_slice([test.operation], branch.parent).operations
                yield from (counts[each] for each in sources if read & written_before.get(each, set()))


def _global_accesses(operations: list[Op]) -> list[ops.RegisterAccess]:
    return [op for op in operations if isinstance(op, ops.RegisterAccess) and types.is_global(op.tensor.type)]


def _deciding_accesses(loop: ir.Operation, kernel: Kernel) -> list[ops.RegisterAccess]:
    """Those on which it depends whether the loop begins, and whether it goes on."""
    return _global_accesses(list(filter(None, map(as_tile_op, backward_slice([loop], kernel.operation).operations))))


def _polls(access: ops.RegisterAccess, loop: ir.Operation, inside: list[Op], written: set[ir.Value]) -> bool:
    """Tells a wait from a search through a table, and from a queue of work, neither of which needs ordering."""
    root, effects = root_of(access.tensor), [op for op in inside if not op.is_removable]
    on_root = [op for op in effects if any(root_of(use.view) == root for use in op.memory_uses())]
    if not all(isinstance(op, ops.Atomic) or op.ordered for op in on_root):
        return False  # the loop's own stores change it
    is_idle = all(op in on_root or not (any(op.memory_uses()) or isinstance(op, ops.Acquire)) for op in effects)
    stays_put = not _changes(loop, [access.tensor, *access.coords])
    if isinstance(access, ops.Atomic):
        return is_idle and stays_put
    if root in written:
        return is_idle or stays_put
    return stays_put and (is_idle or not _changes(loop, [_next_condition(loop)]))


def _changes(loop: ir.Operation, values: list[ir.Value]) -> bool:
    """Whether `values` are computed from what the loop carries, or from what it adds atomically."""
    needs = backward_slice([], loop, results=values)
    carried = {argument for block in blocks_of(loop) for argument in block.arguments}
    return bool(carried & needs.values) or any(isinstance(as_tile_op(each), ops.Atomic) for each in needs.operations)


def _next_condition(loop: ir.Operation) -> ir.Value:
    """The front end computes it at the end of the body, and carries it to the test."""
    test, body = blocks_of(loop)
    condition, carried = terminator(test).operands[0], list(test.arguments)
    return terminator(body).operands[carried.index(condition)] if condition in carried else condition
