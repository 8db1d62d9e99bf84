"""Looks for roles that wait for each other, by playing the start of their puts, takes and meetings."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import producer
from tilewright_dialect.locations import error_at, source_lines
from tilewright_dialect.structure import Loop
from tilewright_lowering.analysis.footprint import ring_of
from tilewright_lowering.sync.program import Body, Program, Statement, Step
from tilewright_lowering.sync.rings import RingUse, ring_name
from tilewright_lowering.sync.samples import Known, Sample, UndecidedError

_SIZE = 1000
_MOST_MOVES = 200  # of each role: several times round the longest ring
_MOVES = (ops.MbarrierWait, ops.Arrive, ops.Keep, ops.ArriveKept, ops.Rendezvous)

Queue = tuple[ir.Value, bool]  # a ring, and whether this is its putting side


def _is_move(node: Statement | Step) -> bool:
    return isinstance(node, Step) and node.kind in _MOVES and not isinstance(_source(node), ops.Mbarrier)


def _source(step: Step) -> object:
    return step.operand and producer(step.operand)


def _moves(body: Body, sample: Sample, known: Known, relevant: set[Statement]) -> Iterator[Step]:
    for node in body:
        if isinstance(node, Step):
            yield from filter(_is_move, [node])
        elif node not in relevant:
            continue
        elif node.is_branch:
            side = int(not sample.value(node.operation.operands[0], known))
            yield from _moves(node.bodies[side] if side < len(node.bodies) else [], sample, known, relevant)
        elif node.operation.name == Loop.OP_NAME:
            for trip in sample.trips(node.operation, known):
                sample.spend()
                yield from _moves(
                    node.bodies[0], sample, {**known, Loop(node.operation).body.arguments[0]: trip}, relevant
                )
        else:
            raise UndecidedError


@dataclass(eq=False)
class _Player:
    """A role, as far as its moves are known."""

    role: ir.Operation
    moves: list[Step] = field(default_factory=list)
    position: int = 0
    meetings: int = 0
    acquired: Counter[Queue] = field(default_factory=Counter)
    released: set[tuple[Queue, int]] = field(default_factory=set)
    numbers: dict[ir.Value, tuple[Queue, int]] = field(default_factory=dict)  # of held slots, and of a ring's kept one

    @property
    def next_move(self) -> Step | None:
        return self.moves[self.position] if self.position < len(self.moves) else None

    def has_reached(self, meeting: int) -> bool:
        return self.meetings > meeting or (self.next_move is not None and self.next_move.kind is ops.Rendezvous)

    def play(self, move: Step) -> None:
        source, self.position = _source(move), self.position + 1
        if move.kind is ops.Rendezvous:
            self.meetings += 1
        elif isinstance(source, ops.Acquire) and move.kind is ops.MbarrierWait:
            queue = source.ring, isinstance(source, ops.Put)
            self.numbers[source.result] = queue, self.acquired[queue]
            self.acquired[queue] += 1
        elif isinstance(source, ops.Acquire) and move.kind is ops.Keep:
            self.numbers[source.ring] = self.numbers.pop(source.result)
        elif move.operand in self.numbers:
            self.released.add(self.numbers.pop(move.operand))


class _Game:
    def __init__(self, program: Program, rings: list[RingUse]) -> None:
        self.sample, self.rings = Sample(_SIZE), {use.ring.result: use for use in rings}
        self.players = {role.operation: _Player(role.operation) for role in program.roles}
        for role in program.roles:
            nested = (node for node in role.nested() if isinstance(node, Statement))
            relevant = {node for node in nested if any(map(_is_move, node.nested()))}
            try:
                for move in islice(_moves(role.bodies[0], self.sample, {}, relevant), _MOST_MOVES):
                    self.players[role.operation].moves.append(move)
            except UndecidedError:
                continue

    def awaited_by(self, player: _Player) -> list[_Player]:
        """The roles that must all move on before this one can."""
        move = player.next_move
        if move and move.kind is ops.Rendezvous:
            return [other for other in self.players.values() if not other.has_reached(player.meetings)]
        if not (move and move.kind is ops.MbarrierWait and isinstance(acquire := _source(move), ops.Acquire)):
            return []
        use, is_put = self.rings[acquire.ring], isinstance(acquire, ops.Put)
        number = player.acquired[acquire.ring, is_put] - use.ring.stages * is_put
        others = (self.players[side.role.operation] for side in (use.takes if is_put else use.puts))
        return [other for other in others if number >= 0 and ((acquire.ring, not is_put), number) not in other.released]

    def play(self) -> None:
        has_moved = True
        while has_moved:
            has_moved = False
            for player in self.players.values():
                while (move := player.next_move) and not self.awaited_by(player):
                    player.play(move)
                    has_moved = True

    def cycle(self) -> list[_Player]:
        waits = {player: self.awaited_by(player) for player in self.players.values()}
        while free := [player for player, others in waits.items() if not any(other in waits for other in others)]:
            waits = {player: others for player, others in waits.items() if player not in free}
        path = list(waits)[:1]
        while path and (following := next(other for other in waits[path[-1]] if other in waits)) not in path:
            path.append(following)
        return path and path[path.index(following) :]


def check_for_deadlock(program: Program, rings: list[RingUse]) -> None:
    """Raises if roles wait in a circle for one made-up launch. Finding nothing proves nothing."""
    if not rings:
        return
    game = _Game(program, rings)
    game.play()
    if waits := [move for player in game.cycle() if (move := player.next_move)]:
        who = "this role would wait forever for itself" if len(waits) == 1 else "these roles would wait for each other"
        raise error_at(
            waits[0].location,
            who,
            cause=f"{game.sample}{', while '.join(map(_describe, waits))}",
            remedy="put a slot before anything waits to take it, or give the ring more stages",
        )


def _describe(move: Step) -> str:
    line = source_lines(move.location)[0].line
    if not isinstance(acquire := _source(move), ops.Acquire):
        return f"line {line} waits for all roles to meet"
    name = ring_name(ring := ring_of(acquire))
    state = (
        f"a free slot of {name}, which has {ring.stages}" if isinstance(acquire, ops.Put) else f"a full slot of {name}"
    )
    return f"line {line} waits for {state}"
