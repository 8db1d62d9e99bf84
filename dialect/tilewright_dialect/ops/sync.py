"""Barriers, fences and waits. No author writes these: `tile-infer-sync` places them."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, MARK, TEXT, one_of
from tilewright_dialect.definition import Attribute, Op, Result, operand, optional
from tilewright_dialect.kinds import MBARRIER, RING, SIGNAL, SLOT, TENSOR_POOL
from tilewright_dialect.structure import Role
from tilewright_dialect.targets import Feature


class Sync(Op):
    """Every thread of the role executes it. `reason` is what `explain()` prints."""

    internal = True
    ordered = True
    reason = Attribute(TEXT, "")


class ThreadSync(Sync):
    """It orders accesses to tensor memory only with `tensor`, which adds the `tcgen05` fences around it."""

    tensor = Attribute(MARK, False)


class Barrier(ThreadSync, name="barrier"):
    """Waits for the other threads in `scope`, and orders their completed accesses before what follows.

    `warp` and `role` barriers stand inside a role; `block` and `cluster` barriers outside all of them. The one role
    of a kernel with a `tile.cluster_shared` may hold `cluster` barriers too. A `relaxed` one orders no
    access, and only shows that every block has started.
    """

    scope = Attribute(one_of("warp", "role", "block", "cluster"))
    order = Attribute(one_of("acq_rel", "relaxed"), "acq_rel")

    def verify(self) -> None:
        if self.order == "relaxed" and (self.scope != "cluster" or not Role.around(self.operation)):
            raise self.error("only a cluster barrier in a role can be relaxed", remedy="leave the order out")


class Rendezvous(ThreadSync, name="rendezvous"):
    """A barrier of all roles, each of which has one with the same `id`. It hands every earlier access over."""

    id = Attribute(INT)


class ProxyFence(Sync, name="proxy_fence"):
    """Orders the thread's completed generic accesses to `space` before later accesses in the async proxy."""

    needs = Feature.TMA
    space = Attribute(one_of("shared", "global"))


class Commit(Sync, name="commit"):
    """Closes the open group of `queue`, even if it is empty."""

    queue = Attribute(one_of("copy", "bulk"))


class Wait(Sync, name="wait"):
    """Waits until all but the newest `pending` groups are complete; for `bulk_read`, until they have been read.

    Work on tensor memory forms no groups, so all of it is awaited. For `tensor_mma`, the thread that started the
    MMAs commits them to `signal`, and only its warp waits.
    """

    signal = optional(MBARRIER)
    until = Attribute(one_of("copy", "bulk_read", "bulk", "mma", "tensor_mma", "tmem_load", "tmem_store"))
    pending = Attribute(INT)

    def verify(self) -> None:
        most = 0 if self.until.startswith(("tensor", "tmem")) else 63
        if not 0 <= self.pending <= most:
            raise self.error(f"cannot leave {self.pending} groups pending", remedy=f"use a count from 0 to {most}")
        if (self.signal is None) == (self.until == "tensor_mma"):
            raise self.error("only a wait for tcgen05 MMAs has an mbarrier", remedy="give it theirs, and others none")


class Pause(Op, name="pause"):
    """Lets other warps run. It keeps a loop that has no other effect, which would be taken to end, and be deleted."""

    internal = True
    ordered = True


class Mbarrier(Op, name="mbarrier"):
    """An mbarrier outside a ring. A phase is one run of a bulk or TMA load, or one wait for tcgen05 MMAs."""

    internal = True
    unique = True
    needs = Feature.TMA
    offset = Attribute(INT, -1)
    result = Result(MBARRIER)

    def infer(self) -> ir.Type:
        return types.handle_type("mbarrier")


class InitMbarrier(Sync, name="init_mbarrier"):
    """Initialises `barrier`, outside the roles."""

    barrier = operand(MBARRIER)


class InitRing(Sync, name="init_ring"):
    """Initialises a ring's mbarriers, outside the roles.

    A slot is full after `putters` arrivals and empty after `takers`: one from each warp on that side. A
    `cluster_wide` ring is filled by multicast, so its takers are those of every block. `pair` names the side on
    which a role makes the MMAs of a pair of blocks; that role counts once, and waits for the other side of both.
    With `publishes`, each slot of a `cluster_wide` ring also orders global memory between the blocks.
    """

    ring = operand(RING)
    putters = Attribute(INT)
    takers = Attribute(INT)
    cluster_wide = Attribute(MARK, False)
    publishes = Attribute(MARK, False)
    pair = Attribute(one_of("none", "puts", "takes"), "none")

    def verify(self) -> None:
        if not (1 <= self.putters <= 1024 and 1 <= self.takers <= 1024):
            raise self.error("an arrival count is out of range", remedy="count one arrival for each warp")


class MbarrierWait(ThreadSync, name="mbarrier_wait"):
    """Waits until a slot is this side's, or until an mbarrier's latest load has landed."""

    signal = operand(SIGNAL)


class Arrive(ThreadSync, name="arrive"):
    """One thread of each warp tells the other side that the warp has finished with `slot`; before sm_90, each does.

    With `by_commit`, the first warp's arrival takes place once its tcgen05 MMAs have ended, and nothing waits.
    """

    slot = operand(SLOT)
    by_commit = Attribute(MARK, False)


class Relay(Sync, name="relay"):
    """The second block of a pair tells the first, which starts their MMAs, that its own `slot` is full."""

    needs = Feature.TENSOR_MEMORY
    slot = operand(SLOT)


class Keep(Sync, name="keep"):
    """Stands in place of a taker's `arrive`: the role keeps `slot` past its release, while an MMA still reads it.

    A role keeps at most one slot of a ring.
    """

    slot = operand(SLOT)


class ArriveKept(Sync, name="arrive_kept"):
    """As `arrive`, for the slot of `ring` that the role has kept. If there is none, it does nothing."""

    ring = operand(RING)


class CopyArrive(Sync, name="copy_arrive"):
    """Keeps `slot` from becoming full until the thread's earlier `cp.async` copies have landed."""

    slot = operand(SLOT)


class InitTensorPool(Sync, name="init_tensor_pool"):
    """One warp allocates the block's tensor memory, outside the roles."""

    needs = Feature.TENSOR_MEMORY
    pool = operand(TENSOR_POOL)


class FreeTensorPool(Sync, name="free_tensor_pool"):
    """One warp frees the block's tensor memory, after the roles."""

    needs = Feature.TENSOR_MEMORY
    pool = operand(TENSOR_POOL)
