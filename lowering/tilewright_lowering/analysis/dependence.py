"""What an op needs in order to run: its operands, theirs, and the control flow around them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from mlir import ir

from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.structure import blocks_of, definer


def terminator(block: ir.Block) -> ir.Operation:
    return block.operations[len(block.operations) - 1].operation


def carried_groups(operation: ir.Operation) -> list[tuple[list[ir.Value], list[tuple[ir.Operation, int]]]]:
    """For each value that an `scf` op carries: the values that stand for it, and the operands that feed them."""
    blocks, results = blocks_of(operation), list(operation.results)
    ends = [terminator(block) for block in blocks]
    match operation.name:
        case "scf.for":
            arguments = list(blocks[0].arguments)[1:]
            return [([r, arguments[i]], [(operation, i + 3), (ends[0], i)]) for i, r in enumerate(results)]
        case "scf.while":
            before, after = (list(block.arguments) for block in blocks)
            into = [([argument], [(operation, i), (ends[1], i)]) for i, argument in enumerate(before)]
            return into + [([r, after[i]], [(ends[0], i + 1)]) for i, r in enumerate(results)]
    return [([result], [(end, i) for end in ends]) for i, result in enumerate(results)]


def control_operands(operation: ir.Operation) -> list[ir.Value]:
    """What decides whether and how often the regions of `operation` run."""
    match operation.name:
        case "scf.for":
            return list(operation.operands)[:3]
        case "scf.while":
            return [terminator(blocks_of(operation)[0]).operands[0]]
    return list(operation.operands)


@dataclass
class Slice:
    """Ops, in the order found, and values."""

    operations: dict[ir.Operation, None] = field(default_factory=dict)
    values: set[ir.Value] = field(default_factory=set)


def backward_slice(
    operations: Iterable[ir.Operation],
    within: ir.Operation,
    stop_at: Callable[[ir.Operation], bool] = lambda _: False,
    results: Iterable[ir.Value] = (),
) -> Slice:
    """`operations`, `results` and all that they depend on inside `within`, whose own arguments are not traced."""
    found, pending_ops, pending_values = Slice(), list(operations), list(results)
    feeds: dict[ir.Value, list[ir.Value]] = {}
    inside = {within: True}

    def is_inside(operation: ir.Operation | None) -> bool:
        if operation is not None and operation not in inside:
            inside[operation] = is_inside(operation.parent)
        return operation is not None and inside[operation]

    while pending_ops or pending_values:
        if pending_ops:
            operation = pending_ops.pop()
            if operation in found.operations or operation == within or not is_inside(operation) or stop_at(operation):
                continue
            found.operations[operation] = None
            pending_ops.append(operation.parent)
            pending_values += control_operands(operation)
            for values, operands in carried_groups(operation) if len(operation.regions) else ():
                feeds |= dict.fromkeys(values, values + [user.operands[index] for user, index in operands])
        elif (value := pending_values.pop()) not in found.values:
            owner = definer(value)
            if owner not in found.operations and owner != within and is_inside(owner) and not stop_at(owner):
                pending_values.append(value)
                pending_ops.append(owner)
                continue
            found.values.add(value)
            pending_values += feeds.get(value, ())
    return found


def forward_slice(values: Iterable[ir.Value]) -> set[ir.Value]:
    """`values` and all that is computed from them, through what loops and branches carry too."""
    found, pending = set[ir.Value](), list(values)
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        for user, index in ((use.owner.operation, use.operand_number) for use in value.uses):
            carrier = user.parent if user.name in ("scf.yield", "scf.condition") else user
            if not len(carrier.regions):
                pending += user.results
            for alike, feeds in carried_groups(carrier) if len(carrier.regions) else ():
                pending += alike if (user, index) in feeds else ()
    return found


def users(value: ir.Value) -> list[Op | None]:
    """One entry for each use; None for an op of another dialect."""
    return [as_tile_op(use.owner) for use in value.uses]


def statements(block: ir.Block) -> list[ir.Operation]:
    """The ops of `block` but its terminator."""
    return [view.operation for view in block][:-1]
