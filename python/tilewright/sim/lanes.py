"""Sets of lanes in a warpgroup, the simulator's vector: every register is one array of 128 values."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tilewright.sim.batch import Array, Shared

WIDTH = 128
WARP = 32
ALL = (1 << WIDTH) - 1
WARP_BITS = tuple(0xFFFFFFFF << first for first in range(0, WIDTH, WARP))
LANE = np.arange(WIDTH)
LANE_IN_WARP = LANE % WARP
WARP_START = LANE - LANE_IN_WARP


class Lanes(Shared):
    """One set in each form that its users need. Instances are interned: get them from `lanes_of` or `lanes_where`."""

    __slots__ = ("bits", "count", "first", "index", "mask", "whole_warps")

    def __init__(self, bits: int) -> None:
        self.bits = bits
        packed = np.frombuffer(bits.to_bytes(WIDTH // 8, "little"), np.uint8)
        self.mask: Array = np.unpackbits(packed, bitorder="little").view(np.bool_)
        self.index: Array = np.flatnonzero(self.mask)
        self.count = len(self.index)
        self.first = (bits & -bits).bit_length() - 1
        self.whole_warps = sum(warp for warp in WARP_BITS if warp & bits)

    def pick(self, values: Array) -> Array:
        """The items along the last axis that belong to these lanes."""
        return values if self.count == WIDTH else values.take(self.index, axis=-1)

    def pick_rows(self, rows: Array) -> Array:
        """The same, where each lane has a row of bytes."""
        return rows if self.count == WIDTH else rows.take(self.index, axis=-2)

    def spread(self, values: Array) -> Array:
        """The inverse of `pick`, with zeros in the other lanes."""
        if self.count == WIDTH:
            return values
        full = np.zeros((*values.shape[:-1], WIDTH), values.dtype)
        full[..., self.index] = values
        return full

    def spread_rows(self, rows: Array) -> Array:
        if self.count == WIDTH:
            return rows
        whole_rows = np.ascontiguousarray(rows).view(f"V{rows.shape[-1]}")[..., 0]
        return self.spread(whole_rows)[..., None].view(np.uint8)

    def warps(self) -> Iterator["Lanes"]:
        return (lanes_of(self.bits & warp) for warp in WARP_BITS if self.bits & warp)

    def singles(self) -> Iterator["Lanes"]:
        return (lanes_of(1 << lane) for lane in self.index.tolist())

    def by_value(self, *columns: Array) -> list[tuple["Lanes", list[int]]]:
        """Splits the set into parts that agree on every column, each with the values it agrees on."""
        if self.count == 1:
            return [(self, [int(column[self.first]) for column in columns])]
        parts, rest = [], self
        while rest.bits:
            same = rest.mask
            for column in columns:
                same = same & (column == column[rest.first])
            part = lanes_where(same)
            parts.append((part, [int(column[rest.first]) for column in columns]))
            rest = lanes_of(rest.bits & ~part.bits)
        return parts


lanes_of = lru_cache(maxsize=4096)(Lanes)


@lru_cache(maxsize=4096)
def _from_bytes(mask: bytes) -> Lanes:
    packed = np.packbits(np.frombuffer(mask, np.bool_), bitorder="little")
    return lanes_of(int.from_bytes(packed.tobytes(), "little"))


def lanes_where(mask: Array) -> Lanes:
    return _from_bytes(mask.tobytes())
