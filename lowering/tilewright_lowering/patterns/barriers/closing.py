"""What a role does when it has finished with rings whose puts and takes may differ in number."""

from dataclasses import replace
from functools import partial

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.structure import Role
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.patterns.barriers.mbarriers import wait_for_phase
from tilewright_lowering.patterns.barriers.slots import closing_mbarrier, next_slot, pass_slot
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit.integers import less


def close_rings(role: Role, ctx: Context) -> None:
    """It closes those that it puts to before it drains any, so that no two roles wait for each other here."""
    acquires = [op for op in tile_ops(role.body) if isinstance(op, ops.Acquire) and closing_mbarrier(op.ring, ctx)]
    sides = {(op.ring, op.name): op for op in acquires}.values()
    for put in (op for op in sides if isinstance(op, ops.Put)):
        _close(put, ctx)
    if takes := [op for op in sides if isinstance(op, ops.Take)]:
        drain = partial(ctx.e.until, lambda: ctx.e.flag(ctx.e.all(*(_drained(take, ctx) for take in takes))))
        drain() if ctx.target.lanes_arrive else ctx.as_leader(drain, per_warp=True)


def _close(put: ops.Put, ctx: Context) -> None:
    """No taker may ever wait for the last slots, so the putter waits until their copies have landed."""
    closed = closing_mbarrier(put.ring, ctx)
    assert closed is not None
    wait_for_puts(put, ctx)
    closed.arrive(ctx.e)


def wait_for_puts(put: ops.Put, ctx: Context) -> None:
    """Until every slot that this role has put to the ring is full."""
    e, slot = ctx.e, next_slot(put, ctx)
    for stage in range(slot.signalled.count // 2):
        parity = e.binary("xor", slot.parity, e.flag(less(stage, slot.stage)))  # these are a round ahead
        wait_for_phase(put, replace(slot.signalled, index=stage), parity, ctx)


def _drained(take: ops.Take, ctx: Context) -> ir.Value:
    """Whether the ring is closed. Until it is, each slot that is filled is freed unread."""
    e, slot, closed = ctx.e, next_slot(take, ctx), closing_mbarrier(take.ring, ctx)
    assert closed is not None

    def free() -> None:
        slot.route.arrive(slot.signalled, e)
        pass_slot(take, slot, ctx)

    is_closed = closed.has_passed(e, e.flag(False))
    e.either(is_closed, lambda: None, lambda: e.when(slot.awaited.has_passed(e, slot.parity), free))
    return is_closed
