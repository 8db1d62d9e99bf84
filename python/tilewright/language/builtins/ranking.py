"""Elements as unsigned keys that have the order in which they are to come, so that one comparison ranks any type."""

from dataclasses import dataclass

from tilewright.language import values
from tilewright.language.builtins.tiles import arange
from tilewright.language.values import Value
from tilewright_dialect.dtypes import BOOL, DTYPES, INT64, UINT32, UINT64, DType

_SHORT = 16  # the bits of a key, or of a place, that shares a 32-bit word


@dataclass
class Ranking:
    """NaN is greater than any number, unless it is to come first either way."""

    dtype: DType
    descending: bool
    nan_first: bool = False
    _place_bits: int = 32

    @property
    def _unsigned(self) -> DType:
        return DTYPES[f"uint{8 * self.dtype.itemsize}"]

    @property
    def _sign(self) -> int:
        return 1 << self._unsigned.bits - 1

    def key(self, tile: Value, ties_zeros: bool = False) -> Value:
        """With `ties_zeros`, -0.0 has the key of 0.0. All NaNs have one."""
        key = tile.to(self._unsigned) if self.dtype == BOOL else tile.bitcast(self._unsigned)
        if self.dtype.kind == "int":
            key ^= self._sign
        elif self.dtype.is_float:
            is_nan = tile != tile
            is_negative = tile < 0 if ties_zeros else key >= self._sign
            key = values.select(is_negative, ~key, key | self._sign)
            key = values.select(is_nan, 0 if self.nan_first and not self.descending else 2 * self._sign - 1, key)
        return ~key if self.descending else key

    def element(self, key: Value) -> Value:
        """The inverse of `key`, which may since have been widened."""
        key = ~key.to(self._unsigned) if self.descending else key.to(self._unsigned)
        if self.dtype.kind == "int":
            key ^= self._sign
        elif self.dtype.is_float:
            key = values.select(key >= self._sign, key ^ self._sign, ~key)
        return key.to(BOOL) if self.dtype == BOOL else key.bitcast(self.dtype)

    def with_positions(self, tile: Value, axis: int, keeps_zeros: bool = False) -> list[Value]:
        """The words of keys that end in their positions along `axis`, so that equal elements keep their order.

        The last bit is spare. With `keeps_zeros` it tells -0.0 from 0.0, for `elements`.
        """
        count = tile.shape[axis]
        places = arange(0, 2 * count, 2, dtype=UINT32).reshape(count, *[1] * (tile.ndim - 1 - axis))
        if keeps_zeros and self.dtype.is_float:
            places |= (tile.bitcast(self._unsigned) == self._sign).to(UINT32)
        key = self.key(tile, ties_zeros=True)
        if self.dtype.bits == 64:
            return [key, places.broadcast_to(tile.shape)]
        word = UINT32 if self.dtype.bits <= _SHORT and 2 * count <= 1 << _SHORT else UINT64
        self._place_bits = word.bits // 2
        return [key.to(word) << self._place_bits | places.to(word)]

    def position(self, last_word: Value) -> Value:
        return ((last_word.to(UINT32) & (1 << self._place_bits) - 1) >> 1).to(INT64)

    def elements(self, words: list[Value]) -> Value:
        found = self.element(words[0] if words[1:] else words[0] >> self._place_bits)
        return values.select(words[-1] & 1 == 1, -0.0, found) if self.dtype.is_float else found
