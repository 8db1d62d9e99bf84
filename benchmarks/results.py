"""What a benchmark's case gives, and the least time that an H100 could take for it."""

from typing import NamedTuple

# Ceilings measured on an H100 80GB HBM3: a device copy, and cuBLAS's products of 1- and 2-byte operands.
BYTES_PER_SECOND, FLOPS_BY_ITEMSIZE = 3.0e12, {1: 1490e12, 2: 790e12}


class Result(NamedTuple):
    """In seconds."""

    ours: float
    peers: dict[str, float]
    floor: float | None = None


def floor(moved: float, flops: float = 0, itemsize: int = 2) -> float:
    """`moved` counts each byte of the inputs and outputs once. The cost of a launch is left out."""
    return max(moved / BYTES_PER_SECOND, flops / FLOPS_BY_ITEMSIZE[itemsize])
