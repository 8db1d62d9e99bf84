"""The arithmetic of matrix instructions: products are summed in float64, and rounded once."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np

from tilewright.sim.batch import EVERY, Array
from tilewright.sim.ptx.scalars import DTYPES

_LARGEST_PRODUCT = 1 << 18  # BLAS starts threads of its own past this, which stall for milliseconds on a busy machine
_PRODUCT_ELEMENTS = 1 << 15  # of the float64 products that are made at once
_SHARE_ELEMENTS = 1 << 17  # of the accumulators that stay in a core's cache through a chain of products


class Term(NamedTuple):
    """`a @ b.T`, added to an accumulator or replacing it. The factors are fetched for some clusters at a time."""

    a: Callable[[slice], Array]
    b: Callable[[slice], Array]
    adds: bool
    saturates: bool


def accumulate(total: Array, terms: list[Term]) -> None:
    """Applies terms in turn to a matrix, or to one for each cluster. A large batch is shared among the cores."""
    count = len(total) if total.ndim > 2 else 1
    step = max(_SHARE_ELEMENTS * count // total.size, 1)
    shares = [slice(start, start + step) for start in range(0, count, step)] if count > step else [EVERY]
    threads = min(len(shares), _core_count())
    _map_blas_buffer()

    def work(thread: int) -> None:
        for members in shares[thread::threads]:
            for a, b, adds, saturates in terms:
                multiply_add(total[members], a(members), b(members), adds, saturates)

    others = [_pool(os.getpid()).submit(work, thread) for thread in range(1, threads)]
    work(0)
    for other in others:
        other.result()


def multiply_add(total: Array, a: Array, b: Array, adds: bool, saturates: bool = False) -> None:
    """Sets each matrix of `total` to `a @ b.T`, plus itself if `adds`."""
    (rows, columns), depth = total.shape[-2:], a.shape[-1]
    slab = math.gcd(rows, 1 << (_LARGEST_PRODUCT // (columns * depth)).bit_length() - 1)
    total, a = total.reshape(-1, rows // slab, slab, columns), a.reshape(-1, rows // slab, slab, depth)
    b, step = b.reshape(-1, 1, columns, depth).swapaxes(2, 3), max(_PRODUCT_ELEMENTS // (rows * columns), 1)
    for start in range(0, len(total), step):
        part = total[start : start + step]
        products = a[start : start + step] @ b[start : start + step]
        if total.dtype.kind == "i":
            part[:] = accumulated(products + part if adds else products, "s32", saturates)
        elif adds:
            np.add(products, part, out=part, casting="same_kind")
        else:
            part[:] = products


def accumulated(total: Array, kind: str, saturates: bool = False) -> Array:
    """Rounds a float64 sum once into the accumulator's type."""
    if kind != "s32":
        return total.astype(DTYPES[kind])
    return (np.clip(total, -(2.0**31), 2.0**31 - 1) if saturates else total).astype(np.int64).astype(np.int32)


@cache
def _map_blas_buffer() -> None:
    """Until a large product has touched OpenBLAS's packing buffer, small ones are 2.5 times slower with AVX2."""
    np.ones((256, 256)) @ np.ones((256, 256))


@cache
def _core_count() -> int:
    """As many as NumPy's own libraries would use."""
    cores, limit = os.cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return max(min(cores, int(limit)), 1) if limit.isdecimal() else cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so each has its own."""
    return ThreadPoolExecutor(_core_count() - 1, "tilewright-sim", initializer=lambda: np.seterr(all="ignore"))
