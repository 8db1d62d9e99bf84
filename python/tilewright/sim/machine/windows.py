"""Where each memory lies among the addresses that a kernel sees."""

from tilewright.sim.batch import Array

BUFFER_BITS = 44  # a global address carries its buffer's number above these, unless it is the host's own
FIRST_BUFFER = 16  # so that numbered buffers lie above all the host's addresses
SHARED_WINDOW, LOCAL_WINDOW = 1 << 40, 2 << 40  # among generic addresses
RANK_SHIFT = 24  # as on hardware, a shared address carries its block's rank above the offset
OFFSET_MASK = (1 << RANK_SHIFT) - 1


def is_global(address: int | Array) -> bool | Array:
    """Whether a generic address lies outside the shared and local windows."""
    return (address >> 32 != SHARED_WINDOW >> 32) & (address >> 32 != LOCAL_WINDOW >> 32)
