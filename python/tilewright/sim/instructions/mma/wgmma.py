"""`wgmma`: a warpgroup's asynchronous multiply, and the hazards on its registers.

A multiply is performed at the wait that covers it. Until then its accumulator and A registers are off limits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilewright.sim.hazards.clocks import WGMMA
from tilewright.sim.hazards.footprints import LOAD, Access
from tilewright.sim.hazards.ordering import awaited_by
from tilewright.sim.instructions.accessors import Reader
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.mma import fragments
from tilewright.sim.instructions.mma.descriptors import K_BYTES, MatrixDescriptor, SharedOperand
from tilewright.sim.instructions.sync.commit_groups import CommitGroups, groups_left
from tilewright.sim.lanes import ALL, WARP, WIDTH, Array
from tilewright.sim.machine.addressing import Target, touch
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.syntax import Name, Vector
from tilewright.sim.report import Site, two_sided

if TYPE_CHECKING:
    from tilewright.sim.instructions.program import Segment

_INPUT_SIZES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1}


@dataclass(frozen=True)
class _Multiply:
    """What is fixed about one `wgmma.mma_async` instruction."""

    site: Site
    accumulator: tuple[int, ...]
    inputs: tuple[int, ...]
    kind: str
    saturates: bool


class _Pipeline:
    """A warpgroup's multiplies in flight."""

    def __init__(self, group: Warpgroup) -> None:
        self.group, self.groups = group, CommitGroups()
        self.queue: list[tuple[int, _Multiply, bool, Callable[[], Array]]] = []
        self.busy: dict[int, _Multiply] = {}
        self.since_fence: dict[Segment, None] = {}
        self.has_fenced = self.is_fence_fresh = False  # fresh: no commit has come since
        group.register_watch = self.watch

    def watch(self, segment: "Segment") -> None:
        if not segment.touched:
            return
        self.since_fence[segment] = None
        if self.busy and not self.busy.keys().isdisjoint(segment.touched.keys()):
            slot = next(slot for slot in segment.touched if slot in self.busy)
            self._report("is used while a wgmma still owns it", self.busy[slot].site, segment.touched[slot])

    def issue(self, multiply: _Multiply, time: int, accumulates: bool, product: Callable[[], Array]) -> None:
        self._check_fence(multiply)
        for slots in (multiply.accumulator, multiply.inputs) if self.busy else ():
            for owner in {self.busy[slot] for slot in slots if slot in self.busy}:
                shares_inputs = slots is multiply.inputs and set(slots).isdisjoint(owner.accumulator)
                if not shares_inputs and owner.accumulator != slots:
                    self._report("is shared by wgmmas of different shapes or roles", owner.site, multiply.site)
        self.busy.update(dict.fromkeys(multiply.accumulator + multiply.inputs, multiply))
        self.queue.append((time, multiply, accumulates, product))

    def finish(self, until: int) -> None:
        registers = self.group.registers
        due = [entry for entry in self.queue if entry[0] <= until]
        self.queue = self.queue[len(due) :]
        matrix = None  # stays unpacked along a chain of multiplies into one accumulator
        for position, (_, multiply, accumulates, product) in enumerate(due):
            total, kind = product(), multiply.kind
            if accumulates:
                if matrix is None:
                    values = np.array([registers[slot].view(np.uint32) for slot in multiply.accumulator])
                    matrix = fragments.accumulator_matrix(values, kind)
                total += matrix
            matrix = fragments.accumulated(total, kind, multiply.saturates)
            following = due[position + 1][1] if position + 1 < len(due) else None
            if following is None or (following.accumulator, following.kind) != (multiply.accumulator, kind):
                for slot, value in zip(
                    multiply.accumulator, fragments.accumulator_registers(matrix, kind), strict=True
                ):
                    registers[slot] = value
                matrix = None
        self.busy = {slot: entry[1] for entry in self.queue for slot in entry[1].accumulator + entry[1].inputs}

    def _check_fence(self, multiply: _Multiply) -> None:
        site, findings = multiply.site, self.group.cluster.findings
        if not self.has_fenced:
            message = f"{site}, {self.group.who(0, WIDTH)}: no wgmma.fence comes before this first wgmma; add one"
            findings.hazard("race", message, site)
        slots = multiply.accumulator + multiply.inputs
        for segment in self.since_fence:
            if not segment.touched.keys().isdisjoint(slots):
                users = [segment.touched[slot] for slot in slots if slot in segment.touched]
                # Compilers leave plain moves after the fence, and the assembler merges them away.
                user = next((user for user in users if not user.opcode.startswith("mov.")), None)
                if user or not self.is_fence_fresh:
                    headline = (
                        f"a wgmma uses a register with no fence since its last use, in {self.group.who(0, WIDTH)}"
                    )
                    message = two_sided(headline, str(user or users[0]), str(site), "wgmma.fence between them")
                    (findings.warning if self.is_fence_fresh else findings.hazard)(
                        "race", message, user or users[0], site
                    )

    def _report(self, problem: str, first: Site, second: Site) -> None:
        headline = f"a register of {self.group.who(0, WIDTH)} {problem}"
        message = two_sided(headline, str(first), str(second), awaited_by(WGMMA))
        self.group.cluster.findings.hazard("in-flight", message, first, second)


def _collective(ins: Decoder, action: Callable[[Warpgroup, _Pipeline], None]) -> Step:
    ins.need_target(90, 90)
    site = ins.site

    def step(group: Warpgroup) -> None:
        if group.lanes.bits != ALL:
            group.fault("invalid", site, f"{group.lanes.count} threads execute it", "a whole warpgroup of 128 must")
        group.last_wgmma_time = group.cluster.tick()
        action(group, group.state(_Pipeline))

    aligned = ins.aligned(step)
    ins.gather_warpgroup()
    ins.ends_segment = True
    return aligned


@instruction("wgmma.fence")
def _fence(ins: Decoder) -> Step:
    def fence(group: Warpgroup, pipeline: _Pipeline) -> None:
        pipeline.since_fence.clear()
        pipeline.has_fenced = pipeline.is_fence_fresh = True

    ins.expect(0)
    return _collective(ins, fence)


@instruction("wgmma.commit_group")
def _commit(ins: Decoder) -> Step:
    def commit(group: Warpgroup, pipeline: _Pipeline) -> None:
        pipeline.groups.commit(group)
        pipeline.is_fence_fresh = False

    ins.expect(0)
    return _collective(ins, commit)


@instruction("wgmma.wait_group")
def _wait(ins: Decoder) -> Step:
    newest = groups_left(ins)

    def wait(group: Warpgroup, pipeline: _Pipeline) -> None:
        for _, time in pipeline.groups.wait(group, newest, WGMMA):
            pipeline.finish(time)

    return _collective(ins, wait)


def _uniform(group: Warpgroup, site: Site, read: Reader, what: str) -> int:
    values = read(group)
    if np.count_nonzero(values != values[0]):
        lane = int((values != values[0]).argmax())
        problem = f"its {what} is {int(values[lane]):#x}, but {int(values[0]):#x} in the warpgroup's first thread"
        group.fault("invalid", site, problem, "all 128 must agree", lane)
    return int(values[0])


@instruction("wgmma.mma_async")
def _multiply(ins: Decoder) -> Step:
    n, k = map(int, ins.need_match(r"m64n(\d{1,3})k(8|16|32)", "a shape such as .m64n128k16").groups())
    d_kind, a_kind, b_kind = ins.need("f16", "f32", "s32"), ins.need(*_INPUT_SIZES), ins.need(*_INPUT_SIZES)
    if n not in range(8, 257, 8) or not k * _INPUT_SIZES[a_kind] == k * _INPUT_SIZES[b_kind] == K_BYTES:
        raise ins.error("there is no such shape for these types")
    in_registers, site = len(ins.operands) > 1 and isinstance(ins.operands[1], Vector), ins.site
    signs, transposes = (0 if d_kind == "s32" else 2), (2 - in_registers) * (_INPUT_SIZES[a_kind] == 2)
    d, a, b, scale_d, *literals = ins.expect(4 + signs + transposes)
    sign = np.prod([ins.literal(operand, (1, -1)) for operand in literals[:signs]])
    *_, transposes_a, transposes_b = 0, 0, *(ins.literal(operand, (0, 1)) for operand in literals[signs:])

    accumulator = ins.items(d, n // (4 if d_kind == "f16" else 2))
    for item in accumulator:
        ins.read(item, "b32")
        ins.write(item, "b32")
    inputs = [item for item in ins.items(a) if isinstance(item, Name)] if in_registers else []
    owned, held = (tuple(ins.register(item).slot for item in items) for items in (accumulator, inputs))
    multiply = _Multiply(site, owned, held, d_kind, ins.flag("satfinite"))
    read_a = ins.read_registers(a, "b32", 4) if in_registers else ins.read(a, "b64")
    read_b, read_scale = ins.read(b, "b64"), ins.read(scale_d, "pred")

    def from_shared(group: Warpgroup, time: int, read: Reader, rows: int, kind: str, is_mn: int) -> Callable[[], Array]:
        descriptor = MatrixDescriptor.decode(group, site, _uniform(group, site, read, "descriptor"), is_tcgen05=False)
        operand, memory = SharedOperand(descriptor, rows, kind, bool(is_mn)), group.block.shared
        chunks, leaders = operand.chunks(), group.threads[::WARP]
        access = Access(site, group, WGMMA, time, is_async=True, is_collective=True, agents=leaders)
        touch(Target(group.lanes, memory, chunks), 16, LOAD, access)
        return lambda: operand.values(memory.read(chunks, 16))

    def issue(group: Warpgroup, pipeline: _Pipeline) -> None:
        time = group.cluster.tick()
        held = fragments.left_matrix(read_a(group), a_kind).reshape(64, k) if in_registers else None
        left = held.view if held is not None else from_shared(group, time, read_a, 64, a_kind, transposes_a)
        right = from_shared(group, time, read_b, n, b_kind, transposes_b)

        def product() -> Array:
            result: Array = fragments.row_products(left(), right()).reshape(4, 16, n)
            return -result if sign < 0 else result

        pipeline.issue(multiply, time, bool(_uniform(group, site, read_scale, "scale-d operand")), product)

    return _collective(ins, issue)
