"""Who arrives on an mbarrier, and so how many arrivals complete its phase."""

from dataclasses import replace

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.targets import WARP_SIZE, Feature
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.patterns.barriers.mbarriers import Mbarrier, begin_phase
from tilewright_lowering.patterns.barriers.slots import Route, Slot
from tilewright_lowering.patterns.barriers.tensor_sync import commit_to, fence_before_sync
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.integers import Int, Number, equal, less, value_of
from tilewright_lowering.patterns.grid import cluster_rank


def _arrival_counts(op: ops.InitRing, ctx: Context) -> list[Number]:
    """Those that make a slot full, and those that make it empty."""
    for_copies = op.putters * WARP_SIZE * _counts_copies(op.ring)
    if ctx.target.lanes_arrive:
        return [op.putters * WARP_SIZE + for_copies, op.takers * WARP_SIZE]
    full: Number = op.putters * (ctx.kernel.cluster_size if op.cluster_wide else 1) + for_copies
    if op.pair == "takes":  # the first block also counts the second's relay
        full += 1 - cluster_rank(ctx)
    return [full, op.takers]


@pattern(ops.InitRing, ops.InitMbarrier)
def lower_initialisation(op: ops.InitRing | ops.InitMbarrier, ctx: Context) -> None:
    first: Mbarrier = ctx.lowered[op.operation.operands[0]]
    counts: list[Number] = [1]
    if isinstance(op, ops.InitRing):
        ring = ops.Ring(op.ring.owner.operation)
        counts = [count for count in _arrival_counts(op, ctx) for _ in range(ring.stages)]
        counts += [op.putters * WARP_SIZE] * ring.closable

    def initialise() -> None:
        for index, count in enumerate(counts):
            replace(first, index=index).initialise(ctx.e, count)
        if ctx.target.has(Feature.CLUSTERS):
            nvvm.fence_mbarrier_init()

    ctx.as_leader(initialise)


def _has_multicast(slot: ir.Value, ctx: Context) -> ir.Value:
    return ctx.e.variable((slot, "multicast"), ctx.e.flag(False))


def signalled_by(load: ops.SignallingLoad, ctx: Context) -> tuple[Mbarrier, bool]:
    """The mbarrier that a load's bytes complete on, and whether the load must also arrive on it."""
    signal = ctx.lowered[load.signal]
    if isinstance(signal, Slot):
        if isinstance(load, ops.TmaLoad) and load.multicast:
            ctx.e.statement("llvm.store", ctx.e.flag(True), _has_multicast(load.signal, ctx))
        return signal.signalled, False
    begin_phase(load.signal, ctx)
    return signal, True


def _arrive(barrier: Mbarrier, route: Route, ctx: Context) -> None:
    if ctx.target.lanes_arrive:
        route.arrive(barrier, ctx.e)
    else:
        ctx.as_leader(lambda: route.arrive(barrier, ctx.e), per_warp=True)


def _fill_in_cluster(value: ir.Value, ctx: Context) -> None:
    """No block's slot may be full before every block has found its own free, or takers would arrive a phase early.

    Waiting for each block's share of a multicast ensures that. A put that made none arrives in every block instead.
    """
    e, slot, cell = ctx.e, ctx.lowered[value], _has_multicast(value, ctx)

    def for_all_blocks() -> None:
        nvvm.mbarrier_arrive(e.i64, slot.signalled.pointer(e), count=e.constant(slot.route.blocks))

    e.either(
        e.op("llvm.load", e.i1, cell),
        lambda: ctx.as_leader(for_all_blocks, per_warp=True),
        lambda: _arrive(slot.signalled, slot.route, ctx),
    )
    e.statement("llvm.store", e.flag(False), cell)


@pattern(ops.Arrive)
def lower_arrive(op: ops.Arrive, ctx: Context) -> None:
    e, slot = ctx.e, ctx.lowered[op.slot]
    if isinstance(put := defining_op(op.slot), ops.Put) and _counts_copies(put.ring):
        _arrive_for_copies(op.slot, ctx)
    if not op.by_commit:
        if op.tensor:
            fence_before_sync()
        if slot.route.blocks > 1 and slot.route.scope is None and isinstance(defining_op(op.slot), ops.Put):
            _fill_in_cluster(op.slot, ctx)
        else:
            _arrive(slot.signalled, slot.route, ctx)
        return

    def commit() -> None:
        ctx.as_leader(lambda: commit_to(slot.signalled.pointer(e), slot.route.blocks, ctx))

    e.when(not slot.route.is_pair or equal(cluster_rank(ctx), 0), commit)
    e.when(less(0, ctx.threads.warp), lambda: _arrive(slot.signalled, slot.route, ctx))


@pattern(ops.Relay)
def lower_relay(op: ops.Relay, ctx: Context) -> None:
    def relay() -> None:
        ctx.lowered[op.slot].awaited.arrive_in(ctx.e, 0, nvvm.MemScopeKind.CLUSTER)

    ctx.e.when(equal(cluster_rank(ctx), 1), lambda: ctx.as_leader(relay))


def _kept(ring: ir.Value, ctx: Context) -> ir.Value:
    """Holds the number of the mbarrier that frees the role's kept slot, or -1."""
    return ctx.e.variable((ring, "kept", ctx.role and ctx.role.operation), ctx.e.constant(-1))


@pattern(ops.Keep)
def lower_keep(op: ops.Keep, ctx: Context) -> None:
    index = value_of(ctx.e, ctx.lowered[op.slot].signalled.index)
    ctx.e.statement("llvm.store", index, _kept(op.slot.owner.operands[0], ctx))


@pattern(ops.ArriveKept)
def lower_arrive_kept(op: ops.ArriveKept, ctx: Context) -> None:
    e, first, cell = ctx.e, ctx.lowered[op.ring], _kept(op.ring, ctx)
    index = e.op("llvm.load", e.i32, cell)
    barrier = replace(first, index=Int(e, index, 32, 0, first.count - 1))
    e.when(e.compare("sge", index, e.constant(0)), lambda: _arrive(barrier, Route.of(op.ring, False, ctx), ctx))
    e.statement("llvm.store", e.constant(-1), cell)


@pattern(ops.CopyArrive)
def lower_copy_arrive(op: ops.CopyArrive, ctx: Context) -> None:
    """The arrival is counted, so it must be made once. It waits for the slot's own, which is made on every path."""
    ctx.e.statement("llvm.store", ctx.e.flag(True), _has_copies(op.slot, ctx))


def _counts_copies(ring: ir.Value) -> bool:
    """Whether each lane that fills a slot also arrives for its copies.

    A counted arrival (`.noinc`) is the one form of `cp.async.mbarrier.arrive` that `compute-sanitizer` follows.
    """
    puts = [user for user in users(ring) if isinstance(user, ops.Put)]
    return any(isinstance(step, ops.CopyArrive) for put in puts for step in users(put.result))


def _has_copies(slot: ir.Value, ctx: Context) -> ir.Value:
    return ctx.e.variable((slot, "copies"), ctx.e.flag(False))


def _arrive_for_copies(slot: ir.Value, ctx: Context) -> None:
    e, full, cell = ctx.e, ctx.lowered[slot].signalled, _has_copies(slot, ctx)

    def once_they_land() -> None:
        nvvm.cp_async_mbarrier_arrive(full.pointer(e), noinc=True)

    e.either(e.op("llvm.load", e.i1, cell), once_they_land, lambda: full.arrive(e))
    e.statement("llvm.store", e.flag(False), cell)
