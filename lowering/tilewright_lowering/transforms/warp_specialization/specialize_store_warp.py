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
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.global_order import uses_a_flag
from tilewright_lowering.analysis.memory.shared_access import allows_matrices, plan_access
from tilewright_lowering.analysis.memory.views import ViewInfo, label_for, name_of, root_of, tile_ops, written_roots
from tilewright_lowering.analysis.resources.staging import Write, is_worth_staging, spare_for_stores
from tilewright_lowering.builders.rewriting import before, keep_only
from tilewright_lowering.builders.subviews import store_whole
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.transforms.warp_specialization.roles import clone_role, effects_of


@kernel_pass("tile-specialize-store-warp", only_with=ops.Wgmma)
def specialize_store_warp(kernel: Kernel, options: Options) -> None:
    """Hand the results that a loop of `wgmma` tiles stores to a new role of one warp, through a ring each.

    That warp finds where they go and waits for TMA, while the MMAs go on. This takes room for whole results in
    shared memory, and a spare warp in a warpgroup of narrow roles. Only those of the innermost loops are handed over,
    and in a mainloop atomic additions too.
    """
    for role in () if Economy.NO_OPTIONAL_BUFFERS.is_made_in(kernel) else kernel.roles:
        operations = tile_ops(role.body)
        writes = [op for op in operations if isinstance(op, Write) and is_worth_staging(op)]
        writes = [op for op in writes if isinstance(op, ops.Store) or _is_in_a_mainloop(op)]
        depth = max((len(loops_around(op.operation)) for op in writes), default=0)
        stores = [op for op in writes if len(loops_around(op.operation)) == depth > 0]
        if not stores or not any(isinstance(op, ops.Wgmma) for op in operations):
            continue
        where = stores[-1].operation.location
        try:
            _check_movable(stores, role, kernel)
            layouts = _buffer_layouts(stores, kernel, options.target)
        except Obstacle as obstacle:
            obstacle.remark(where, "stores not given to a store warp")
        else:
            remarks.applied(where, "stores given to a store warp")
            _specialize(role, layouts)


def _is_in_a_mainloop(write: Write) -> bool:
    """Whether it follows each MMA of an inner loop, rather than a whole tile's."""
    is_beside_mmas = any(view.operation.name == ops.Wgmma.name for view in write.operation.block)
    return is_beside_mmas and len(loops_around(write.operation)) > 1


def _buffer_layouts(stores: list[Write], kernel: Kernel, target: Target) -> dict[Write, SharedLayout]:
    layouts = {store: layout for store in stores if (layout := _buffer_layout(store, target))}
    if len(layouts) < len(stores):
        least = MAX_PANEL_BYTES // 2
        raise Obstacle(
            "no wide swizzle lets the result into shared memory without bank conflicts",
            f"store tiles whose rows are a multiple of {least} bytes",
        )
    if (needed := sum(each.size for each in layouts.values())) > (spare := spare_for_stores(kernel, target)):
        raise Obstacle(
            f"whole results need {needed} bytes of shared memory, and {max(spare, 0)} are free",
            "use fewer stages, a smaller tile or a narrower type of result",
        )
    return layouts


def _buffer_layout(store: Write, target: Target) -> SharedLayout | None:
    """Narrower panels would take too many TMA instructions."""
    held, shape = assigned_layout(store.value), store.access_shape()
    layout = SharedLayout.widest(shape, types.dtype_of(store.value.type).itemsize, ViewInfo.of(store.target).inner or 0)
    plan = plan_access(held, shape, layout, allows_matrices(held, True, target))
    # No wide swizzle spares 32-bit fragments two-way conflicts. In a mainloop, waiting for TMA would cost more.
    suits = plan and (not plan.conflicts or (layout.itemsize == 4 and _is_in_a_mainloop(store)))
    return layout if suits and 2 * layout.panel >= MAX_PANEL_BYTES else None


def _check_movable(stores: list[Write], role: Role, kernel: Kernel) -> None:
    """That there is a warp to spare, nothing else touches the tensors, and it can work out when and where to store."""
    roles = kernel.roles
    if len(roles) >= MAX_ROLES:
        raise Obstacle(f"the kernel already has {MAX_ROLES} roles", "merge two of them")
    if not sum(each.warps for each in roles) % WARPGROUP_WARPS:
        raise Obstacle(
            "the kernel's warps fill whole warpgroups, so none is spare",
            "leave the loads to a producer of one warp: give their loop stages, and aligned tensors",
        )
    roots, written = {root_of(store.target) for store in stores}, written_roots(kernel.body)
    accesses = [op for op in tile_ops(kernel.body) if any(root_of(use.view) in roots for use in op.memory_uses())]
    if len(accesses) > len(stores):
        names = " or ".join(sorted(map(name_of, roots)))
        raise Obstacle(f"the kernel also accesses {names} elsewhere", "store to a tensor that nothing else touches")
    if any(isinstance(op, ops.Rendezvous) for op in tile_ops(role.body)):
        raise Obstacle("the role waits for all the others at some point", "hand data over through a ring instead")
    if any(map(uses_a_flag, tile_ops(kernel.body))):
        raise Obstacle("another block may be waiting for these stores", "move what waits to a later kernel")
    places = [value for store in stores for value in (store.target, *store.coords)]
    needs = backward_slice([store.operation.parent for store in stores], role.operation, results=places)

    def is_repeatable(op: Op) -> bool:
        reads_steadily = all(
            types.is_global(use.view.type) and root_of(use.view) not in written for use in op.memory_uses()
        )
        return reads_steadily and not op.ordered and not any(types.is_tile(each.type) for each in op.operation.results)

    if not all(is_repeatable(op) for operation in needs.operations if (op := as_tile_op(operation))):
        raise Obstacle(
            "where or whether it stores depends on a tile, or on memory that changes",
            "compute that from counters, and from scalars that the kernel only reads",
        )


def _specialize(role: Role, layouts: dict[Write, SharedLayout]) -> None:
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
                ops.StoreBuffer.create(
                    view, store.target, store.coords, accumulate=isinstance(store, ops.AtomicAdd)
                ).operation,
                ops.Release.create(slot).operation,
            ]
    sender, clones = clone_role(role, 1, sent[0].location)
    gone = {*sent, *(store.operation for store in layouts)}
    staying = [op.operation for op in effects_of(role) if op.operation not in gone]
    keep_only(sender.operation, [clones[operation] for operation in sent])
    keep_only(role.operation, staying)
