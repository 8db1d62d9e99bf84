"""Decides how much of a tile's epilogue to overlap with the next tile's first MMA.

    before:  mainloop(0); epilogue(0); mainloop(1); epilogue(1)
    after:   mainloop(0); head(0); first mma(1); tail(0); rest of mainloop(1); ...

The epilogue is all that follows the mainloop in a loop over tiles. It is cut in two where that hides the most cycles,
provided that the values held across the cut fit in the registers. They are free if they can wait in an accumulator
that the first MMA does not need, as in `acc += dot(a, b) * scale`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.structure import Loop, blocks_of
from tilewright_lowering import remarks
from tilewright_lowering.analysis.resources.registers import peak_registers, registers_of
from tilewright_lowering.builders.tiles import is_zero
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.scheduler.costs import Unit, cycles_to_copy
from tilewright_lowering.scheduler.graph import Graph, Node, RoleEffects
from tilewright_lowering.scheduler.timeline import Timeline

_LEAST_GAIN = 96  # cycles, for a plan that takes registers
_SFU_REGISTERS = 16  # for the steps inside a division or a special function


class Anchor(NamedTuple):
    """The last of a run of MMAs in the mainloop, after which other work is free for so many cycles."""

    node: Node
    cycles: int
    used: frozenset[ir.Value]  # all that the iteration has used by then


@dataclass
class Part:
    """A run of the tail that shares no result with the rest."""

    nodes: list[Node]  # with all that is computed again for them
    held: list[ir.Value]  # what they need from the previous tile
    anchor: Anchor


@dataclass
class Plan:
    tile_loop: Loop
    mainloop: Loop
    tail: list[Node]
    parts: list[Part]
    in_place: dict[ir.Value, int]  # held values that wait in an accumulator, and its place among the mainloop's results
    gain: int  # cycles a tile
    registers: int  # more than the mainloop takes by itself


class EpiloguePlanner:
    def __init__(self, loop: ir.Operation, effects: RoleEffects, registers: int) -> None:
        self._loop, self._effects, self._registers = loop, effects, registers
        self._graph = graph = Graph(body := blocks_of(loop)[-1], effects)
        self._carried = list(body.arguments)[1:]
        self._mainloops = [node for node in graph.nodes if node.operation.name == Loop.OP_NAME and node.mmas]
        self._anchors = list(_anchors_in(Loop(self._mainloops[0].operation), effects)) if self._mainloops else []
        self._recomputed: set[Node] = set()  # cheaper to do again for the previous tile than to hold
        carried_tiles = {value for value in self._carried if types.is_tile(value.type)}
        for node in graph.nodes:
            is_steady = node.is_removable and not (node.mmas or node.is_seen or node.reads & effects.written)
            if is_steady and self._recomputed.issuperset(graph.inputs(node)) and not node.uses & carried_tiles:
                self._recomputed.add(node)

    def plan(self) -> Plan | None:
        after = self._graph.nodes[self._graph.positions[self._mainloops[-1]] + 1 :] if self._mainloops else []
        epilogue = [node for node in after if node not in self._recomputed]
        if not (stores := [node for node in epilogue if node.writes]):
            return None
        try:
            plan = self._best_cut(self._movable(epilogue))
        except Obstacle as obstacle:
            obstacle.remark(stores[-1].location, "epilogue not overlapped with the next tile's MMAs")
            return None
        remarks.applied(stores[-1].location, "epilogue overlapped with the next tile's first MMA")
        return plan

    def _movable(self, epilogue: list[Node]) -> list[Node]:
        if self._loop.name != Loop.OP_NAME:
            raise Obstacle("the loop over tiles is a while loop", "count the tiles with tw.tiles or range")
        if not self._anchors:
            raise Obstacle("the mainloop's first iteration leaves no MMA running", "put the dot in one loop over K")
        if self._has_loaded_steps() and not any(map(self._effects.in_flight.may_be_running, self._accumulators)):
            # Measured on the grouped FP8 GEMM, whose mainloop then loses 2 to 5%.
            cause = "each tile loads its number of steps, so the epilogue would be copied for those that have none"
            raise Obstacle(cause, "give every tile the same steps")
        obstacles = {node: obstacle for node in epilogue if (obstacle := self._obstacle(node))}
        staying = set(self._graph.with_ancestors([self._graph.end, *obstacles], set(epilogue)))
        movable = [node for node in epilogue if node not in staying]
        if not any(node.writes for node in movable):
            needed = Obstacle("the next tile needs a result of it", "carry nothing that its stores or atomics give")
            raise next(reversed(obstacles.values()), needed)
        return movable

    @property
    def _accumulators(self) -> list[ir.Value]:
        return list(Loop(self._mainloops[0].operation).body.arguments)[1:]

    def _has_loaded_steps(self) -> bool:
        graph, bounds = self._graph, list(self._mainloops[0].operation.operands)[:2]
        sources = [graph.definers[bound] for bound in bounds if bound in graph.definers]
        return any(isinstance(node.op, ops.Load) for node in graph.with_ancestors(sources, set(graph.nodes)))

    def _obstacle(self, node: Node) -> Obstacle | None:
        if node.mmas:
            return Obstacle("it has a dot of its own", "move that dot to a role of its own")
        if node.blocks or node.releases or node.is_seen:
            return Obstacle("another role or block may be waiting for it", "store to a tensor that only this role uses")
        ahead = self._graph.nodes[: self._graph.positions[self._mainloops[0]] + 1]
        if any(each.conflicts_with(node) for each in ahead):
            return Obstacle("the next tile may use the same memory before then", "store to a tensor of its own")
        if node.transfers:
            cause = "it stages its stores a piece at a time, since they have no store warp"
            return Obstacle(cause, "see why the stores were not given to one")
        return None

    def _best_cut(self, movable: list[Node]) -> Plan:
        """Cuts fall within the arithmetic, which is taken step by step for all accumulators, and before all stores."""
        depths: dict[Node, int] = {}
        for node in movable:
            earlier = [each for each in self._graph.predecessors(node) if each in movable]
            if node.is_removable and all(each in depths for each in earlier):
                depths[node] = 1 + max(map(depths.__getitem__, earlier), default=0)
        arithmetic = sorted(depths, key=depths.__getitem__)
        heads = (set(arithmetic[:count]) for count in range(len(arithmetic) + 1))
        plans = [plan for head in heads if (plan := self._plan_for([node for node in movable if node not in head]))]
        if not plans:
            raise Obstacle("it uses a buffer or a view that each tile makes anew", "make that outside the loop")
        if not (plans := [plan for plan in plans if plan.gain >= (_LEAST_GAIN if plan.registers else 1)]):
            raise Obstacle("too little of it could be hidden to pay for holding it", "use a larger step along K")
        if not (plans := [plan for plan in plans if self._held_bytes(plan) <= self._step_bytes()]):
            cause = "a store this large would hold up the next tile's loads, which share TMA with it"
            raise Obstacle(cause, "use a narrower tile, or a larger step along K")
        spare = max(self._registers - peak_registers(self._effects.role, within=self._mainloops[0].operation), 0)
        if (least := min(plan.registers for plan in plans)) > spare:
            cause = f"holding a tile's results meanwhile takes {least} registers a thread, and {spare} are spare"
            raise Obstacle(cause, "use a smaller tile, or store a narrower type")
        return max((plan for plan in plans if plan.registers <= spare), key=lambda plan: (plan.gain, -plan.registers))

    def _held_bytes(self, plan: Plan) -> int:
        """Of the results that only leave for the store warp once an MMA's slot has been taken."""
        copies = {value for part in plan.parts for value in part.held if value not in plan.in_place}
        stores = [node.op for node in plan.tail if isinstance(node.op, ops.Store) and node.slots]
        return sum(_bytes_of(store.value) for store in stores) if copies else 0

    def _step_bytes(self) -> int:
        operands = {use.view for mma in self._mainloops[0].mmas for use in mma.memory_uses()}
        return sum(map(_bytes_of, operands))

    def _plan_for(self, tail: list[Node]) -> Plan | None:
        parts = [self._part(run) for run in _runs(tail, self._graph)]
        held = [value for part in parts for value in part.held]
        if not all(types.is_tile(value.type) or types.is_scalar(value.type) for value in held):
            return None
        in_place = self._place_in_accumulators([value for value in held if held.count(value) == 1])
        mainloop, position = Loop(self._mainloops[0].operation), len(self._anchors) - 1
        for part in reversed(parts):  # each precedes the next, and the first use of the accumulators that it frees
            latest = [self._last_free_anchor(in_place[value]) for value in part.held if value in in_place]
            position = min(position, min(latest, default=0))
            part.anchor = self._anchors[position]
        gain = 0
        for anchor in self._anchors:
            hidden = sum(node.cost.busy for part in parts if part.anchor is anchor for node in part.nodes)
            gain += min(hidden, anchor.cycles)
        copies = set(held) - set(in_place)
        accumulators = {result for node in self._mainloops for result in node.operation.results}
        gain -= sum(cycles_to_copy(value, self._effects.role.warps) for value in copies & accumulators)
        registers = sum(map(registers_of, copies)) + max(map(self._temporaries, parts))
        if not in_place:  # a function of held copies is invariant in the mainloop: LLVM hoists it, and holds both
            functions = (node.operation.results for node in tail if node.cost.unit is Unit.SFU)
            registers += max((registers_of(result) for results in functions for result in results), default=0)
        return Plan(Loop(self._loop), mainloop, tail, parts, in_place, gain, registers)

    def _part(self, run: list[Node]) -> Part:
        graph, nodes, pending = self._graph, set(run), list(run)
        while pending:
            pending += (new := self._recomputed.intersection(graph.inputs(pending.pop())) - nodes)
            nodes |= new
        used = {value for node in nodes for value in node.uses}
        held = [
            each for each in (*self._carried, *graph.definers) if each in used and graph.definers.get(each) not in nodes
        ]
        return Part(sorted(nodes, key=graph.positions.__getitem__), held, self._anchors[0])

    def _temporaries(self, part: Part) -> int:
        """`ptxas` does element-wise steps a few registers at a time, but what is loaded is all live at once.

        A global load takes as many again for its addresses and its edges.
        """
        loads = [node.op for node in part.nodes if isinstance(node.op, ops.Load)]
        loaded = sum(registers_of(load.result) * (1 + types.is_global(load.source.type)) for load in loads)
        return loaded + _SFU_REGISTERS * any(node.cost.unit is Unit.SFU for node in part.nodes)

    def _last_free_anchor(self, index: int) -> int:
        """That before the mainloop first uses one of its accumulators; -1 if there is none."""
        argument = Loop(self._mainloops[0].operation).body.arguments[index + 1]
        return sum(argument not in anchor.used for anchor in self._anchors) - 1

    def _place_in_accumulators(self, values: list[ir.Value]) -> dict[ir.Value, int]:
        """In the order in which the mainloop needs those again. One that starts at zero is cleared once it is free."""
        mainloop = self._mainloops[0].operation
        starts = enumerate(list(mainloop.operands)[3:])
        free = [index for index, start in starts if is_zero(start) and self._last_free_anchor(index) >= 0]
        places = {}
        for index in sorted(free, key=self._last_free_anchor):
            alike = (value for value in values if value.type == mainloop.results[index].type and value not in places)
            if (value := next(alike, None)) is not None:
                places[value] = index
        return places


def _bytes_of(value: ir.Value) -> int:
    return types.dtype_of(value.type).bytes_of(types.shape_of(value.type))


def _anchors_in(mainloop: Loop, effects: RoleEffects) -> Iterator[Anchor]:
    graph, timeline, used = Graph(mainloop.body, effects), Timeline(), frozenset[ir.Value]()
    latest = None
    for node in (node for node in graph.nodes if not isinstance(node.op, ops.Release)):
        if latest and timeline.awaited_by(node):
            yield latest
            latest = None
        timeline.issue(node)
        used |= node.uses
        if node.starts and node.operation.name != Loop.OP_NAME:
            latest = Anchor(node, timeline.end - timeline.now, used)
    if latest:
        yield latest


def _runs(tail: list[Node], graph: Graph) -> list[list[Node]]:
    """Splits the tail wherever no result of it is live."""
    positions = {node: position for position, node in enumerate(tail)}
    cuts = set(range(len(tail) + 1))
    for node in tail:
        for source in filter(positions.__contains__, graph.inputs(node)):
            cuts -= set(range(positions[source] + 1, positions[node] + 1))
    return [tail[start:stop] for start, stop in pairwise(sorted(cuts))]
