"""Stands in for `tilewright`, so that Python itself runs a kernel's source on NumPy. It shares no code with it.

Blocks run one after another, and so do roles: a ring is a queue without a limit, whose takers come after its putter.
"""

import inspect
import itertools
from collections import Counter
from contextlib import contextmanager
from functools import partial
from operator import index
from types import SimpleNamespace

import numpy as np

from kernelgen import model_memory as memory
from kernelgen.model_combining import Combining
from kernelgen.model_values import Unspecified, Value, converted, data_of, dtype_named, elementwise, product, summed

_INT64 = np.dtype(np.int64)


class _Ring:
    def __init__(self, block, stages, buffers):
        self.block, self.buffers, self.slots, self.taken = block, buffers, [], Counter()

    @contextmanager
    def put(self):
        self.slots.append(SimpleNamespace(**{name: memory.shared(*form) for name, form in self.buffers.items()}))
        yield self.slots[-1]

    @contextmanager
    def take(self):
        self.taken[self.block.role_line] += 1
        yield self.slots[self.taken[self.block.role_line] - 1]


class Block(Combining):
    """What `tw` means in one block of a grid along x."""

    load, store, atomic_add = map(staticmethod, (memory.load, memory.store, memory.atomic_add))
    copy, clear, shared = map(staticmethod, (memory.copy, memory.clear, memory.shared))
    minimum, maximum, floor = (
        staticmethod(partial(elementwise, function)) for function in (np.minimum, np.maximum, np.floor)
    )

    def __init__(self, number, blocks, cluster):
        self.number, self.blocks, self.cluster = number, blocks, cluster
        self.role_line, self.rings = None, []

    def __getattr__(self, name):
        return dtype_named(name)

    def run(self, source, arguments):
        names = {"tw": self}
        exec(source.replace("import tilewright as tw", ""), names)
        names["generated"](*arguments)
        if any(count != len(ring.slots) for ring in self.rings for count in ring.taken.values() or [0]):
            raise Unspecified("a ring's puts and takes differ")

    def kernel(self, **options):
        return lambda function: function

    def block_id(self, axis):
        return self.number

    def cluster_rank(self):
        return self.number % self.cluster

    def tiles(self, *counts, group=8, per_cluster=False):
        share = self.cluster if per_cluster else 1
        everything = list(itertools.product(*map(range, counts)) if len(counts) > 1 else range(counts[0]))
        return everything[self.number // share :: self.blocks // share]

    def range(self, *bounds, stages=1):
        return range(*bounds)

    static_range = range

    def multiple_of(self, number, factor):
        if index(number) % factor:
            raise Unspecified("a promise is broken")
        return number

    def ring(self, stages, buffers):
        self.rings.append(_Ring(self, stages, buffers))
        return self.rings[-1]

    def role(self, warps):
        return self._as_role(inspect.currentframe().f_back.f_lineno)

    @contextmanager
    def _as_role(self, line):
        self.role_line = line
        try:
            yield
        finally:
            self.role_line = None

    def full(self, shape, value, dtype):
        return Value(np.broadcast_to(converted(data_of(value), dtype), shape))

    def zeros(self, shape, dtype):
        return self.full(shape, 0, dtype)

    def arange(self, *bounds, dtype=_INT64):
        return Value(converted(np.arange(*bounds), dtype))

    def concat(self, tiles, axis):
        return Value(np.concatenate([tile.data for tile in tiles], axis))

    def where(self, condition, a, b):
        return elementwise(partial(np.where, data_of(condition)), a, b)

    def sum(self, tile, axis=None, keepdims=False):
        return summed(np.sum, tile, axis=axis, keepdims=keepdims)

    def cumsum(self, tile, axis):
        return summed(np.cumsum, tile, axis=axis)

    def max(self, tile, axis=None, keepdims=False):
        return elementwise(partial(np.max, axis=axis, keepdims=keepdims), tile)

    def min(self, tile, axis=None, keepdims=False):
        return elementwise(partial(np.min, axis=axis, keepdims=keepdims), tile)

    def dot(self, a, b, acc=None, *, precision=None):
        return product(memory.contents(a), memory.contents(b), acc)

    def dot_scaled(self, a, a_scales, b, b_scales, acc=None):
        scales = (2.0 ** (each.data.repeat(32, axis) - 127.0) for each, axis in ((a_scales, 1), (b_scales, 0)))
        return product(memory.contents(a), memory.contents(b), acc, *scales)
