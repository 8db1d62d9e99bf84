"""Warp specialisation of `tcgen05.mma`: a warp of their own issues a role's MMAs, ahead of the epilogue.

before: role:     for tile: mainloop; epilogue
after:  MMA warp: for tile: put(accumulators); mainloop
        role:     for tile: take(accumulators); epilogue
"""

from collections.abc import Iterable

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.resources import Budget, Request, tensor_columns
from tilewright_dialect.structure import Kernel, Role, ancestors, loops_around
from tilewright_dialect.targets import MAX_ROLES, MAX_WARPS, Feature
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice, users
from tilewright_lowering.analysis.memory.global_order import GlobalOrder, may_change_during
from tilewright_lowering.analysis.memory.tensor_memory import column_count
from tilewright_lowering.analysis.memory.views import kernel_of, root_of, slot_of, tile_ops, written_roots
from tilewright_lowering.builders.rewriting import after, before, keep_only, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.transforms.warp_specialization.roles import clone_role, effects_of


@kernel_pass("tile-specialize-mma-warp", only_with=ops.TensorBuffer)
def specialize_mma_warp(kernel: Kernel, options: Options) -> None:
    """Move each accumulation that starts from zero, and reads only a ring's slots, to a new role of one warp.

    Its results come back through a ring in tensor memory, of two stages if they fit: the next accumulation then
    overlaps the work on the last, be that a tile's epilogue or the scaling of one step along K.
    """
    for role in kernel.roles if options.target.has(Feature.TENSOR_MEMORY) else ():
        written, movable = may_change_during(kernel.operation), []
        # A ring has no end, so no buffer is counted on to share its columns.
        budget = Budget.of_tensor_memory(_requests(tile_ops(kernel.body)))
        for buffer in tile_ops(role.body):
            if not isinstance(buffer, ops.TensorBuffer) or not (mmas := _mmas(buffer)):
                continue
            mma = mmas[0].operation
            if not (obstacle := _obstacle(buffer, role, written) or _shortage(kernel, budget)):
                remarks.applied(mma.location, "MMAs given to a warp of their own")
                movable.append(buffer)
            elif loops_around(mma):  # a lone MMA has nothing to run ahead of
                obstacle.remark(mma.location, "MMAs not given to a warp of their own")
        if movable:
            _specialize(role, movable, _stages(movable, budget), written)
    remove_dead_code(kernel.operation)


def _obstacle(buffer: ops.TensorBuffer, role: Role, written: set[ir.Value]) -> Obstacle | None:
    if not _is_plain(buffer):
        return Obstacle("the accumulator does not start from zero", "start from zeros, and add the rest afterwards")
    if not _needs(role, _mmas(buffer), written):
        return Obstacle(
            "an operand does not come straight from a ring, or whether the MMA runs depends on a tile",
            "load both operands in a loop with stages, and multiply them as they are",
        )
    return None


def _shortage(kernel: Kernel, budget: Budget) -> Obstacle | None:
    roles = kernel.roles
    if len(roles) >= MAX_ROLES or sum(each.warps for each in roles) >= MAX_WARPS:
        return Obstacle("the block has no room for another role", "use fewer or narrower roles")
    if not budget.fits:
        return Obstacle("the accumulators do not fit in tensor memory all at once", "use fewer or smaller ones")
    return None


def _stages(buffers: list[ops.TensorBuffer], budget: Budget) -> int:
    if budget.plus(_requests(buffers)).fits:
        return 2
    for buffer in (buffer for buffer in buffers if loops_around(buffer.operation)):
        cause, remedy = "tensor memory has no room for a second copy", "use a tile of fewer columns"
        remarks.missed(buffer.operation.location, "accumulator not double-buffered", cause=cause, remedy=remedy)
    return 1


def _requests(operations: Iterable[Op]) -> list[Request]:
    return [tensor_columns(column_count(op)) for op in operations if isinstance(op, ops.TensorBuffer)]


def _mmas(buffer: ops.TensorBuffer) -> list[Op]:
    return [user for user in users(buffer.result) if isinstance(user, ops.TensorMma)]


def _is_plain(buffer: ops.TensorBuffer) -> bool:
    """Whether MMAs write it, one load reads it, and nothing else happens to it."""
    others = [user for user in users(buffer.result) if not isinstance(user, ops.TensorMma)]
    return buffer.ring is None and len(others) == 1 and isinstance(others[0], ops.TmemLoad)


def _ring_of(slot: ir.Value) -> ir.Value:
    return slot.owner.operands[0]


def _needs(role: Role, mmas: list[Op], written: set[ir.Value]) -> list[Op]:
    """The ops that a second role must run to make `mmas`, and to keep its turn; none if it cannot."""
    everything, own_writes = tile_ops(role.body), written_roots(role.body)
    wanted = mmas + [op for op in everything if isinstance(op, ops.Rendezvous)]
    rings: set[ir.Value] = set()
    while True:
        releases = [op for op in everything if isinstance(op, ops.Release) and _ring_of(op.slot) in rings]
        operations = backward_slice([op.operation for op in wanted + releases], role.operation).operations
        needed = [op for operation in operations if (op := as_tile_op(operation))]
        if rings == (taken := {op.ring for op in needed if isinstance(op, ops.Take)}):
            break
        rings = taken

    def is_steady(view: ir.Value) -> bool:
        if types.is_global(view.type):
            return root_of(view) not in written
        return types.is_tensor_memory(view.type) or (slot_of(view) is not None and root_of(view) not in own_writes)

    for op in needed:
        has_tile = any(types.is_tile(result.type) for result in op.operation.results)
        if has_tile or isinstance(op, ops.Put) or not all(is_steady(use.view) for use in op.memory_uses()):
            return []
    return wanted + releases if mmas else []


def _beside(buffer: ops.TensorBuffer, user: Op) -> ir.Operation:
    """The statement of the buffer's block that holds `user`."""
    return next(each for each in (user.operation, *ancestors(user.operation)) if each.block == buffer.operation.block)


def _hold(side: type[ops.Acquire], copies: ops.TensorBuffer, buffer: ops.TensorBuffer, accesses: list[Op]) -> Op:
    """Makes `accesses` use a slot in place of `buffer`, and gives its release."""
    holders = {_beside(buffer, op) for op in accesses}
    first, *_, last = [view.operation for view in buffer.operation.block if view.operation in holders] * 2
    with before(first, buffer.operation.location):
        view = ops.SlotBuffer.build(slot := side.build(copies.ring), copies.result)
    for op in accesses:
        op.operation.replace_uses_of_with(buffer.result, view)
    with after(last), buffer.operation.location:
        return ops.Release.create(slot)


def _specialize(role: Role, buffers: list[ops.TensorBuffer], stages: int, written: set[ir.Value]) -> None:
    mmas = [mma for buffer in buffers for mma in _mmas(buffer)]
    needs, leaving = _needs(role, mmas, written), list(mmas)
    with before(role.operation, mmas[0].operation.location):
        signal = ops.Mbarrier.build()
    for buffer in buffers:
        with before(role.operation, buffer.operation.location):
            ring = ops.Ring.build(stages=stages, label="accumulators")
            copies = ops.TensorBuffer.create(ring, type=buffer.result.type, label=buffer.label)
        leaving.append(_hold(ops.Put, copies, buffer, _mmas(buffer)))
        _hold(ops.Take, copies, buffer, [user for user in users(buffer.result) if user])
    issuer, clones = clone_role(role, 1, mmas[0].operation.location)
    for mma in mmas:
        ops.TensorMma(clones[mma.operation]).signal = signal
    gone = {op.operation for op in leaving}
    staying = [op.operation for op in effects_of(role) if op.operation not in gone]
    keep_only(issuer.operation, [clones[op.operation] for op in needs + leaving])
    keep_only(role.operation, staying)
    if not GlobalOrder(kernel_of(role.operation)).is_needed:  # else a take matters even where its slot is unread
        _leave_unread_rings(role, issuer)


def _leave_unread_rings(role: Role, issuer: Role) -> None:
    slots = [slot for op in tile_ops(role.body) for use in op.memory_uses() if (slot := slot_of(use.view)) is not None]
    unread = {op.ring for op in tile_ops(issuer.body) if isinstance(op, ops.Take)} - set(map(_ring_of, slots))
    kept = [op for op in effects_of(role) if not isinstance(op, ops.Release) or _ring_of(op.slot) not in unread]
    keep_only(role.operation, [op.operation for op in kept])
