"""Barriers, proxy fences, and the commits and waits of the copy queues."""

from mlir.dialects import nvvm

from tilewright_dialect import ops
from tilewright_dialect.targets import WARP_SIZE
from tilewright_lowering.patterns.barriers.mbarriers import wait_for_tensor_mmas
from tilewright_lowering.patterns.barriers.tensor_sync import fenced
from tilewright_lowering.patterns.context import ALL_LANES, Context, pattern
from tilewright_lowering.patterns.pinning import wait_for_mmas

_RENDEZVOUS_BARRIER = 15
_TENSOR_WAITS = {"tmem_load": nvvm.Tcgen05WaitKind.LOAD, "tmem_store": nvvm.Tcgen05WaitKind.STORE}


def _named_barrier(ctx: Context, number: int, warps: int) -> None:
    if warps == ctx.kernel.warps:
        nvvm.barrier0()
    else:
        nvvm.barrier(None, barrier_id=ctx.e.constant(number), number_of_threads=ctx.e.constant(warps * WARP_SIZE))


@pattern(ops.Barrier)
def lower_barrier(op: ops.Barrier, ctx: Context) -> None:
    with fenced(op):
        _barrier(op, ctx)


def _barrier(op: ops.Barrier, ctx: Context) -> None:
    if op.scope == "warp" or (op.scope == "role" and ctx.threads.warps == 1):
        nvvm.bar_warp_sync(ctx.e.constant(ALL_LANES))
    elif op.scope == "cluster" and ctx.kernel.cluster_size > 1:
        (nvvm.cluster_arrive_relaxed if op.order == "relaxed" else nvvm.cluster_arrive)()
        nvvm.cluster_wait()
    elif op.scope == "role" and ctx.role:
        _named_barrier(ctx, 1 + [role.operation for role in ctx.kernel.roles].index(ctx.role.operation), ctx.role.warps)
    else:
        nvvm.barrier0()


@pattern(ops.Rendezvous)
def lower_rendezvous(op: ops.Rendezvous, ctx: Context) -> None:
    """Its threads come from different instructions, which rules out the aligned form of the barrier."""
    e, threads = ctx.e, sum(role.warps for role in ctx.kernel.roles) * WARP_SIZE
    with fenced(op):
        e.intrinsic("llvm.nvvm.barrier.cta.sync.count", None, e.constant(_RENDEZVOUS_BARRIER), e.constant(threads))


@pattern(ops.ProxyFence)
def lower_proxy_fence(op: ops.ProxyFence, ctx: Context) -> None:
    if op.space == "shared":
        nvvm.fence_proxy(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)
    else:
        nvvm.fence_proxy(nvvm.ProxyKind.async_global)


@pattern(ops.Pause)
def lower_pause(op: ops.Pause, ctx: Context) -> None:
    ctx.e.intrinsic("llvm.nvvm.nanosleep", None, ctx.e.constant(0))


@pattern(ops.Commit)
def lower_commit(op: ops.Commit, ctx: Context) -> None:
    if op.queue == "copy":
        ctx.e.op("nvgpu.device_async_create_group", ctx.e.type("!nvgpu.device.async.token"))
    else:
        nvvm.cp_async_bulk_commit_group()


@pattern(ops.Wait)
def lower_wait(op: ops.Wait, ctx: Context) -> None:
    if op.until == "copy":  # NVGPU's wait takes a token, which a count that spans iterations does not have
        nvvm.cp_async_wait_group(op.pending)
    elif op.until == "mma":
        wait_for_mmas(op, ctx)
    elif op.signal is not None:
        wait_for_tensor_mmas(op, op.signal, ctx)
    elif op.until in _TENSOR_WAITS:
        nvvm.tcgen05_wait(_TENSOR_WAITS[op.until])
    else:
        nvvm.cp_async_bulk_wait_group(op.pending, read=op.until == "bulk_read")
