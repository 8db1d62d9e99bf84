"""Weights of four or eight bits, as their checkpoints lay them out. Kernels see every array with N before K.

An int32 word holds several weights. `words` loads those of a panel, and `unpack` rounds each once, to `dtype`.
A format with no zeros is given None for them.
"""

import math
from dataclasses import dataclass

import tilewright as tw
from tilewright.ops.core.mainloop import Index
from tilewright.ops.core.tiling import PANEL

PER_WORD, K_STEP = 8, 64
_TWO_TO_23 = 0x4B000000  # the bits of a float32 whose last place is worth 1
_WHOLE = {tw.float16: 0x6400, tw.bfloat16: 0x4300}  # and of such 16-bit floats
_E2M1_BITS = -0x7E400000  # a float32's sign, two last bits of exponent and first of mantissa


@dataclass(frozen=True)
class Packing:
    group: int  # how many weights along K share a scale: a divisor or a multiple of `K_STEP`, or 0 for all

    def words(self, packed: tw.Tensor, column: Index, k: Index) -> tw.Tile:
        return tw.load(packed, (column, k // PER_WORD), (PANEL, K_STEP // PER_WORD))

    def unpack(
        self, words: tw.Tile, scales: tw.Tensor, zeros: tw.Tensor, column: Index, k: Index, dtype: tw.DType
    ) -> tw.Tile:
        raise NotImplementedError

    def _groups(self, k: Index) -> tuple[Index, int]:
        """The first of a step, and how many it has."""
        return (k // self.group, max(K_STEP // self.group, 1)) if self.group else (0, 1)

    def _of_groups(self, tensor: tw.Tensor, column: Index, k: Index) -> tw.Tile:
        """A value for each of the panel's columns and each group in a step."""
        first, count = self._groups(k)
        return tw.load(tensor, (column, first), (PANEL, count))[:, :, None]


def _in_groups(weights: tw.Tile, like: tw.Tile) -> tw.Tile:
    return weights.reshape(PANEL, like.shape[1], K_STEP // like.shape[1])


@dataclass(frozen=True)
class Int8(Packing):
    """`q * scale`."""

    def words(self, packed: tw.Tensor, column: Index, k: Index) -> tw.Tile:
        return tw.load(packed, (column, k // 4), (PANEL, K_STEP // 4))

    def unpack(
        self, words: tw.Tile, scales: tw.Tensor, zeros: tw.Tensor, column: Index, k: Index, dtype: tw.DType
    ) -> tw.Tile:
        factors = self._of_groups(scales, column, k).to(tw.float32)
        raised = ((words[:, :, None] >> 8 * tw.arange(4, dtype=tw.int32)) & 255) ^ 128
        return (_in_groups(_as_float(raised) - (2**23 + 128), factors) * factors).reshape(PANEL, K_STEP).to(dtype)


@dataclass(frozen=True)
class Mxfp4(Packing):
    """E2M1 values, lowest first, each times `2 ** (scale - 127)`. A scale of 255 is NaN."""

    def unpack(
        self, words: tw.Tile, scales: tw.Tensor, zeros: tw.Tensor, column: Index, k: Index, dtype: tw.DType
    ) -> tw.Tile:
        exponents = self._of_groups(scales, column, k).to(tw.int32)
        factors = tw.where(exponents == 255, math.nan, tw.maximum(exponents << 23, 1 << 22).bitcast(tw.float32))
        at_top = words[:, :, None] << (28 - 4 * tw.arange(PER_WORD, dtype=tw.int32))
        values = ((at_top >> 6) & _E2M1_BITS).bitcast(tw.float32) * 2.0**126  # E2M1's subnormal is float32's too
        return (_in_groups(values, factors) * factors).reshape(PANEL, K_STEP).to(dtype)


@dataclass(frozen=True)
class Gptq(Packing):
    """`(q - zero) * scale`. Weights are packed along K and zeros along N, both lowest first."""

    zero_offset: int = 0  # the first version of the format stores one less than the zero

    def unpack(
        self, words: tw.Tile, scales: tw.Tensor, zeros: tw.Tensor, column: Index, k: Index, dtype: tw.DType
    ) -> tw.Tile:
        factors = self._of_groups(scales, column, k)
        factors = factors if factors.dtype == dtype else factors.to(tw.float32)
        half = tw.bfloat16 if dtype == tw.bfloat16 else tw.float16  # differences are exact in either
        first, count = self._groups(k)
        stored = tw.load(zeros, (column // PER_WORD, first), (PANEL // PER_WORD, count))[:, None]
        zero = (stored >> self._shift(tw.arange(PER_WORD, dtype=tw.int32))[:, None]) + self.zero_offset & 15
        raised_zero = _raised(zero, half).reshape(factors.shape)
        differences = _in_groups(self._raised_weights(words, half), factors) - raised_zero
        return (differences * factors).reshape(PANEL, K_STEP).to(dtype)

    def _shift(self, place: tw.Tile) -> tw.Tile:
        return 4 * place

    def _raised_weights(self, words: tw.Tile, half: tw.DType) -> tw.Tile:
        """Two at once: multiplying a byte puts its upper nibble at the bottom of a word's upper half."""
        pairs = (words[:, :, None] >> 8 * tw.arange(4, dtype=tw.int32) & 255).reshape(PANEL, K_STEP // 2) * 0x1001
        return (pairs & 0x000F000F | _WHOLE[half] * 0x10001).bitcast(half)


@dataclass(frozen=True)
class Awq(Gptq):
    """Weights too are packed along N. From the lowest, a word has columns 0, 2, 4, 6, 1, 3, 5 and 7."""

    def words(self, packed: tw.Tensor, column: Index, k: Index) -> tw.Tile:
        return tw.load(packed, (column // PER_WORD, k), (PANEL // PER_WORD, K_STEP))

    def _shift(self, place: tw.Tile) -> tw.Tile:
        return 4 * (place // 2) + 16 * (place % 2)

    def _raised_weights(self, words: tw.Tile, half: tw.DType) -> tw.Tile:
        """Through shared memory: a thread stores a run along K, and so needs one nibble of many words."""
        turned, places = tw.shared(words.shape, tw.int32), tw.arange(PANEL, dtype=tw.int32)
        tw.store(turned, (0, 0), words)
        spread = tw.load(turned, (places // PER_WORD, 0), (PANEL, K_STEP))
        return _raised(spread >> self._shift(places % PER_WORD)[:, None] & 15, half)


def _raised(codes: tw.Tile, half: tw.DType) -> tw.Tile:
    """Each plus a power of two, with no conversion."""
    return (codes | _WHOLE[half]).to(tw.int16).bitcast(half)


def _as_float(codes: tw.Tile) -> tw.Tile:
    """Each plus 2^23, with no conversion."""
    return (codes | _TWO_TO_23).bitcast(tw.float32)
