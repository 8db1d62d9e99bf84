"""Rings and mbarriers. Stages and parities are not in the IR: each role counts its own puts and takes."""

from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import nvgpu, nvvm

from tilewright_dialect import ops
from tilewright_dialect.definition import producer
from tilewright_dialect.locations import source_lines
from tilewright_dialect.targets import Feature
from tilewright_lowering.analysis.footprint import MBARRIER_BYTES, copy_stride
from tilewright_lowering.patterns import nvgpu_values
from tilewright_lowering.patterns.addressing import SharedMemory, shared_address
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emitter import Emitter
from tilewright_lowering.patterns.integers import Int, Number, equal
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

    def initialise(self, e: Emitter, arrivals: int) -> None:
        group, index = self.in_group(e)
        nvgpu.mbarrier_init(group, nvgpu_values.index(e, arrivals), index)

    def arrive(self, e: Emitter) -> None:
        nvgpu.mbarrier_arrive(*self.in_group(e))


@dataclass(frozen=True)
class Slot:
    stage: Number
    parity: ir.Value
    awaited: Mbarrier
    signalled: Mbarrier
    blocks: int  # whose mbarriers the release arrives on


@pattern(ops.Ring, ops.Mbarrier)
def lower_mbarriers(op: ops.Ring | ops.Mbarrier, ctx: Context) -> Mbarrier:
    """A ring has a `full` mbarrier for each stage, then an `empty` one for each."""
    if op.offset < 0:
        raise op.error("this mbarrier has no place in shared memory", remedy="run --tile-allocate first")
    return Mbarrier(op.offset, 2 * op.stages if isinstance(op, ops.Ring) else 1, 0)


@pattern(ops.InitRing, ops.InitMbarrier)
def lower_initialisation(op: ops.InitRing | ops.InitMbarrier, ctx: Context) -> None:
    first: Mbarrier = ctx.lowered[op.operation.operands[0]]
    counts = [op.putters, op.takers] if isinstance(op, ops.InitRing) else [1]

    def initialise() -> None:
        for index in range(first.count):
            replace(first, index=index).initialise(ctx.e, counts[index * len(counts) // first.count])
        if ctx.target.has(Feature.CLUSTERS):
            nvvm.fence_mbarrier_init()

    ctx.as_leader(initialise)


@pattern(ops.Acquire)
def lower_acquire(op: ops.Acquire, ctx: Context) -> Slot:
    """A putter starts on parity 1, which a fresh mbarrier passes at once."""
    e, first, is_put = ctx.e, ctx.lowered[op.ring], isinstance(op, ops.Put)
    stages, key = first.count // 2, (op.ring, op.name, ctx.role and ctx.role.operation)
    stage_cell, parity_cell = (
        e.variable((key, "stage"), e.constant(0)),
        e.variable((key, "parity"), e.constant(is_put, 1)),
    )
    stage = Int(e, e.op("llvm.load", e.i32, stage_cell), 32, 0, stages - 1)
    parity, wraps = e.op("llvm.load", e.i1, parity_cell), equal(stage, stages - 1)
    e.statement("llvm.store", e.select(wraps, e.constant(0), (stage + 1).value), stage_cell)
    e.statement("llvm.store", e.binary("xor", parity, e.flag(wraps)), parity_cell)
    full, empty = replace(first, index=stage), replace(first, index=stage + stages)
    if is_put:
        return Slot(stage, parity, empty, full, 1)
    is_cluster_wide = any(isinstance(user, ops.InitRing) and user.cluster_wide for user in users(op.ring))
    return Slot(stage, parity, full, empty, ctx.kernel.cluster_size if is_cluster_wide else 1)


@pattern(ops.SlotBuffer)
def lower_slot_buffer(op: ops.SlotBuffer, ctx: Context) -> SharedMemory:
    first, buffer = ctx.lowered[op.buffer], producer(op.buffer)
    assert isinstance(buffer, ops.Buffer)
    return replace(first, offset=first.offset + ctx.lowered[op.slot].stage * copy_stride(buffer))


@pattern(ops.Release)
def lower_release(op: ops.Release, ctx: Context) -> None:
    if not any(isinstance(user, ops.Arrive) for user in users(op.slot)):
        raise op.error("this slot is never handed over", remedy="run --tile-infer-sync first")


def _last_parity(mbarrier: ir.Value, ctx: Context) -> ir.Value:
    """Holds the parity of a lone mbarrier's latest phase, so that waiting again, or before any load, passes."""
    return ctx.e.variable((mbarrier, "parity"), ctx.e.constant(1, 1))


def signalled_by(load: ops.SignallingLoad, ctx: Context) -> tuple[Mbarrier, bool]:
    """The mbarrier that a load's bytes complete on, and whether the load must also arrive on it."""
    e, signal = ctx.e, ctx.lowered[load.signal]
    if isinstance(signal, Slot):
        return signal.signalled, False
    cell = _last_parity(load.signal, ctx)
    e.statement("llvm.store", e.binary("xor", e.op("llvm.load", e.i1, cell), e.constant(1, 1)), cell)
    return signal, True


@pattern(ops.MbarrierWait)
def lower_wait(op: ops.MbarrierWait, ctx: Context) -> None:
    e, signal = ctx.e, ctx.lowered[op.signal]
    if isinstance(signal, Slot):
        barrier, parity = signal.awaited, signal.parity
    else:
        barrier, parity = signal, e.op("llvm.load", e.i1, _last_parity(op.signal, ctx))
    if ctx.target.has(Feature.TMA) and not ctx.options.wait_timeout:
        group, index = barrier.in_group(e)
        nvgpu.mbarrier_try_wait_parity(group, parity, nvgpu_values.index(e, _SUSPEND_NANOSECONDS), index)
        return
    pointer, phase = barrier.pointer(e), e.convert("zext", parity, e.i32)
    start = nvvm.read_ptx_sreg_globaltimer(e.i64) if ctx.options.wait_timeout else None

    def has_passed() -> ir.Value:
        passed = nvvm.mbarrier_test_wait(e.i1, pointer, phase)
        if start is not None:
            waited = e.binary("sub", nvvm.read_ptx_sreg_globaltimer(e.i64), start)
            is_late = e.compare("sgt", waited, e.constant(_TIMEOUT_NANOSECONDS, 64))
            e.when(
                e.all(is_late, e.binary("xor", passed, e.flag(True)), equal(ctx.threads.lane, 0)),
                lambda: _give_up(op, ctx),
            )
        return passed

    e.until(has_passed)


def _give_up(op: ops.MbarrierWait, ctx: Context) -> None:
    e, where = ctx.e, source_lines(op.operation.location)[0]
    message = ctx.text(f"this wait never ended: {op.reason}")
    ctx.call(
        "__assertfail",
        None,
        message,
        ctx.text(where.file),
        e.constant(where.line),
        ctx.text(ctx.kernel.name),
        e.constant(1, 64),
    )


@pattern(ops.Arrive)
def lower_arrive(op: ops.Arrive, ctx: Context) -> None:
    e, slot = ctx.e, ctx.lowered[op.slot]

    def arrive() -> None:
        if slot.blocks == 1:
            slot.signalled.arrive(e)
            return
        for block in range(slot.blocks):  # it publishes no data, so the default scope serves
            nvvm.mbarrier_arrive(None, nvvm.mapa(e.type("!llvm.ptr<7>"), slot.signalled.pointer(e), e.constant(block)))

    ctx.as_leader(arrive, per_warp=True)


@pattern(ops.CopyArrive)
def lower_copy_arrive(op: ops.CopyArrive, ctx: Context) -> None:
    nvvm.cp_async_mbarrier_arrive(ctx.lowered[op.slot].signalled.pointer(ctx.e))
