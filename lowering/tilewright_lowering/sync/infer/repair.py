"""Puts the missing steps into the roles' programs, as late as they may stand."""

from collections import Counter
from dataclasses import replace

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.effects import Completion
from tilewright_dialect.locations import error_at
from tilewright_lowering.sync.model.machine import Machines, Resume
from tilewright_lowering.sync.model.nodes import Access, Body, Node, Phase, Statement, Step
from tilewright_lowering.sync.model.pending import COMMITTED_QUEUES, UNCOMMITTED, Reach, Status
from tilewright_lowering.sync.model.reasons import Event, Reason
from tilewright_lowering.sync.model.rules import ARRIVALS, Hazard

_PATIENCE = 6  # repairs of one hazard at the best place, and again at the next best, before it is settled on the spot


def moves_data_only(statement: Statement) -> bool:
    """Whether it is a transfer, or a branch that holds nothing else."""
    if not statement.bodies:
        return isinstance(statement.op, ops.Transfer) or statement.operation.name == "scf.yield"
    inside = (node for body in statement.bodies for node in body)
    return statement.is_guard or (
        statement.is_branch and all(isinstance(node, Statement) and moves_data_only(node) for node in inside)
    )


def _with_its_branches(statement: Statement, source: Statement | None = None) -> Statement:
    """The outermost branch that only decides whether and how `statement` transfers, and does not hold `source`."""
    while (parent := statement.parent) and moves_data_only(parent):
        if not parent.is_guard and source and parent in source.enclosing():
            break
        statement = parent
    return statement


def _slow_path_of(access: Access) -> Statement | None:
    """The innermost guard whose slow side makes the access."""
    for statement in access.statement.enclosing() if access.phase is Phase.OWN and not access.is_merged else ():
        parent = statement.parent
        if parent and parent.is_guard and statement.home is not parent.bodies[0]:
            return parent
    return None


def commit_groups(role: Statement) -> None:
    """A commit is never predicated along with its copy, or the count of later groups would depend on the path."""
    commits: dict[tuple[Statement, Completion], Access] = {}
    for access in role.all_accesses:
        until = access.effect.until
        is_awaited_by_slot = until is Completion.COPY_GROUP and access.slot is not None
        if until and until.queue in COMMITTED_QUEUES and access.space == "shared" and not is_awaited_by_slot:
            commits.setdefault((_with_its_branches(access.statement), until.queue), access)
    for (statement, queue), access in commits.items():
        index = statement.home.index(statement) + 1
        following = statement.home[index]
        if not (isinstance(following, Step) and following.attributes.get("queue") == queue.value):
            location = access.statement.location
            reason = Reason(access.event, Event.at("the next group begins", location))
            statement.home.insert(index, Step(ops.Commit, location, {"queue": queue.value}, reason=reason))


class Repairer:
    def __init__(self) -> None:
        self._attempts: Counter[tuple[Node, Access]] = Counter()

    def repair(self, machines: Machines) -> None:
        """Ends with a run that finds nothing, as the verifier's will."""
        repairs = -1
        while repairs < self._attempts.total():
            repairs = self._attempts.total()
            machines.run(self._mend)

    def _mend(self, hazards: list[Hazard], body: Body, index: int) -> None:
        node = body[index]
        self._attempts[node, hazards[0].access] += 1
        attempts = self._attempts[node, hazards[0].access]
        slot = node.operand if isinstance(node, Step) and node.kind in ARRIVALS else None
        if attempts <= _PATIENCE:
            _settle_slow_path(hazards, body)
        if attempts <= 2 * _PATIENCE and isinstance(node, Statement) and node.op and moves_data_only(node):
            outermost = [_with_its_branches(node, hazard.access.statement) for hazard in hazards]
            place = next(statement for statement in node.enclosing() if statement in outermost)
            body, index = place.home, place.home.index(place)
        if slot:  # fence while an MMA still runs, not after it
            hazards = [
                hazard for hazard in hazards if hazard.access.effect.until is not Completion.MMA_GROUP
            ] or hazards
        body[index:index] = _steps(hazards, slot if slot and _can_wait_for_copies(slot, hazards) else None)
        raise Resume(body, index)


def _can_wait_for_copies(slot: ir.Value, hazards: list[Hazard]) -> bool:
    """Whether the slot's mbarrier can wait in the putter's place. It cannot fence what the copies read."""
    sources = [
        each
        for each in hazards
        if each.wait and each.access.effect.until is Completion.COPY_GROUP and each.access.space == "global"
    ]
    is_for_slot = all(each.access.feeds(slot) and not each.need.fenced for each in sources)
    return is_for_slot and isinstance(defining_op(slot), ops.Put)


def _settle_slow_path(hazards: list[Hazard], body: Body) -> None:
    """A slow path settles its own debts, so that the fast one pays nothing for it."""
    end = body[-1]
    assert isinstance(end, Statement)
    around = list(end.enclosing())
    for hazard in hazards:
        guard = _slow_path_of(hazard.access)
        if guard is None or guard in around or hazard.barrier is Reach.CLUSTER:
            continue
        # What has passed since then is of no use at the end of the slow side.
        fresh = replace(hazard, status=Status.started(hazard.access.effect.until))
        if steps := _steps([fresh], barriers=hazard.barrier is Reach.WARP or guard.is_uniform):
            guard.bodies[1][-1:-1] = steps
            top, places = around[-1].bodies[0], (around[-2], list(guard.enclosing())[-2])
            raise Resume(top, min(top.index(place) for place in places))


def _steps(hazards: list[Hazard], slot: ir.Value | None = None, barriers: bool = True) -> Body:
    """Waits, then fences, then one barrier."""
    waits: dict[ir.Value | Completion, tuple[int, Hazard]] = {}
    steps: Body = []

    def add(kind: type[ops.Sync], hazard: Hazard, operand: ir.Value | None = None, **attributes: object) -> None:
        steps.append(Step(kind, hazard.node.location, attributes, operand, reason=hazard.reason))

    for hazard in (hazard for hazard in hazards if hazard.wait):
        access, age = hazard.access, hazard.status.age
        if access.phase is Phase.OWED:
            add(ops.ArriveKept, hazard, access.slot)
            return steps
        key = access.signal or access.effect.until
        if key not in waits or age < waits[key][0]:
            waits[key] = age, hazard
    if slot is not None and Completion.COPY_GROUP in waits:
        add(ops.CopyArrive, waits[Completion.COPY_GROUP][1], slot)
        return steps
    for key, (age, hazard) in waits.items():
        if isinstance(key, Completion):
            if age == UNCOMMITTED and key.queue in COMMITTED_QUEUES:
                add(ops.Commit, hazard, queue=key.queue.value)
            op = hazard.access.statement.op
            signal = op.signal if isinstance(op, ops.AnyTensorMma) else None
            add(ops.Wait, hazard, signal, until=key.value, pending=max(age, 0))
        elif isinstance(defining_op(key), ops.Mbarrier):
            add(ops.MbarrierWait, hazard, key)
        else:
            raise error_at(
                hazard.node.location,
                "this cannot be ordered after a load that only the takers wait for",
                cause=f"a wait is needed {hazard.reason}",
                remedy="give that load a tile.mbarrier of its own",
            )
    if any(not isinstance(key, Completion) or key is Completion.TENSOR_MMA for key in waits):
        return steps  # every thread waits for itself, which may leave nothing more to do
    for space, hazard in {hazard.access.space: hazard for hazard in reversed(hazards) if hazard.fence}.items():
        add(ops.ProxyFence, hazard, space=space)
    widest = max(hazards, key=lambda hazard: hazard.barrier or Reach.NOBODY)
    if barriers and widest.barrier:
        tensor = any(hazard.barrier and hazard.access.space == "tensor" for hazard in hazards)
        add(ops.Barrier, widest, scope=widest.barrier.name.lower(), tensor=tensor)
    return steps
