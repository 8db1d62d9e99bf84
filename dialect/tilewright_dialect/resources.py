"""The budget of a block: its shared memory, its tensor memory and its registers.

`tile-allocate` places buffers with this arithmetic. Passes that add an optional buffer ask it what is spare, and the
kernel library asks it how many stages fit, so none of them can disagree with the allocation. It needs no MLIR.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.fragments import MMA_ROWS
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, MAX_PANEL_BYTES, PATTERN_ROWS, SharedLayout
from tilewright_dialect.targets import MAX_WARPS, TENSOR_COLUMNS, Target, launch_registers

MBARRIER_BYTES = 8
HEADROOM_BYTES = 2048  # an optional buffer leaves this for the mbarriers and padding that later passes add
WARP_STAGING_BYTES = MMA_ROWS * MAX_PANEL_BYTES  # one panel of a warp's rows: enough to store at full speed
_DRIVER_BYTES = 1024  # of shared memory, kept for each block
LEAST_TENSOR_COLUMNS = 32
_COLUMN_ALIGNMENT = 8

_REGISTER_BITS = 32
MAX_ELEMENTS_PER_THREAD = 512  # of one tile; `ptxas` spills what the registers do not hold
REGISTERS_BESIDE_ACCUMULATOR = 26  # with fewer, `ptxas` refuses a `wgmma`
_REGISTERS_BESIDE_TILES = 40  # for addresses and counters
_REGISTERS_TO_SPARE = 16  # beyond those, before a role gives any away for another's comfort
MOST_LHS_REGISTERS = 64  # for a dot's left operand, beside its accumulator
MOST_TILE_REGISTERS = 192  # in a warp-specialised block with two warpgroups that compute
_REGISTERS_FOR_COMFORT = 32  # more for a role that moves data, if the other roles leave room
_MOST_REGISTERS, _REGISTER_STEP = 240, 8
ADDRESSABLE_REGISTERS = 255


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Lifetime(NamedTuple):
    """From one position in a role's program to another. With no role, as long as the block runs."""

    role: Hashable = None
    first: int = 0
    last: int = 0

    def meets(self, other: "Lifetime") -> bool:
        if self.role is None or other.role is None or self.role != other.role:
            return True
        return self.first <= other.last and other.first <= self.last


class Request(NamedTuple):
    """Bytes of shared memory, or columns of tensor memory."""

    size: int
    alignment: int
    lifetime: Lifetime = Lifetime()

    def during(self, lifetime: Lifetime) -> "Request":
        return self._replace(lifetime=lifetime)


def stride_of(layout: SharedLayout) -> int:
    """Bytes from one stage's or one warp's copy of a buffer to the next."""
    return round_up(layout.size, layout.alignment)


def buffer(layout: SharedLayout) -> Request:
    return Request(round_up(layout.size, CHUNK_BYTES), layout.alignment)  # LLVM may widen a load of three words to four


def unarranged(size: int) -> Request:
    """For a buffer whose layout is yet to be chosen: as strictly aligned as any layout of that size."""
    panel = min(1 << (size // PATTERN_ROWS).bit_length() >> 1, MAX_PANEL_BYTES)
    return buffer(SharedLayout((size,), 1, 0, panel))


def copies(layout: SharedLayout, count: int) -> Request:
    return Request(stride_of(layout) * count, layout.alignment)


def mbarriers(count: int) -> Request:
    return Request(count * MBARRIER_BYTES, MBARRIER_BYTES)


def ring_mbarriers(stages: int) -> Request:
    """A full and an empty one for each stage."""
    return mbarriers(2 * stages)


def ring(stages: int, slot: Iterable[SharedLayout]) -> list[Request]:
    return [*(copies(layout, stages) for layout in slot), ring_mbarriers(stages)]


def tensor_columns(count: int) -> Request:
    return Request(count, _COLUMN_ALIGNMENT)


def tensor_pool_columns(used: int) -> int:
    """What a block must allocate to use so many columns."""
    return max(1 << (used - 1).bit_length(), LEAST_TENSOR_COLUMNS)


@dataclass(frozen=True)
class Budget:
    """Requests for one memory, and where they go. Those whose lifetimes do not meet share their place."""

    capacity: int
    requests: tuple[Request, ...] = ()
    headroom: int = 0

    @staticmethod
    def of_shared_memory(target: Target, requests: Iterable[Request] = ()) -> "Budget":
        return Budget(target.shared_bytes, tuple(requests), HEADROOM_BYTES)

    @staticmethod
    def of_tensor_memory(requests: Iterable[Request] = ()) -> "Budget":
        return Budget(TENSOR_COLUMNS, tuple(requests))

    def plus(self, requests: Iterable[Request]) -> "Budget":
        return Budget(self.capacity, (*self.requests, *requests), self.headroom)

    @cached_property
    def offsets(self) -> list[int]:
        """First fit, with the most strictly aligned first so that little is lost to padding."""
        offsets = [0] * len(self.requests)
        placed: list[tuple[int, int, Lifetime]] = []
        for index, request in sorted(enumerate(self.requests), key=lambda item: (-item[1].alignment, -item[1].size)):
            offset = 0
            for start, end in sorted((start, end) for start, end, other in placed if other.meets(request.lifetime)):
                if start < offset + request.size and offset < end:
                    offset = round_up(end, request.alignment)
            placed.append((offset, offset + request.size, request.lifetime))
            offsets[index] = offset
        return offsets

    @property
    def used(self) -> int:
        return max((offset + each.size for offset, each in zip(self.offsets, self.requests, strict=True)), default=0)

    @property
    def fits(self) -> bool:
        return self.used <= self.capacity

    @property
    def spare(self) -> int:
        """What optional buffers may take."""
        return max(self.capacity - self.headroom - self.used, 0)


def most_stages(target: Target, slot: Sequence[SharedLayout], limit: int, staging_warps: int = 0) -> int:
    """The deepest ring, up to `limit`, beside which so many warps can stage their stores. 0 if no slot fits."""
    staging = [Request(staging_warps * WARP_STAGING_BYTES + HEADROOM_BYTES, CHUNK_BYTES)]
    beside = Budget.of_shared_memory(target, staging)
    return next((stages for stages in range(limit, 0, -1) if beside.plus(ring(stages, slot)).fits), 0)


def blocks_that_fit(target: Target, used: int) -> int:
    """On one SM, as far as shared memory goes."""
    return (target.shared_bytes + _DRIVER_BYTES) // (used + _DRIVER_BYTES)


class RegisterDemand(NamedTuple):
    """Of whole warpgroups. `modest` ones only move data, and make do with `registers`; others want all they can get."""

    warps: int
    registers: int  # a thread; if not modest, what its tiles alone take
    modest: bool


def tile_registers(layout: Layout, dtype: DType) -> int:
    """What one tile takes in each thread."""
    return -(-layout.register_count * dtype.bits // _REGISTER_BITS)


def room_for_tiles(registers: int) -> int:
    """How many of a thread's registers its tiles may take before `ptxas` is likely to spill."""
    return min(registers, ADDRESSABLE_REGISTERS) - _REGISTERS_BESIDE_TILES


def split_registers(demands: Sequence[RegisterDemand]) -> list[int] | None:
    """Each one's count for `setmaxnreg`, or None if the launch's equal shares are as good."""
    warps = sum(each.warps for each in demands)
    if not 0 < warps <= MAX_WARPS or (start := launch_registers(warps)) >= _MOST_REGISTERS:
        return None
    gives = [each.modest and each.registers < start for each in demands]
    takers = [each for each, is_giver in zip(demands, gives, strict=True) if not is_giver]
    if not takers:
        return None

    def split(extra: int) -> tuple[list[int], int]:
        kept = [min(each.registers + extra, start) * is_giver for each, is_giver in zip(demands, gives, strict=True)]
        left = start * warps - sum(each.warps * count for each, count in zip(demands, kept, strict=True))
        share = left // sum(each.warps for each in takers) // _REGISTER_STEP * _REGISTER_STEP
        return kept, min(share, _MOST_REGISTERS)

    kept, share = split(_REGISTERS_FOR_COMFORT)
    needed = max(each.registers for each in takers)
    if share <= start or needed + _REGISTERS_TO_SPARE > room_for_tiles(share):
        kept, share = split(0)
    if needed > room_for_tiles(share) and (leaner := split(-_REGISTER_STEP))[1] > share:
        kept, share = leaner  # a counter that a giver may spill costs less than a tile
    return _by_need(demands, kept, share) if share > start else None


def _by_need(demands: Sequence[RegisterDemand], kept: list[int], share: int) -> list[int]:
    """Equal shares for those that have `kept` no count, except that the neediest gets what the others can spare."""
    needs = [each.registers + _REGISTERS_BESIDE_TILES + _REGISTERS_TO_SPARE for each in demands]
    counts = [count or share for count in kept]
    most = max(range(len(demands)), key=lambda n: 0 if kept[n] else needs[n])
    for other in (n for n, count in enumerate(kept) if not count and n != most):
        cost = round_up(_REGISTER_STEP * demands[most].warps // demands[other].warps or 1, _REGISTER_STEP)
        while counts[most] < min(needs[most], _MOST_REGISTERS) and counts[other] - cost >= needs[other]:
            counts[most], counts[other] = counts[most] + _REGISTER_STEP, counts[other] - cost
    return counts
