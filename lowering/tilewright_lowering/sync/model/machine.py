"""Runs a role on what is pending, through every branch and any number of iterations, and finds the hazards."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, reduce

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.effects import Completion, reads
from tilewright_lowering.analysis.memory.views import same
from tilewright_lowering.sync.model.iterations import Iterations, iterations_awaited
from tilewright_lowering.sync.model.nodes import EVERYWHERE, Access, Body, Node, Phase, Statement, Step
from tilewright_lowering.sync.model.pending import (
    COMPLETE,
    DONE_BY_ALL,
    DONE_BY_THREAD,
    STARTED,
    Entry,
    Item,
    Reach,
    State,
    States,
    Status,
    covers,
)
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.rules import ARRIVALS, Hazard, Rules

_MOST_ENTRIES = 128  # beyond this, like accesses are merged, which keeps the time linear in a long unrolled loop


class Resume(Exception):
    """Raised by a hazard handler that has changed `body` at or after `index`."""

    def __init__(self, body: Body, index: int) -> None:
        self.body, self.index = body, index


Handler = Callable[[list[Hazard], Body, int], None]  # must raise


class Machine:
    """`inherited` holds the writes to this role's rings that their putters hand over without a proxy fence."""

    def __init__(self, rules: Rules, inherited: tuple[Access, ...]) -> None:
        self.rules, self.role, self.program, self.inherited = rules, rules.role, rules.program, inherited
        self.visits = 0
        self._states = States()
        self._hazards, self._after = cache(self._find_hazards), cache(self._advance)
        self._iterations = cache(lambda loop: Iterations(loop, self.program.ranges, self._states))
        self._is_settled = cache(self._needs_nothing_more)
        self._written = {access.root for access in self.role.all_accesses if access.effect.writes}
        self._stand_ins: dict[Hashable, Access] = {}

    def run(self, handler: Handler) -> list[Access]:
        """Gives the writes that the role leaves for its takers to fence."""
        start = [self._everywhere(access, DONE_BY_THREAD) for access in self.program.set_up]
        start += [self._everywhere(access, DONE_BY_ALL) for access in self.program.block_starts]
        end = self._body(self.role.bodies[0], self._states.of(start), handler)
        return [entry.access for entry, _ in end.items if entry.access.phase is Phase.HANDED_OVER]

    def _body(self, body: Body, state: State, handler: Handler) -> State:
        states = [state]
        while (index := len(states) - 1) < len(body):
            node, state = body[index], states[index]
            self.visits += 1
            try:
                if hazards := self._hazards(node, state):
                    handler(hazards, body, index)
                if isinstance(node, Step) or not node.bodies:
                    states.append(self._after(node, state))
                else:
                    states.append((self._branch if node.is_branch else self._loop)(node, state, handler))
            except Resume as resume:
                if resume.body is not body:
                    raise
                del states[resume.index + 1 :]
        return states[-1]

    def _branch(self, branch: Statement, before: State, handler: Handler) -> State:
        ends = [self._body(body, before, handler) for body in branch.bodies]
        return reduce(self._states.join, ends if len(ends) > 1 else [*ends, before])

    def _loop(self, loop: Statement, before: State, handler: Handler) -> State:
        states, edges = self._states, self._iterations(loop)
        head = states.mapped(before, edges.entering)
        while True:
            last = end = self._body(loop.bodies[0], head, handler)
            if len(loop.bodies) > 1:  # a while loop ends after its first region, and repeats after its second
                end = self._body(loop.bodies[1], last, handler)
            if not edges.may_repeat or (wider := states.join(head, states.mapped(end, edges.repeating))) is head:
                break
            head = wider
        after = states.mapped(last, edges.leaving)
        return states.join(after, states.mapped(before, edges.skipping)) if edges.may_skip else after

    def _find_hazards(self, node: Node, state: State) -> list[Hazard]:
        return [
            Hazard(entry, status, need, node)
            for entry, status in state.items
            for need in self.rules.needs(node, entry)
            if not need.is_met_by(status)
        ]

    def _advance(self, node: Node, state: State) -> State:
        if isinstance(node, Step):
            return self._states.of(item for item in self._step(node, state.items) if not self._is_settled(*item))
        items: Iterable[Item] = state.items if len(state.items) < _MOST_ENTRIES else map(self._merged, state.items)
        items = [*items, *map(self._started, node.accesses)]
        if any(access.effect.until is Completion.MMA_GROUP for access in node.accesses):
            items = _committed(items, Completion.MMA_GROUP)
        return self._states.of(items)

    def _started(self, access: Access) -> Item:
        awaits = iterations_awaited(access.guard, access.statement.loop, self.program.ranges, inside=True)
        return self._states.entry(access, access.region, awaits), Status.started(access.effect.until)

    def _merged(self, item: Item) -> Item:
        access, status = item[0].access, item[1]
        if access.space is None:
            return item
        handles = tuple(handle and hash(handle) for handle in (access.root, access.slot, access.signal))
        like = self._stand_ins.setdefault(
            (access.statement.loop, access.effect, access.phase, access.tiles, access.is_remote, handles), access
        )
        if not like.is_merged:
            owners = {"owner": None, "warp_owner": like.warp_owner if like.per_warp else None}
            like = like.variant(**owners, commutes=None, guard=None, conditions=frozenset(), is_merged=True)
        return self._states.entry(like, EVERYWHERE), status

    def _needs_nothing_more(self, entry: Entry, status: Status) -> bool:
        access = entry.access
        if access.is_of_registers:
            return status.age == COMPLETE
        reach = status.fenced_for if self.rules.needs_fence(access) else status.completed_for
        return reach >= (Reach.CLUSTER if access.spans_cluster else Reach.ROLE)

    def _step(self, step: Step, items: Iterable[Item]) -> Iterable[Item]:
        given, operand = step.attributes, step.operand
        match step.kind:
            case ops.Barrier if given.get("order") == "relaxed":
                return ((entry, status) for entry, status in items if entry.access not in self.program.block_starts)
            case ops.Barrier:
                reach = Reach.ROLE if given["scope"] == "role" or self.rules.warps == 1 else Reach.WARP
                reach = Reach.CLUSTER if given["scope"] == "cluster" else reach
                return _widened(items, reach, given.get("tensor", False))
            case ops.Rendezvous:
                own = (item for item in items if not self.rules.concerns_other_roles(item[0].access))
                return _widened(own, Reach.ROLE, given["tensor"])
            case ops.ProxyFence:
                return _fenced(items, given["space"])
            case ops.Commit:
                return _committed(items, Completion(given["queue"]))
            case ops.Wait:
                wait, pending = Completion(given["until"]), given["pending"]
                # One warp waits for tcgen05 MMAs as a whole; in any other wait, each thread learns only of its own.
                reach = Reach.ROLE if wait is Completion.TENSOR_MMA and self.rules.warps == 1 else Reach.THREAD
                return ((e, s.awaited(pending, reach) if covers(wait, e.access.effect.until) else s) for e, s in items)
            case ops.MbarrierWait if operand:
                return self._after_mbarrier_wait(operand, items)
            case ops.CopyArrive if operand:
                return self._after_tying(operand, Completion.COPY_GROUP, items)
            case ops.Keep if operand:
                return self._after_keeping(operand, items)
            case kind if kind in ARRIVALS and operand:
                return self._after_arrival(operand, items)
        return items

    def _everywhere(self, access: Access, status: Status) -> Item:
        return self._states.entry(access, EVERYWHERE), status

    def _restated(self, entry: Entry, **changes: object) -> Entry:
        return self._states.entry(entry.access.variant(**changes), entry.region, entry.awaits, entry.is_stale)

    def _after_mbarrier_wait(self, signal: ir.Value, items: Iterable[Item]) -> Iterator[Item]:
        source = defining_op(signal)
        if not isinstance(source, ops.Acquire):
            yield from ((entry, DONE_BY_ALL if same(entry.access.signal, signal) else s) for entry, s in items)
            # Its next phase must not begin before every thread has seen this one end.
            for load in (access for access in self.role.all_accesses if access.root == signal):
                seen = load.variant(effect=reads(), signal=None, what="every thread has seen the load land")
                yield self._everywhere(seen, DONE_BY_THREAD)
            return
        yield from items
        for write in self.inherited if isinstance(source, ops.Take) else ():
            if write.root.owner.operands[0] == source.ring:
                yield self._everywhere(write.variant(slot=signal, phase=Phase.INHERITED), DONE_BY_ALL)

    def _after_tying(self, slot: ir.Value, until: Completion, items: Iterable[Item]) -> Iterator[Item]:
        """The mbarrier counts an arrival from each lane, so no barrier has to keep the warp's own behind them."""
        for entry, status in items:
            access = entry.access
            is_running = access.effect.until is until and status.age != COMPLETE and access.phase is Phase.OWN
            is_tied = is_running and (
                same(access.slot, slot)
                or (access.feeds(slot) and self.rules.rivals(access) and not self.rules.needs_fence(access))
            )
            yield self._restated(entry, phase=Phase.TIED) if is_tied else entry, status

    def _after_keeping(self, slot: ir.Value, items: Iterable[Item]) -> Iterator[Item]:
        ring = slot.owner.operands[0]
        yield from ((self._restated(e, slot=ring) if same(e.access.slot, slot) else e, s) for e, s in items)
        debt = Access(self.program.acquires[slot], slot, reads(), slot=ring, phase=Phase.OWED, what="a slot is kept")
        yield self._everywhere(self._stand_ins.setdefault((Phase.OWED, slot), debt), STARTED)

    def _after_arrival(self, slot: ir.Value, items: Iterable[Item]) -> Iterator[Item]:
        for entry, status in items:
            access = entry.access
            if not same(access.slot, slot):
                if not same(access.signal, slot) or self._may_be_overwritten(access):
                    yield entry, status
            elif access.phase is Phase.TIED and self.rules.needs_fence(access) and status.fenced_for < Reach.WARP:
                note = access.variant(slot=None, owner=None, guard=None, phase=Phase.HANDED_OVER)
                yield self._everywhere(note, STARTED)

    def _may_be_overwritten(self, source: Access) -> bool:
        """Whether what a load into a slot reads is written by a role that need not have taken the slot."""
        op = source.statement.op
        return source.root in self._written or (op is not None and self.program.global_order.outruns_a_release(op))


def _committed(items: Iterable[Item], queue: Completion) -> list[Item]:
    return [
        (e, s.committed() if covers(queue, e.access.effect.until) and not e.access.is_note else s) for e, s in items
    ]


def _widened(items: Iterable[Item], reach: Reach, with_tensor_memory: bool) -> Iterator[Item]:
    for entry, status in items:
        yield entry, status.widened(reach) if with_tensor_memory or entry.access.space != "tensor" else status


def _fenced(items: Iterable[Item], space: str) -> Iterator[Item]:
    for entry, status in items:
        reach = Reach.ROLE if entry.access.phase is Phase.INHERITED else Reach.THREAD
        yield entry, status.fenced(reach) if entry.access.space == space else status


class Machines:
    """Runs all the roles of a program. What one leaves unfenced is for its takers to fence."""

    def __init__(self, program: Program) -> None:
        self._rules = [Rules(program, role) for role in program.roles]
        self._machines: dict[tuple[Rules, tuple[Access, ...]], Machine] = {}
        self._taken = [
            {node.op.ring for node in role.nested() if isinstance(node, Statement) and isinstance(node.op, ops.Take)}
            for role in program.roles
        ]

    @property
    def visits(self) -> int:
        return sum(machine.visits for machine in self._machines.values())

    def run(self, handler: Handler) -> None:
        unfenced: dict[Access, None] = {}
        known = -1
        while known < len(unfenced):
            known = len(unfenced)
            for rules, taken in zip(self._rules, self._taken, strict=True):
                key = rules, tuple(write for write in unfenced if write.root.owner.operands[0] in taken)
                if key not in self._machines:
                    self._machines[key] = Machine(*key)
                unfenced |= dict.fromkeys(self._machines[key].run(handler))
