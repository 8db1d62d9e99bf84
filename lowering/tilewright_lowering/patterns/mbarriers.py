"""Rings and mbarriers. Stages and parities are not in the IR: each role counts its own puts and takes."""

from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import nvgpu, nvvm

from tilewright_dialect import ops
from tilewright_dialect.definition import producer
from tilewright_dialect.structure import walk
from tilewright_dialect.targets import WARP_SIZE, Feature
from tilewright_lowering.analysis.footprint import MBARRIER_BYTES, copy_stride
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.analysis.tensor_memory import copy_columns
from tilewright_lowering.patterns import nvgpu_values
from tilewright_lowering.patterns.addressing import SharedMemory, shared_address
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.debugging import fail_assertion
from tilewright_lowering.patterns.emitter import Emitter
from tilewright_lowering.patterns.grid import cluster_rank
from tilewright_lowering.patterns.integers import Int, Number, equal, less, value_of
from tilewright_lowering.patterns.tensor_sync import commit_to, fence_after_sync, fence_before_sync
from tilewright_lowering.rewriting import users

_SUSPEND_NANOSECONDS = 10_000_000
_TIMEOUT_NANOSECONDS = 5_000_000_000


@dataclass(frozen=True)
class Mbarrier:
    """Number `index` of the `count` that start at `offset`."""

    offset: int
    count: int
    index: Number

    def pointer(self, e: Emitter) -> ir.Value:
        return shared_address(e, self.offset + self.index * MBARRIER_BYTES).pointer(e)

    def in_group(self, e: Emitter) -> tuple[ir.Value, ir.Value]:
        type_ = f"!nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>, num_barriers = {self.count}>"
        return nvgpu_values.described(e, shared_address(e, self.offset).pointer(e), 1, type_), nvgpu_values.index(
            e, self.index
        )

    def initialise(self, e: Emitter, arrivals: Number) -> None:
        group, index = self.in_group(e)
        nvgpu.mbarrier_init(group, nvgpu_values.index(e, arrivals), index)

    def arrive(self, e: Emitter) -> None:
        nvgpu.mbarrier_arrive(*self.in_group(e))

    def arrive_in(self, e: Emitter, block: int, scope: nvvm.MemScopeKind | None = None) -> None:
        """The default scope serves an arrival that publishes no data."""
        remote = nvvm.mapa(e.type("!llvm.ptr<7>"), self.pointer(e), e.constant(block))
        nvvm.mbarrier_arrive(None, remote, scope=scope)


@dataclass(frozen=True)
class Route:
    """Which blocks one side of a ring signals, and is signalled by."""

    blocks: int = 1  # it arrives in the first so many; if only one, in its own
    is_pair: bool = False  # this side makes a pair's products, so only the first block's arrival counts
    feeds_pair: bool = False  # this side frees the accumulators of such products, so it arrives in the first block

    @staticmethod
    def of(ring: ir.Value, is_put: bool, ctx: Context) -> "Route":
        init = next((user for user in users(ring) if isinstance(user, ops.InitRing)), None)
        if init is None:
            return Route()
        products = ctx.role and any(isinstance(op, ops.TensorProduct) and op.pair for op in tile_ops(ctx.role.body))
        if init.pair == ("puts" if is_put else "takes") and products:
            return Route(ctx.kernel.cluster_size, is_pair=True)
        return Route(ctx.kernel.cluster_size if init.cluster_wide else 1, feeds_pair=init.pair == "puts")


@dataclass(frozen=True)
class Slot:
    stage: Number
    parity: ir.Value
    awaited: Mbarrier
    signalled: Mbarrier
    route: Route
    is_ready: ir.Value  # an early test found that there is nothing to wait for


@dataclass(frozen=True)
class _Turn:
    """The registers in which a role keeps its next put or take. A putter starts on parity 1, which passes at once."""

    stage: ir.Value
    parity: ir.Value
    is_ready: ir.Value

    @staticmethod
    def of(op: ops.Acquire, ctx: Context) -> "_Turn":
        e, key = ctx.e, (op.ring, op.name, ctx.role and ctx.role.operation)
        initial = e.constant(0), e.constant(isinstance(op, ops.Put), 1), e.constant(0, 1)
        return _Turn(*(e.variable((key, index), value) for index, value in enumerate(initial)))


@pattern(ops.Ring, ops.Mbarrier)
def lower_mbarriers(op: ops.Ring | ops.Mbarrier, ctx: Context) -> Mbarrier:
    """A ring has a `full` mbarrier for each stage, then an `empty` one for each."""
    if op.offset < 0:
        raise op.error("this mbarrier has no place in shared memory", remedy="run --tile-allocate first")
    return Mbarrier(op.offset, 2 * op.stages if isinstance(op, ops.Ring) else 1, 0)


def _arrival_counts(op: ops.InitRing, ctx: Context) -> list[Number]:
    """Those that make a slot full, and those that make it empty."""
    if ctx.target.lanes_arrive:
        return [op.putters * WARP_SIZE * (1 + _counts_copies(op.ring)), op.takers * WARP_SIZE]
    full: Number = op.putters * (ctx.kernel.cluster_size if op.cluster_wide else 1)
    if op.pair == "takes":  # the first block also counts the second's relay
        full += 1 - cluster_rank(ctx)
    return [full, op.takers]


@pattern(ops.InitRing, ops.InitMbarrier)
def lower_initialisation(op: ops.InitRing | ops.InitMbarrier, ctx: Context) -> None:
    first: Mbarrier = ctx.lowered[op.operation.operands[0]]
    counts: list[Number] = _arrival_counts(op, ctx) if isinstance(op, ops.InitRing) else [1]

    def initialise() -> None:
        for index in range(first.count):
            replace(first, index=index).initialise(ctx.e, counts[index * len(counts) // first.count])
        if ctx.target.has(Feature.CLUSTERS):
            nvvm.fence_mbarrier_init()

    ctx.as_leader(initialise)


def _next_slot(op: ops.Acquire, turn: _Turn, route: Route, ctx: Context) -> Slot:
    e, first = ctx.e, ctx.lowered[op.ring]
    stages = first.count // 2
    stage = Int(e, e.op("llvm.load", e.i32, turn.stage), 32, 0, stages - 1)
    full, empty = replace(first, index=stage), replace(first, index=stage + stages)
    awaited, signalled = (empty, full) if isinstance(op, ops.Put) else (full, empty)
    parity, is_ready = (e.op("llvm.load", e.i1, cell) for cell in (turn.parity, turn.is_ready))
    return Slot(stage, parity, awaited, signalled, route, is_ready)


@pattern(ops.Acquire)
def lower_acquire(op: ops.Acquire, ctx: Context) -> Slot:
    e, turn = ctx.e, _Turn.of(op, ctx)
    slot = _next_slot(op, turn, Route.of(op.ring, isinstance(op, ops.Put), ctx), ctx)
    wraps = equal(slot.stage, slot.awaited.count // 2 - 1)
    e.statement("llvm.store", e.select(wraps, e.constant(0), value_of(e, slot.stage + 1)), turn.stage)
    e.statement("llvm.store", e.binary("xor", slot.parity, e.flag(wraps)), turn.parity)
    e.statement("llvm.store", e.flag(False), turn.is_ready)
    return slot


@pattern(ops.SlotBuffer)
def lower_slot_buffer(op: ops.SlotBuffer, ctx: Context) -> SharedMemory | Number:
    first, buffer = ctx.lowered[op.buffer], producer(op.buffer)
    if isinstance(buffer, ops.TensorBuffer):
        return first + ctx.lowered[op.slot].stage * copy_columns(buffer)
    assert isinstance(buffer, ops.Buffer)
    return replace(first, offset=first.offset + ctx.lowered[op.slot].stage * copy_stride(buffer))


@pattern(ops.Release)
def lower_release(op: ops.Release, ctx: Context) -> None:
    """Between two products, the next slot is tested now, so that the answer comes while the thread has other work."""
    steps, take = users(op.slot), producer(op.slot)
    if not any(isinstance(step, ops.Arrive | ops.Keep) for step in steps):
        raise op.error("this slot is never handed over", remedy="run --tile-infer-sync first")
    is_awaited = any(isinstance(step, ops.MbarrierWait) for step in steps)
    if is_awaited and isinstance(take, ops.Take) and _is_between_products(op):
        e, turn = ctx.e, _Turn.of(take, ctx)
        slot = _next_slot(take, turn, Route(), ctx)
        passed = nvvm.mbarrier_test_wait(e.i1, slot.awaited.pointer(e), e.convert("zext", slot.parity, e.i32))
        e.statement("llvm.store", passed, turn.is_ready)


def _is_between_products(op: ops.Release) -> bool:
    """Whether the matrix unit has nothing of this role's to do until the next slot has been taken."""
    operations = tile_ops(op.operation.block)
    is_drained = not any(isinstance(each, ops.Keep) for each in operations)
    return is_drained and any(isinstance(each, ops.Wgmma) for each in operations)


def _last_parity(mbarrier: ir.Value, ctx: Context) -> ir.Value:
    """Holds the parity of a lone mbarrier's latest phase, so that waiting again, or before any load, passes."""
    return ctx.e.variable((mbarrier, "parity"), ctx.e.constant(1, 1))


def _begin_phase(mbarrier: ir.Value, ctx: Context) -> ir.Value:
    e, cell = ctx.e, _last_parity(mbarrier, ctx)
    parity = e.binary("xor", e.op("llvm.load", e.i1, cell), e.constant(1, 1))
    e.statement("llvm.store", parity, cell)
    return parity


def _has_multicast(slot: ir.Value, ctx: Context) -> ir.Value:
    return ctx.e.variable((slot, "multicast"), ctx.e.flag(False))


def signalled_by(load: ops.SignallingLoad, ctx: Context) -> tuple[Mbarrier, bool]:
    """The mbarrier that a load's bytes complete on, and whether the load must also arrive on it."""
    signal = ctx.lowered[load.signal]
    if isinstance(signal, Slot):
        if isinstance(load, ops.TmaLoad) and load.multicast:
            ctx.e.statement("llvm.store", ctx.e.flag(True), _has_multicast(load.signal, ctx))
        return signal.signalled, False
    _begin_phase(load.signal, ctx)
    return signal, True


def wait_for_tensor_products(op: ops.Wait, signal: ir.Value, ctx: Context) -> None:
    """Only the warp that commits waits, since the next phase could overtake any other."""
    barrier, parity = ctx.lowered[signal], _begin_phase(signal, ctx)
    ctx.as_leader(lambda: commit_to(barrier.pointer(ctx.e), 1, ctx))
    ctx.e.when(equal(ctx.threads.warp, 0), lambda: _wait(op, barrier, parity, ctx))
    fence_after_sync()


@pattern(ops.MbarrierWait)
def lower_wait(op: ops.MbarrierWait, ctx: Context) -> None:
    e, signal = ctx.e, ctx.lowered[op.signal]
    if not isinstance(signal, Slot):
        _wait(op, signal, e.op("llvm.load", e.i1, _last_parity(op.signal, ctx)), ctx)
    elif not signal.route.is_pair:
        must_wait = e.binary("xor", signal.is_ready, e.flag(True))
        e.when(must_wait, lambda: _wait(op, signal.awaited, signal.parity, ctx))
    elif isinstance(producer(op.signal), ops.Take):
        _wait(op, signal.awaited, signal.parity, ctx, nvvm.MemScopeKind.CLUSTER)
    else:
        e.when(equal(cluster_rank(ctx), 0), lambda: _wait(op, signal.awaited, signal.parity, ctx))
    if op.tensor:
        fence_after_sync()


def _wait(
    op: ops.Sync, barrier: Mbarrier, parity: ir.Value, ctx: Context, scope: nvvm.MemScopeKind | None = None
) -> None:
    e, can_sleep = ctx.e, ctx.target.has(Feature.TMA) and not ctx.options.wait_timeout
    # NVGPU's wait has a time limit, which can make `ptxas` give up uniform registers for the role's descriptors.
    has_descriptors = ctx.role and any(operation.name == ops.Wgmma.name for operation in walk(ctx.role.body))
    if can_sleep and scope is None and not has_descriptors:
        group, index = barrier.in_group(e)
        nvgpu.mbarrier_try_wait_parity(group, parity, nvgpu_values.index(e, _SUSPEND_NANOSECONDS), index)
        return
    pointer, phase = barrier.pointer(e), e.convert("zext", parity, e.i32)
    start = nvvm.read_ptx_sreg_globaltimer(e.i64) if ctx.options.wait_timeout else None

    def has_passed() -> ir.Value:
        passed = (nvvm.mbarrier_try_wait if can_sleep else nvvm.mbarrier_test_wait)(e.i1, pointer, phase, scope=scope)
        if start is not None:
            waited = e.binary("sub", nvvm.read_ptx_sreg_globaltimer(e.i64), start)
            is_late = e.compare("sgt", waited, e.constant(_TIMEOUT_NANOSECONDS, 64))
            e.when(
                e.all(is_late, e.binary("xor", passed, e.flag(True)), equal(ctx.threads.lane, 0)),
                lambda: fail_assertion(op, f"this wait never ended: {op.reason}", ctx),
            )
        return passed

    e.until(has_passed)


def _arrive(barrier: Mbarrier, route: Route, ctx: Context) -> None:
    def arrive() -> None:
        if route.blocks == 1 and not route.feeds_pair:
            barrier.arrive(ctx.e)
            return
        for block in range(route.blocks):
            barrier.arrive_in(ctx.e, block)

    if ctx.target.lanes_arrive:
        arrive()
    else:
        ctx.as_leader(arrive, per_warp=True)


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
    if ctx.target.lanes_arrive and isinstance(put := producer(op.slot), ops.Put) and _counts_copies(put.ring):
        _arrive_for_copies(op.slot, ctx)
    if not op.by_commit:
        if op.tensor:
            fence_before_sync()
        if slot.route.blocks > 1 and isinstance(producer(op.slot), ops.Put):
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
    if ctx.target.lanes_arrive:
        ctx.e.statement("llvm.store", ctx.e.flag(True), _has_copies(op.slot, ctx))
    else:
        nvvm.cp_async_mbarrier_arrive(ctx.lowered[op.slot].signalled.pointer(ctx.e))


def _counts_copies(ring: ir.Value) -> bool:
    """Whether each lane that fills a slot arrives a second time, for its copies.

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
