"""A ring's slots. Stages and parities are not in the IR: each role counts its own puts and takes."""

from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.tensor_memory import copy_columns
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.resources.footprint import copy_stride
from tilewright_lowering.patterns.addressing import SharedMemory
from tilewright_lowering.patterns.barriers.mbarriers import Mbarrier, last_parity, traps_hangs, wait_for_phase
from tilewright_lowering.patterns.barriers.tensor_sync import fence_after_sync
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import Int, Number, equal, value_of
from tilewright_lowering.patterns.grid import cluster_rank


@dataclass(frozen=True)
class Route:
    """Which blocks one side of a ring signals, and is signalled by."""

    blocks: int = 1  # it arrives in the first so many; if only one, in its own
    is_pair: bool = False  # this side makes a pair's MMAs, so only the first block's arrival counts
    feeds_pair: bool = False  # this side frees the accumulators of such MMAs, so it arrives in the first block
    scope: nvvm.MemScopeKind | None = None  # of its arrivals and waits; by default, they order one block's memory

    @staticmethod
    def of(ring: ir.Value, is_put: bool, ctx: Context) -> "Route":
        init = next((user for user in users(ring) if isinstance(user, ops.InitRing)), None)
        if init is None:
            return Route()
        has_2cta_mma = ctx.role and any(isinstance(op, ops.AnyTensorMma) and op.pair for op in tile_ops(ctx.role.body))
        if init.pair == ("puts" if is_put else "takes") and has_2cta_mma:
            return Route(ctx.kernel.cluster_size, is_pair=True)
        scope = nvvm.MemScopeKind.CLUSTER if init.publishes else None
        return Route(ctx.kernel.cluster_size if init.cluster_wide else 1, feeds_pair=init.pair == "puts", scope=scope)

    def arrive(self, barrier: Mbarrier, e: Emitter) -> None:
        """One thread's arrival."""
        if self.blocks == 1 and not self.feeds_pair:
            barrier.arrive(e)
            return
        for block in range(self.blocks):
            barrier.arrive_in(e, block, self.scope)


def closing_mbarrier(ring: ir.Value, ctx: Context) -> Mbarrier | None:
    """The one that passes once the putters of a closable ring have ended."""
    first: Mbarrier = ctx.lowered[ring]
    return replace(first, index=first.count - 1) if ops.Ring(ring.owner.operation).closable else None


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


def next_slot(op: ops.Acquire, ctx: Context) -> Slot:
    e, turn, first = ctx.e, _Turn.of(op, ctx), ctx.lowered[op.ring]
    stages, route = first.count // 2, Route.of(op.ring, isinstance(op, ops.Put), ctx)
    stage = Int(e, e.op("llvm.load", e.i32, turn.stage), 32, 0, stages - 1)
    full, empty = replace(first, index=stage), replace(first, index=stage + stages)
    awaited, signalled = (empty, full) if isinstance(op, ops.Put) else (full, empty)
    parity, is_ready = (e.op("llvm.load", e.i1, cell) for cell in (turn.parity, turn.is_ready))
    return Slot(stage, parity, awaited, signalled, route, is_ready)


@pattern(ops.Acquire)
def lower_acquire(op: ops.Acquire, ctx: Context) -> Slot:
    slot = next_slot(op, ctx)
    if closing_mbarrier(op.ring, ctx) and traps_hangs(ctx):
        _trap_if_waiting_for_itself(op, slot, ctx)
    pass_slot(op, slot, ctx)
    return slot


def _trap_if_waiting_for_itself(op: ops.Acquire, slot: Slot, ctx: Context) -> None:
    """In a role that both puts and takes, the two meet at one stage when the ring is empty, and when it is full."""
    own = (each for each in tile_ops(ctx.role.body) if isinstance(each, ops.Acquire)) if ctx.role else ()
    if opposite := next((each for each in own if each.ring == op.ring and each.name != op.name), None):
        e, other = ctx.e, next_slot(opposite, ctx)
        is_stuck = e.compare("eq" if isinstance(op, ops.Put) else "ne", slot.parity, other.parity)
        e.when(e.all(equal(slot.stage, other.stage), is_stuck), lambda: e.statement("llvm.intr.trap"))


def pass_slot(op: ops.Acquire, slot: Slot, ctx: Context) -> None:
    e, turn = ctx.e, _Turn.of(op, ctx)
    wraps = equal(slot.stage, slot.awaited.count // 2 - 1)
    e.statement("llvm.store", e.select(wraps, e.constant(0), value_of(e, slot.stage + 1)), turn.stage)
    e.statement("llvm.store", e.binary("xor", slot.parity, e.flag(wraps)), turn.parity)
    e.statement("llvm.store", e.flag(False), turn.is_ready)


@pattern(ops.SlotBuffer)
def lower_slot_buffer(op: ops.SlotBuffer, ctx: Context) -> SharedMemory | Number:
    first, buffer = ctx.lowered[op.buffer], defining_op(op.buffer)
    if isinstance(buffer, ops.TensorBuffer):
        return first + ctx.lowered[op.slot].stage * copy_columns(buffer)
    assert isinstance(buffer, ops.Buffer)
    return replace(first, offset=first.offset + ctx.lowered[op.slot].stage * copy_stride(buffer))


@pattern(ops.MbarrierWait)
def lower_wait(op: ops.MbarrierWait, ctx: Context) -> None:
    e, signal = ctx.e, ctx.lowered[op.signal]
    if not isinstance(signal, Slot):
        wait_for_phase(op, signal, e.op("llvm.load", e.i1, last_parity(op.signal, ctx)), ctx)
    elif not signal.route.is_pair:
        must_wait = e.binary("xor", signal.is_ready, e.flag(True))
        closed = closing_mbarrier(take.ring, ctx) if isinstance(take := defining_op(op.signal), ops.Take) else None
        e.when(must_wait, lambda: wait_for_phase(op, signal.awaited, signal.parity, ctx, signal.route.scope, closed))
    elif isinstance(defining_op(op.signal), ops.Take):
        wait_for_phase(op, signal.awaited, signal.parity, ctx, nvvm.MemScopeKind.CLUSTER)
    else:
        e.when(equal(cluster_rank(ctx), 0), lambda: wait_for_phase(op, signal.awaited, signal.parity, ctx))
    if op.tensor:
        fence_after_sync()


@pattern(ops.Release)
def lower_release(op: ops.Release, ctx: Context) -> None:
    """Between two MMAs, the next slot is tested now, so that the answer comes while the thread has other work."""
    steps, take = users(op.slot), defining_op(op.slot)
    if not any(isinstance(step, ops.Arrive | ops.Keep) for step in steps):
        raise op.error("this slot is never handed over", remedy="run --tile-infer-sync first")
    is_awaited = any(isinstance(step, ops.MbarrierWait) for step in steps)
    if is_awaited and isinstance(take, ops.Take) and ctx.lowered[op.slot].route.scope is None and _is_between_mmas(op):
        slot = next_slot(take, ctx)
        ctx.e.statement("llvm.store", slot.awaited.has_passed(ctx.e, slot.parity), _Turn.of(take, ctx).is_ready)


def _is_between_mmas(op: ops.Release) -> bool:
    """Whether the matrix unit has nothing of this role's to do until the next slot has been taken."""
    operations = tile_ops(op.operation.block)
    is_drained = not any(isinstance(each, ops.Keep) for each in operations)
    return is_drained and any(isinstance(each, ops.Wgmma) for each in operations)
