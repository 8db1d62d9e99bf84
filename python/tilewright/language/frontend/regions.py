"""Builds `scf` ops around blocks that are already filled, since their results are known only then."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import scf

from tilewright_lowering.analysis.dependence import terminator


@contextmanager
def scratch_blocks(count: int) -> Iterator[list[ir.Block]]:
    """Empty blocks that see the values at the insertion point. Those not adopted by an op are discarded."""
    holder = ir.Operation.create("scf.execute_region", regions=count)
    try:
        yield [region.blocks.append() for region in holder.regions]
    finally:
        holder.erase()


def inline(block: ir.Block, destination: ir.Block) -> None:
    for op in list(block):
        destination.append(op)


def _adopt(
    name: str, operands: Sequence[ir.Value], results: Sequence[ir.Value], blocks: Sequence[ir.Block | None]
) -> ir.Operation:
    op = ir.Operation.create(name, [value.type for value in results], list(operands), regions=len(blocks)).operation
    for region, block in zip(op.regions, blocks, strict=True):
        if block is not None:
            block.append_to(region)
    return op


def end(block: ir.Block, yielded: Sequence[ir.Value]) -> None:
    scf.YieldOp(list(yielded), ip=ir.InsertionPoint(block))


def build_if(condition: ir.Value, then: ir.Block, otherwise: ir.Block | None) -> ir.Operation:
    return _adopt("scf.if", [condition], list(terminator(then).operands), [then, otherwise])


def build_for(bounds: Sequence[ir.Value], initial: Sequence[ir.Value], body: ir.Block) -> ir.Operation:
    return _adopt("scf.for", [*bounds, *initial], initial, [body])


def build_while(initial: Sequence[ir.Value], body: ir.Block) -> ir.Operation:
    """A loop that runs `body` for as long as the last of its carried values is true."""
    op = _adopt("scf.while", initial, initial, [None, body])
    types = [value.type for value in initial]
    test = op.regions[0].blocks.append(*types, arg_locs=[ir.Location.current] * len(types))
    scf.ConditionOp(test.arguments[len(types) - 1], list(test.arguments), ip=ir.InsertionPoint(test))
    return op
