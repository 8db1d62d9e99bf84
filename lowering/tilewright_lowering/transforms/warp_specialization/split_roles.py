"""Partitioning: makes each role a whole program of its own, standing at the top of the kernel."""

from itertools import count

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Kernel, Role, ancestors, loops_around, walk
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.memory.global_order import uses_a_flag
from tilewright_lowering.analysis.memory.views import kernel_of, root_of, tile_ops, written_roots
from tilewright_lowering.builders.rewriting import Uses, after, before, inline, keep_only
from tilewright_lowering.builders.subviews import load_whole, store_whole
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.warp_specialization.roles import clone_role, wrap_in_role


@kernel_pass("tile-split-roles")
def split_roles(kernel: Kernel, options: Options) -> None:
    """Give each role its own copy of the scalars and control flow around it. A kernel without roles becomes one.

    Other code outside the roles runs on the widest role's warps. Where it touches what another role does, all roles
    meet before or after their own code, and a scalar that only it can compute is passed through shared memory.
    """
    roles = kernel.roles
    if not roles:
        _hoist_buffers(wrap_in_role(kernel, kernel.warps), everything=False)
        return
    host = max(roles, key=lambda role: role.warps)
    outside = [op for op in tile_ops(kernel.body) if Role.around(op.operation) is None]
    written = written_roots(kernel.body)
    private = [op for op in outside if _is_hosts_alone(op, written)]
    _check_outside(private, roles)
    meeting_ids = count()
    guests = [op for role in roles if role is not host for op in tile_ops(role.body)]
    everyones = _meet_around(roles, private, guests, meeting_ids)
    hosts = [op.operation for op in private if not op.is_removable]
    _pass_scalars(kernel, {op.operation for op in private}, guests, everyones, hosts, meeting_ids)
    whole = wrap_in_role(kernel, host.warps)
    _hoist_buffers(whole, everything=True)
    for role in roles:
        own = [op.operation for op in tile_ops(role.body) if not op.is_removable]
        program, copies = clone_role(whole, role.warps, role.operation.location)
        body = Role(copies[role.operation])
        inline(body.operation, body.body)
        keep_only(program.operation, [copies[op] for op in own + everyones + (hosts if role is host else [])])
    whole.operation.erase()


def _hoist_buffers(whole: Role, everything: bool) -> None:
    """Rings, and with `everything` the buffers outside the author's roles, belong to the whole block."""
    for op in tile_ops(whole.body):
        role = Role.around(op.operation)
        is_common = everything and role is not None and role.operation == whole.operation
        if isinstance(op, ops.Ring | ops.RingBuffer) or (isinstance(op, ops.Shared) and is_common):
            op.operation.move_before(whole.operation)


def _is_hosts_alone(op: Op, written: set[ir.Value]) -> bool:
    """Whether other warps cannot simply repeat `op`."""
    if any(types.is_tile(value.type) for value in (*op.operation.operands, *op.operation.results)):
        return True
    return op.ordered or any(root_of(use.view) in written for use in op.memory_uses())


def _check_outside(private: list[Op], roles: list[Role]) -> None:
    first, last = roles[0].operation, roles[-1].operation
    for op in private:
        if isinstance(op, ops.Acquire):
            raise op.error(
                "a ring is used outside the roles",
                cause="in a kernel with roles, this code would wait for a role that shares its warps",
                remedy="give it a role of its own, with `with tw.role(warps=...)`",
            )
        around = (op.operation, *ancestors(op.operation))
        statement = next((o for o in around if o.parent and o.block == first.block), None)
        is_between = statement and first.is_before_in_block(statement) and statement.is_before_in_block(last)
        if is_between and any(op.memory_uses()) and not op.is_removable:
            raise op.error(
                "this stands between two roles",
                cause="roles run at the same time, so nothing can come after one and before the next",
                remedy="move it above the first role, below the last, or into one",
            )


def _meet_around(roles: list[Role], private: list[Op], guests: list[Op], ids: "count[int]") -> list[ir.Operation]:
    """Orders the code outside the roles against the roles that do not run it."""
    uses = [(root_of(use.view), use.effect.writes) for op in guests for use in op.memory_uses()]
    touched, changed = {root for root, _ in uses}, {root for root, writes in uses if writes}
    first, last = roles[0].operation, roles[-1].operation
    order = {operation: position for position, operation in enumerate(walk(kernel_of(first).body))}
    loops = loops_around(first)
    guests_use_flags = any(map(uses_a_flag, guests))
    sides: set[bool] = set()
    for op in private:
        for use in op.memory_uses():
            is_flagged = types.is_global(use.view.type) and (guests_use_flags or uses_a_flag(op))
            if is_flagged or root_of(use.view) in (touched if use.effect.writes else changed):
                repeats = any(loop in loops for loop in ancestors(op.operation))
                sides |= {True, False} if repeats else {order[op.operation] < order[last]}
    meetings = []
    for is_earlier in sorted(sides, reverse=True):
        with before(first) if is_earlier else after(last):
            reason = f"the code {'before' if is_earlier else 'after'} the roles touches memory that they use"
            meetings.append(ops.Rendezvous.create(id=next(ids), reason=reason).operation)
    return meetings


def _pass_scalars(
    kernel: Kernel,
    private: set[ir.Operation],
    guests: list[Op],
    everyones: list[ir.Operation],
    hosts: list[ir.Operation],
    ids: "count[int]",
) -> None:
    while True:
        needs = backward_slice([op.operation for op in guests] + everyones, kernel.operation, private.__contains__)
        wanted = [op for op in walk(kernel.body) if op in private and any(r in needs.values for r in op.results)]
        if not wanted:
            return
        for operation, value in [(op, result) for op in wanted for result in op.results if result in needs.values]:
            if not types.is_scalar(value.type):
                raise error_at(operation.location, "a role uses a tile from outside it", remedy="make it in the role")
            uses = Uses(value)
            with after(operation):
                cell = ops.Shared.build(type=types.shared_type((1,), types.dtype_of(value.type)), label="scalar")
                store_whole(value, cell)
                hosts += [use.owner.operation for use in cell.uses]
                everyones.append(ops.Rendezvous.create(id=next(ids), reason="a scalar goes to every role").operation)
                passed = load_whole(cell, value.type)
                if loops_around(operation):
                    everyones.append(ops.Rendezvous.create(id=next(ids), reason="every role has read it").operation)
            uses.replace_with(passed)
