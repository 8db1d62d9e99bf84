"""The state of one running cluster: its blocks, and their warpgroups."""

import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from tilewright.sim.hazards import clocks
from tilewright.sim.hazards.footprints import AccessLog
from tilewright.sim.hazards.journal import Journal
from tilewright.sim.lanes import ALL, LANE, WARP, WIDTH, Array, Lanes, lanes_of
from tilewright.sim.machine.memory import Memory, OnChipMemory, SharedMemory, TensorMemory
from tilewright.sim.report import Findings, Halt, Site

if TYPE_CHECKING:
    from tilewright.sim.instructions.program import Program
    from tilewright.sim.machine.configuration import Launch
    from tilewright.sim.machine.global_memory import Buffer
    from tilewright.sim.machine.mbarrier import MBarrier

Step: TypeAlias = Callable[["Warpgroup"], None]
Filling: TypeAlias = Callable[[str, int, int], Array]  # (space, block rank, bytes) -> the initial contents

RANK_SHIFT = 24  # as on hardware, a shared address carries its block's rank above the offset
_MOST_CANCELLED = 4


@dataclass(eq=False, slots=True)
class Wait:
    """Why some lanes are suspended, and how they go on. With `may_time_out` they can also give up and retry."""

    site: Site
    is_over: Callable[[], bool]
    resume: Step
    describe: Callable[[], str]
    barrier: "MBarrier | None" = None
    may_time_out: bool = False
    is_poll: bool = False  # on memory, which another cluster might write


@dataclass(eq=False, slots=True)
class Signal:
    """Asynchronous work that ends by signalling `barrier`. Signals of one `queue` land in order."""

    site: Site
    barrier: "MBarrier"
    land: Callable[[], None]
    queue: Hashable = None
    is_done_in: Callable[[Array], bool] = lambda clock: False  # whether a clock shows that only the signal is left


class Extensible:
    """Lets each instruction family keep its own state on a warpgroup, block or cluster."""

    def __init__(self) -> None:
        self._states: dict[Any, Any] = {}
        self.on_exit: list[Callable[[], None]] = []

    def state(self, kind: Callable[[Any], Any]) -> Any:
        if kind not in self._states:
            self._states[kind] = kind(self)
        return self._states[kind]


class Warpgroup(Extensible):
    """Up to 128 threads that run together wherever their paths agree."""

    def __init__(self, block: "Block", number: int) -> None:
        super().__init__()
        self.block: Block = block
        self.cluster: Cluster = block.cluster
        self.number = number
        launch = self.cluster.launch
        self.base = (block.rank * launch.groups_per_block + number) * WIDTH
        self.threads = self.base + LANE
        self.live = ALL >> max((number + 1) * WIDTH - launch.threads, 0)
        self.lanes = lanes_of(self.live)  # those running the current instruction
        self.registers = list(launch.program.initial_registers)
        self.knowledge = clocks.Knowledge(self.base, self.cluster.zero)
        self.local = Memory(np.zeros(WIDTH * launch.program.frame_size, np.uint8))
        self.constants: dict[Hashable, Array] = {}
        self.register_watch: Callable[[Any], None] | None = None
        self.last_wgmma_time = 0

        # Where the lanes are: about to run a segment, waiting there for the rest of their warp, or suspended.
        self.ready: dict[int, int] = {0: self.live}
        self.gathering: dict[int, int] = {}
        self.exchanged: dict[Site, tuple[int, Array]] = {}  # lanes that met others at another shuffle, and the values
        self.suspended: list[tuple[Wait, int, int]] = []
        self.next_segment = 0
        self.falling_through = 0

    def jump(self, bits: int, segment: int) -> None:
        self.falling_through &= ~bits
        self.ready[segment] = self.ready.get(segment, 0) | bits

    def suspend(self, lanes: Lanes, wait: Wait) -> None:
        self.falling_through &= ~lanes.bits
        self.suspended.append((wait, lanes.bits, self.next_segment))

    def run_masked(self, step: Step, lanes: Lanes, written: list[int]) -> None:
        """Runs a step, which computes all 128 lanes, and keeps its results in `lanes` only."""
        registers, outer = self.registers, self.lanes
        before = [registers[slot] for slot in written]
        self.lanes = lanes
        step(self)
        self.lanes = outer
        for slot, old in zip(written, before, strict=True):
            new = registers[slot]
            if new is not old:
                registers[slot] = np.where(lanes.mask, new, old.view(new.dtype))

    def who(self, lane: int, width: int = 1) -> str:
        warp = (self.number * WIDTH + lane) // WARP
        name = {1: f"warp {warp} lane {lane % WARP}", WARP: f"warp {warp}", WIDTH: f"warps {warp}-{warp + 3}"}[width]
        return f"{name} of block {self.block.index}"

    def hazard(self, kind: str, site: Site, problem: str, remedy: str, lane: int) -> None:
        """Reports a hazard of one instruction."""
        self.cluster.findings.hazard(kind, f"{site}, {self.who(lane)}: {problem}; {remedy}", site)

    def fault(self, kind: str, site: Site, problem: str, remedy: str, lane: int | None = None) -> NoReturn:
        """Reports a hazard that no run can go on from."""
        self.hazard(kind, site, problem, remedy, self.lanes.first if lane is None else lane)
        raise Halt


class Block(Extensible):
    def __init__(self, cluster: "Cluster", rank: int) -> None:
        super().__init__()
        launch = cluster.launch
        self.cluster: Cluster = cluster
        self.rank: int = rank
        self.index: tuple[int, int, int] = launch.block_index(cluster.number, rank)
        self.window = rank << RANK_SHIFT
        self.shared = SharedMemory(self, len(launch.shared_extents), cluster.borrow_log(("shared", rank)))
        self.mbarriers: dict[int, MBarrier] = {}
        self.groups = [Warpgroup(self, number) for number in range(launch.groups_per_block)]
        self.columns = slice(self.groups[0].base, self.groups[-1].base + WIDTH)
        self.exit_clock = cluster.zero
        self.exit_site: Site | None = None  # set once the last thread has left
        self.tensor_memory: TensorMemory | None = None

    @property
    def tensor(self) -> TensorMemory:
        if self.tensor_memory is None:
            self.tensor_memory = TensorMemory(self, self.cluster.borrow_log(("tensor", self.rank)))
        return self.tensor_memory


@dataclass
class UnwrittenRead:
    """The never-written bytes that one instruction read, by (space, block rank)."""

    reader: str
    place: str
    masks: dict[tuple[str, int], Array] = field(default_factory=dict)


class Cluster(Extensible):
    def __init__(self, launch: "Launch", number: int, findings: Findings, filling: Filling, is_replay: bool) -> None:
        super().__init__()
        self.launch: Launch = launch
        self.program: Program = launch.program
        self.number: int = number
        self.findings, self.filling, self.is_replay = findings, filling, is_replay
        self.is_last = False
        self.cancelled: list[int] = []  # the clusters whose work it has taken over; in a replay, those still to take
        self.random = random.Random(f"{launch.seed}/{number}")
        self.time = 0
        self.steps = 0
        self.signals: list[Signal] = []
        self.journal = Journal()
        self.unwritten_reads: dict[Site, UnwrittenRead] = {}

        rows = clocks.ROWS if self.program.uses_tensor_memory else clocks.ROWS_WITHOUT_TMEM
        self.zero = np.zeros((rows, launch.blocks_per_cluster * launch.groups_per_block * WIDTH), np.int32)
        self.signal_slots: dict[tuple[int, int], int] = {}
        self.published = self.zero  # what this cluster has released to the others
        self.acquisitions: dict[tuple[tuple[int, ...], int], int] = {}  # (threads, publishers) -> time

        self.global_logs: dict[Buffer, AccessLog] = {}
        self.borrowed_logs: dict[Hashable, AccessLog] = {}
        self.blocks: list[Block] = [Block(self, rank) for rank in range(launch.blocks_per_cluster)]
        self.groups = [group for block in self.blocks for group in block.groups]

    def tick(self) -> int:
        self.time += 1
        return self.time

    def made_progress(self) -> None:
        """Notes a change that could end some thread's polling."""
        self.launch.changes += 1

    def cancel_another(self) -> int | None:
        """Takes a cluster that has not started off the grid. It soon fails, so that other clusters get a turn."""
        if self.is_replay:
            return self.cancelled.pop(0) if self.cancelled else None
        if not self.launch.unstarted or len(self.cancelled) == _MOST_CANCELLED:
            return None
        self.cancelled.append(self.launch.unstarted.pop())
        return self.cancelled[-1]

    def borrow_log(self, key: Hashable) -> AccessLog:
        self.borrowed_logs[key] = self.launch.spare_logs.pop(key, AccessLog())
        return self.borrowed_logs[key]

    def note_unwritten_read(self, site: Site, reader: str, memory: OnChipMemory, offsets: Array) -> None:
        if site not in self.unwritten_reads:
            self.unwritten_reads[site] = UnwrittenRead(reader, memory.place(int(offsets[0])))
        masks, key = self.unwritten_reads[site].masks, (memory.space, memory.block.rank)
        if key not in masks:
            masks[key] = np.zeros(len(memory.data), np.bool_)
        masks[key][offsets] = True
