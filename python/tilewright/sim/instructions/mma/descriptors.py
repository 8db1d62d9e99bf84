"""Shared-memory matrix descriptors, as `wgmma` and `tcgen05` read them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.sim.batch import Array, Shared
from tilewright.sim.machine.memory import Memory
from tilewright.sim.machine.state import Warpgroup
from tilewright.sim.ptx.formats import decode_operand
from tilewright.sim.report import Site, refusal

_MODES = {0: (0, 16), 2: (128, 16), 4: (64, 16), 6: (32, 16), 1: (128, 32)}  # bits 61-63 -> swizzle width and atom
K_BYTES = 32  # what one instruction consumes along K


def swizzled(addresses: Array, width: int, atom: int = 16) -> Array:
    """Address bits 7 and up flip the bits that choose an atom within a row of `width` bytes."""
    return addresses ^ (addresses >> 7 & width // atom - 1) * atom if width else addresses


class MatrixDescriptor(NamedTuple):
    start: int
    leading: int
    stride: int
    swizzle: int
    atom: int

    @classmethod
    def decode(cls, group: Warpgroup, site: Site, bits: int, is_tcgen05: bool) -> "MatrixDescriptor":
        mode = bits >> 61 if is_tcgen05 else bits >> 62 << 1
        if bits >> 49 & (15 if mode else 8):  # the base offset only shifts a swizzle
            cause = f"{site.opcode}: the descriptor {bits:#018x} has a base offset or an absolute leading address"
            raise refusal(site.line, cause, "align the tile to its swizzle pattern and leave bits 49 to 52 clear")
        if is_tcgen05 and (bits >> 46 & 7 != 1 or mode not in _MODES):
            problem = f"the descriptor {bits:#018x} needs 1 in bits 46-48 and a valid swizzle mode"
            group.fault("invalid", site, problem, "set those bits, and use a mode of 0, 1, 2, 4 or 6")
        start, leading, stride = ((bits >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
        return cls(start, leading, stride, *_MODES[mode])


@lru_cache(maxsize=4096)
def k_major_chunks(descriptor: MatrixDescriptor, rows: int, row_bytes: int = K_BYTES) -> Array:
    """The address of each 16 bytes of a K-major operand, row by row."""
    row, chunk, width = np.arange(rows)[:, None], np.arange(row_bytes // 16), descriptor.swizzle
    within = width * (row % 8) + 16 * chunk if width else 16 * (row % 8) + descriptor.leading * chunk
    return swizzled((descriptor.start + descriptor.stride * (row // 8) + within).ravel(), width, descriptor.atom)


@lru_cache(maxsize=4096)
def mn_major_chunks(descriptor: MatrixDescriptor, depth: int, row_bytes: int) -> Array:
    """The address of each 16 bytes of an M- or N-major operand, one value of k after another."""
    k, byte, width = np.arange(depth)[:, None], np.arange(0, row_bytes, 16), descriptor.swizzle
    if width:
        period = 8 * 16 // descriptor.atom
        offsets = byte % width + descriptor.leading * (byte // width) + width * (k % period)
        offsets = offsets + descriptor.stride * (k // period)
    else:
        offsets = descriptor.stride * (byte // 16) + 16 * (k % 8) + descriptor.leading * (k // 8)
    return swizzled((descriptor.start + offsets).ravel(), width, descriptor.atom)


@dataclass(frozen=True)
class SharedOperand(Shared):
    """A matrix of `rows` (along M or N) by one instruction's K."""

    descriptor: MatrixDescriptor
    rows: int
    kind: str
    is_mn_major: bool
    is_packed: bool = False  # two 4-bit values in every byte, where they are otherwise padded to 16 in 16 bytes

    def chunks(self) -> Array:
        if not self.is_mn_major:
            return k_major_chunks(self.descriptor, self.rows)
        size = {"tf32": 4, "f16": 2, "bf16": 2}.get(self.kind, 1)
        return mn_major_chunks(self.descriptor, K_BYTES // size, self.rows * size)

    def values(self, chunks: Array) -> Array:
        """The (rows, K) matrix, or one for each cluster, given the bytes of `chunks()`."""
        batch = chunks.shape[:-2]
        if width := {"e2m1": 4, "e2m3": 6, "e3m2": 6}.get(self.kind):
            bits = np.unpackbits(chunks if self.is_packed else chunks[..., : 2 * width], bitorder="little")
            chunks = np.packbits(bits.reshape(-1, width), axis=1, bitorder="little")
        values = decode_operand(chunks, self.kind)
        if self.is_mn_major:
            return values.reshape(*batch, -1, self.rows).swapaxes(-1, -2)
        return values.reshape(*batch, self.rows, -1)

    def reader(self, memory: Memory, order: Array | None = None) -> Callable[[slice], Array]:
        """Gives the matrices of some clusters as they are when it is called, with their rows in `order`."""
        chunks = self.chunks()
        if order is None or not self.is_mn_major:
            chunks = chunks if order is None else chunks.reshape(self.rows, -1).take(order, axis=0).ravel()
            return lambda members: self.values(memory.read(chunks, 16, members))

        def reordered(members: slice) -> Array:
            raw = memory.read(chunks, 16, members).view(np.uint16)  # wgmma transposes no other size
            return self.values(raw.reshape(*raw.shape[:-2], -1, self.rows).take(order, axis=-1).view(np.uint8))

        return reordered
