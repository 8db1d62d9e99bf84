"""Keeps an MMA in flight across its loop's back edge, by releasing its slot an iteration late.

before:  take(k); mma(k); wait for mma(k); release(k)
after:   take(k); mma(k); wait for mma(k - 1); release(k - 1)
"""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.structure import Branch, Loop, ancestors, blocks_of, is_within, loops_around, walk
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import terminator
from tilewright_lowering.analysis.inflight_mma import InFlight
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.scheduler.graph import Graph, Node, may_block
from tilewright_lowering.scheduler.list_scheduling import ListScheduler
from tilewright_lowering.sync.model.rings import RingUse

_LEAST_STAGES = 3  # two are held at once; with no third, no load could overlap them
_MISSED = "MMA not overlapped with the next iteration's"


def choose_late_releases(graph: Graph, in_flight: InFlight, rings: dict[ir.Value, RingUse]) -> set[Node]:
    """Marks each release that alone would wait for an MMA at the end of an iteration, where that cannot deadlock."""
    loops, late = loops_around(graph.end.operation), set[Node]()
    if not loops or loops[0].name != Loop.OP_NAME or not any(node.mmas for node in graph.nodes):
        return late
    own = [mma for node in graph.nodes for mma in node.mmas if loops_around(mma.operation)[0] == loops[0]]
    for mma in own if all(mma.acc is not None for mma in own) else ():  # a fresh result is awaited in any case
        if not in_flight.crosses_back_edge(mma, loops[0]) and (obstacle := in_flight.obstacles.get(mma.operation)):
            obstacle.remark(mma.operation.location, _MISSED)
    for node, running in ListScheduler(graph, set(), 0).stalling.items():
        assert isinstance(node.op, ops.Release)
        mmas = [mma for mma in in_flight.mmas if mma.result in running]
        if mmas and isinstance(take := defining_op(node.op.slot), ops.Take):
            if obstacle := _obstacle(rings[take.ring], take, loops[0]):
                obstacle.remark(mmas[-1].operation.location, _MISSED)
                continue
            remarks.applied(mmas[-1].operation.location, "MMA overlapped with the next iteration's")
            node.op.late = True
            late.add(node)
    return late


def _obstacle(use: RingUse, take: ops.Take, loop: ir.Operation) -> Obstacle | None:
    """It cannot deadlock if the loop waits for nothing else, and the one putter fills one slot at a time."""
    if use.ring.stages < _LEAST_STAGES:
        cause = (
            f"that holds {_LEAST_STAGES - 1} slots at once, which would leave none of {use.ring.stages} to load into"
        )
        return Obstacle(cause, f"use {_LEAST_STAGES} or more stages")
    others = [each for each in walk(Loop(loop).body) if each != take.operation]
    if any(each.name == "scf.while" or ((op := as_tile_op(each)) and may_block(op)) for each in others):
        cause = "the loop also waits for something else, which could deadlock while it holds a slot back"
        return Obstacle(cause, "pass all its operands through one ring, in one take")
    is_apart = len(use.puts) == 1 and all(side.role.operation != use.puts[0].role.operation for side in use.takes)
    if not is_apart or not all(side.holds_one_at_a_time for side in [*use.puts, *use.takes]):
        cause = f"holding back a slot of {use.name} could deadlock"
        return Obstacle(cause, "let one other role fill it, and hold one slot at a time")
    return None


def drain_where_skipped(graph: Graph) -> None:
    """A wait counts MMAs. So that an iteration which starts none does not spoil the count of all, it waits itself."""
    mmas = [mma.operation for node in graph.nodes for mma in node.starts]
    inside = (each for mma in mmas for each in ancestors(mma) if not is_within(graph.end.operation, each))
    for branch in dict.fromkeys(each for each in inside if each.name == Branch.OP_NAME):
        for side in blocks_of(branch):
            if not any(isinstance(op, ops.Wgmma | ops.Wait) for op in tile_ops(side)):
                with before(terminator(side), branch.location):
                    ops.Wait.create(None, until="mma", pending=0, reason="no MMA follows the last iteration's")
