"""`wgmma`: a warpgroup's asynchronous multiply, and the hazards on its registers.

A multiply is performed at the wait that covers it. Until then its accumulator and A registers are off limits.
Its result stays a matrix, ready for the next multiply, until some other instruction uses those registers.
"""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tilewright.sim.batch import Array, Mutable, PerCluster, Shared
from tilewright.sim.hazards.clocks import WGMMA
from tilewright.sim.hazards.footprints import LOAD, Access
from tilewright.sim.hazards.ordering import awaited_by
from tilewright.sim.instructions.accessors import Reader, stacked
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.mma import fragments
from tilewright.sim.instructions.mma.descriptors import K_BYTES, MatrixDescriptor, SharedOperand
from tilewright.sim.instructions.mma.products import Term, accumulate
from tilewright.sim.instructions.sync.commit_groups import CommitGroups, groups_left
from tilewright.sim.lanes import ALL, WARP, WIDTH
from tilewright.sim.machine.addressing import Target, touch
from tilewright.sim.machine.state import Segment, Step, Warpgroup
from tilewright.sim.ptx.scalars import DTYPES
from tilewright.sim.ptx.syntax import Name, Vector
from tilewright.sim.report import Site, two_sided

_INPUT_SIZES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1}


@dataclass(frozen=True, eq=False)
class _Multiply(Shared):
    """What is fixed about one `wgmma.mma_async` instruction."""

    site: Site
    accumulator: tuple[int, ...]
    inputs: tuple[int, ...]
    kind: str
    columns: int
    saturates: bool

    @cached_property
    def registers(self) -> frozenset[int]:
        return frozenset(self.accumulator + self.inputs)

    def has_accumulator_of(self, other: "_Multiply") -> bool:
        return self.accumulator == other.accumulator and self.kind == other.kind

    def clashes_with(self, earlier: "_Multiply") -> bool:
        """Two in flight may share their whole accumulator, or A registers, and nothing else."""
        if self.accumulator != earlier.accumulator and not earlier.registers.isdisjoint(self.accumulator):
            return True
        return bool(self.inputs) and not set(self.inputs).isdisjoint(earlier.accumulator)


class _Issued(NamedTuple):
    time: int
    multiply: _Multiply
    term: Term


class _Pipeline:
    """A warpgroup's multiplies in flight, and the results that have yet to be spread over their registers."""

    def __init__(self, group: Warpgroup) -> None:
        self.group, self.groups = group, CommitGroups()
        self.queue: list[_Issued] = []
        self.results: dict[_Multiply, Mutable] = {}
        self.since_fence: dict[Segment, None] = {}
        self.has_fenced = self.is_fence_fresh = False  # fresh: no commit has come since
        group.register_watch = self.watch

    def watch(self, segment: Segment) -> None:
        if not segment.touched:
            return
        self.since_fence[segment] = None
        touched = segment.touched.keys()
        self.unpack(touched)
        if owners := [each.multiply for each in self.queue if not touched.isdisjoint(each.multiply.registers)]:
            slot = next(slot for slot in touched if any(slot in owner.registers for owner in owners))
            owner = next(owner for owner in reversed(owners) if slot in owner.registers)
            self._report("is used while a wgmma still owns it", owner.site, segment.touched[slot])

    def unpack(self, slots: Set[int]) -> None:
        """Brings these registers up to date."""
        for multiply in [each for each in self.results if not slots.isdisjoint(each.accumulator)]:
            matrix = self.results.pop(multiply).array.reshape(-1, 16, multiply.columns)
            values = fragments.accumulator_registers(matrix, multiply.kind).reshape(
                -1, *self.group.cluster.shape, WIDTH
            )
            for slot, value in zip(multiply.accumulator, values, strict=True):
                self.group.registers[slot] = value

    def issue(self, issued: _Issued) -> None:
        multiply = issued.multiply
        self._check_fence(multiply)
        if owner := next((each for each in reversed(self.queue) if multiply.clashes_with(each.multiply)), None):
            self._report("is shared by wgmmas of different shapes or roles", owner.multiply.site, multiply.site)
        self.queue.append(issued)

    def finish(self, until: int) -> None:
        due = [issued for issued in self.queue if issued.time <= until]
        del self.queue[: len(due)]
        for _, chain in groupby(due, key=lambda issued: (issued.multiply.accumulator, issued.multiply.kind)):
            _, multiplies, terms = zip(*chain, strict=True)
            accumulate(self._accumulator(multiplies[0], is_read=terms[0].adds), list(terms))

    def _accumulator(self, multiply: _Multiply, is_read: bool) -> Array:
        if held := next((each for each in self.results if each.has_accumulator_of(multiply)), None):
            return self.results[held].array
        self.unpack(set(multiply.accumulator))
        batch, registers = self.group.cluster.shape, self.group.registers
        if is_read:
            values = stacked([registers[slot].view(np.uint32) for slot in multiply.accumulator], batch)
            matrix = fragments.accumulator_matrix(values, multiply.kind).reshape(*batch, 64, multiply.columns)
        else:
            matrix = np.empty((*batch, 64, multiply.columns), DTYPES[multiply.kind])
        self.results[multiply] = Mutable(matrix, 2)
        return matrix

    def _check_fence(self, multiply: _Multiply) -> None:
        site, findings = multiply.site, self.group.cluster.findings
        if not self.has_fenced:
            message = f"{site}, {self.group.who(0, WIDTH)}: no wgmma.fence comes before this first wgmma; add one"
            findings.hazard("race", message, site)
        for segment in self.since_fence:
            if not segment.touched.keys().isdisjoint(multiply.registers):
                slots = multiply.accumulator + multiply.inputs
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
    sign = math.prod([ins.literal(operand, (1, -1)) for operand in literals[:signs]])
    *_, transposes_a, transposes_b = 0, 0, *(ins.literal(operand, (0, 1)) for operand in literals[signs:])

    accumulator = ins.items(d, n // (4 if d_kind == "f16" else 2))
    for item in accumulator:
        ins.read_each(item, "b32")
        ins.write(item, "b32")
    inputs = [item for item in ins.items(a) if isinstance(item, Name)] if in_registers else []
    owned, held = (tuple(ins.register(item).slot for item in items) for items in (accumulator, inputs))
    multiply = _Multiply(site, owned, held, d_kind, n, ins.flag("satfinite"))
    read_a = ins.read_registers(a, "b32", 4) if in_registers else ins.read(a, "b64")
    read_b, read_scale = ins.read(b, "b64"), ins.read(scale_d, "pred")

    columns, input_slots = fragments.column_order(n, d_kind), frozenset(held)

    def from_shared(group: Warpgroup, time: int, read: Reader, rows: int, kind: str, is_mn: int) -> SharedOperand:
        descriptor = MatrixDescriptor.decode(group, site, _uniform(group, site, read, "descriptor"), is_tcgen05=False)
        operand = SharedOperand(descriptor, rows, kind, bool(is_mn))
        access = Access(site, group, WGMMA, time, is_async=True, is_collective=True, agents=group.threads[::WARP])
        touch(group, Target(group.lanes, group.block.shared, operand.chunks()), 16, LOAD, access)
        return operand

    def from_registers(group: Warpgroup, pipeline: _Pipeline) -> Callable[[slice], Array]:
        pipeline.unpack(input_slots)
        matrix = PerCluster(fragments.factor_matrix(read_a(group), a_kind).reshape(*group.cluster.shape, 64, k), 2)
        return lambda members: matrix.array[members]

    def issue(group: Warpgroup, pipeline: _Pipeline) -> None:
        time, memory = group.cluster.tick(), group.block.shared
        if in_registers:
            left = from_registers(group, pipeline)
        else:
            left = from_shared(group, time, read_a, 64, a_kind, transposes_a).reader(memory)
        right = from_shared(group, time, read_b, n, b_kind, transposes_b).reader(memory, columns)
        accumulates = bool(_uniform(group, site, read_scale, "scale-d operand"))
        term = Term(left if sign > 0 else lambda members: -left(members), right, accumulates, multiply.saturates)
        pipeline.issue(_Issued(time, multiply, term))

    return _collective(ins, issue)
