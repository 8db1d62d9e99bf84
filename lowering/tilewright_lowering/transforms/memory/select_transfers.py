"""Instruction selection for copies: TMA, bulk or `cp.async`, with guards and slower ways to fall back on."""

from collections import defaultdict
from functools import reduce

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Kernel, Role, ancestors, blocks_of
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import abi, remarks
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.global_order import GlobalOrder
from tilewright_lowering.analysis.memory.regions import Region
from tilewright_lowering.analysis.memory.views import kernel_of, root_of, slot_of, tile_ops, written_roots
from tilewright_lowering.analysis.resources.footprint import ring_of
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.analysis.uniformity import differs_between_blocks
from tilewright_lowering.builders.rewriting import before, building, erase, new_branch, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import fresh_gathers, load_whole, store_whole
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.memory.transfer_routes import EMPTY, Route, Router


@kernel_pass("tile-select-transfers", only_with=ops.Transfer)
def select_transfers(kernel: Kernel, options: Options) -> None:
    """Make each `copy` and `store_buffer` a TMA, bulk or `cp.async` transfer where that is right.

    What cannot be proved is tested at run time, and the last resort is the op itself: plain loads and stores.
    """
    ranges, order, replaced = IntegerRanges(), GlobalOrder(kernel), []
    for role in kernel.roles:
        operations, written = tile_ops(role.body), written_roots(role.body)
        by_slot = defaultdict(list)
        for op in operations:
            for use in op.memory_uses():
                by_slot[slot_of(use.view), root_of(use.view)].append((op, use))
        for op in operations:
            if isinstance(op, ops.Copy | ops.StoreBuffer) and not op.detour:
                others = [
                    Region.of(o, use, ranges)
                    for o, use in by_slot[slot_of(op.buffer), root_of(op.buffer)]
                    if _may_follow(o, op)
                ]
                slot = None if order.outruns_a_release(op) else _slot_to_signal(op, others, written, ranges)
                with before(op.operation):
                    router = Router(op, ranges)
                    routes = _routes(router, slot, _shares(kernel, op, slot, options.target), options.target)
                    _emit(routes, router)
                if isinstance(op, ops.Copy) and op.multicast and kernel.cluster_size > 1:
                    _report_multicast(router, slot, options.target)
                replaced.append(op.operation)
    erase(replaced)
    remove_dead_code(kernel.operation)


def _may_follow(first: Op, second: Op) -> bool:
    """Whether two different ops can both run, in either order."""
    blocks = {parent.parent: parent.block for parent in (first.operation, *ancestors(first.operation)) if parent.parent}
    for inner in (second.operation, *ancestors(second.operation)):
        if inner.parent in blocks:
            return first.operation != second.operation and (
                inner.parent.name != Branch.OP_NAME or blocks[inner.parent] == inner.block
            )
    return True


def _slot_to_signal(
    op: ops.Transfer, others: list[Region], written: set[ir.Value], ranges: IntegerRanges
) -> ir.Value | None:
    """A copy may complete on its slot's mbarrier only if this role never has to wait for it."""
    slot = slot_of(op.buffer)
    if slot is None or not isinstance(op, ops.Copy) or not isinstance(put := defining_op(slot), ops.Put):
        return None
    own = Region.of(op, next(use for use in op.memory_uses() if use.effect.writes), ranges)
    if root_of(op.source) in written or any(own.may_overlap(other) for other in others):
        return None
    for parent in ancestors(op.operation):
        if parent == put.operation.parent:
            return slot
        if parent.name != Branch.OP_NAME and own.may_overlap(own.in_earlier_iteration(parent, ranges)):
            return None
    return None


def _shares(kernel: Kernel, op: ops.Transfer, slot: ir.Value | None, target: Target) -> int:
    """Among how many blocks the fetching is shared."""
    if not isinstance(op, ops.Copy) or not op.multicast or kernel.cluster_size == 1:
        return 1
    ring = defining_op(root_of(op.target))
    acquires = (
        [user for user in users(ring.ring) if isinstance(user, ops.Acquire)] if isinstance(ring, ops.RingBuffer) else []
    )
    if culprit := differs_between_blocks(kernel, [user.operation for user in (op, *acquires)]):
        raise op.error(
            "the blocks of a cluster may not all make this same copy",
            cause=f"its coordinates, or how often its ring is used, depend on {culprit.name} "
            f"at {source_lines(culprit.operation.location)[0]}",
            remedy="drop multicast=True, or loop with tw.tiles(..., per_cluster=True) "
            "and keep tw.cluster_rank() out of it",
        )
    return kernel.cluster_size if slot is not None and target.has(Feature.MULTICAST) else 1


def _report_multicast(router: Router, slot: ir.Value | None, target: Target) -> None:
    where, what = router.op.operation.location, f"copy of {router.name}"
    if router.multicasts and not router.obstacle:
        remarks.applied(where, f"{what} multicast to the cluster")
        return
    if not target.has(Feature.MULTICAST):
        cause, remedy = f"{target.name} has no fast multicast", "drop the cluster on this target"
    elif slot is None:
        cause, remedy = "this role has to wait for it", "copy into a slot of a ring, and leave that part to the takers"
    elif router.obstacle or router.tensor.gathers:
        cause, remedy = router.obstacle or "its rows are gathered", "copy from a view that TMA can address"
    else:
        cause, remedy = "its tile does not split into aligned TMA boxes", "give each block a multiple of 8 rows"
    remarks.missed(where, f"{what} not multicast", cause=cause, remedy=remedy)


def _may_make_a_map(op: ops.Transfer, slot: ir.Value | None) -> bool:
    """Only the compiler's own producer does. Its block may have to wait for the memory of another."""
    kernel = kernel_of(op.operation)
    is_produced = slot is not None and ring_of(ops.Put(slot.owner.operation)).elastic > 0
    return is_produced and kernel.cluster_size == 1 and not abi.is_cooperative(kernel)


def _routes(router: Router, slot: ir.Value | None, shares: int, target: Target) -> list[Route]:
    op, routes = router.op, []

    def signal() -> ir.Value:
        role = Role.around(op.operation)
        assert role is not None
        with before(role.operation, op.operation.location):
            return slot or ops.Mbarrier.build()

    needs_mbarrier = isinstance(op, ops.Copy) and slot is None
    if target.has(Feature.TMA) and not (
        needs_mbarrier and Economy.NO_LOAD_MBARRIERS.is_made_in(kernel_of(op.operation))
    ):
        rows = router.bulk(signal) if router.is_long_row and shares == 1 else None
        if fastest := rows or router.tma(signal, shares, _may_make_a_map(op, slot)) or router.bulk(signal):
            routes.append(fastest)
        elif router.tensor.is_regrouped and not router.obstacle and not router.tensor.gathers:
            cause = "a kernel makes its own tensor maps only for a mainloop's loads, and outside clusters"
            remedy = "reshape the tensor before the launch"
            remarks.missed(op.operation.location, f"no TMA for reshaped {router.name}", cause=cause, remedy=remedy)
    if isinstance(op, ops.Copy):
        # A tensor that no map describes is nearly always empty, and not worth a second fast path.
        doubts = [
            why
            for route in routes
            for why, holds in route.conditions.items()
            if router.ranges.constant(holds.value) != 1
        ]
        if doubts != [EMPTY]:
            routes += router.async_copies()
    return routes


def _emit(routes: list[Route], router: Router) -> None:
    ranges = router.ranges
    if not routes:
        _emit_plainly(router)
        return
    route, *slower = routes
    doubts = {why: holds for why, holds in route.conditions.items() if ranges.constant(holds.value) != 1}
    if not doubts:
        route.emit()
    elif failed := [why for why, holds in doubts.items() if ranges.constant(holds.value) == 0]:
        router.obstacle = router.obstacle or failed[0]
        _emit(slower, router)
    else:
        branch = Branch(new_branch(reduce(Scalar.__and__, doubts.values()).value, has_else=True))
        branch.slow_else = f"{router.name}: {', or '.join(doubts)}"
        fast, slow = blocks_of(branch.operation)
        with building(fast):
            route.emit()
        with building(slow):
            _emit(slower, router)


def _emit_plainly(router: Router) -> None:
    op, view = router.op, fresh_gathers(router.op.tensor)
    if len(router.tensor.gathers) < 2:
        plain = as_tile_op(op.operation.clone())
        assert isinstance(plain, ops.Transfer)
        plain.operation.replace_uses_of_with(op.tensor, view)
        plain.detour = router.obstacle or "no faster instruction applies"
        return
    type_ = types.tile_type(router.shape, router.dtype)
    if isinstance(op, ops.Copy):
        store_whole(ops.Load.build(view, ops.Constant.of(0, router.dtype), op.coords, type=type_), op.buffer)
    else:
        write = ops.AtomicAdd if isinstance(op, ops.StoreBuffer) and op.accumulate else ops.Store
        write.create(load_whole(op.buffer, type_), view, op.coords)
