"""The named barriers at which a role's warpgroups pass the turn round. Each waits at its own, for the one before it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright_dialect import ops
from tilewright_dialect.structure import Role
from tilewright_dialect.targets import MAX_ROLES, MAX_TURNS, WARP_SIZE, WARPGROUP_WARPS
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit.integers import Number, equal, value_of

_FIRST_BARRIER = 1 + MAX_ROLES - MAX_TURNS  # those of the last roles, which such a kernel does not have


def _meet(ctx: Context, how: str, group: Number) -> None:
    e, threads = ctx.e, 2 * WARPGROUP_WARPS * WARP_SIZE
    e.intrinsic(
        f"llvm.nvvm.barrier.cta.{how}.aligned.count", None, value_of(e, group + _FIRST_BARRIER), e.constant(threads)
    )


def take_turn(ctx: Context) -> None:
    _meet(ctx, "sync", ctx.threads.warp // WARPGROUP_WARPS)


def pass_turn(ctx: Context) -> None:
    _meet(ctx, "arrive", (ctx.threads.warp // WARPGROUP_WARPS + 1) % (ctx.threads.warps // WARPGROUP_WARPS))


@contextmanager
def taking_turns(role: Role, ctx: Context) -> Iterator[None]:
    """Around a role's code. The first warpgroup is given the first turn, and takes the last one that is passed."""
    takes_turns = any(isinstance(op, ops.Wgmma) and op.takes_turn for op in tile_ops(role.body))
    if takes_turns:
        is_last = equal(ctx.threads.warp // WARPGROUP_WARPS, role.warps // WARPGROUP_WARPS - 1)
        ctx.e.when(is_last, lambda: pass_turn(ctx))
    yield
    if takes_turns:
        ctx.e.when(equal(ctx.threads.warp // WARPGROUP_WARPS, 0), lambda: take_turn(ctx))
