"""The state of running clusters: their blocks, and those blocks' warpgroups."""

import random
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar

import numpy as np

from tilewright.sim.batch import Array, PerCluster, Registers, Shared, fork
from tilewright.sim.hazards import clocks
from tilewright.sim.hazards.footprints import AccessLog, Footprints
from tilewright.sim.hazards.global_log import GlobalLog
from tilewright.sim.hazards.journal import Journal
from tilewright.sim.hazards.racing_reads import RacingReads
from tilewright.sim.hazards.releases import Acquisitions
from tilewright.sim.hazards.uninitialized import Filling, UnwrittenRead, first_filling
from tilewright.sim.lanes import ALL, LANE, WARP, WIDTH, Lanes, lanes_of
from tilewright.sim.machine.configuration import Launch
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import LocalMemory, SharedMemory, TensorMemory
from tilewright.sim.machine.traffic import Counters
from tilewright.sim.machine.windows import RANK_SHIFT
from tilewright.sim.report import Findings, Halt, Site

Step: TypeAlias = Callable[["Warpgroup"], None]
Reader: TypeAlias = Callable[["Warpgroup"], Array]
Gate: TypeAlias = Callable[["Warpgroup", int], int]  # of the lanes that have arrived, those that may go on
_State = TypeVar("_State")


@dataclass(eq=False)
class Segment(Shared):
    """A straight run of instructions, which a set of lanes executes without stopping."""

    gate: Gate | None
    offer: Reader | None
    gate_inputs: list[int]  # registers that the gate reads
    steps: list[Step] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    next: int = 0
    successors: list[int] = field(default_factory=list)
    inputs: set[int] = field(default_factory=set)  # registers whose values from before it may be used
    outputs: list[int] = field(default_factory=list)  # registers written here that other segments may read
    dying: list[list[int]] = field(default_factory=list)  # for each step, the registers that nothing reads after it
    touched: dict[int, Site] = field(default_factory=dict)  # registers used by anything but wgmma

    def run(self, group: "Warpgroup") -> None:
        for step in self.steps:
            step(group)


class Barrier(Protocol):
    """An mbarrier, as the scheduler sees it."""

    phase: int
    pending: int

    def receive(self, signal: "Signal") -> None: ...


@dataclass(eq=False, slots=True)
class Wait:
    """Why some lanes are suspended, and how they go on. With `may_time_out` they can also give up and retry."""

    site: Site
    is_over: Callable[[], bool]
    resume: Step
    describe: Callable[[], str]
    barrier: Barrier | None = None
    may_time_out: bool = False
    is_poll: bool = False  # on memory, which another cluster might write


@dataclass(eq=False, slots=True)
class Signal:
    """Asynchronous work that ends by signalling `barrier`. Signals of one `queue` land in order."""

    site: Site
    barrier: Barrier
    land: Callable[[], None]
    queue: Hashable = None
    is_done_in: Callable[[Array], bool] = lambda clock: False  # whether a clock shows that only the signal is left


@dataclass(eq=False)
class Wave(Shared):
    """The clusters that run from one moment at which none is running to the next. It can be run again as a whole."""

    launch: Launch
    segments: list[Segment]
    unstarted: list[int]  # clusters, the next one last
    findings: Findings
    scouts_after: int  # steps. A batch that never ends would cost the limit many times over, so one cluster goes ahead
    filling: Filling = first_filling
    is_checked: bool = True  # otherwise only its results matter
    may_print: bool = True
    counters: Counters | None = None
    started: list[int] = field(default_factory=list)  # or cancelled
    journal: Journal = field(default_factory=Journal)
    unwritten_reads: dict[Site, UnwrittenRead] = field(default_factory=dict)
    racing_reads: RacingReads = field(default_factory=RacingReads)
    racing_byte: int | None = None  # what those reads get in a replay

    def repeat(self) -> "Wave":
        """The same clusters, to be run again for their results alone."""
        wave = Wave(self.launch, self.segments, self.started[::-1], Findings(), self.scouts_after)
        wave.is_checked = wave.may_print = False
        return wave

    def take(self, count: int) -> list[int]:
        taken = [self.unstarted.pop() for _ in range(min(count, len(self.unstarted)))]
        self.started += taken
        return taken


class Extensible:
    """Lets each instruction family keep its own state on a warpgroup, block or cluster."""

    def __init__(self) -> None:
        self._states: dict[object, Any] = {}
        self.on_exit: list[Callable[[], None]] = []

    def state(self, kind: Callable[[Any], _State]) -> _State:
        if kind not in self._states:
            self._states[kind] = kind(self)
        state: _State = self._states[kind]
        return state


class Warpgroup(Extensible):
    """Up to 128 threads that run together wherever their paths agree."""

    def __init__(self, block: "Block", number: int) -> None:
        super().__init__()
        self.block: Block = block
        self.cluster: Cluster = block.cluster
        self.number, self.rank = number, block.rank
        self.findings, self.racing_reads = self.cluster.findings, self.cluster.wave.racing_reads
        launch = self.cluster.launch
        self.base = (block.rank * launch.groups_per_block + number) * WIDTH
        self.threads = self.base + LANE
        self.live = ALL >> max((number + 1) * WIDTH - launch.threads, 0)
        self.lanes = lanes_of(self.live)  # those running the current instruction
        self.registers = Registers(launch.program.initial_registers)
        self.knowledge = clocks.Knowledge(self.base, self.cluster.zero)
        self.local = LocalMemory(block, launch.program.frame_size)
        self.register_watch: Callable[[Segment], None] | None = None
        self.last_wgmma_time = 0

        # Where the lanes are: about to run a segment, waiting there for the rest of their warp, or suspended.
        self.ready: dict[int, int] = {0: self.live}
        self.gathering: dict[int, int] = {}
        self.exchanged: dict[Site, tuple[int, PerCluster]] = {}  # lanes that met others at another shuffle; the values
        self.suspended: list[tuple[Wait, int, int]] = []
        self.next_segment = 0
        self.falling_through = 0

    def jump(self, bits: int, segment: int) -> None:
        self.falling_through &= ~bits
        self.ready[segment] = self.ready.get(segment, 0) | bits

    def suspend(self, lanes: Lanes, wait: Wait) -> None:
        self.falling_through &= ~lanes.bits
        self.suspended.append((wait, lanes.bits, self.next_segment))

    def run_masked(self, step: Step, lanes: Lanes, written: list[int], mask: Array | None = None) -> None:
        """Runs a step, which computes all 128 lanes, and keeps its results in `lanes` only, or where `mask` is set."""
        registers, outer = self.registers, self.lanes
        before = [registers[slot] for slot in written]
        self.lanes = lanes
        try:
            step(self)
        finally:
            self.lanes = outer
            for slot, old in zip(written, before, strict=True):
                new = registers[slot]
                if new is not old:
                    registers[slot] = np.where(lanes.mask if mask is None else mask, new, old.view(new.dtype))

    def who(self, lane: int, width: int = 1, member: int = 0) -> str:
        """Names a lane, or its warp or warpgroup, in one cluster of the batch."""
        warp = (self.number * WIDTH + lane) // WARP
        name = {1: f"warp {warp} lane {lane % WARP}", WARP: f"warp {warp}", WIDTH: f"warps {warp}-{warp + 3}"}[width]
        return f"{name} of block {self.cluster.launch.block_index(int(self.cluster.numbers[member]), self.rank)}"

    def hazard(self, kind: str, site: Site, problem: str, remedy: str, lane: int, member: int = 0) -> None:
        """Reports a hazard of one instruction."""
        self.findings.hazard(kind, f"{site}, {self.who(lane, 1, member)}: {problem}; {remedy}", site)

    def fault(
        self, kind: str, site: Site, problem: str, remedy: str, lane: int | None = None, member: int = 0
    ) -> NoReturn:
        """Reports a hazard that no run can go on from."""
        self.hazard(kind, site, problem, remedy, self.lanes.first if lane is None else lane, member)
        raise Halt


class Block(Extensible):
    def __init__(self, cluster: "Cluster", rank: int) -> None:
        super().__init__()
        launch = cluster.launch
        self.cluster: Cluster = cluster
        self.rank: int = rank
        self.window = rank << RANK_SHIFT
        self.shared = SharedMemory(self, len(launch.shared_extents), self._new_log("shared"), launch.program.layout)
        self.barriers: dict[int, Barrier] = {}  # the live mbarriers, by offset
        self.groups = [Warpgroup(self, number) for number in range(launch.groups_per_block)]
        self.columns = slice(self.groups[0].base, self.groups[-1].base + WIDTH)
        self.exit_clock = cluster.zero
        self.exit_site: Site | None = None  # set once the last thread has left
        self.tensor_memory: TensorMemory | None = None

    @property
    def index(self) -> tuple[int, int, int]:
        """Where it lies in the grid, in the first cluster of the batch."""
        return self.cluster.launch.block_index(self.cluster.number, self.rank)

    @property
    def tensor(self) -> TensorMemory:
        if self.tensor_memory is None:
            self.tensor_memory = TensorMemory(self, self._new_log("tensor"))
        return self.tensor_memory

    @property
    def unwritten_reads(self) -> dict[Site, UnwrittenRead]:
        return self.cluster.wave.unwritten_reads

    def rubbish(self, space: str, size: int) -> Array:
        data = np.empty((*self.cluster.shape, size), np.uint8)
        data[:] = self.cluster.wave.filling(space, self.rank, size)
        return data

    def _new_log(self, space: str) -> AccessLog:
        """Blocks of one rank will probably use the same footprints, so they share what is known of those."""
        known = self.cluster.launch.footprints
        if (space, self.rank) not in known or known[space, self.rank].is_full:
            known[space, self.rank] = Footprints()
        return AccessLog(known[space, self.rank])


class Cluster(Extensible):
    """One cluster, or a batch of them in lockstep."""

    def __init__(self, wave: Wave, numbers: list[int]) -> None:
        super().__init__()
        launch = wave.launch
        self.wave, self.launch, self.program, self.findings = wave, launch, launch.program, wave.findings
        self._set_numbers(np.array(numbers, np.int32))
        self.cancelled = 0  # how many clusters' work it has taken over
        self.random = random.Random(f"{launch.seed}/{self.number}")
        self.time = self.steps = self.changes = 0
        self.signals: list[Signal] = []
        self.interrupted: tuple[Warpgroup, Segment, int] | None = None  # the step at which the batch was forked

        rows = clocks.ROWS if self.program.uses_tensor_memory else clocks.ROWS_WITHOUT_TMEM
        self.zero = np.zeros((rows, launch.blocks_per_cluster * launch.groups_per_block * WIDTH), np.int32)
        self.signal_slots: dict[tuple[int, int], int] = {}
        self.acquisitions = Acquisitions()
        self.global_logs: dict[Buffer, GlobalLog] = {}
        self.blocks: list[Block] = [Block(self, rank) for rank in range(launch.blocks_per_cluster)]
        self.groups = [group for block in self.blocks for group in block.groups]

    def part(self, members: list[int]) -> "Cluster":
        """Some clusters of the batch, which go on from here without the others."""
        part = fork(self, members)
        part._set_numbers(self.numbers[members])
        return part

    def tick(self) -> int:
        self.time += 1
        return self.time

    def made_progress(self) -> None:
        """Notes a change that could end some thread's wait on an mbarrier."""
        self.changes += 1

    def close(self) -> None:
        """Frees its memory now. Its parts refer to one another, so they would otherwise wait for the collector."""
        memories = [memory for block in self.blocks for memory in (block.shared, block.tensor_memory) if memory]
        for part in (*memories, *self.groups, *self.blocks, self):
            vars(part).clear()

    def _set_numbers(self, numbers: Array) -> None:
        self.numbers, self.number, self.is_batch = numbers, int(numbers[0]), len(numbers) > 1
        self.shape: tuple[int, ...] = (len(numbers),) if self.is_batch else ()  # the leading axis of its data
