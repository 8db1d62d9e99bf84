"""The phases of a kernel with probes, and the buffer that those fill, as plain data that needs no MLIR.

The buffer is indexed by record, sampled block, role and word. So each thread that records steps through it by one
constant and stops at another, and needs a single register.
"""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath
from typing import Literal, NamedTuple

from tilewright_dialect.errors import SourceLine

SAMPLED_BLOCKS = 32
CAPACITY = 8192  # records of one role, not counting that of its end
START, END = -1, -2  # marks; any other is the number of a phase

Activity = Literal["wait", "copy", "mma", "compute"]
MIXED = "MMAs and compute"  # the name of a phase in which coarse probes do not tell the two apart

_CAUSES = {
    MIXED: "its MMAs and the work between them",
    "global load": "the latency of its loads",
    "compute": "work outside the tensor cores",
}


class Word(IntEnum):
    """The 32-bit words of a record."""

    CLOCK = 0  # the SM's cycles
    MARK = 1
    TIMER = 2  # the GPU's nanoseconds, at a role's start and end only
    SINK = 3  # takes a register that has to arrive before the clock is read


class Mma(NamedTuple):
    flops: int
    itemsize: int


class Traffic(NamedTuple):
    parameter: int
    writes: bool
    bytes: int


@dataclass(frozen=True)
class Phase:
    """The code from one probe to the next, with the work that one block does in one run of it."""

    role: int
    activity: Activity
    name: str
    sources: tuple[tuple[SourceLine, ...], ...]  # each a line, then the calls that it was inlined through
    mmas: tuple[Mma, ...] = ()
    traffic: tuple[Traffic, ...] = ()
    resumes: bool = False  # it is the rest of a phase like it, which a branch has interrupted

    @property
    def place(self) -> str:
        """Such as "matmul.py:12", or "attention.py:23-31"."""
        file = self.sources[0][0].file
        lines = [own.line for own, *_ in self.sources if own.file == file]
        return f"{PurePath(file).name}:{min(lines)}" + f"-{max(lines)}" * (max(lines) > min(lines))

    @property
    def cause(self) -> str:
        """What a kernel that spends its time here is bound by."""
        if self.name in _CAUSES:
            return _CAUSES[self.name]
        if self.activity == "wait":
            return self.name.replace("wait", "waiting", 1)
        return "the latency of its MMAs" if self.activity == "mma" else f"the cost of each {self.name}"


@dataclass(frozen=True)
class Probes:
    roles: tuple[range, ...]  # the warps of each, in order
    phases: tuple[Phase, ...]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return buffer_shape(len(self.roles))

    def name_of(self, role: int) -> str:
        warps = self.roles[role]
        return f"warps {warps[0]} to {warps[-1]}" if len(warps) > 1 else f"warp {warps[0]}"


def buffer_shape(roles: int) -> tuple[int, int, int, int]:
    return CAPACITY + 1, SAMPLED_BLOCKS, roles, len(Word)
