"""Removes what translation made on the chance that it would be read: unused values, and the slots that carry them."""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import scf

from tilewright.language import regions
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import Kernel, blocks_of, walk


def prune(kernel: Kernel) -> None:
    _sweep(kernel.body, _live_values(kernel))


def _body(op: ir.Operation) -> ir.Block:
    return blocks_of(op)[-1]


def _slot(op: ir.Operation, position: int) -> Iterator[ir.Value]:
    """Every value in one slot of an `scf` op: its result, and what goes in, round and out."""
    yield op.results[position]
    if op.name == "scf.if":
        yield from (regions.terminator(block).operands[position] for block in blocks_of(op))
        return
    from_end = position - len(op.results)
    body = _body(op)
    yield from (op.operands[from_end], body.arguments[from_end], regions.terminator(body).operands[position])


def _live_values(kernel: Kernel) -> set[ir.Value]:
    needs: dict[ir.Value, list[ir.Value]] = {}
    pending: list[ir.Value] = []
    for op in walk(kernel.body):
        if tile_op := as_tile_op(op):
            if tile_op.is_removable:
                needs[op.result] = list(op.operands)
            else:
                pending += op.operands
        elif op.name in ("scf.if", "scf.for", "scf.while"):
            for position in range(len(op.results)):
                slot = list(_slot(op, position))
                needs[slot[0]] = slot
                if op.name != "scf.if":
                    needs[slot[2]] = slot
            pending += (
                [op.results[-1]] if op.name == "scf.while" else list(op.operands)[: 1 if op.name == "scf.if" else 3]
            )
    live: set[ir.Value] = set()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            pending += needs.get(value, ())
    return live


def _sweep(block: ir.Block, live: set[ir.Value]) -> None:
    for view in reversed(list(block)):
        op = view.operation
        if tile_op := as_tile_op(op):
            if tile_op.is_removable and op.result not in live:
                op.erase()
        elif all(kept := [result in live for result in op.results]):
            for nested in blocks_of(op):
                _sweep(nested, live)
        else:
            _narrow(op, kept, live)


def _narrow(op: ir.Operation, kept: list[bool], live: set[ir.Value]) -> None:
    """Replaces `op` by one with only the slots that are `kept`."""

    def chosen(slots: list[ir.Value]) -> list[ir.Value]:
        return [value for value, keep in zip(slots, kept, strict=True) if keep]

    blocks = blocks_of(op) if op.name == "scf.if" else [_body(op)]
    for block in blocks:
        old = regions.terminator(block)
        scf.YieldOp(chosen(list(old.operands)), loc=old.location, ip=ir.InsertionPoint(old))
        old.erase()
        _sweep(block, live)
        if op.name != "scf.if":
            first = len(block.arguments) - len(kept)
            for position in reversed([position for position, keep in enumerate(kept) if not keep]):
                block.erase_argument(first + position)
    operands = list(op.operands)
    with ir.InsertionPoint(op), op.location:
        if op.name == "scf.if":
            then, otherwise = blocks
            is_idle = not any(kept) and len(otherwise.operations) == 1
            new = regions.build_if(operands[0], then, None if is_idle else otherwise)
        elif op.name == "scf.for":
            new = regions.build_for(operands[:3], chosen(operands[3:]), blocks[0])
        else:
            new = regions.build_while(chosen(operands), blocks[0])
    for position in range(len(op.attributes)):
        new.attributes[op.attributes[position].name] = op.attributes[position].attr
    for result, replacement in zip(chosen(list(op.results)), new.results, strict=True):
        result.replace_all_uses_with(replacement)
    op.erase()
