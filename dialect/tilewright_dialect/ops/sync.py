"""Barriers, fences and waits. No author writes these: `tile-infer-sync` places them."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.definition import (
    INT,
    MARK,
    MBARRIER,
    RING,
    SIGNAL,
    SLOT,
    TEXT,
    Attribute,
    Op,
    Result,
    one_of,
    operand,
)
from tilewright_dialect.targets import Feature


class Sync(Op):
    """Every thread of the role executes it. `reason` is what `explain()` prints."""

    internal = True
    ordered = True
    reason = Attribute(TEXT, "")


class Barrier(Sync, name="barrier"):
    """Waits for the other threads in `scope`, and orders their completed accesses before what follows.

    `warp` and `role` barriers stand inside a role; `block` and `cluster` barriers outside all of them.
    """

    scope = Attribute(one_of("warp", "role", "block", "cluster"))


class Rendezvous(Sync, name="rendezvous"):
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
    """Waits until all but the newest `pending` groups are complete; for `bulk_read`, until they have been read."""

    until = Attribute(one_of("copy", "bulk_read", "bulk", "mma"))
    pending = Attribute(INT)

    def verify(self) -> None:
        if not 0 <= self.pending < 64:
            raise self.error(f"cannot leave {self.pending} groups pending", remedy="use a count from 0 to 63")


class Mbarrier(Op, name="mbarrier"):
    """The mbarrier of one bulk or TMA load outside a ring. Each run of the load is one phase."""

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
    `cluster_wide` ring is filled by multicast, so its takers are those of every block.
    """

    ring = operand(RING)
    putters = Attribute(INT)
    takers = Attribute(INT)
    cluster_wide = Attribute(MARK, False)

    def verify(self) -> None:
        if not (1 <= self.putters <= 1024 and 1 <= self.takers <= 1024):
            raise self.error("an arrival count is out of range", remedy="count one arrival for each warp")


class MbarrierWait(Sync, name="mbarrier_wait"):
    """Waits until a slot is this side's, or until an mbarrier's latest load has landed."""

    signal = operand(SIGNAL)


class Arrive(Sync, name="arrive"):
    """One thread of each warp tells the other side that the warp has finished with `slot`."""

    slot = operand(SLOT)


class CopyArrive(Sync, name="copy_arrive"):
    """Keeps `slot` from becoming full until the thread's earlier `cp.async` copies have landed."""

    slot = operand(SLOT)
