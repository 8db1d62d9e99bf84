"""Hands one tile's results over while the first products of the next tile run."""

from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, producer
from tilewright_dialect.structure import Branch, Kernel, Loop, ancestors, walk
from tilewright_lowering.analysis.dependence import backward_slice, terminator
from tilewright_lowering.analysis.placement import slot_of
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import (
    Uses,
    after,
    before,
    carry_more,
    clone,
    either,
    erase,
    remove_dead_code,
    statements,
    users,
)
from tilewright_lowering.scalars import Scalar
from tilewright_lowering.tiles import is_zero, way_to_store, zero_tile


@dataclass
class _Epilogue:
    """What turns one result of the inner loop into a filled slot."""

    index: int
    steps: list[ir.Operation]  # in order
    position: int  # of the total's first use, in the inner loop


@kernel_pass("tile-overlap-epilogues")
def overlap_epilogues(kernel: Kernel, options: Options) -> None:
    """Put off handing over a total that fresh products are added to, until the next tile's first one has started.

    The total stays in its registers meanwhile, and is cleared there.
    """
    replaced = []
    for outer in [Loop(operation) for operation in walk(kernel.body) if operation.name == Loop.OP_NAME]:
        loops = [Loop(operation) for operation in statements(outer.body) if operation.name == Loop.OP_NAME]
        if len(loops) == 1 and not len(outer.operation.results):
            found = [_epilogue(outer, loops[0], index) for index in range(len(loops[0].operation.results))]
            epilogues = sorted(filter(None, found), key=lambda epilogue: epilogue.position)
            if epilogues and [epilogue.steps[-1] for epilogue in epilogues] == _handovers(outer):
                replaced += _overlap(outer, loops[0], epilogues)
    erase(replaced)
    remove_dead_code(kernel.operation)


def _handovers(loop: Loop) -> list[ir.Operation]:
    """They must all move, and keep their order, which is that of their taker."""
    releases = (op for operation in walk(loop.body) if isinstance(op := as_tile_op(operation), ops.Release))
    return [release.operation for release in releases if _is_of_results(release.slot)]


def _is_of_results(slot: ir.Value | None) -> bool:
    put = producer(slot) if slot is not None else None
    return isinstance(put, ops.Put) and isinstance(ring := producer(put.ring), ops.Ring) and ring.drained


def _first_use_beside_a_product(inner: Loop, total: ir.Value) -> int | None:
    body = statements(inner.body)
    holders = {each for use in total.uses for each in (use.owner.operation, *ancestors(use.owner.operation))}
    position = next((position for position, operation in enumerate(body) if operation in holders), 0)
    products = [op for operation in body[:position] if isinstance(op := as_tile_op(operation), ops.Wgmma)]
    if not products or products[-1].acc is not None or terminator(inner.body) in holders:
        return None
    return None if any(use.owner.operation in body[:position] for use in products[-1].result.uses) else position


def _epilogue(outer: Loop, inner: Loop, index: int) -> _Epilogue | None:
    total, result = inner.body.arguments[index + 1], inner.operation.results[index]
    if not types.is_tile(total.type) or not is_zero(inner.operation.operands[index + 3]):
        return None
    _, store = way_to_store(result)
    if store is None or not _is_of_results(slot := slot_of(store.target)):
        return None
    assert slot is not None
    wanted = [store.operation, *(user.operation for user in users(slot) if isinstance(user, ops.Release))]
    needs = backward_slice(wanted, outer.operation, lambda operation: operation == inner.operation)
    varying = {outer.body.arguments[0], *inner.operation.results} - {result}
    is_plain = all(
        each in wanted or ((op := as_tile_op(each)) and (op.is_pure or slot in each.results))
        for each in needs.operations
    )
    if not is_plain or varying & needs.values or (position := _first_use_beside_a_product(inner, total)) is None:
        return None
    return _Epilogue(index, [each for each in statements(outer.body) if each in needs.operations], position)


def _flushed(is_due: Scalar, total: ir.Value, epilogue: _Epilogue, result: ir.Value) -> ir.Operation:
    """A branch that hands `total` over and gives zeros, or leaves it as it is."""

    def hand_over() -> ir.Value:
        clone(epilogue.steps, {result: total})
        return zero_tile(total.type)

    with epilogue.steps[-1].location:
        return either(is_due.value, total.type, hand_over, lambda: total)


def _overlap(outer: Loop, inner: Loop, epilogues: list[_Epilogue]) -> list[ir.Operation]:
    """A tile with no steps has no product to wait for, nor has the end of the loop. Gives the ops to erase."""
    results = [inner.operation.results[epilogue.index] for epilogue in epilogues]
    start, stop = (Scalar(outer.operation.operands[index]) for index in (0, 1))
    first, last = (Scalar(inner.operation.operands[index]) for index in (0, 1))
    with before(outer.operation):
        initial = [zero_tile(result.type) for result in results]
    carrier, body = Loop(carry_more(outer.operation, initial, results)), statements(inner.body)
    with before(inner.operation):
        follows_a_tile = start < Scalar(carrier.body.arguments[0])
        has_no_steps = follows_a_tile & (last <= first)
    with before(body[0]):
        is_first_step = follows_a_tile & Scalar(inner.body.arguments[0]).equals(first)
    for epilogue, result, held in zip(epilogues, results, list(carrier.body.arguments)[1:], strict=True):
        with before(inner.operation):
            inner.operation.operands[epilogue.index + 3] = _flushed(has_no_steps, held, epilogue, result).result
        total = inner.body.arguments[epilogue.index + 1]
        uses = Uses(total)
        with before(body[epilogue.position]):
            branch = _flushed(is_first_step, total, epilogue, result)
        Branch(branch).overlapped = True
        uses.replace_with(branch.result)
    with after(carrier.operation):
        for epilogue, result, held in zip(epilogues, results, carrier.operation.results, strict=True):
            _flushed(start < stop, held, epilogue, result)
    effects = {step for epilogue in epilogues for step in epilogue.steps if not _is_pure_and_shared(step)}
    return [outer.operation, *(operation for operation in statements(carrier.body) if operation in effects)]


def _is_pure_and_shared(step: ir.Operation) -> bool:
    op = as_tile_op(step)
    return op is not None and op.is_pure and not isinstance(op, ops.SlotBuffer)
