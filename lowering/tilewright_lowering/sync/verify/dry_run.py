"""Runs each role's first puts, takes and rendezvous for one made-up launch, to find a witness against a kernel."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.structure import Loop
from tilewright_lowering.sync.model.nodes import Body, Node, Statement, Step
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.rings import RingUse
from tilewright_lowering.sync.verify.samples import Known, Sample, UndecidedError

_SIZE = 1000
_MOST_MOVES = 200  # of each role: several times round the longest ring
_MOVES = (ops.MbarrierWait, ops.Arrive, ops.Keep, ops.ArriveKept, ops.Rendezvous)

Queue = tuple[ir.Value, bool]  # a ring, and whether this is its putting side
Turn = tuple[Queue, int]  # one slot of it, by number
Clock = Counter[ir.Operation]  # for each role, how many of its moves are known to be over


def source_of(step: Step) -> Op | None:
    return defining_op(step.operand) if step.operand else None


class Visit(NamedTuple):
    """One run of a watched statement."""

    statement: Statement
    known: Known
    role: ir.Operation
    clock: Clock

    def precedes(self, other: "Visit") -> bool:
        return other.clock[self.role] >= self.clock[self.role]


@dataclass(eq=False)
class RoleTrace:
    """A role, as far as its moves are known."""

    role: ir.Operation
    moves: list[tuple[Node, Known]] = field(default_factory=list)
    clock: Clock = field(default_factory=Counter)
    meetings: list[Clock] = field(default_factory=list)  # its clock on reaching each
    acquired: Counter[Queue] = field(default_factory=Counter)
    released: dict[Turn, Clock] = field(default_factory=dict)
    held: dict[ir.Value, Turn] = field(default_factory=dict)  # by slot, or by ring for a kept one

    @property
    def next_move(self) -> Node | None:
        position = self.clock[self.role]
        return self.moves[position][0] if position < len(self.moves) else None

    def clock_at(self, meeting: int) -> Clock | None:
        if meeting < len(self.meetings):
            return self.meetings[meeting]
        return self.clock if isinstance(move := self.next_move, Step) and move.kind is ops.Rendezvous else None

    def play(self, move: Step) -> None:
        source = source_of(move)
        if move.kind is ops.Rendezvous:
            self.meetings.append(self.clock)
        elif isinstance(source, ops.Acquire) and move.kind is ops.MbarrierWait:
            queue = source.ring, isinstance(source, ops.Put)
            self.held[source.result] = queue, self.acquired[queue]
            self.acquired[queue] += 1
        elif isinstance(source, ops.Acquire) and move.kind is ops.Keep:
            self.held[source.ring] = self.held.pop(source.result)
        elif move.operand in self.held:
            self.released[self.held.pop(move.operand)] = self.clock


class DryRun:
    """The roles play until none can move. `visits` are those that they make to the `watched` statements."""

    def __init__(self, program: Program, rings: list[RingUse], watched: Collection[Statement] = ()) -> None:
        self.sample, self._rings, self._watched = Sample(_SIZE), {use.ring.result: use for use in rings}, watched
        self.traces = {role.operation: RoleTrace(role.operation) for role in program.roles}
        self.visits: list[Visit] = []
        for role in program.roles:
            nested = (node for node in role.nested() if isinstance(node, Statement))
            relevant = {node for node in nested if any(map(self._is_move, node.nested()))}
            try:
                for move in islice(self._moves(role.bodies[0], {}, relevant), _MOST_MOVES):
                    self.traces[role.operation].moves.append(move)
            except UndecidedError:
                continue
        while any(map(self._advance, self.traces.values())):
            pass

    def awaited_by(self, trace: RoleTrace) -> list[RoleTrace]:
        """The roles that must all move on before this one can."""
        return [other for other, clock in self._signals(trace).items() if clock is None]

    def _is_move(self, node: Node) -> bool:
        if isinstance(node, Statement):
            return node in self._watched
        return node.kind in _MOVES and not isinstance(source_of(node), ops.Mbarrier)

    def _moves(self, body: Body, known: Known, relevant: set[Statement]) -> Iterator[tuple[Node, Known]]:
        for node in body:
            if self._is_move(node):
                yield node, known
            elif isinstance(node, Step) or node not in relevant:
                continue
            elif node.is_branch:
                side = 0 if node.is_guard else int(not self.sample.value(node.operation.operands[0], known))
                yield from self._moves(node.bodies[side] if side < len(node.bodies) else [], known, relevant)
            elif node.operation.name == Loop.OP_NAME:
                for trip in self.sample.trips(node.operation, known):
                    self.sample.spend()
                    yield from self._moves(
                        node.bodies[0], {**known, Loop(node.operation).body.arguments[0]: trip}, relevant
                    )
            else:
                raise UndecidedError

    def _signals(self, trace: RoleTrace) -> dict[RoleTrace, Clock | None]:
        """For each role that this role's next move waits for, its clock when it signalled; None if it has not."""
        if not isinstance(move := trace.next_move, Step):
            return {}
        if move.kind is ops.Rendezvous:
            return {other: other.clock_at(len(trace.meetings)) for other in self.traces.values()}
        if not (move.kind is ops.MbarrierWait and isinstance(acquire := source_of(move), ops.Acquire)):
            return {}
        use, is_put = self._rings[acquire.ring], isinstance(acquire, ops.Put)
        number = trace.acquired[acquire.ring, is_put] - use.ring.stages * is_put
        others = (self.traces[side.role.operation] for side in (use.takes if is_put else use.puts))
        return {other: other.released.get(((acquire.ring, not is_put), number)) for other in others if number >= 0}

    def _advance(self, trace: RoleTrace) -> bool:
        """Makes this role's next move, if it can."""
        if trace.next_move is None or self.awaited_by(trace):
            return False
        (move, known), clock = trace.moves[trace.clock[trace.role]], trace.clock + Counter([trace.role])
        for theirs in filter(None, self._signals(trace).values()):
            clock |= theirs
        trace.clock = clock
        if isinstance(move, Step):
            trace.play(move)
        else:
            self.visits.append(Visit(move, known, trace.role, clock))
        return True
