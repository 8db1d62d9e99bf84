"""The `tcgen05` instructions that allocate tensor memory and order the work on it."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops
from tilewright_lowering.patterns.addressing import shared_address
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.integers import equal, value_of


def _group(ctx: Context) -> nvvm.CTAGroupKind:
    return nvvm.CTAGroupKind.CTA_2 if ctx.tensor_pool and ctx.tensor_pool.pair else nvvm.CTAGroupKind.CTA_1


def fence_before_sync() -> None:
    nvvm.tcgen05_fence(nvvm.Tcgen05FenceKind.BEFORE_THREAD_SYNC)


def fence_after_sync() -> None:
    nvvm.tcgen05_fence(nvvm.Tcgen05FenceKind.AFTER_THREAD_SYNC)


@contextmanager
def fenced(op: ops.Barrier | ops.Rendezvous) -> Iterator[None]:
    if op.tensor:
        fence_before_sync()
    yield
    if op.tensor:
        fence_after_sync()


def commit_to(mbarrier: ir.Value, blocks: int, ctx: Context) -> None:
    """Arrives, in that many blocks, once the MMAs that this thread has started are complete."""
    mask = ctx.e.constant((1 << blocks) - 1, 16) if blocks > 1 else None
    nvvm.tcgen05_commit(mbarrier, multicast_mask=mask, group=_group(ctx))


@pattern(ops.InitTensorPool, ops.FreeTensorPool)
def lower_pool_lifetime(op: ops.InitTensorPool | ops.FreeTensorPool, ctx: Context) -> None:
    e, pool = ctx.e, ops.TensorPool(op.pool.owner.operation)

    def by_one_warp() -> None:
        word, columns = shared_address(e, pool.offset).pointer(e), e.constant(pool.columns)
        if isinstance(op, ops.InitTensorPool):
            nvvm.tcgen05_alloc(word, columns, group=_group(ctx))
            nvvm.tcgen05_relinquish_alloc_permit(group=_group(ctx))
        else:
            address = e.op("llvm.inttoptr", e.type("!llvm.ptr<6>"), value_of(e, ctx.tensor_base or 0))
            nvvm.tcgen05_dealloc(address, columns, group=_group(ctx))

    e.when(equal(ctx.threads.warp, 0), by_one_warp)
