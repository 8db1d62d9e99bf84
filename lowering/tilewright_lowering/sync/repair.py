"""Puts the missing steps into a role's program, as late as they may stand, then takes out those it can spare."""

import itertools
from collections.abc import Iterator
from typing import Any

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import producer
from tilewright_dialect.effects import Completion
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Branch
from tilewright_lowering.sync.machine import Machine, Resume
from tilewright_lowering.sync.pending import UNCOMMITTED, Hazard, Reach
from tilewright_lowering.sync.program import Access, Body, Program, Statement, Step

_TRIMMING_VISITS = 20_000  # bounds the time spent on tidying a very large role; what is left is still right


class _UnsafeError(Exception):
    pass


def _refuse(hazards: list[Hazard], body: Body, index: int) -> None:
    raise _UnsafeError


def _moves_data_only(statement: Statement) -> bool:
    """Whether it is a transfer, or a branch that holds nothing else."""
    if not statement.bodies:
        return isinstance(statement.op, ops.Transfer) or statement.operation.name == "scf.yield"
    is_branch = statement.operation.name == Branch.OP_NAME
    inside = (node for body in statement.bodies for node in body)
    return is_branch and (statement.is_guard or all(isinstance(n, Statement) and _moves_data_only(n) for n in inside))


def _with_its_branches(statement: Statement, source: Statement | None = None) -> Statement:
    """The outermost branch that only decides whether and how `statement` transfers, and does not hold `source`."""
    while (parent := statement.parent) and _moves_data_only(parent):
        if not parent.is_guard and source and parent in source.enclosing():
            break
        statement = parent
    return statement


def _slow_path_of(access: Access) -> Statement | None:
    """The innermost guard whose slow side makes the access."""
    for statement in access.statement.enclosing():
        if statement.parent and statement.parent.is_guard and statement.home is statement.parent.bodies[-1]:
            return statement.parent
    return None


class Repairer:
    def __init__(self, program: Program, role: Statement, unfenced: dict[ir.Value, Access]) -> None:
        self.role = role
        self.machine = Machine(program, role, unfenced, self._repair)
        self.judge = Machine(program, role, unfenced, _refuse)

    def commit_groups(self) -> None:
        """A commit is never predicated along with its copy, or the count of later groups would depend on the path."""
        commits: dict[tuple[Statement, Completion], Access] = {}
        for access in self.role.all_accesses:
            until = access.effect.until
            is_awaited_by_slot = until is Completion.COPY_GROUP and access.slot is not None
            if (
                until in (Completion.COPY_GROUP, Completion.BULK_READ)
                and access.space == "shared"
                and not is_awaited_by_slot
            ):
                commits.setdefault((_with_its_branches(access.statement), until.queue), access)
        for (statement, queue), access in commits.items():
            index = statement.home.index(statement) + 1
            if not (isinstance(following := statement.home[index], Step) and following.kind is ops.Commit):
                attributes = {"queue": queue.value, "reason": f"closes the group of {access}"}
                statement.home.insert(index, Step(ops.Commit, access.statement.operation.location, attributes))

    def _repair(self, hazards: list[Hazard], body: Body, index: int) -> None:
        node = body[index]
        location = node.location if isinstance(node, Step) else node.operation.location
        is_handover = isinstance(node, Step) and node.kind is ops.Arrive
        for hazard in hazards:
            # A slow path settles its own debts, so that the fast one pays nothing for it.
            guard = _slow_path_of(hazard.entry.access)
            if guard and (hazard.wait or hazard.fence or is_handover) and not _is_within(body, guard):
                slow = guard.bodies[-1]
                slow[-1:-1] = _steps([hazard], location, barriers=is_handover, from_start=True)
                raise Resume(self.role.bodies[0], min(self._top_index(guard.home), self._top_index(body)))
        if isinstance(node, Statement) and _moves_data_only(node) and node.op:
            outermost = [_with_its_branches(node, hazard.entry.access.statement) for hazard in hazards]
            node = next(statement for statement in node.enclosing() if statement in outermost)
            body, index = node.home, node.home.index(node)
        if is_handover:  # fence while a product still runs, not after it
            hazards = [h for h in hazards if h.entry.access.effect.until is not Completion.MMA_GROUP] or hazards
        slot = node.operand if isinstance(node, Step) and is_handover else None
        body[index:index] = _steps(
            hazards, location, slot=slot if isinstance(slot and producer(slot), ops.Put) else None
        )
        raise Resume(body, index)

    def _top_index(self, body: Body) -> int:
        """Where in the role to start again, to see a change in `body`."""
        end = body[-1]
        assert isinstance(end, Statement)
        tops = [statement for statement in end.enclosing() if statement.parent is self.role]
        return 0 if body is self.role.bodies[0] else self.role.bodies[0].index(tops[0])

    def _bodies(self) -> Iterator[Body]:
        yield self.role.bodies[0]
        for node in self.role.nested():
            if isinstance(node, Statement):
                yield from node.bodies

    def _is_safe_as(self, body: Body, trial: Body) -> bool:
        """Adopts `trial` if the role has no hazard with it."""
        if self.judge.visits > _TRIMMING_VISITS:
            return False
        original, body[:] = list(body), trial
        try:
            self.judge.run()
        except _UnsafeError:
            body[:] = original
            return False
        return True

    def trim(self) -> None:
        """A step placed for one iteration can make one placed for another needless, or let two share a barrier."""
        for body in list(self._bodies()):
            steps = [node for node in body if isinstance(node, Step) and _is_new(node, ops.Barrier)]
            barriers = [step for step in steps if step.attributes["scope"] == "role"]
            for first, second in itertools.pairwise(barriers):
                if first in body and (trial := _merged(body, first, second)):
                    self._is_safe_as(body, trial)
        for body in list(self._bodies()):
            for step in [node for node in body if _is_new(node, ops.Barrier, ops.ProxyFence, ops.Wait)]:
                self._is_safe_as(body, [node for node in body if node is not step])


def _is_new(node: Statement | Step, *kinds: type[ops.Sync]) -> bool:
    return isinstance(node, Step) and node.operation is None and node.kind in kinds


def _is_within(body: Body, guard: Statement) -> bool:
    end = body[-1]
    return isinstance(end, Statement) and guard in end.enclosing()


def _merged(body: Body, first: Statement | Step, second: Statement | Step) -> Body | None:
    """`body` with the waits and fences of the second barrier moved up to the first, if no real work lies between."""
    assert isinstance(first, Step) and isinstance(second, Step)
    start, stop = body.index(first), body.index(second)
    group = stop
    while _is_new(body[group - 1], ops.Wait, ops.ProxyFence):
        group -= 1
    between = body[start + 1 : group]
    for node in between:
        if isinstance(node, Statement) and not (_moves_data_only(node) or isinstance(node.op, ops.Load)):
            return None
    moved: Body = []
    for step in body[group:stop]:
        assert isinstance(step, Step)
        attributes = dict(step.attributes)
        if step.kind is ops.Wait:
            queue = Completion(attributes["until"]).queue.value
            attributes["pending"] -= sum(isinstance(n, Step) and n.attributes.get("queue") == queue for n in between)
            if attributes["pending"] < 0:
                return None
        moved.append(Step(step.kind, step.location, attributes))
    if not moved:
        return None
    return [*body[:start], *moved, first, *between, *body[stop + 1 :]]


def _steps(
    hazards: list[Hazard],
    location: ir.Location,
    slot: ir.Value | None = None,
    barriers: bool = True,
    from_start: bool = False,
) -> Body:
    """Waits, then fences, then one barrier. With `from_start`, the accesses have only just been started."""
    waits: dict[Any, tuple[int, Hazard]] = {}
    steps: Body = []

    def add(kind: type[ops.Sync], hazard: Hazard, operand: ir.Value | None = None, **attributes: Any) -> None:
        steps.append(Step(kind, location, {**attributes, "reason": hazard.reason}, operand))

    for hazard in (hazard for hazard in hazards if hazard.wait):
        access, age = hazard.entry.access, UNCOMMITTED if from_start else hazard.status.age
        key = access.signal or access.effect.until
        if key not in waits or age < waits[key][0]:
            waits[key] = age, hazard
    if slot is not None and Completion.COPY_GROUP in waits:
        add(ops.CopyArrive, waits[Completion.COPY_GROUP][1], slot)
        return steps
    for key, (age, hazard) in waits.items():
        if isinstance(key, Completion):
            if age == UNCOMMITTED:
                add(ops.Commit, hazard, queue=key.queue.value)
            add(ops.Wait, hazard, until=key.value, pending=max(age, 0))
        elif isinstance(producer(key), ops.Mbarrier):
            add(ops.MbarrierWait, hazard, key)
        else:
            raise error_at(
                location,
                "this cannot be ordered after a load that only the takers wait for",
                cause=hazard.reason,
                remedy="give that load a tile.mbarrier of its own",
            )
    if any(not isinstance(key, Completion) for key in waits):
        return steps  # every thread waits for itself, which may leave nothing more to do
    for space, hazard in {h.entry.access.space: h for h in reversed(hazards) if h.fence}.items():
        add(ops.ProxyFence, hazard, space=space)
    widest = max(hazards, key=lambda hazard: hazard.barrier or Reach.NOBODY)
    if barriers and widest.barrier:
        add(ops.Barrier, widest, scope="role" if widest.barrier is Reach.ROLE else "warp")
    return steps
