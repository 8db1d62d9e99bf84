"""Mbarriers: their place, their waits, and the phases of one that belongs to no ring."""

from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import nvgpu, nvvm

from tilewright_dialect import ops
from tilewright_dialect.resources import MBARRIER_BYTES
from tilewright_dialect.structure import walk
from tilewright_dialect.targets import Feature
from tilewright_lowering.patterns.addressing import shared_address
from tilewright_lowering.patterns.barriers.tensor_sync import commit_to, fence_after_sync
from tilewright_lowering.patterns.barriers.timeouts import Timeout
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import nvgpu_values
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import Number, equal

_SUSPEND_NANOSECONDS = 10_000_000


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

    def has_passed(self, e: Emitter, parity: ir.Value) -> ir.Value:
        """Whether the phase with this parity is over. It does not wait."""
        return nvvm.mbarrier_test_wait(e.i1, self.pointer(e), e.convert("zext", parity, e.i32))

    def arrive_in(self, e: Emitter, block: int, scope: nvvm.MemScopeKind | None = None) -> None:
        """The default scope serves an arrival that publishes no data."""
        remote = nvvm.mapa(e.type("!llvm.ptr<7>"), self.pointer(e), e.constant(block))
        nvvm.mbarrier_arrive(None, remote, scope=scope)


@pattern(ops.Ring, ops.Mbarrier)
def lower_mbarriers(op: ops.Ring | ops.Mbarrier, ctx: Context) -> Mbarrier:
    if op.offset < 0:
        raise op.error("this mbarrier has no place in shared memory", remedy="run --tile-allocate first")
    return Mbarrier(op.offset, op.mbarriers if isinstance(op, ops.Ring) else 1, 0)


def traps_hangs(ctx: Context) -> bool:
    """The simulator and a debug build find a wait that cannot end for themselves, and say more than a trap does."""
    return not (ctx.options.check_hints or ctx.options.wait_timeout)


def wait_for_phase(
    op: ops.Sync | ops.Put,
    barrier: Mbarrier,
    parity: ir.Value,
    ctx: Context,
    scope: nvvm.MemScopeKind | None = None,
    closed: Mbarrier | None = None,
) -> None:
    """Once `closed` has passed, nothing more will arrive."""
    closed = closed if traps_hangs(ctx) else None
    e, can_sleep = ctx.e, ctx.target.has(Feature.TMA) and not ctx.options.wait_timeout
    # NVGPU's wait has a time limit, which can make `ptxas` give up uniform registers for the role's descriptors.
    has_descriptors = ctx.role and any(operation.name == ops.Wgmma.name for operation in walk(ctx.role.body))
    if can_sleep and scope is None and closed is None and not has_descriptors:
        group, index = barrier.in_group(e)
        nvgpu.mbarrier_try_wait_parity(group, parity, nvgpu_values.index(e, _SUSPEND_NANOSECONDS), index)
        return
    pointer, phase = barrier.pointer(e), e.convert("zext", parity, e.i32)
    timeout = Timeout(op, f"this wait never ended: {op.reason}", ctx) if isinstance(op, ops.Sync) else None

    def has_passed() -> ir.Value:
        passed = (nvvm.mbarrier_try_wait if can_sleep else nvvm.mbarrier_test_wait)(e.i1, pointer, phase, scope=scope)
        if closed is not None:
            e.either(passed, lambda: None, partial(_trap_if_in_vain, barrier, parity, closed, e))
        if timeout and ctx.options.wait_timeout:
            timeout.check(e.all(e.binary("xor", passed, e.flag(True)), equal(ctx.threads.lane, 0)))
        return passed

    e.until(has_passed)


def _trap_if_in_vain(barrier: Mbarrier, parity: ir.Value, closed: Mbarrier, e: Emitter) -> None:
    """The phase may have ended just before the ring was closed, so it is tested once more."""

    def test_again() -> None:
        e.either(barrier.has_passed(e, parity), lambda: None, lambda: e.statement("llvm.intr.trap"))

    e.when(closed.has_passed(e, e.flag(False)), test_again)


def last_parity(mbarrier: ir.Value, ctx: Context) -> ir.Value:
    """Holds the parity of a lone mbarrier's latest phase, so that waiting again, or before any load, passes."""
    return ctx.e.variable((mbarrier, "parity"), ctx.e.constant(1, 1))


def begin_phase(mbarrier: ir.Value, ctx: Context) -> ir.Value:
    e, cell = ctx.e, last_parity(mbarrier, ctx)
    parity = e.binary("xor", e.op("llvm.load", e.i1, cell), e.constant(1, 1))
    e.statement("llvm.store", parity, cell)
    return parity


def wait_for_tensor_mmas(op: ops.Wait, signal: ir.Value, ctx: Context) -> None:
    """Only the warp that commits waits, since the next phase could overtake any other."""
    barrier, parity = ctx.lowered[signal], begin_phase(signal, ctx)
    ctx.as_leader(lambda: commit_to(barrier.pointer(ctx.e), 1, ctx))
    ctx.e.when(equal(ctx.threads.warp, 0), lambda: wait_for_phase(op, barrier, parity, ctx))
    fence_after_sync()
