"""What the checks need to know of those who make an access, and of the memory that it goes to."""

from typing import Protocol

from tilewright.sim.hazards.clocks import Knowledge
from tilewright.sim.hazards.racing_reads import RacingReads
from tilewright.sim.report import Findings


class Actor(Protocol):
    """A warpgroup."""

    rank: int  # of its block
    knowledge: Knowledge
    findings: Findings
    racing_reads: RacingReads

    def who(self, lane: int, width: int = 1, member: int = 0) -> str: ...


class Storage(Protocol):
    """A memory."""

    space: str
    rank: int | None  # of the block that owns it
    allocation_words: set[int]  # those that hold the result of a `tcgen05.alloc`

    def place(self, offset: int) -> str: ...
