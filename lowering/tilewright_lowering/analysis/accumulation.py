"""Follows an accumulator through the dots, loops and branches that do nothing to it but add to it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Branch, Loop, blocks_of
from tilewright_lowering.analysis.dependence import terminator
from tilewright_lowering.analysis.memory.views import same

Feed = tuple[ir.Operation, int]
Suits = Callable[[ops.AnyDot], bool]


@dataclass
class Chain:
    """`start`, or zero if that is None, with dots added. No value on the way is used for anything else."""

    start: ir.Value | None
    feeds: list[Feed]  # the operands through which `start` enters
    dots: list[ops.AnyDot] = field(default_factory=list)  # in program order
    carried: list[ir.Value] = field(default_factory=list)  # the results and block arguments that it passes through
    first: ir.Operation | None = None  # of the statements in the outermost block

    @property
    def owns_start(self) -> bool:
        return self.start is not None and len(list(self.start.uses)) == len(self.feeds)

    def preceded_by(self, other: "Chain") -> "Chain":
        return Chain(other.start, other.feeds, other.dots + self.dots, other.carried + self.carried, other.first)


def chain_ending_in(value: ir.Value, suits: Suits) -> Chain | None:
    """The longest chain within the block that defines `value`."""
    last = _step(value, suits)
    return _extended(last, value.owner.operation.block, suits) if last else None


def _extended(chain: Chain, block: ir.Block, suits: Suits) -> Chain:
    while (start := chain.start) is not None and chain.owns_start:
        is_made_here = not isinstance(start.owner, ir.Block) and start.owner.operation.block == block
        if not is_made_here or (earlier := _step(start, suits)) is None:
            break
        chain = chain.preceded_by(earlier)
    return chain


def _yielded(block: ir.Block, index: int, suits: Suits) -> Chain:
    end = terminator(block)
    return _extended(Chain(end.operands[index], [(end, index)]), block, suits)


def _round_trip(block: ir.Block, argument: int, index: int, suits: Suits) -> Chain | None:
    """The chain from one of a loop's block arguments to an operand of that block's terminator."""
    if max(argument - len(block.arguments), index - len(terminator(block).operands)) >= 0:
        return None
    chain = _yielded(block, index, suits)
    if not same(chain.start, block.arguments[argument]) or not chain.owns_start:
        return None
    chain.carried.append(block.arguments[argument])
    return chain


def _step(value: ir.Value, suits: Suits) -> Chain | None:
    """The chain through the one statement that defines `value`."""
    operation, index = value.owner.operation, ir.OpResult(value).result_number
    if isinstance(dot := defining_op(value), ops.AnyDot):
        feeds = [] if dot.acc is None else [(operation, len(operation.operands) - 1)]
        return Chain(dot.acc, feeds, [dot], first=operation) if suits(dot) else None
    blocks, inner = blocks_of(operation), list[Chain | None]()
    if operation.name == Branch.OP_NAME:
        sides = [_yielded(block, index, suits) for block in blocks]
        start, feeds = sides[0].start, [feed for side in sides for feed in side.feeds]
        inner += [side if same(side.start, start) else None for side in sides]
    elif operation.name == Loop.OP_NAME:
        start, feeds = operation.operands[index + 3], [(operation, index + 3)]
        inner += [_round_trip(blocks[0], index + 1, index, suits)]
    elif operation.name == "scf.while" and index < len(operation.operands):
        start, feeds = operation.operands[index], [(operation, index)]
        inner += [_round_trip(blocks[0], index, index + 1, suits), _round_trip(blocks[1], index, index, suits)]
    else:
        return None
    parts = [part for part in inner if part]
    if len(parts) < len(inner):
        return None
    dots = [dot for part in parts for dot in part.dots]
    return Chain(start, feeds, dots, [value, *(each for part in parts for each in part.carried)], operation)
