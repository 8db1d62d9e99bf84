"""Proves that the synchronisation in the IR, whoever placed it, leaves no hazard."""

from itertools import combinations

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, as_tile_op, producer
from tilewright_dialect.effects import Completion
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Branch, Kernel, Role
from tilewright_lowering.analysis.placement import name_of, same, slot_of, tile_ops
from tilewright_lowering.analysis.uniformity import differs_between_blocks, differs_between_warps
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import statements, users
from tilewright_lowering.sync.machine import Machine
from tilewright_lowering.sync.pending import UNCOMMITTED, Hazard
from tilewright_lowering.sync.products import continues_a_product
from tilewright_lowering.sync.program import Access, Body, Program, Statement, Step, conflict
from tilewright_lowering.sync.ring_counts import check_counts
from tilewright_lowering.sync.rings import RingUse, ring_uses

_INFER = "add it, or let --tile-infer-sync do so"


@kernel_pass("tile-verify-sync")
def verify_sync(kernel: Kernel, options: Options) -> None:
    """Prove, for every path and trip count, that all conflicting accesses are ordered and all rings are well used.

    A hazard is reported as refuted where the accesses surely overlap and as undecided where they only may; both
    are errors. Counts of puts and takes that cannot be compared are accepted.
    """
    program, operations = Program(kernel), tile_ops(kernel.body)
    for use in ring_uses(kernel):
        check_counts(use)
        _check_ring(kernel, use)
    for op in operations:
        _check_placement(kernel, op)
    _check_slot_order(operations)
    unfenced: dict[ir.Value, Access] = {}
    known = -1
    while known < len(unfenced):
        known = len(unfenced)
        for role in program.roles:
            Machine(program, role, unfenced, _report).run()
    _check_between_roles(kernel, program)


def _report(hazards: list[Hazard], body: Body, index: int) -> None:
    hazard, node = hazards[0], body[index]
    access, missing = hazard.entry.access, []
    if hazard.wait and access.effect.until:
        age, kind = hazard.status.age, access.effect.until.value
        if access.effect.until is Completion.MBARRIER:
            missing.append("a wait on its mbarrier")
        else:
            missing += ["a commit"] * (age == UNCOMMITTED) + [f"a {kind} wait with at most {max(age, 0)} pending"]
    if hazard.fence:
        missing.append(f"a proxy fence on {access.space} memory")
    if hazard.barrier:
        missing.append(f"a {hazard.barrier.name.lower()} barrier")
    raise error_at(
        node.location if isinstance(node, Step) else node.operation.location,
        f"{'refuted' if hazard.is_certain else 'undecided'}: missing {', then '.join(missing)}",
        cause=f"nothing orders {hazard.reason}",
        remedy=_INFER,
    )


def _check_initialised(kernel: Kernel, source: Op, init: Op | None, scopes: tuple[str, ...]) -> None:
    top = statements(kernel.body)
    prologue = [as_tile_op(operation) for operation in top[: top.index(kernel.roles[0].operation)]]
    following = prologue[top.index(init.operation) :] if init and init.operation in top else []
    if not any(isinstance(op, ops.Barrier) and op.scope in scopes for op in following):
        raise source.error(
            "refuted: an mbarrier may be used before it is initialised",
            cause=f"the roles must be preceded by its initialisation, then a {scopes[0]} barrier",
            remedy=_INFER,
        )


def _only(source: ir.Value, kind: type[Op]) -> Op | None:
    found = [user for user in users(source) if isinstance(user, kind)]
    return found[0] if len(found) == 1 else None


def _check_ring(kernel: Kernel, use: RingUse) -> None:
    init = _only(use.ring.result, ops.InitRing)
    _check_initialised(kernel, use.ring, init, ("cluster",) if use.multicasts else ("block", "cluster"))
    assert isinstance(init, ops.InitRing)
    if (init.putters, init.takers, init.cluster_wide) != (use.putters, use.takers, bool(use.multicasts)):
        raise init.error(
            f"refuted: the mbarriers of {use.name} count the wrong arrivals",
            cause=f"{use.putters} warps put and {use.takers} take, in {use.blocks} block(s)",
            remedy=f"set putters = {use.putters} and takers = {use.takers}, "
            "with cluster_wide just when it is multicast to",
        )
    acquires = [acquire for _, own in use.puts + use.takes for acquire in own]
    for acquire in acquires:
        for kind, what in ((ops.MbarrierWait, "wait"), (ops.Arrive, "arrival")):
            if not (op := _only(acquire.result, kind)) or op.operation.block != acquire.operation.block:
                raise acquire.error(f"refuted: this slot needs exactly one {what}, in the same block", remedy=_INFER)
    if use.multicasts:
        last = as_tile_op(statements(kernel.body)[-1])
        if not isinstance(last, ops.Barrier) or last.scope != "cluster":
            cause = "a block may exit while others still arrive on its mbarriers"
            raise use.multicasts[0].error("refuted: missing a cluster barrier at the end", cause=cause, remedy=_INFER)
        if differs_between_blocks(kernel, [op.operation for op in (*use.multicasts, *acquires)]):
            summary = "undecided: the blocks of a cluster may not all make this same copy"
            raise use.multicasts[0].error(summary, remedy="make it, and every use of its ring, the same in each block")


def _check_placement(kernel: Kernel, op: Op) -> None:
    is_in_role = Role.around(op.operation) is not None
    if isinstance(op, ops.Sync):
        is_for_all = isinstance(op, ops.InitRing | ops.InitMbarrier) or getattr(op, "scope", "") in ("block", "cluster")
        if is_for_all == is_in_role or (is_for_all and op.operation.block != kernel.body):
            place = "at the top of the kernel" if is_for_all else "in a role"
            raise op.error(f"refuted: not every thread concerned reaches this {op.name}", remedy=f"put it {place}")
    is_collective = isinstance(op, ops.Rendezvous | ops.Acquire) or (isinstance(op, ops.Barrier) and op.scope == "role")
    if is_collective and op.operation.parent.name != Role.OP_NAME and differs_between_warps(kernel, op.operation):
        raise op.error(
            f"undecided: some warps may skip this {op.name}", remedy="take it out of code that tests the warp"
        )
    if isinstance(op, ops.Wgmma) and not op.fence and not continues_a_product(op):
        raise op.error(
            "refuted: missing a register fence", cause="its registers were used otherwise before", remedy=_INFER
        )
    if isinstance(op, ops.Mbarrier) and (loads := [u for u in users(op.result) if isinstance(u, ops.SignallingLoad)]):
        _check_initialised(kernel, op, _only(op.result, ops.InitMbarrier), ("block", "cluster"))
        roles = {role.operation for user in users(op.result) if user and (role := Role.around(user.operation))}
        if len(roles) > 1 or any(getattr(load, "multicast", False) for load in loads):
            raise op.error("refuted: this mbarrier serves one role of one block", remedy="use a ring")
    if isinstance(op, ops.SignallingLoad) and not isinstance(source := producer(op.signal), ops.Mbarrier):
        fills_its_slot = isinstance(source, ops.Put) and same(slot_of(op.target), op.signal)
        if not fills_its_slot:
            raise op.error("refuted: a load can signal only the slot that it fills", remedy="signal a tile.mbarrier")


def _check_slot_order(operations: list[Op]) -> None:
    held: set[ir.Value] = set()
    for op in operations:
        slots = [slot for use in op.memory_uses() if (slot := slot_of(use.view))]
        slots += [op.slot] if isinstance(op, ops.Arrive | ops.CopyArrive) else []
        if any(slot not in held for slot in slots):
            raise op.error(
                "refuted: the slot is not this side's here", remedy="move this between its wait and its arrival"
            )
        if isinstance(op, ops.MbarrierWait):
            held.add(op.signal)
        elif isinstance(op, ops.Arrive):
            held.remove(op.slot)


def _epochs(body: Body, current: frozenset[int], found: dict[Access, frozenset[int]]) -> frozenset[int]:
    """Notes for each access which rendezvous may have been the last before it; -1 stands for none."""
    for node in body:
        if isinstance(node, Step):
            current = frozenset({node.attributes["id"]}) if node.kind is ops.Rendezvous else current
        elif node.operation.name == Branch.OP_NAME:
            ends = [_epochs(inner, current, found) for inner in node.bodies]
            current = frozenset().union(*ends, current if len(ends) == 1 else ())
        else:
            found |= {access: found.get(access, frozenset()) | current for access in node.accesses}
            while node.bodies:
                ends = [current]
                for inner in node.bodies:
                    ends.append(_epochs(inner, ends[-1], found))
                if (wider := frozenset().union(*ends)) == current:
                    break
                current = wider
    return current


def _side(access: Access) -> type | None:
    return type(producer(access.slot)) if access.slot else None


def _check_between_roles(kernel: Kernel, program: Program) -> None:
    meetings = [
        [n.attributes["id"] for n in role.nested() if isinstance(n, Step) and n.kind is ops.Rendezvous]
        for role in program.roles
    ]
    for role, ids in zip(program.roles, meetings, strict=True):
        if ids != meetings[0] or len(set(ids)) != len(ids):
            summary = "refuted: the roles do not all meet at the same places"
            raise error_at(
                role.operation.location, summary, remedy="give every role each tile.rendezvous once, in order"
            )
    epochs: dict[Access, frozenset[int]] = {}
    for role in program.roles:
        _epochs(role.bodies[0], frozenset({-1}), epochs)
    for one, other in combinations(program.roles, 2):
        for first, second in ((a, b) for a in _shared(one) for b in _shared(other)):
            is_handed_over = first.root == second.root and _side(first) != _side(second)
            is_atomic = first.effect.atomic and second.effect.atomic
            if epochs[first] & epochs[second] and not is_handed_over and not is_atomic and _may_collide(first, second):
                raise error_at(
                    second.statement.operation.location,
                    f"two roles use {name_of(second.root)} at the same time",
                    cause=f"nothing orders {first} and {second}",
                    remedy="hand the data over in a tw.ring, or give each role its own part of the buffer",
                )


def _shared(role: Statement) -> list[Access]:
    return [access for access in role.all_accesses if access.space == "shared"]


def _may_collide(first: Access, second: Access) -> bool:
    return conflict(first, first.region.leaving(_role_of(first)), second)


def _role_of(access: Access) -> ir.Operation:
    return list(access.statement.enclosing())[-1].operation
