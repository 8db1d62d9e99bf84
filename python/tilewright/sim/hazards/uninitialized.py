"""Finds never-written shared, local or tensor memory that reaches global memory.

Reading such bytes is harmless as long as nothing comes of them: kernels do it for rows that they then mask off. So
clusters that read some are run again with different rubbish in their place. If their results change, they depend on
it. This follows values exactly, through selects, shuffles and matrix instructions, and costs other kernels nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards.journal import Journal
from tilewright.sim.report import Findings, Site, two_sided

Filling: TypeAlias = Callable[[str, int, int], Array]  # (space, block rank, bytes) -> the initial contents

_FIRST = 0xFF  # NaN in every float format, and -1
_OTHERS = (0x7B, 0x00)  # large and positive in every format; zero
_MOST_SUSPECTS = 8


@dataclass
class UnwrittenRead:
    """The never-written bytes that one instruction read, by (space, block rank)."""

    reader: str
    place: str
    masks: dict[tuple[str, int], Array] = field(default_factory=dict)


def first_filling(space: str, rank: int, size: int) -> Array:
    return np.full(size, _FIRST, np.uint8)


def check(
    reads: dict[Site, UnwrittenRead], journal: Journal, findings: Findings, replay: Callable[[Filling], Journal]
) -> None:
    """`journal` holds the stores of the clusters that made `reads`, and `replay` runs them again."""
    # After a race or an early read, unwritten bytes are only a symptom.
    if not reads or findings.hazards:
        return

    def changed_store(suspects: list[Site], byte: int) -> Site | None:
        def filling(space: str, rank: int, size: int) -> Array:
            data = first_filling(space, rank, size)
            for read in suspects:
                if (mask := reads[read].masks.get((space, rank))) is not None:
                    data[: len(mask)][mask] = byte
            return data

        return journal.changed_by(lambda: replay(filling))

    suspects = list(reads)
    for byte in _OTHERS:
        if store := changed_store(suspects, byte):
            for _ in range(_MOST_SUSPECTS):
                if len(suspects) > 1:
                    half = len(suspects) // 2
                    found = changed_store(suspects[:half], byte)
                    suspects, store = (suspects[:half], found) if found else (suspects[half:], store)
            read = suspects[0]
            message = two_sided(
                f"a value that was never written reaches global memory, from {reads[read].place}",
                f"read by {read}, {reads[read].reader}",
                f"stored by {store}",
                "a write of those bytes first; a copy that a predicate skips writes nothing, so make it write zeros",
            )
            findings.hazard("uninitialized", message, read, store)
            return
