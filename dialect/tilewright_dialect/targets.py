"""What each GPU can do. Passes and patterns ask for a feature, never for an SM number."""

import re
from dataclasses import dataclass
from enum import Flag, auto

WARP_SIZE = 32
WARPGROUP_WARPS = 4
MAX_WARPS = 32
MAX_ROLES = 14  # of the 16 named barriers, one is the block's and one is for rendezvous
MAX_TURNS = 3  # warpgroups that take turns at the tensor cores, each with a named barrier
REGISTERS_PER_BLOCK = 65536
MAX_CLUSTER_BLOCKS = 8
TENSOR_LANES, TENSOR_COLUMNS = 128, 512

Capability = tuple[int, int]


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
    VECTOR_ATOMICS = auto()  # of floats, in global memory
    WGMMA = auto()
    BULK_FILL = auto()
    TENSOR_MEMORY = auto()  # and the `tcgen05` MMAs that write it
    TENSOR_INT8 = auto()  # `tcgen05` MMAs of int8
    PACKED_FLOAT32 = auto()


@dataclass(frozen=True)
class Target:
    """The suffix of its name says which GPUs run its code.

    With `a`, only those of its capability; with `f`, also the later ones of the same major number, its family; and
    with none, all later ones.
    """

    name: str
    capability: Capability
    ptx_version: int
    shared_bytes: int  # the most that one block may use
    features: Feature
    later_cards: tuple[Capability, ...] = ()  # those of its family that it was checked for

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def is_family(self) -> bool:
        return self.name.endswith("f")

    @property
    def is_portable(self) -> bool:
        """Whether its PTX can be assembled for every later GPU."""
        return not self.name.endswith(("a", "f"))

    def runs_on(self, card: Capability) -> bool:
        """As far as instructions go: the card may still have less shared memory than a kernel needs."""
        if self.is_family:
            return card >= self.capability and card[0] == self.capability[0]
        return card >= self.capability if self.is_portable else card == self.capability

    def is_meant_for(self, card: Capability) -> bool:
        return card in (self.capability, *self.later_cards)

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
    | Feature.VECTOR_ATOMICS
)
_BLACKWELL = _SINCE_HOPPER | Feature.BULK_FILL
_WITH_TCGEN05 = _BLACKWELL | Feature.MULTICAST | Feature.TENSOR_MEMORY | Feature.PACKED_FLOAT32
_KIB = 1024

# A block may use an SM's shared memory less 1 KiB. Family targets came with PTX 8.8, and sm_110f with 9.0. They lack
# `tcgen05.mma`'s int8 MMAs, and its `.scale_vec` qualifiers, which no pattern may use without a new feature.
# Even sm_100a needs 8.8: ptxas 13.0 reads block scales with no such qualifier as `.block32`.
TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", (8, 0), 87, 163 * _KIB, Feature.NONE),
        Target("sm_86", (8, 6), 87, 99 * _KIB, Feature.NONE),
        Target("sm_87", (8, 7), 87, 163 * _KIB, Feature.NONE),
        Target("sm_89", (8, 9), 87, 99 * _KIB, Feature.FP8),
        Target("sm_90a", (9, 0), 87, 227 * _KIB, _SINCE_HOPPER | Feature.MULTICAST | Feature.WGMMA),
        Target("sm_100a", (10, 0), 88, 227 * _KIB, _WITH_TCGEN05 | Feature.TENSOR_INT8),
        Target("sm_100f", (10, 0), 88, 227 * _KIB, _WITH_TCGEN05, later_cards=((10, 3),)),
        Target("sm_110f", (11, 0), 90, 227 * _KIB, _WITH_TCGEN05),
        Target("sm_120a", (12, 0), 87, 99 * _KIB, _BLACKWELL),
        Target("sm_120f", (12, 0), 88, 99 * _KIB, _BLACKWELL, later_cards=((12, 1),)),
    )
}


def sm_name(card: Capability) -> str:
    return "sm_{}{}".format(*card)


def target_for(card: Capability) -> Target | None:
    """The target that is meant for such a GPU. None for one that is too old, or too new to be in the table."""
    return next((target for target in TARGETS.values() if target.is_meant_for(card)), None)


def target_named(name: str) -> Target:
    if name in TARGETS:
        return TARGETS[name]
    digits = re.fullmatch(r"sm_([0-9]{1,2})([0-9])[af]?", name)
    meant = digits and target_for((int(digits[1]), int(digits[2])))
    remedy = f"for that GPU choose {meant.name!r}" if meant else f"choose one of {', '.join(TARGETS)}"
    raise ValueError(f"target={name!r} is not a known target; {remedy}")


def targets_with(feature: Feature) -> str:
    return ", ".join(name for name, target in TARGETS.items() if target.has(feature))


def launch_registers(warps: int) -> int:
    """The most that each thread of a block can start with."""
    return REGISTERS_PER_BLOCK // (warps * WARP_SIZE) // 8 * 8
