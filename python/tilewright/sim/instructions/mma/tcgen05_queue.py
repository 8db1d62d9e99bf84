"""`tcgen05.mma` and `cp` queue up in issue order, and run when a `tcgen05.commit` that covers them lands."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import EllipsisType

import numpy as np

from tilewright.sim.batch import EVERY, Array
from tilewright.sim.hazards.clocks import TMEM_MMA
from tilewright.sim.hazards.footprints import LOAD, Access, Footprint
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.mma.descriptors import MatrixDescriptor, SharedOperand
from tilewright.sim.instructions.mma.tcgen05_memory import block_count, cell_runs, split_address
from tilewright.sim.instructions.sync.commit_groups import Deferred
from tilewright.sim.instructions.sync.mbarriers import place_of, use
from tilewright.sim.lanes import ALL, Lanes
from tilewright.sim.machine.addressing import Target, peer, receivers, touch
from tilewright.sim.machine.mbarrier import MBarrier
from tilewright.sim.machine.state import Block, Cluster, Signal, Step, Warpgroup
from tilewright.sim.report import Site


def _queue(cluster: Cluster) -> Deferred:
    return Deferred()


def _last_issued(cluster: Cluster) -> dict[int, int]:
    """When each thread issued its latest operation."""
    return {}


@dataclass
class Issue:
    """One thread's execution of an `mma` or a `cp`."""

    group: Warpgroup
    site: Site
    lane: Lanes
    block_count: int
    pipeline: Hashable

    def __post_init__(self) -> None:
        group = self.group
        self.time = group.cluster.state(_last_issued)[group.base + self.lane.first] = group.cluster.tick()
        first = group.block.rank - group.block.rank % self.block_count
        self.blocks = [peer(group, self.site, first + i, self.lane) for i in range(self.block_count)]

    def descriptor(self, bits: int) -> MatrixDescriptor:
        return MatrixDescriptor.decode(self.group, self.site, bits, is_tcgen05=True)

    def shared(self, block: Block, chunks: Array) -> Callable[[], Array]:
        access = Access(self.site, self.group, TMEM_MMA, self.time, is_async=True)
        touch(self.group, Target(self.lane, block.shared, chunks), 16, LOAD, access)
        return lambda: block.shared.read(chunks, 16)

    def matrix(self, block: Block, operand: SharedOperand) -> Callable[[], Array]:
        self.shared(block, operand.chunks())
        read = operand.reader(block.shared)
        return lambda: read(EVERY)

    def cells(
        self, block: Block, address: int, rows: int, columns: int, mode: int, also_reads: bool = False
    ) -> tuple[EllipsisType, slice, slice | Array]:
        """Logs an access to a tile, and returns its index into `cells`. A tile of 64 rows has 16 in each quarter."""
        (lane, column), memory = split_address(address), block.tensor
        firsts, count = (lane + np.arange(0, 128, 32), 16) if rows == 64 else (np.array([lane]), 128)
        if lane not in ((0, 16) if rows == 64 else (0,)):
            problem = f"a tile of {rows} rows cannot start at lane {lane}"
            remedy = "start at lane 0, or with 64 rows at lane 16"
            self.group.fault("alignment", self.site, problem, remedy, self.lane.first)
        runs = cell_runs(self.group, self.site, memory, firsts, count, np.arange(column, column + columns))
        access = Access(self.site, self.group, TMEM_MMA, self.time, pipeline=self.pipeline)
        if also_reads:
            memory.check_written(Footprint(runs, 4 * count, np.full_like(runs, self.lane.first), mode), access)
        touch(self.group, Target(self.lane, memory, runs), 4 * count, mode, access, 4)
        return (
            ...,
            slice(column, column + columns),
            (firsts[:, None] + np.arange(count)).ravel() if rows == 64 else slice(None),
        )

    def defer(self, effect: Callable[[], None]) -> None:
        self.group.cluster.state(_queue).add(self.lane, self.time, lambda lanes: effect())


@instruction("tcgen05.commit")
def _commit(ins: Decoder) -> Step:
    block_count(ins)
    ins.need("mbarrier::arrive::one")
    ins.need("b64")
    multicasts, site = ins.flag("multicast::cluster"), ins.site
    where, *mask = ins.expect(1 + multicasts)
    read_mask, address = ins.read([*mask, 0][0], "u16"), ins.address(where, ins.take("shared::cluster"))[0]

    def signal(group: Warpgroup, lane: Lanes, barrier: MBarrier) -> None:
        cluster, thread = group.cluster, group.base + lane.first
        now = cluster.tick()
        clock = group.knowledge.release_async(lane, now)
        clock[TMEM_MMA, thread] = now

        def land() -> None:
            cluster.state(_queue).perform(ALL, now)
            barrier.gather(clock, group.block)
            barrier.arrive(site, 1, None)

        last = cluster.state(_last_issued).get(thread, 0)
        commit = Signal(site, barrier, land, (thread, barrier), lambda known: known[TMEM_MMA, thread] >= last)
        cluster.signals.append(commit)

    def step(group: Warpgroup) -> None:
        for lane in group.lanes.singles():
            value = int(address(group)[lane.first])
            # Triton passes a shared address where a generic one is due, and only the low 32 bits count.
            block, offset = place_of(group, site, "shared::cluster", value & 0xFFFFFFFF, lane)
            for receiver in receivers(group, site, lane, block, int(read_mask(group)[lane.first]) if mask else None):
                signal(group, lane, use(group, site, lane, receiver, offset))

    return step
