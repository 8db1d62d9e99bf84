"""Counts what the threads' own loads, stores and atomics ask of each memory. TMA and the MMAs' reads are left out."""

import math
from collections.abc import Iterable

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.lanes import WARP, WIDTH, Lanes
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.memory import Memory
from tilewright.sim.report import Site, Traffic

SECTOR = 32  # bytes
BANKS, WORD = 32, 4
_IDLE = -1  # in place of the address of a lane that takes no part


class Counters(Shared):
    def __init__(self) -> None:
        self._totals: dict[tuple[Site, str], Array] = {}

    def add(self, site: Site, targets: Iterable[tuple[Lanes, Memory, Array]], size: int, clusters: int) -> None:
        """One instruction, in which each lane moves `size` bytes, as run by every cluster of a batch."""
        for lanes, memory, starts in targets:
            addresses = np.full((*starts.shape[:-1], WIDTH), _IDLE)
            addresses[..., lanes.index] = starts + (memory.address if isinstance(memory, Buffer) else 0)
            warps = addresses.reshape(-1, WARP)
            warps = warps[(warps != _IDLE).any(axis=1)]
            counts = np.array([len(warps), starts.size * size, *_COSTS[memory.space](warps, size)])
            key, repeats = (site, memory.space), clusters // math.prod(starts.shape[:-1])
            self._totals[key] = self._totals.get(key, 0) + counts * repeats

    def totals(self) -> tuple[Traffic, ...]:
        rows = sorted(self._totals.items(), key=lambda item: item[0][0].line)
        return tuple(Traffic(site.line, site.opcode, site.source, space, *n.tolist()) for (site, space), n in rows)


def _distinct(rows: Array) -> Array:
    """Each row's values in order, with every repeat made idle."""
    rows = np.sort(rows, axis=1)
    return np.where(np.diff(rows, axis=1, prepend=_IDLE) == 0, _IDLE, rows)


def _sectors(warps: Array, size: int) -> tuple[int, int]:
    """Pieces are aligned, so none straddles two sectors."""
    pieces = (_distinct(warps) != _IDLE).sum(axis=1)
    return (_distinct(warps // SECTOR) != _IDLE).sum(), (-(-pieces * size // SECTOR)).sum()


def _wavefronts(warps: Array, size: int) -> tuple[int, int]:
    """A request is served for 128 bytes' worth of lanes at a time, and a bank gives one word in each wavefront."""
    unit = max(size, WORD)
    together = BANKS * WORD // unit
    pieces = _distinct(warps.reshape(-1, together) // unit)
    in_bank = (pieces[..., None] % together == np.arange(together)) & (pieces != _IDLE)[..., None]
    wavefronts = in_bank.sum(axis=1).max(axis=1)
    return wavefronts.sum(), (wavefronts > 0).sum()


def _local_sectors(warps: Array, size: int) -> tuple[int, int]:
    """The lanes' words are interleaved. A value that stayed in registers would need none."""
    return (-(-(warps != _IDLE).sum(axis=1) * max(size, WORD) // SECTOR)).sum(), 0


_COSTS = {"global": _sectors, "shared": _wavefronts, "local": _local_sectors}
