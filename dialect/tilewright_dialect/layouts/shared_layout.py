"""Where each element of a shared buffer lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright_dialect.layouts.register_layout import Shape, Table

CHUNK_BYTES = 16
MAX_PANEL_BYTES = 128
PATTERN_ROWS = 8
BANKS, BANK_BYTES = 32, 4


@dataclass(frozen=True)
class SharedLayout:
    """A buffer with axis `inner` contiguous and no padding.

    With `panel` set, each matrix of the buffer is cut into panels of that many bytes a row, one after another,
    and the 16-byte chunks of a row are permuted by XOR with higher address bits. That is the one arrangement that
    TMA, `wgmma`, `ldmatrix` and `stmatrix` all take without bank conflicts.

    With a `pace` above 1, the permutation changes so many times more slowly. Only threads can then address the buffer.
    It suits a transpose, in which neighbouring lanes are `pace` rows apart.
    """

    shape: Shape
    itemsize: int
    inner: int
    panel: int = 0
    pace: int = 1

    @staticmethod
    def widest(shape: Shape, itemsize: int, inner: int, limit: int = MAX_PANEL_BYTES) -> "SharedLayout":
        """The widest panels that divide both a row and `limit`; plain rows where the shape admits no panels."""
        plain = SharedLayout(shape, itemsize, inner)
        panel = math.gcd(shape[inner] * itemsize, limit, MAX_PANEL_BYTES)
        if plain.rows % PATTERN_ROWS or panel < CHUNK_BYTES:
            return plain
        return SharedLayout(shape, itemsize, inner, panel)

    @cached_property
    def row_axis(self) -> int | None:
        """The axis whose elements lie one row apart."""
        others = [axis for axis, extent in enumerate(self.shape) if axis != self.inner and extent > 1]
        return others[-1] if others else None

    @property
    def rows(self) -> int:
        return 1 if self.row_axis is None else self.shape[self.row_axis]

    @property
    def pitch(self) -> int:
        """Bytes from one row to the next."""
        return self.panel or self.shape[self.inner] * self.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def swizzle(self) -> int:
        return self.panel if self.panel > CHUNK_BYTES else 0

    @property
    def alignment(self) -> int:
        return max(PATTERN_ROWS * self.panel, 128)

    def period(self, axis: int) -> int:
        """Moving by a multiple of this along `axis` adds a constant to every offset."""
        if self.panel and axis == self.inner:
            return self.panel // self.itemsize
        return PATTERN_ROWS * self.pace if self.swizzle and axis == self.row_axis else 1

    def unswizzled(self, coordinates: Sequence[Any]) -> Any:
        """The byte offset before the XOR. Coordinates may be ints, arrays or symbolic integers."""
        offset = coordinates[self.inner] * self.itemsize
        if self.panel and self.panel < self.shape[self.inner] * self.itemsize:
            offset = offset // self.panel * (self.rows * self.panel) + offset % self.panel
        stride = self.rows * self.shape[self.inner] * self.itemsize
        for axis in reversed(range(len(self.shape))):
            if axis == self.row_axis:
                offset = offset + coordinates[axis] * self.pitch
            elif axis != self.inner and self.shape[axis] > 1:
                offset = offset + coordinates[axis] * stride
                stride *= self.shape[axis]
        return offset

    def offset(self, coordinates: Sequence[Any]) -> Any:
        offset = self.unswizzled(coordinates)
        if not self.swizzle:
            return offset
        return offset ^ (offset // (128 * self.pace) % (self.panel // CHUNK_BYTES) * CHUNK_BYTES)


def bank_conflicts(addresses: Table, width: int) -> int:
    """The extra passes through the banks when each lane accesses `width` bytes; lanes are the last axis."""
    lanes_per_pass = BANKS * BANK_BYTES // max(width, BANK_BYTES)
    words = np.sort(addresses.reshape(-1, lanes_per_pass) // max(width, BANK_BYTES), axis=1)
    distinct = np.diff(words, axis=1, prepend=-1) != 0  # lanes that share a word share a pass
    load = ((words % lanes_per_pass)[:, :, None] == np.arange(lanes_per_pass)) & distinct[:, :, None]
    return int((load.sum(axis=1).max(axis=1) - 1).sum())
