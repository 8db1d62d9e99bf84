"""Warp specialisation of the epilogue: a warp of their own makes the global stores of a role that multiplies.

before: role:       for tile: mainloop; store(c, acc)
after:  role:       for tile: mainloop; store(put(results), acc)
        store warp: for tile: store_buffer(take(results), c)
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.layouts.shared_layout import MAX_PANEL_BYTES, SharedLayout
from tilewright_dialect.structure import Kernel, Role, loops_around
from tilewright_dialect.targets import MAX_ROLES, WARPGROUP_WARPS, Target
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.global_order import uses_a_flag
from tilewright_lowering.analysis.memory.shared_access import allows_matrices, plan_access
from tilewright_lowering.analysis.memory.views import label_for, root_of, tile_ops, written_roots
from tilewright_lowering.analysis.resources.staging import is_worth_staging, spare_for_stores
from tilewright_lowering.builders.rewriting import before, keep_only
from tilewright_lowering.builders.subviews import store_whole
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.warp_specialization.roles import clone_role, effects_of


@kernel_pass("tile-specialize-store-warp")
def specialize_store_warp(kernel: Kernel, options: Options) -> None:
    """Hand the results that a loop of `wgmma` tiles stores to a new role of one warp, through a ring each.

    That warp finds where they go and waits for TMA, while the MMAs go on. This takes room for whole results in
    shared memory, and a spare warp in a warpgroup of narrow roles.
    """
    for role in kernel.roles:
        operations, roles = tile_ops(role.body), kernel.roles
        has_spare_warp = sum(each.warps for each in roles) % WARPGROUP_WARPS and len(roles) < MAX_ROLES
        if not has_spare_warp or not any(isinstance(op, ops.Wgmma) for op in operations):
            continue
        repeated = [op for op in operations if isinstance(op, ops.Store) and loops_around(op.operation)]
        stores = [store for store in repeated if is_worth_staging(store)]
        layouts = [layout for store in stores if (layout := _buffer_layout(store, options.target))]
        if not stores or len(layouts) < len(stores):
            continue
        fits = sum(each.size for each in layouts) <= spare_for_stores(kernel, options.target)
        if fits and _can_move(stores, role, kernel):
            _specialize(role, dict(zip(stores, layouts, strict=True)))


def _buffer_layout(store: ops.Store, target: Target) -> SharedLayout | None:
    """Narrower panels would take too many TMA instructions."""
    held, shape = assigned_layout(store.value), store.access_shape()
    layout = SharedLayout.widest(shape, types.dtype_of(store.value.type).itemsize, 1)
    plan = plan_access(held, shape, layout, allows_matrices(held, True, target))
    return layout if plan and not plan.conflicts and 2 * layout.panel >= MAX_PANEL_BYTES else None


def _can_move(stores: list[ops.Store], role: Role, kernel: Kernel) -> bool:
    """Whether nothing else touches their tensors, and another warp can work out when and where they store."""
    roots, written = {root_of(store.target) for store in stores}, written_roots(kernel.body)
    accesses = [op for op in tile_ops(kernel.body) if any(root_of(use.view) in roots for use in op.memory_uses())]
    if len(accesses) > len(stores) or any(isinstance(op, ops.Rendezvous) for op in tile_ops(role.body)):
        return False
    if any(map(uses_a_flag, tile_ops(kernel.body))):  # another block may be waiting for these stores
        return False
    places = [value for store in stores for value in (store.target, *store.coords)]
    needs = backward_slice([store.operation.parent for store in stores], role.operation, results=places)

    def is_repeatable(op: Op) -> bool:
        reads_steadily = all(
            types.is_global(use.view.type) and root_of(use.view) not in written for use in op.memory_uses()
        )
        return reads_steadily and not op.ordered and not any(types.is_tile(each.type) for each in op.operation.results)

    return all(is_repeatable(op) for operation in needs.operations if (op := as_tile_op(operation)))


def _specialize(role: Role, layouts: dict[ops.Store, SharedLayout]) -> None:
    sent: list[ir.Operation] = []
    for store, layout in layouts.items():
        label, type_ = label_for(store.target), types.shared_type(layout.shape, types.dtype_of(store.value.type))
        with before(role.operation, store.operation.location):
            ring = ops.Ring.build(stages=1, label="results", drained=True)
            buffer = ops.RingBuffer.build(ring, type=type_, label=label, inner=layout.inner, panel=layout.panel)
        with before(store.operation):
            store_whole(store.value, ops.SlotBuffer.build(slot := ops.Put.build(ring), buffer))
            ops.Release.create(slot)
            view = ops.SlotBuffer.build(slot := ops.Take.build(ring), buffer)
            sent += [
                ops.StoreBuffer.create(view, store.target, store.coords).operation,
                ops.Release.create(slot).operation,
            ]
    sender, clones = clone_role(role, 1, sent[0].location)
    gone = {*sent, *(store.operation for store in layouts)}
    staying = [op.operation for op in effects_of(role) if op.operation not in gone]
    keep_only(sender.operation, [clones[operation] for operation in sent])
    keep_only(role.operation, staying)
