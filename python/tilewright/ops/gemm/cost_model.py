"""Chooses a tiling by estimating each candidate's time. Nothing is ever timed on the user's GPU."""

import functools
from typing import NamedTuple

from tilewright.language.host import cdiv
from tilewright.ops.gemm.candidates import candidates
from tilewright.ops.gemm.tiling import BLOCK_BYTES, Tiling
from tilewright_dialect.targets import Target


class Workload(NamedTuple):
    """`groups` products of about `m` x `n`."""

    m: int
    n: int
    k_bytes: int
    span: int  # rows of B that one scale serves; 0 without scales
    output_bytes: int = 2  # moved for each element of D
    groups: int = 1
    alignment: int = 0  # if not 0, B may change at each multiple of so many rows
    is_ragged: bool = False  # the groups' rows vary about `m`

    def clusters(self, tiling: Tiling) -> int:
        down, across = tiling.cluster
        return self.groups * cdiv(self.m, tiling.rows * down) * cdiv(self.n, tiling.columns * across)

    def allows(self, tiling: Tiling) -> bool:
        return not self.alignment or (self.alignment % tiling.rows == 0 and tiling.cluster[0] == 1)


def cycles(work: Workload, tiling: Tiling, sm_count: int) -> float:
    waves = cdiv(work.clusters(tiling), sm_count // tiling.blocks)
    down, across = tiling.cluster
    fetched = (tiling.rows / across + tiling.columns / down) * BLOCK_BYTES
    step = max(tiling.rows * tiling.columns / 32, fetched / 40) + 30 / tiling.depth
    return waves * (cdiv(work.k_bytes, BLOCK_BYTES) * step + 500) + 1000 * (tiling.blocks - 1)


@functools.lru_cache(maxsize=4096)
def choose_tiling(work: Workload, target: Target, sm_count: int) -> Tiling:
    usable = [each for each in candidates(work.span, target) if work.allows(each) and each.blocks <= sm_count]
    return min(usable, key=lambda tiling: cycles(work, tiling, sm_count))
