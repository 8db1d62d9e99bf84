"""What each statement and step needs of the accesses before it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.effects import Completion, Proxy
from tilewright_dialect.structure import Role
from tilewright_dialect.targets import WARPGROUP_WARPS
from tilewright_lowering.analysis.memory.views import same
from tilewright_lowering.sync.model.accesses import (
    FIRST_THREAD,
    Elected,
    conflict,
    may_meet,
    meet_across_blocks,
    run_in_order,
    share_memory,
)
from tilewright_lowering.sync.model.nodes import EVERYWHERE, Access, Node, Phase, Statement, Step
from tilewright_lowering.sync.model.pending import COMPLETE, Entry, Reach, Status
from tilewright_lowering.sync.model.program import Program
from tilewright_lowering.sync.model.reasons import Event, Reason

ARRIVALS = (ops.Arrive, ops.ArriveKept)
_OF_OWN_LANES = (Completion.TMEM_LOAD, Completion.TMEM_STORE)  # each warp of a warpgroup reaches only its quarter
_AWAITED_BY_WARPS = (Completion.MMA_GROUP, *_OF_OWN_LANES)


class Need(NamedTuple):
    """An earlier access must be complete, and perhaps `fenced`, for the threads in `reach`."""

    later: Access | str
    reach: Reach
    fenced: bool = False
    is_certain: bool = True  # the two are known to overlap, not just feared to

    def is_met_by(self, status: Status) -> bool:
        return (status.fenced_for if self.fenced else status.completed_for) >= self.reach


@dataclass(frozen=True)
class Hazard:
    """A need that is not met at `node`."""

    entry: Entry
    status: Status
    need: Need
    node: Node

    @property
    def access(self) -> Access:
        return self.entry.access

    @property
    def wait(self) -> bool:
        return self.status.age != COMPLETE

    @property
    def fence(self) -> bool:
        return self.need.fenced and self.status.fenced_for is Reach.NOBODY

    @property
    def barrier(self) -> Reach | None:
        """Every thread sees an inherited write for itself."""
        reach = self.need.reach
        return reach if reach > Reach.THREAD and self.access.phase is not Phase.INHERITED else None

    @property
    def reason(self) -> Reason:
        later = self.need.later
        return Reason(self.access.event, Event.at(later, self.node.location) if isinstance(later, str) else later.event)


class Rules:
    """For one role. No answer depends on the steps around, so each is worked out once."""

    def __init__(self, program: Program, role: Statement) -> None:
        self.program, self.role, self.warps = program, role, Role(role.operation).warps
        self.needs = cache(self._needs)
        self.needs_fence = cache(self._needs_fence)
        self.concerns_other_roles = cache(self._concerns_other_roles)
        self.rivals = cache(self._rivals)

    def _needs(self, node: Node, entry: Entry) -> tuple[Need, ...]:
        if entry.access.is_note:
            return tuple(self._of_note(node, entry.access))
        return tuple(self._of_step(node, entry.access) if isinstance(node, Step) else self._of_statement(node, entry))

    def _of_note(self, node: Node, note: Access) -> Iterator[Need]:
        if note.phase is not Phase.OWED:
            return
        kept = node.operand if isinstance(node, Step) and node.kind is ops.Keep else None
        if node is self.role.bodies[0][-1]:
            yield Need("the role ends", Reach.THREAD)
        elif kept and same(kept.owner.operands[0], note.slot):
            yield Need("the next slot is kept", Reach.THREAD)

    def _of_statement(self, statement: Statement, entry: Entry) -> Iterator[Need]:
        first = entry.access
        if first.spans_cluster:
            yield from self._across_blocks(first, statement)
        if later := self._cannot_outlast(first, statement):
            yield Need(later, Reach.THREAD)
            return
        for second in statement.accesses if not first.is_of_registers else ():
            # Two slots that a role holds at once are different stages; an earlier one has been handed over.
            is_other_stage = first.root == second.root and not same(first.slot, second.slot)
            if (second.sets_flag or first.acquires) and first.space == second.space == "global":
                yield self._around_flag(first, second)
            elif conflict(first, entry.region, second) and not is_other_stage and not run_in_order(first, second):
                yield self._between(entry, second)

    def _across_blocks(self, first: Access, statement: Statement) -> Iterator[Need]:
        """Code that the blocks run differently counts as one statement, since they can meet only outside it."""
        if statement is self.role.bodies[0][-1] and first.is_remote:
            yield Need("the other blocks end", Reach.CLUSTER)
        if statement.parent and statement.parent.parts_blocks:
            return
        for second in statement.all_accesses if statement.parts_blocks else statement.accesses:
            if meet_across_blocks(first, second):
                yield Need(second, Reach.CLUSTER, is_certain=False)

    def _around_flag(self, first: Access, second: Access) -> Need:
        """One thread releases or acquires for its role. It must know of the role's accesses, or the role of its own."""
        is_same_thread = first.owner == second.owner == FIRST_THREAD
        reach = Reach.THREAD if is_same_thread else Reach.WARP if self.warps == 1 else Reach.ROLE
        return Need(second, reach, self.needs_fence(first))

    def _cannot_outlast(self, access: Access, statement: Statement) -> str | None:
        """What `statement` does, if `access` cannot be left running across it."""
        if access.root in statement.awaits:
            is_read = self.program.in_flight.read_by(statement.operation)
            return "its result is used" if is_read else "control flow moves its registers"
        if statement.op is not None or access.effect.until in (None, Completion.MMA_GROUP):
            return None
        outlives_block = access.space != "global" and access.effect.proxy is not Proxy.GENERIC
        return "the role ends" if outlives_block and statement is self.role.bodies[0][-1] else None

    def _between(self, entry: Entry, second: Access) -> Need:
        first = entry.access
        is_same = first.root == second.root and entry.region == second.region and entry.region.is_known
        is_same_warp = first.warp_owner is not None and first.warp_owner == second.warp_owner
        reach = Reach.WARP if self.warps == 1 or is_same_warp else Reach.ROLE
        if first.owner is not None and first.owner == second.owner and (is_same or isinstance(first.owner, Elected)):
            reach = Reach.THREAD
        if self.warps <= WARPGROUP_WARPS and {first.effect.until, second.effect.until} <= set(_OF_OWN_LANES):
            reach = Reach.THREAD
        fenced = first.effect.proxy is Proxy.GENERIC and second.effect.proxy is Proxy.ASYNC
        return Need(second, reach, fenced, first.root != second.root or entry.region.surely_overlaps(second.region))

    def _of_step(self, step: Step, access: Access) -> Iterator[Need]:
        if step.kind in ARRIVALS and same(access.slot, step.operand):
            is_committed = step.attributes.get("by_commit") and access.effect.until is Completion.TENSOR_MMA
            if not (is_committed or access.phase is Phase.TIED or same(access.signal, step.operand)):
                yield Need(
                    "its slot is handed over", self._reach_of_arrival(access), self._is_fenced_at_release(access)
                )
        elif step.kind in ARRIVALS and access.space == "global":
            yield from self._of_hand_over(step, access)
        elif access in self.program.set_up and same(access.root, step.operand):
            yield Need("it is waited on", Reach.WARP if self.warps == 1 else Reach.ROLE)
        elif step.kind is ops.Relay and same(access.slot, step.operand) and access.phase is Phase.INHERITED:
            yield Need("the other block is told", Reach.THREAD, fenced=True)
        elif step.kind is ops.Rendezvous and self.concerns_other_roles(access):
            yield Need("the roles meet", Reach.THREAD, self.needs_fence(access))

    def _reach_of_arrival(self, access: Access) -> Reach:
        """The threads that must be ordered after `access`, so that the one which arrives for it is."""
        is_whole_warp = isinstance(access.owner, Elected) or access.effect.until in _AWAITED_BY_WARPS
        return Reach.THREAD if is_whole_warp or self.program.target.lanes_arrive else Reach.WARP

    def _of_hand_over(self, arrival: Step, access: Access) -> Iterator[Need]:
        """A global access is handed over with the slot, if a role that hears of that may conflict with it."""
        assert arrival.operand is not None
        acquire = defining_op(arrival.operand)
        ring = acquire.ring if isinstance(acquire, ops.Acquire) else arrival.operand
        informed = self.program.global_order.informed(self.role.operation, ring, isinstance(acquire, ops.Put))
        rival = next((other for role, other in self.rivals(access).items() if role in informed), None)
        is_tied = access.phase is Phase.TIED and access.feeds(arrival.operand)
        if rival is None or is_tied or same(access.signal, arrival.operand):
            return
        # A commit publishes only its MMAs, so the first warp's accesses go with the arrivals of the others.
        reach = Reach.ROLE if arrival.attributes.get("by_commit") else self._reach_of_arrival(access)
        yield Need(
            rival,
            reach,
            self.needs_fence(access),
            access.root == rival.root and access.region.surely_overlaps(rival.region),
        )

    def _rivals(self, access: Access) -> dict[ir.Operation, Access]:
        """For each role that rings lead to, one of its accesses that may conflict with this one to global memory."""
        program = self.program
        if access.space != "global" or not program.global_order.is_needed:
            return {}
        linked, region = program.global_order.linked_to(self.role.operation), access.region.leaving(self.role.operation)

        def is_rival(other: Access) -> bool:
            if program.orders_blocks:
                return other.sets_flag or share_memory(access, other) or (access.acquires and other.space == "global")
            return conflict(access, EVERYWHERE if access.is_merged else region, other)

        found = ((role.operation, next(filter(is_rival, role.all_accesses), None)) for role in program.roles)
        return {role: other for role, other in found if other and role in linked}

    def _needs_fence(self, access: Access) -> bool:
        return access.space is not None and self.program.needs_fence(access)

    def _is_fenced_at_release(self, access: Access) -> bool:
        if access.phase is not Phase.INHERITED:
            return self.needs_fence(access)
        # Takers inherit it anew with each slot, so only what the putters do next needs the fence here.
        rivals = (other.slot for other in self.program.asynchronous if may_meet(access, other))
        return any(slot is None or isinstance(defining_op(slot), ops.Put) for slot in rivals)

    def _concerns_other_roles(self, access: Access) -> bool:
        """A ring orders the accesses to its own slots."""
        others = (other for role in self.program.roles if role is not self.role for other in role.all_accesses)
        return (
            access.slot is None
            and not access.is_note
            and any(may_meet(access, other) or (other.sets_flag and access.space == "global") for other in others)
        )
