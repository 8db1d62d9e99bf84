"""Runs a role on what is pending, through every branch and any number of iterations, and reports hazards."""

from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import producer
from tilewright_dialect.effects import Completion, Proxy, reads
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Loop, Role
from tilewright_lowering.analysis.linear import Linear
from tilewright_lowering.analysis.placement import same
from tilewright_lowering.sync import pending
from tilewright_lowering.sync.pending import COMPLETE, DONE_BY_THREAD, UNCOMMITTED, Entry, Hazard, Reach, State, Status
from tilewright_lowering.sync.program import (
    EVERYWHERE,
    LEADER,
    Access,
    Body,
    Program,
    Statement,
    Step,
    conflict,
    shares_memory,
)


class Resume(Exception):
    """Raised by a hazard handler that has changed `body` at or after `index`."""

    def __init__(self, body: Body, index: int) -> None:
        self.body, self.index = body, index


Handler = Callable[[list[Hazard], Body, int], None]  # must raise


class Machine:
    """`unfenced` holds, for each ring buffer, a copy that its putter hands over without a proxy fence."""

    def __init__(self, program: Program, role: Statement, unfenced: dict[ir.Value, Access], handler: Handler) -> None:
        self.program, self.role, self.unfenced, self.handler = program, role, unfenced, handler
        self.warps = Role(role.operation).warps
        self.visits = 0
        self._written = {access.root for access in role.all_accesses if access.effect.writes}
        self._stand_ins: dict[tuple[ir.Value, ir.Value], Access] = {}

    def run(self) -> None:
        self._body(self.role.bodies[0], {})

    def _body(self, body: Body, state: State) -> State:
        states = [state]
        while (index := len(states) - 1) < len(body):
            self.visits += 1
            try:
                node = body[index]
                if hazards := self._hazards(node, states[index]):
                    self.handler(hazards, body, index)
                after = (
                    self._step(node, states[index]) if isinstance(node, Step) else self._statement(node, states[index])
                )
                states.append(after)
            except Resume as resume:
                if resume.body is not body:
                    raise
                del states[resume.index + 1 :]
        return states[-1]

    def _hazards(self, node: Statement | Step, state: State) -> list[Hazard]:
        check = self._before_step if isinstance(node, Step) else self._before_statement
        return [hazard for entry, status in state.items() for hazard in check(node, entry, status) if hazard]  # type: ignore[arg-type]

    def _before_statement(self, statement: Statement, entry: Entry, status: Status) -> list[Hazard | None]:
        first, operation = entry.access, statement.operation
        may_need_it = statement.op is None or first.root in statement.products
        if may_need_it and (needs := self._must_end(first, statement)):
            return [
                Hazard.between(entry, status, lambda: f"{needs} at {_line(operation.location)}", Reach.THREAD, False)
            ]
        return [
            self._between(entry, status, second)
            for second in statement.accesses
            if conflict(first, entry.region, second) and (first.root != second.root or same(first.slot, second.slot))
        ]

    def _must_end(self, access: Access, statement: Statement) -> str | None:
        """What `statement` is, if `access` cannot be left running across it."""
        if access.root in statement.products:
            return "the use of its result"
        if access.effect.until is Completion.MMA_GROUP:
            return "the control flow"  # registers in flight cannot be moved, as a join may move them
        is_last = statement is self.role.bodies[0][-1]
        if is_last and access.space == "shared" and access.effect.until in (Completion.BULK_READ, Completion.MBARRIER):
            return "the end of the role"
        return None

    def _between(self, entry: Entry, status: Status, second: Access) -> Hazard | None:
        first = entry.access
        is_same = first.root == second.root and entry.region == second.region and entry.region.is_known
        reach = Reach.WARP if self.warps == 1 or (first.per_warp and first.root == second.root) else Reach.ROLE
        if first.owner is not None and first.owner == second.owner and (is_same or first.owner == LEADER):
            reach = Reach.THREAD
        fenced = first.effect.proxy is Proxy.GENERIC and second.effect.proxy is Proxy.ASYNC
        is_certain = first.root != second.root or entry.region.surely_overlaps(second.region)
        return Hazard.between(entry, status, second.__str__, reach, fenced, is_certain)

    def _before_step(self, step: Step, entry: Entry, status: Status) -> list[Hazard | None]:
        access = entry.access
        if step.kind is ops.Arrive and same(access.slot, step.operand):
            if same(access.signal, step.operand):
                return []
            is_whole_warp = access.owner == LEADER or access.effect.until is Completion.MMA_GROUP
            reach, later = Reach.THREAD if is_whole_warp else Reach.WARP, "the release of its slot"
        elif step.kind is ops.Rendezvous and self._concerns_other_roles(access):
            reach, later = Reach.THREAD, "the meeting of the roles"
        else:
            return []
        return [
            Hazard.between(entry, status, lambda: f"{later} at {_line(step.location)}", reach, self._must_fence(access))
        ]

    def _must_fence(self, access: Access) -> bool:
        if (
            access.effect.proxy is Proxy.ASYNC
            or access.space is None
            or (access.follows_arrival and not access.is_inherited)
        ):
            return False
        return self.program.meets_async_proxy(access, access.effect.writes and not access.is_inherited)

    def _concerns_other_roles(self, access: Access) -> bool:
        others = (other for role in self.program.roles if role is not self.role for other in role.all_accesses)
        return any(shares_memory(access, other) and (access.effect.writes or other.effect.writes) for other in others)

    def _step(self, step: Step, state: State) -> State:
        given = step.attributes
        match step.kind:
            case ops.Barrier:
                is_role = given["scope"] == "role" or self.warps == 1
                state = pending.after_barrier(state, Reach.ROLE if is_role else Reach.WARP)
            case ops.Rendezvous:
                state = {entry: s for entry, s in state.items() if not self._concerns_other_roles(entry.access)}
                state = pending.after_barrier(state, Reach.ROLE)
            case ops.ProxyFence:
                state = pending.after_fence(state, given["space"])
            case ops.Commit:
                state = pending.after_commit(state, Completion(given["queue"]))
            case ops.Wait:
                state = pending.after_wait(state, Completion(given["until"]), given["pending"])
            case ops.MbarrierWait:
                state = self._after_mbarrier_wait(step, state)
            case ops.CopyArrive:
                tied = [entry for entry, status in state.items() if _is_copying_to(entry.access, status, step.operand)]
                state = {entry: status for entry, status in state.items() if entry not in tied}
                state |= {entry._replace(access=entry.access.tied_to_slot): DONE_BY_THREAD for entry in tied}
            case ops.Arrive:
                state = self._after_arrive(step.operand, state)
        return {entry: status for entry, status in state.items() if not self._is_settled(entry.access, status)}

    def _is_settled(self, access: Access, status: Status) -> bool:
        if access.effect.until is Completion.MMA_GROUP and access.space is None:
            return status.age == COMPLETE
        if status.completed_for is not Reach.ROLE or (access.follows_arrival and not access.is_inherited):
            return False
        needs_fence = access.effect.proxy is Proxy.GENERIC and self.program.meets_async_proxy(
            access, access.effect.writes
        )
        return status.fenced_for is Reach.ROLE or not needs_fence

    def _after_mbarrier_wait(self, step: Step, state: State) -> State:
        signal = step.operand
        assert signal is not None
        match source := producer(signal):
            case ops.Mbarrier():
                # Its next phase must not begin before every thread has seen this one end.
                loads = [access for access in self.role.all_accesses if access.root == signal]
                seen = [self._stand_in(load, signal, effect=reads(), signal=None) for load in loads]
                return pending.after_signal(state, signal) | {
                    Entry(access, EVERYWHERE): DONE_BY_THREAD for access in seen
                }
            case ops.Take():
                copies = [copy for root, copy in self.unfenced.items() if root.owner.operands[0] == source.ring]
                landed = [self._stand_in(copy, signal, slot=signal, is_inherited=True) for copy in copies]
                return state | {Entry(access, EVERYWHERE): Status(COMPLETE, Reach.ROLE) for access in landed}
        return state

    def _stand_in(self, access: Access, key: ir.Value, **changes: object) -> Access:
        return self._stand_ins.setdefault((access.root, key), replace(access, **changes))  # type: ignore[arg-type]

    def _after_arrive(self, slot: ir.Value | None, state: State) -> State:
        kept = {}
        for entry, status in state.items():
            access = entry.access
            if same(access.slot, slot):
                if access.follows_arrival and not access.is_inherited:
                    self.unfenced.setdefault(access.root, access)
            elif not same(access.signal, slot) or access.root in self._written:
                kept[entry] = status
        return kept

    def _statement(self, statement: Statement, state: State) -> State:
        if statement.bodies:
            if statement.operation.name != Branch.OP_NAME:
                return self._loop(statement, state)
            skipped = [state] if len(statement.bodies) == 1 else []
            return pending.join(*[self._body(body, state) for body in statement.bodies], *skipped)
        started: State = {}
        for access in statement.accesses:
            awaits = self._iterations_awaited(access.guard, next(s for s in statement.enclosing() if _repeats(s)))
            started[Entry(access, access.region, awaits)] = (
                Status(UNCOMMITTED) if access.effect.until else DONE_BY_THREAD
            )
        state = pending.join(state, started) if started else state
        return pending.after_commit(state, Completion.MMA_GROUP) if isinstance(statement.op, ops.Wgmma) else state

    def _iterations_awaited(
        self, guard: Linear | None, loop: Statement, inside: bool = True
    ) -> tuple[ir.Operation, int] | None:
        """Reads a guard `i + k < stop` in a loop of unit step, or `start + k < stop` before it, as k."""
        operation, facts = loop.operation, self.program.facts
        if guard is None or operation.name != Loop.OP_NAME or facts.constant(operation.operands[2]) != 1:
            return None
        position = Loop(operation).body.arguments[0] if inside else operation.operands[0]
        ahead = guard + facts.form(operation.operands[1]) - facts.form(position)
        return (operation, ahead.constant) if not ahead.terms and 0 <= ahead.constant <= pending.OLDEST else None

    def _loop(self, loop: Statement, before: State) -> State:
        operation, facts = loop.operation, self.program.facts
        is_for = operation.name == Loop.OP_NAME
        fewest, most = facts.difference(operation.operands[1], operation.operands[0]) if is_for else (1, 2)
        repeats = not is_for or most > max(facts.bounds(operation.operands[2])[0], 1)
        is_independent = is_for and Loop(operation).independent
        rotations = self._rotations(loop)

        def ahead(entry: Entry) -> int:
            return entry.awaits[1] if entry.awaits and entry.awaits[0] == operation else -1

        def entering(entry: Entry) -> Entry:
            awaits = None if entry.is_stale else self._iterations_awaited(entry.access.guard, loop, inside=False)
            region = entry.region.entering(rotations.get(entry.access.root, {}))
            return entry._replace(region=region, awaits=awaits or entry.awaits)

        def repeating(entry: Entry) -> Entry | None:
            if is_independent and entry.access.space == "global" and loop in entry.access.statement.enclosing():
                return None
            awaits = entry.awaits if ahead(entry) < 0 else (operation, ahead(entry) - 1) if ahead(entry) else None
            is_stale = entry.is_stale or (entry.access.guard is not None and loop in entry.access.statement.enclosing())
            return Entry(entry.access, entry.region.in_earlier_iteration(operation, facts), awaits, is_stale)

        def leaving(entry: Entry) -> Entry | None:
            awaits = entry.awaits if ahead(entry) < 0 else None
            return entry._replace(region=entry.region.leaving(operation), awaits=awaits) if ahead(entry) < 1 else None

        head = pending.rekeyed(before, entering)
        while True:
            last = end = self._body(loop.bodies[0], head)
            if not is_for:
                end = self._body(loop.bodies[1], last)
            if not repeats or (wider := pending.join(head, pending.rekeyed(end, repeating))) == head:
                break
            head = wider
        skipped = {e: status for e, status in before.items() if fewest <= 0 and ahead(entering(e)) < 0}
        return pending.join(pending.rekeyed(last, leaving), skipped)

    def _rotations(self, loop: Statement) -> dict[ir.Value, dict[int, tuple[Linear, int]]]:
        """For each buffer whose stages the loop goes round, the axis, and the trip number's part in the stage."""
        found: dict[ir.Value, dict[int, tuple[Linear, int]]] = {}
        facts = self.program.facts
        if loop.operation.name == Loop.OP_NAME and facts.constant(loop.operation.operands[2]):
            counter = facts.counter(Loop(loop.operation))
            for access in loop.all_accesses:
                for axis, span in enumerate(access.region.spans):
                    if span and span.modulus and span.start.unknowns == [counter]:
                        found.setdefault(access.root, {})[axis] = (span.start - span.start.constant, span.modulus)
        return found


def _line(location: ir.Location) -> str:
    return str(source_lines(location)[0])


def _repeats(statement: Statement) -> bool:
    return bool(statement.bodies) and statement.operation.name != Branch.OP_NAME


def _is_copying_to(access: Access, status: Status, slot: ir.Value | None) -> bool:
    return same(access.slot, slot) and access.effect.until is Completion.COPY_GROUP and status.age != COMPLETE
