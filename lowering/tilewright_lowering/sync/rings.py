"""Who uses each ring, and so how many arrivals its mbarriers count."""

from dataclasses import dataclass

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, producer
from tilewright_dialect.structure import Kernel, Role
from tilewright_lowering.analysis.placement import tile_ops


@dataclass
class RingUse:
    ring: ops.Ring
    puts: list[tuple[Role, list[ops.Acquire]]]
    takes: list[tuple[Role, list[ops.Acquire]]]
    multicasts: list[ops.TmaLoad]
    blocks: int  # that take each slot before it can be filled again

    @property
    def putters(self) -> int:
        return sum(role.warps for role, _ in self.puts)

    @property
    def takers(self) -> int:
        return sum(role.warps for role, _ in self.takes) * self.blocks

    @property
    def name(self) -> str:
        return f"ring '{self.ring.label}'" if self.ring.label else "the ring"


def ring_uses(kernel: Kernel) -> list[RingUse]:
    by_role = [(role, tile_ops(role.body)) for role in kernel.roles]
    everything = tile_ops(kernel.body)
    uses = []
    for ring in (op for op in everything if isinstance(op, ops.Ring)):
        puts, takes = (
            [(role, own) for role, inside in by_role if (own := _acquires(inside, side, ring))]
            for side in (ops.Put, ops.Take)
        )
        multicasts = [
            op
            for op in everything
            if isinstance(op, ops.TmaLoad) and op.multicast
            if isinstance(put := producer(op.signal), ops.Put) and put.ring == ring.result
        ]
        if puts or takes:
            uses.append(RingUse(ring, puts, takes, multicasts, kernel.cluster_size if multicasts else 1))
    return uses


def _acquires(operations: list[Op], side: type[ops.Acquire], ring: ops.Ring) -> list[ops.Acquire]:
    return [op for op in operations if isinstance(op, side) and op.ring == ring.result]
