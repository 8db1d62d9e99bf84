"""Where each memory lies among the addresses that a kernel sees."""

BUFFER_BITS = 44  # a global address carries its buffer's number above these
SHARED_WINDOW, LOCAL_WINDOW = 1 << 40, 2 << 40  # among generic addresses
RANK_SHIFT = 24  # as on hardware, a shared address carries its block's rank above the offset
OFFSET_MASK = (1 << RANK_SHIFT) - 1
