"""Tells the racing global loads that matter from those whose values go nowhere.

Where a tile is smaller than its block, compilers let the spare warps load copies of it and predicate off their stores.
Such loads race with an update in place. As for unwritten bytes, the clusters are run again with rubbish in place of
what the racing lanes read, and the race is only a warning if global memory ends up the same.
"""

from collections.abc import Callable

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.report import Findings, Site

_RUBBISH = (0xFF, 0x7B, 0x00)
_THREAD_BITS = 14  # a cluster has at most 16 blocks of 1024
_EXCUSE = "\n  harmless: what the racing lanes read reaches no store, with these inputs"


class RacingReads(Shared):
    """The pieces of loads that have raced with a store of their own cluster."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[Site, object], list[Array]] = {}

    def add(self, site: Site, memory: object, starts: Array, threads: Array) -> None:
        self._pieces.setdefault((site, memory), []).append(np.sort(starts << _THREAD_BITS | threads, axis=None))

    def among(self, site: Site, memory: object, starts: Array, threads: Array) -> Array | None:
        """Which pieces of a load these are, if it has any."""
        if not (pieces := self._pieces.get((site, memory))):
            return None
        if len(pieces) > 1:
            pieces[:] = [np.unique(np.concatenate(pieces))]
        keys = starts << _THREAD_BITS | threads
        return np.searchsorted(pieces[0], keys) != np.searchsorted(pieces[0], keys, "right")


def excuse(findings: Findings, changes_results: Callable[[int], bool]) -> None:
    """Turns the hazards into warnings if all are racing reads, and no rubbish in their place changes the results."""
    if not findings.has_only_doubtful_hazards():
        return
    if any(map(changes_results, _RUBBISH)):
        for found in findings.hazards:
            findings.add_hazard(found)
    else:
        findings.demote_hazards(_EXCUSE)
