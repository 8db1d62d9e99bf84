"""Who uses each ring, and so how many arrivals its mbarriers count."""

from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.effects import Completion
from tilewright_dialect.structure import Kernel, Role
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.global_order import GlobalOrder
from tilewright_lowering.analysis.memory.views import slot_of, tile_ops


class Side(NamedTuple):
    """One role's puts to a ring, or its takes."""

    role: Role
    acquires: list[ops.Acquire]
    is_pair: bool  # the role makes the MMAs of a pair of blocks
    hands_over_global: bool  # it has accesses to global memory that rings must order

    @property
    def holds_one_at_a_time(self) -> bool:
        own, held = {acquire.result for acquire in self.acquires}, set[ir.Value]()
        for op in tile_ops(self.role.body):
            if isinstance(op, ops.Acquire) and op.result in own:
                if held:
                    return False
                held.add(op.result)
            elif isinstance(op, ops.Release):
                held.discard(op.slot)
        return True


@dataclass
class RingUse:
    ring: ops.Ring
    puts: list[Side]
    takes: list[Side]
    loads: list[ops.SignallingLoad]  # those that complete on its slots
    cluster_size: int
    orders_global: bool

    @property
    def multicasts(self) -> list[ops.TmaLoad]:
        return [load for load in self.loads if isinstance(load, ops.TmaLoad) and load.multicast]

    @property
    def pair(self) -> str:
        """The side on which a role makes the MMAs of a pair of blocks."""
        sides = {"puts": self.puts, "takes": self.takes}
        return next((name for name, own in sides.items() if any(side.is_pair for side in own)), "none")

    @property
    def spans_cluster(self) -> bool:
        return bool(self.multicasts) or self.pair != "none"

    @property
    def has_tensor_memory(self) -> bool:
        return any(isinstance(user, ops.TensorBuffer) for user in users(self.ring.result))

    @property
    def blocks(self) -> int:
        """Those that take each slot before it can be filled again."""
        return self.cluster_size if self.multicasts or self.pair == "puts" else 1

    @property
    def putters(self) -> int:
        return sum(side.role.warps for side in self.puts)

    @property
    def takers(self) -> int:
        return sum(1 if side.is_pair else side.role.warps * self.blocks for side in self.takes)

    @property
    def acquires(self) -> list[ops.Acquire]:
        return [acquire for side in self.puts + self.takes for acquire in side.acquires]

    @property
    def settings(self) -> dict[str, object]:
        """The attributes of its `tile.init_ring`."""
        counts = {"putters": max(self.putters, 1), "takers": max(self.takers, 1)}
        reach = {"cluster_wide": bool(self.multicasts), "publishes": bool(self.multicasts) and self.orders_global}
        return {**counts, **reach, "pair": self.pair}

    @property
    def name(self) -> str:
        return ring_name(self.ring)


def ring_name(ring: ops.Ring) -> str:
    return f"'{ring.label}'" if ring.label else "the ring"


def ring_uses(kernel: Kernel) -> list[RingUse]:
    uses: dict[ir.Value, RingUse] = {}
    order = GlobalOrder(kernel)
    for role in kernel.roles:
        operations = tile_ops(role.body)
        is_pair = any(isinstance(op, ops.AnyTensorMma) and op.pair for op in operations)
        for op in operations:
            if isinstance(op, ops.Acquire):
                use = uses.setdefault(
                    op.ring,
                    RingUse(ops.Ring(op.ring.owner.operation), [], [], [], kernel.cluster_size, order.is_needed),
                )
                sides = use.puts if isinstance(op, ops.Put) else use.takes
                if not sides or sides[-1].role is not role:
                    sides.append(Side(role, [], is_pair, any(map(order.concerns_others, operations))))
                sides[-1].acquires.append(op)
            elif isinstance(op, ops.SignallingLoad) and isinstance(put := defining_op(op.signal), ops.Put):
                uses[put.ring].loads.append(op)
    return list(uses.values())


def completions_by_slot(block: ir.Block) -> dict[ir.Value, set[Completion | None]]:
    """For each slot that is accessed, the ways in which those accesses end."""
    found: dict[ir.Value, set[Completion | None]] = {}
    for use in (use for op in tile_ops(block) for use in op.memory_uses()):
        if slot := slot_of(use.view):
            found.setdefault(slot, set()).add(use.effect.until)
    return found
