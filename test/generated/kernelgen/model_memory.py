"""Tensors of the NumPy model. A view is an array of positions in a flat storage, with -1 for no element."""

import math
from operator import index

import numpy as np

from kernelgen.model_values import Unspecified, Value, converted, data_of, is_float, require_exact, widened

_EXACT_SUMS = {"float32": 1 << 24, "float16": 1 << 11, "bfloat16": 1 << 8}


class Tensor:
    def __init__(self, storage, positions, defined=None):
        self.storage, self.positions = storage, positions
        self.defined = np.ones(len(storage), bool) if defined is None else defined
        self.shape, self.dtype, self.ndim = positions.shape, storage.dtype, positions.ndim

    def _view(self, positions):
        return Tensor(self.storage, positions, self.defined)

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        positions, axis = self.positions, 0
        for item in key if isinstance(key, tuple) else (key,):
            extent = positions.shape[axis]
            if isinstance(item, slice):
                start, stop = index(item.start or 0), extent if item.stop is None else index(item.stop)
                positions, axis = positions.take(range(max(start, 0), min(stop, extent)), axis), axis + 1
            elif 0 <= index(item) < extent:
                positions = positions.take(index(item), axis)
            else:
                positions = np.full(positions.shape[:axis] + positions.shape[axis + 1 :], -1)
        return self._view(positions)

    @property
    def T(self):
        return self._view(self.positions.T)

    def permute(self, *axes):
        return self._view(self.positions.transpose(axes))

    def reshape(self, *shape):
        shape = tuple(map(index, shape))
        padded = np.concatenate([self.positions.reshape(-1), np.full(math.prod(shape), -1)])
        return self._view(padded[: math.prod(shape)].reshape(shape))

    def box(self, coords, shape):
        """The positions that an access of `shape` at `coords` names."""
        coords = [data_of(coord) for coord in coords]
        dropped = [axis for axis, coord in enumerate(coords) if not coord.ndim][: self.ndim - len(shape)]
        extents, picks = iter(shape), []
        for axis, (coord, size) in enumerate(zip(coords, self.shape, strict=True)):
            count = 1 if axis in dropped else next(extents)
            wanted = [int(at) for at in coord] if coord.ndim else range(int(coord), int(coord) + count)
            picks.append([at if 0 <= at < size else size for at in wanted])
        return np.pad(self.positions, (0, 1), constant_values=-1)[np.ix_(*picks)].reshape(shape)

    def read(self, positions, fill=0):
        if not self.defined[positions[positions >= 0]].all():
            raise Unspecified("shared memory is read before it is written")
        return np.where(positions >= 0, self.storage[positions], converted(data_of(fill), self.dtype))

    def write(self, positions, data):
        inside = positions >= 0
        if len(np.unique(positions[inside])) < inside.sum():
            raise Unspecified("a scatter names an element twice")
        self.storage[positions[inside]] = np.broadcast_to(converted(data, self.dtype), positions.shape)[inside]
        self.defined[positions[inside]] = True

    def add(self, positions, data):
        old, inside = self.read(positions), positions >= 0
        places, where = np.unique(positions[inside], return_inverse=True)
        added = widened(np.broadcast_to(converted(data, self.dtype), positions.shape)[inside])
        totals = widened(self.storage[places])
        if is_float(self.dtype):  # with room for other blocks to add in another order
            require_exact(np.abs(totals) + np.bincount(where, np.abs(added)), _EXACT_SUMS[self.dtype.name] // 2)
        np.add.at(totals, where, added)
        self.storage[places] = totals.astype(self.dtype)
        return old


def shared(shape, dtype):
    size = math.prod(shape)
    return Tensor(np.zeros(size, dtype), np.arange(size).reshape(shape), np.zeros(size, bool))


def contents(thing):
    return thing.read(thing.positions) if isinstance(thing, Tensor) else data_of(thing)


def load(tensor, coords, shape=(), *, fill=0):
    return Value(tensor.read(tensor.box(coords, shape), fill))


def store(tensor, coords, value):
    data = contents(value)
    tensor.write(tensor.box(coords, data.shape), data)


def atomic_add(tensor, coords, value):
    data = contents(value)
    return Value(tensor.add(tensor.box(coords, data.shape), data))


def copy(tensor, coords, buffer, *, multicast=False):
    buffer.write(buffer.positions, load(tensor, coords, buffer.shape).data)


def clear(view):
    view.write(view.positions, 0)
