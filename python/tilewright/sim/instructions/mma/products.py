"""The arithmetic of matrix instructions: products are summed in float64, and rounded once."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.ptx.scalars import DTYPES

_LARGEST_PRODUCT = 1 << 18  # BLAS starts threads of its own past this, which stall for milliseconds on a busy machine
_CACHED_ELEMENTS = 1 << 15  # a float64 result of this size stays in a core's cache
_ELEMENTS_PER_THREAD = 1 << 18  # fewer do not repay waking one


def multiply_add(total: Array, a: Array, b: Array, adds: bool = True, saturates: bool = False) -> None:
    """Sets each matrix of `total` to `a @ b.T`, plus itself if `adds`. A large batch is shared among the cores."""
    (rows, columns), depth = total.shape[-2:], a.shape[-1]
    slab = math.gcd(rows, 1 << (_LARGEST_PRODUCT // (columns * depth)).bit_length() - 1)
    total, a = (each.reshape(-1, rows // slab, slab, each.shape[-1]) for each in (total, a))
    b, step = b.reshape(-1, 1, columns, depth).swapaxes(2, 3), max(_CACHED_ELEMENTS // (rows * columns), 1)
    threads = max(min(total.size // _ELEMENTS_PER_THREAD, _core_count()), 1)

    def work(thread: int) -> None:
        for start in range(thread * step, len(total), threads * step):
            part = total[start : start + step]
            products = a[start : start + step] @ b[start : start + step]
            if total.dtype.kind == "i":
                part[:] = accumulated(products + part if adds else products, "s32", saturates)
            elif adds:
                np.add(products, part, out=part, casting="same_kind")
            else:
                part[:] = products

    others = [_pool(os.getpid()).submit(work, thread) for thread in range(1, threads)]
    work(0)
    for other in others:
        other.result()


def accumulated(total: Array, kind: str, saturates: bool = False) -> Array:
    """Rounds a float64 sum once into the accumulator's type."""
    if kind != "s32":
        return total.astype(DTYPES[kind])
    return (np.clip(total, -(2.0**31), 2.0**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)


@cache
def _core_count() -> int:
    """As many as NumPy's own libraries would use."""
    cores, limit = os.cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdecimal() else cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so each has its own."""
    return ThreadPoolExecutor(_core_count() - 1, "tilewright-sim", initializer=lambda: np.seterr(all="ignore"))
