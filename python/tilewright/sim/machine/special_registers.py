"""`%tid.x` and its like."""

import math
from collections.abc import Callable

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.lanes import LANE, LANE_IN_WARP, WARP, WIDTH
from tilewright.sim.machine.configuration import SM_COUNT
from tilewright.sim.machine.state import Warpgroup
from tilewright.sim.ptx.layout import RESERVED_SHARED

_NANOSECONDS_PER_STEP = 4
_ZEROS = np.zeros(WIDTH, np.int64)


def _thread(group: Warpgroup) -> Array:
    return group.number * WIDTH + LANE


def _thread_index(group: Warpgroup) -> tuple[Array, ...]:
    launch = group.cluster.launch
    return np.unravel_index(_thread(group) % launch.threads, launch.block, order="F")


def _by_cluster(values: Array) -> Array | int:
    return values[:, None] if np.count_nonzero(values != values[0]) else int(values[0])


def _block_index(group: Warpgroup, unit: tuple[int, ...] = (1, 1, 1)) -> tuple[Array | int, ...]:
    indices = group.cluster.launch.block_indices(group.cluster.numbers, group.rank)
    return tuple(_by_cluster(index // size) for index, size in zip(indices, unit, strict=True))


_VECTORS: dict[str, Callable[[Warpgroup], tuple[Array | np.intp | int, ...]]] = {
    "tid": _thread_index,
    "ntid": lambda g: g.cluster.launch.block,
    "ctaid": _block_index,
    "nctaid": lambda g: g.cluster.launch.grid,
    "clusterid": lambda g: _block_index(g, g.cluster.launch.cluster),
    "nclusterid": lambda g: g.cluster.launch.cluster_counts,
    "cluster_ctaid": lambda g: np.unravel_index(g.block.rank, g.cluster.launch.cluster, order="F"),
    "cluster_nctaid": lambda g: g.cluster.launch.cluster,
}
_SCALARS: dict[str, Callable[[Warpgroup], Array | int]] = {
    "laneid": lambda g: LANE_IN_WARP,
    "warpid": lambda g: _thread(g) // WARP,
    "nwarpid": lambda g: 64,
    "smid": lambda g: _by_cluster((g.cluster.numbers * len(g.cluster.blocks) + g.rank) % SM_COUNT),
    "nsmid": lambda g: SM_COUNT,
    "gridid": lambda g: 1,
    "cluster_ctarank": lambda g: g.block.rank,
    "cluster_nctarank": lambda g: math.prod(g.cluster.launch.cluster),
    "is_explicit_cluster": lambda g: len(g.cluster.blocks) > 1,
    "lanemask_eq": lambda g: 1 << LANE_IN_WARP,
    "lanemask_lt": lambda g: (1 << LANE_IN_WARP) - 1,
    "lanemask_le": lambda g: (2 << LANE_IN_WARP) - 1,
    "lanemask_gt": lambda g: -(2 << LANE_IN_WARP) & 0xFFFFFFFF,
    "lanemask_ge": lambda g: -(1 << LANE_IN_WARP) & 0xFFFFFFFF,
    **dict.fromkeys(("reserved_smem_offset_begin", "reserved_smem_offset_0"), lambda g: 0),
    **dict.fromkeys(("reserved_smem_offset_end", "reserved_smem_offset_cap"), lambda g: RESERVED_SHARED),
    "reserved_smem_offset_1": lambda g: 64,
    "dynamic_smem_size": lambda g: g.cluster.launch.dynamic_shared,
    "total_smem_size": lambda g: int(g.cluster.launch.shared_extents.sum()),
}
_TIMERS = {"clock": 0, "clock64": 0, "clock_hi": 32, "globaltimer": 0, "globaltimer_lo": 0, "globaltimer_hi": 32}


def is_timer(name: str) -> bool:
    return name.removeprefix("%") in _TIMERS


def special_register(name: str) -> Callable[[Warpgroup], Array] | None:
    stem, _, axis = name.removeprefix("%").partition(".")
    if not name.startswith("%"):
        return None
    if stem in _TIMERS and not axis:
        return lambda group: np.full(WIDTH, group.cluster.steps * _NANOSECONDS_PER_STEP >> _TIMERS[stem])
    if stem in _VECTORS and axis in ("x", "y", "z"):
        return lambda group: _VECTORS[stem](group)["xyz".index(axis)] + _ZEROS
    if stem in _SCALARS and not axis:
        return lambda group: _SCALARS[stem](group) + _ZEROS
    return None
