"""Finds never-written shared or tensor memory that reaches global memory.

Reading such bytes is harmless as long as nothing comes of them: kernels do it for rows that they then mask off. So a
cluster that read some is run again with different rubbish in their place. If its global stores change, they depend on
it. This follows values exactly, through selects, shuffles and matrix instructions, and costs other kernels nothing.
"""

from collections.abc import Callable

import numpy as np

from tilewright.sim.lanes import Array
from tilewright.sim.machine.state import Cluster, Filling
from tilewright.sim.report import Site, two_sided

_FIRST = 0xFF  # NaN in every float format, and -1
_OTHERS = (0x7B, 0x00)  # large and positive in every format; zero
_MOST_SUSPECTS = 8


def first_filling(space: str, rank: int, size: int) -> Array:
    return np.full(size, _FIRST, np.uint8)


def check(cluster: Cluster, replay: Callable[[Cluster, Filling], Cluster]) -> None:
    # After a race or an early read, unwritten bytes are only a symptom.
    if not cluster.unwritten_reads or cluster.findings.hazards:
        return

    def changed_store(reads: list[Site], byte: int) -> Site | None:
        def filling(space: str, rank: int, size: int) -> Array:
            data = first_filling(space, rank, size)
            for read in reads:
                if (mask := cluster.unwritten_reads[read].masks.get((space, rank))) is not None:
                    data[mask] = byte
            return data

        journal = replay(cluster, filling).journal
        journal.undo()
        first, second = cluster.journal.checksums, journal.checksums
        return next((site for site in first | second if first.get(site) != second.get(site)), None)

    results = cluster.journal.undo()
    suspects = list(cluster.unwritten_reads)
    for byte in _OTHERS:
        if store := changed_store(suspects, byte):
            for _ in range(_MOST_SUSPECTS):
                if len(suspects) > 1:
                    half = len(suspects) // 2
                    found = changed_store(suspects[:half], byte)
                    suspects, store = (suspects[:half], found) if found else (suspects[half:], store)
            read = suspects[0]
            message = two_sided(
                f"a value that was never written reaches global memory, from {cluster.unwritten_reads[read].place}",
                f"read by {read}, {cluster.unwritten_reads[read].reader}",
                f"stored by {store}",
                "a write of those bytes first; a copy that a predicate skips writes nothing, so make it write zeros",
            )
            cluster.findings.hazard("uninitialized", message, read, store)
            break
    results.undo()


def warn_unchecked(cluster: Cluster) -> None:
    """A cluster that interleaved with others cannot be run again alone."""
    for site, read in cluster.unwritten_reads.items():
        message = f"{site} reads {read.place}, which was never written; make sure that the value is discarded"
        cluster.findings.warning("uninitialized", message, site)
