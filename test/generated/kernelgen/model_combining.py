"""The NumPy model of the functions that `combining.py` writes."""

import itertools
from operator import index

import numpy as np

from kernelgen.model_values import Value, widened

_WORD = np.uint64(0xFFFFFFFF)


def _order(tile, axis, descending):
    """Stable either way."""
    data = widened(tile.data)
    ranks = np.unique(data, return_inverse=True)[1].reshape(data.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


class Combining:
    def associative_scan(self, tiles, axis, function, reverse=False):
        if not isinstance(tiles, tuple):
            return self.associative_scan((tiles,), axis, lambda a, b: (function(a, b),), reverse)[0]
        step = -1 if reverse else 1
        elements = zip(*(map(Value, np.moveaxis(tile.data, axis, 0)[::step]) for tile in tiles), strict=True)
        runs = list(itertools.accumulate(elements, lambda earlier, later: function(*earlier, *later)))[::step]
        return tuple(Value(np.stack([each.data for each in column], axis)) for column in zip(*runs, strict=True))

    def reduce(self, tiles, axis, function, keepdims, commutative=False):
        def last(tile):
            return Value(tile.data.take([-1] if keepdims else -1, axis))

        scanned = self.associative_scan(tiles, axis, function)
        return tuple(map(last, scanned)) if isinstance(tiles, tuple) else last(scanned)

    def topk(self, tile, count, axis, largest):
        places = _order(tile, axis, largest).take(range(count), axis)
        return Value(np.take_along_axis(tile.data, places, axis)), Value(places)

    def sort(self, tile, axis, descending):
        return self.topk(tile, tile.shape[axis], axis, descending)[0]

    def argsort(self, tile, axis, descending):
        return Value(_order(tile, axis, descending))

    def argmax(self, tile, axis, keepdims):
        return Value(np.argmax(widened(tile.data), axis, keepdims=keepdims))

    def histogram(self, tile, bins):
        counted = tile.data[(tile.data >= 0) & (tile.data < bins)]
        return Value(np.bincount(counted, minlength=bins).astype(np.int32))

    def randint(self, seed, offsets):
        """Philox4x32-10."""
        counter, (high_key, low_key) = offsets.data.astype(np.uint64), divmod(index(seed) % (1 << 64), 1 << 32)
        a, b, c, d = counter & _WORD, counter >> 32, counter * 0, counter * 0
        for step in range(10):
            first, second = a * 0xD2511F53, c * 0xCD9E8D57
            keys = (low_key + step * 0x9E3779B9) % (1 << 32), (high_key + step * 0xBB67AE85) % (1 << 32)
            a, b, c, d = second >> 32 ^ b ^ keys[0], second & _WORD, first >> 32 ^ d ^ keys[1], first & _WORD
        return Value(a.astype(np.uint32))

    def inline_asm_elementwise(self, text, constraints, arguments, dtype):
        assert text == "popc.b32 $0, $1;"
        return Value(np.bitwise_count(arguments[0].data.astype(np.uint32)).astype(dtype))
