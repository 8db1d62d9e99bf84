"""Editing IR safely.

A handle to an erased op crashes the process or silently reads another op. So a pass makes all its changes
first, and erases last, through `erase` or `keep_only`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect.definition import OPS, Op, as_tile_op
from tilewright_dialect.structure import attributes_of, blocks_of, with_nested
from tilewright_lowering.analysis.dependence import Slice, backward_slice, statements, terminator
from tilewright_lowering.internal_errors import working_on


@contextmanager
def before(operation: ir.Operation, location: ir.Location | None = None) -> Iterator[None]:
    """Builds in front of `operation`, at its location."""
    with ir.InsertionPoint(operation), location or operation.location, working_on(operation.location):
        yield


@contextmanager
def after(operation: ir.Operation) -> Iterator[None]:
    with ir.InsertionPoint.after(operation), operation.location, working_on(operation.location):
        yield


def end_with(*values: ir.Value) -> ir.Operation:
    return ir.Operation.create("scf.yield", [], list(values)).operation


@contextmanager
def building(block: ir.Block) -> Iterator[None]:
    """Builds the body of a new `scf` op that carries no values."""
    with ir.InsertionPoint(block):
        yield
        end_with()


def new_branch(condition: ir.Value, has_else: bool = False, results: Iterable[ir.Type] = ()) -> ir.Operation:
    branch = ir.Operation.create("scf.if", list(results), [condition], regions=2).operation
    for index in range(1 + has_else):
        branch.regions[index].blocks.append()
    return branch


def either(condition: ir.Value, type_: ir.Type, *sides: Callable[[], ir.Value]) -> ir.Operation:
    """A branch whose result is what the first side builds if `condition` holds, else what the second does."""
    branch = new_branch(condition, has_else=True, results=[type_])
    for block, side in zip(blocks_of(branch), sides, strict=True):
        with ir.InsertionPoint(block):
            end_with(side())
    return branch


def carry_more(loop: ir.Operation, initial: list[ir.Value], yielded: list[ir.Value]) -> ir.Operation:
    """Moves the body and the uses of an `scf.for` to a new one that also carries these. `loop` is left to erase.

    The body is given arguments for them, unless it has those already.
    """
    body, operands = blocks_of(loop)[0], [*loop.operands, *initial]
    kinds = [value.type for value in operands[3:]]
    with before(loop):
        wider = ir.Operation.create(loop.name, kinds, operands, attributes_of(loop), regions=1).operation
    body.append_to(wider.regions[0])
    for kind in kinds[len(body.arguments) - 1 :]:
        body.add_argument(kind, loop.location)
    with before(old_end := terminator(body)):
        end_with(*old_end.operands, *yielded)
    old_end.erase()
    for old, new in zip(loop.results, wider.results, strict=False):
        old.replace_all_uses_with(new)
    return wider


class Uses:
    """Those that a value has now. What is built from it afterwards can then take its place in them."""

    def __init__(self, value: ir.Value) -> None:
        self.places = [(use.owner.operation, use.operand_number) for use in value.uses]

    def replace_with(self, value: ir.Value) -> None:
        for user, index in self.places:
            user.operands[index] = value


def clone(operations: Iterable[ir.Operation], mapping: dict[ir.Value, ir.Value]) -> dict[ir.Operation, ir.Operation]:
    """Copies ops to the insertion point with operands replaced by `mapping`. Gives each op's copy, nested ones too."""
    copies: dict[ir.Operation, ir.Operation] = {}
    for operation in operations:
        copy = operation.clone().operation
        for old, new in zip(with_nested(operation), with_nested(copy), strict=True):
            copies[old] = new
            for index, operand in enumerate(new.operands):
                if operand in mapping:
                    new.operands[index] = mapping[operand]
        mapping |= dict(zip(operation.results, copy.results, strict=True))
    return copies


def erase(operations: Iterable[ir.Operation]) -> None:
    """Erases ops given in program order, none of them inside another."""
    for operation in reversed(list(operations)):
        assert not any(any(True for _ in result.uses) for result in operation.results), operation.name
        operation.erase()


def inline(operation: ir.Operation, block: ir.Block) -> None:
    """Moves the contents of one of an op's blocks in front of it, leaving the op unused."""
    for nested in statements(block):
        nested.move_before(operation)
    for result, value in zip(operation.results, terminator(block).operands, strict=True):
        result.replace_all_uses_with(value)


def remove_dead_code(container: ir.Operation, sparing: tuple[type[Op], ...] = ()) -> None:
    """A `while` loop always stays, since it may never end."""

    def is_wanted(operation: ir.Operation) -> bool:
        op = as_tile_op(operation)
        return not op.is_removable or isinstance(op, sparing) if op else operation.name == "scf.while"

    needs_slice = False  # which is many times slower than erasing unused ops from the end backwards
    for operation in reversed(with_nested(container)[1:]):
        is_used = [next(iter(result.uses), None) is not None for result in operation.results]
        if len(operation.regions):
            is_empty = all(len(block.operations) < 2 for block in blocks_of(operation))
            needs_slice |= is_empty or not all(is_used) or operation.name == "scf.while"
        elif not any(is_used) and operation.name in OPS and not is_wanted(operation):
            operation.erase()
    if needs_slice:
        keep_only(container, list(filter(is_wanted, with_nested(container)[1:])))


def keep_only(container: ir.Operation, wanted: Iterable[ir.Operation]) -> None:
    """Erases all in `container` that `wanted` does not depend on, values that loops and branches carry included."""
    live = backward_slice(wanted, container)
    plans = [_plan(block, live) for block in blocks_of(container)]
    for plan in plans:
        _apply(plan)


@dataclass
class _Verdict:
    """What becomes of one op, settled before anything is erased."""

    operation: ir.Operation
    is_live: bool
    results: list[bool]
    arguments: list[list[bool]]
    blocks: list[list["_Verdict"]]


def _plan(block: ir.Block, live: Slice) -> list[_Verdict]:
    verdicts = []
    for operation in statements(block):
        is_live = operation in live.operations
        if nested := blocks_of(operation) if is_live else []:
            arguments = [[argument in live.values for argument in inner.arguments] for inner in nested]
            results = [result in live.values for result in operation.results]
            verdicts.append(_Verdict(operation, True, results, arguments, [_plan(inner, live) for inner in nested]))
        elif not is_live:
            verdicts.append(_Verdict(operation, False, [], [], []))
    return verdicts


def _apply(verdicts: list[_Verdict]) -> None:
    for verdict in reversed(verdicts):
        if not verdict.is_live:
            erase([verdict.operation])
        else:
            _slim(verdict)


def _rebuilt(operation: ir.Operation, operands: list[bool], results: list[bool]) -> ir.Operation:
    with before(operation):
        return ir.Operation.create(
            operation.name,
            [result.type for result, keep in zip(operation.results, results, strict=True) if keep],
            [operand for operand, keep in zip(operation.operands, operands, strict=True) if keep],
            attributes_of(operation),
            regions=len(operation.regions),
        ).operation


def _slim(verdict: _Verdict) -> None:
    operation, results, arguments = verdict.operation, verdict.results, verdict.arguments
    blocks = blocks_of(operation)
    operands, yielded = [True] * len(operation.operands), [results] * len(blocks)
    if operation.name == "scf.for":
        operands, arguments = [True] * 3 + results, [[True, *results]]
    elif operation.name == "scf.while":
        operands, yielded = arguments[0], [[True, *results], arguments[0]]
    for block, kept, nested in zip(blocks, yielded, verdict.blocks, strict=True):
        if not all(kept):
            _rebuilt(old_end := terminator(block), kept, [])
            old_end.erase()
        _apply(nested)
    if all(operands) and all(results):
        return
    slimmed = _rebuilt(operation, operands, results)
    for index, (block, kept) in enumerate(zip(blocks, arguments, strict=True)):
        for position in reversed(range(len(kept))):
            if not kept[position]:
                block.erase_argument(position)
        block.append_to(slimmed.regions[index])
    kept_results = [result for result, keep in zip(operation.results, results, strict=True) if keep]
    for old, new in zip(kept_results, slimmed.results, strict=True):
        old.replace_all_uses_with(new)
    erase([operation])
