"""In a kernel: how products become scores, which of them count, and which tiles hold any that do.

`query` and `key` are int32 positions in their sequences, as a column and a row or the other way round.
"""

import math

import tilewright as tw
from tilewright.ops.attention.captured import Captured
from tilewright.ops.attention.sequences import Optional
from tilewright.ops.attention.variant import MASK_BLOCK, Variant

LOG2_E = math.log2(math.e)
Bound = tw.Scalar | None
Interval = tuple[tw.Scalar | int, tw.Scalar]


class Scoring:
    """`factor` times a score is its logit in base 2."""

    def __init__(
        self, batch: tw.Scalar, queries: tw.Scalar, keys: tw.Scalar, scale: tw.Scalar, softcap: Bound, left: Bound,
        right: Bound, slopes: Optional, key_lengths: Optional, aux: tuple[Optional, ...], variant: Variant,
    ) -> None:  # fmt: skip
        self.batch, self.queries, self.keys, self.scale, self.softcap = batch, queries, keys, scale, softcap
        self.shift = keys - queries  # the last query is level with the last key
        if key_lengths is not None:
            self.keys = min(key_lengths[batch], keys)
        self.before = None if left is None else self.shift - left.to(tw.int32)  # from a query to its first key
        self.after = None if right is None else self.shift + right.to(tw.int32)  # and to its last
        self.slopes = None if slopes is None else Captured(slopes[min(batch, len(slopes) - 1)])
        self.is_plain, self.functions = variant.is_plain, variant.functions
        captured, count = [Captured(tensor) for tensor in aux if tensor is not None], self.functions.mask_tensors
        self.mask_aux, self.aux = captured[:count], captured[count:]
        self.factor = scale * LOG2_E if self.is_plain else 1.0
        self.per_slope = -1 / scale if self.is_plain else -LOG2_E

    def scores(self, products: tw.Tile, head: tw.Tile, query: tw.Tile, key: tw.Tile) -> tw.Tile:
        if self.functions.score_mod is not None:
            scores = self.functions.score_mod(products * self.scale, self.batch, head, query, key, *self.aux)
            return scores.to(tw.float32).broadcast_to(products.shape) * LOG2_E
        if self.softcap is not None:
            scores = self._capped(products) * (self.softcap * LOG2_E)
        else:
            scores = products if self.is_plain else products * (self.scale * LOG2_E)
        if self.slopes is not None:
            distance = abs((query + self.shift - key).to(tw.float32))
            scores = tw.fma(distance, self.slopes[head] * self.per_slope, scores)
        return scores

    def chained(self, grad: tw.Tile, products: tw.Tile, head: tw.Tile, query: tw.Tile, key: tw.Tile) -> tw.Tile:
        """From the gradient of the logits, that of the scaled products."""
        if self.functions.score_mod is not None and self.functions.score_grad is not None:
            slope = self.functions.score_grad(products * self.scale, self.batch, head, query, key, *self.aux)
            return tw.where(grad == 0, 0.0, grad * slope)  # where a score is masked, its slope may be anything
        return grad if self.softcap is None else grad * (1 - self._capped(products) ** 2)

    def masked(self, scores: tw.Tile, head: tw.Tile, query: tw.Tile, key: tw.Tile) -> tw.Tile:
        visible = key < (self.keys if self.after is None else tw.minimum(query + (self.after + 1), self.keys))
        if self.before is not None:
            visible &= key >= query + self.before
        if self.functions.mask_mod is not None:
            visible &= self.functions.mask_mod(self.batch, head, query, key, *self.mask_aux)
        if (
            self.functions.score_mod is not None
        ):  # past the last query it may give NaN, which a key's gradient would add
            visible &= query < self.queries
        return tw.where(visible, scores, -math.inf)

    def is_cut(self, first_query: tw.Scalar, last_query: tw.Scalar, first_key: tw.Scalar, keys: int) -> tw.Scalar:
        """Whether the window or the sequence's end hides any of this tile."""
        is_cut = first_key + keys > self.keys
        if self.after is not None:
            is_cut |= first_key + keys - 1 > first_query + self.after
        if self.before is not None:
            is_cut |= first_key < last_query + self.before
        if self.functions.score_mod is not None:
            is_cut |= last_query >= self.queries
        return is_cut

    def keys_seen(self, first_query: tw.Scalar, last_query: tw.Scalar) -> Interval:
        start = 0 if self.before is None else tw.maximum(first_query + self.before, 0)
        stop = self.keys if self.after is None else min(last_query + self.after + 1, self.keys)
        return start, tw.where(first_query < self.queries, stop, 0)

    def queries_seeing(self, first_key: tw.Scalar, last_key: tw.Scalar) -> Interval:
        start = 0 if self.after is None else tw.maximum(first_key - self.after, 0)
        stop = self.queries if self.before is None else min(last_key - self.before + 1, self.queries)
        return start, tw.where(first_key < self.keys, stop, 0)

    def _capped(self, products: tw.Tile) -> tw.Tile:
        return tw.tanh(products * (self.scale / self.softcap), fast=True)


class Walk:
    """The tiles of `size` rows that a block visits, in steps `first` to `last`.

    They cover `bounds`, or with `lists` the blocks that a BlockMask lists for the one that holds `position`.
    """

    def __init__(
        self, bounds: Interval, size: int, lists: Optional, batch: tw.Scalar, head: tw.Scalar,
        position: tw.Scalar,
    ) -> None:  # fmt: skip
        self.size, self.listed = size, None
        if lists is None:
            self.first, self.last = bounds[0] // size, tw.cdiv(bounds[1], size)
        else:
            self.listed = lists[min(batch, len(lists) - 1), min(head, lists.shape[1] - 1), position // MASK_BLOCK]
            self.first, self.last = 0, self.listed[0] * (MASK_BLOCK // size)

    def split(self, part: tw.Scalar, parts: tw.Scalar) -> None:
        steps = tw.cdiv(max(self.last - self.first, 0), parts.to(tw.int32))
        self.first += part.to(tw.int32) * steps
        self.last = min(self.first + steps, self.last)

    def at(self, step: tw.Scalar) -> tuple[tw.Scalar, tw.Scalar | bool]:
        """A tile's first row, and whether the user's mask hides any of its block."""
        if self.listed is None:
            return step.to(tw.int32) * self.size, False
        number, part = divmod(step.to(tw.int32), MASK_BLOCK // self.size)
        entry = self.listed[1 + number]
        return (entry >> 1) * MASK_BLOCK + part * self.size, entry & 1 == 1


def positions(first: tw.Scalar, count: int) -> tw.Tile:
    return first + tw.arange(count, dtype=tw.int32)


def coordinates(
    head: tw.Scalar, row: tw.Scalar, column: tw.Scalar, shape: tuple[int, ...], pack: int = 1
) -> tuple[tw.Tile, tw.Tile, tw.Tile]:
    """The heads, queries and keys of a tile of scores. Made where they are needed, they hold no registers meanwhile."""
    rows = positions(row, shape[0])[:, None]
    return head if pack == 1 else head + rows % pack, rows // pack, positions(column, shape[1])[None]
