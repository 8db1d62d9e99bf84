"""What each GPU can do. Passes and patterns ask for a feature, never for an SM number."""

from dataclasses import dataclass
from enum import Flag, auto

WARP_SIZE = 32
WARPGROUP_WARPS = 4
MAX_WARPS = 32
MAX_ROLES = 14  # of the 16 named barriers, one is the block's and one is for rendezvous
REGISTERS_PER_BLOCK = 65536
MAX_CLUSTER_BLOCKS = 8
TENSOR_LANES, TENSOR_COLUMNS = 128, 512


class Feature(Flag):
    NONE = 0
    FP8 = auto()
    TMA = auto()  # with it come the async proxy, bulk copies, mbarrier transactions, try_wait and elect
    MULTICAST = auto()
    CLUSTERS = auto()
    STMATRIX = auto()
    SETMAXNREG = auto()
    DEPENDENT_LAUNCH = auto()
    BF16_ATOMICS = auto()
    WGMMA = auto()
    BULK_FILL = auto()
    TENSOR_MEMORY = auto()  # and the `tcgen05` products that write it
    PACKED_FLOAT32 = auto()


@dataclass(frozen=True)
class Target:
    name: str
    capability: tuple[int, int]
    ptx_version: int
    shared_bytes: int  # the most that one block may use
    features: Feature

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def lanes_arrive(self) -> bool:
        """Whether every lane arrives on a ring's mbarriers, where no `elect` can gather a warp behind one of them."""
        return not self.has(Feature.TMA)


_SINCE_HOPPER = (
    Feature.FP8
    | Feature.TMA
    | Feature.CLUSTERS
    | Feature.STMATRIX
    | Feature.SETMAXNREG
    | Feature.DEPENDENT_LAUNCH
    | Feature.BF16_ATOMICS
)
_TCGEN05 = Feature.TENSOR_MEMORY | Feature.PACKED_FLOAT32

TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", (8, 0), 87, 166912, Feature.NONE),
        Target("sm_89", (8, 9), 87, 101376, Feature.FP8),
        Target("sm_90a", (9, 0), 87, 232448, _SINCE_HOPPER | Feature.MULTICAST | Feature.WGMMA),
        Target("sm_100a", (10, 0), 87, 232448, _SINCE_HOPPER | Feature.MULTICAST | Feature.BULK_FILL | _TCGEN05),
        Target("sm_120a", (12, 0), 87, 101376, _SINCE_HOPPER | Feature.BULK_FILL),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise ValueError(f"target={name!r} is not a known target; choose one of {', '.join(TARGETS)}")
    return TARGETS[name]


def targets_with(feature: Feature) -> str:
    return ", ".join(name for name, target in TARGETS.items() if target.has(feature))


def launch_registers(warps: int) -> int:
    """The most that each thread of a block can start with."""
    return REGISTERS_PER_BLOCK // (warps * WARP_SIZE) // 8 * 8
