"""Where a block's queries and keys lie, whether the batch is dense, packed end to end or paged."""

from dataclasses import replace
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.language.host import NARROW_GRID
from tilewright.ops.attention.variant import Tiles, Variant

Optional = tw.Tensor | None

_WAVES = 2  # of tiles in a section, if their costs differ
_CLEARING_BLOCKS = 64


class Work(NamedTuple):
    """`blocks` tiles, the dearest first, in each of `lanes` heads. A `section` of heads runs together."""

    blocks: Any
    lanes: Any
    section: Any

    @classmethod
    def of(cls, blocks: int, lanes: int, is_even: bool, sm_count: int) -> "Work":
        """A head's tiles share what they stream in the L2 cache, so sections are as small as balance allows."""
        sections = 1 if blocks <= 1 else lanes if is_even else round(blocks * lanes / (_WAVES * sm_count))
        return cls(blocks, lanes, max(tw.cdiv(lanes, max(sections, 1)), 1))

    def launch(self, kernel: tw.Kernel, variant: Variant, tiles: Tiles, *arguments: object) -> None:
        tiles = tiles if max(self[:2]) <= NARROW_GRID else replace(tiles, is_persistent=False)
        kernel = kernel.options(warps=tiles.warps)
        (kernel if tiles.is_persistent else kernel[self.blocks * self.lanes])(*arguments, self, variant, tiles)

    def share(self, tiles: Tiles) -> Any:
        """This block's tiles. A single one takes no loop, and so none of the registers and buffers that one keeps."""
        if tiles.is_persistent:
            blocks, lanes = (min(each, NARROW_GRID) for each in self[:2])
            return tw.tiles(blocks, lanes, group=1, balanced=not tiles.is_even)
        blocks, lanes, section = (each.to(tw.uint32) for each in self)
        number, rest = divmod(tw.block_id(0).to(tw.uint32), blocks * section)
        block, lane = divmod(rest, min(section, lanes - number * section))
        return [(block, number * section + lane)]


def _zero() -> tw.Scalar:
    return tw.zeros((), tw.int32)


def locate(
    lane: tw.Scalar, heads: tw.Scalar, splits: tw.Scalar | None = None
) -> tuple[tw.Scalar, tw.Scalar, tw.Scalar]:
    """A lane's sequence, head and split."""
    rest, head = divmod(lane.to(tw.uint32), heads.to(tw.uint32))
    batch, split = (rest, _zero()) if splits is None else divmod(rest, splits.to(tw.uint32))
    return batch.to(tw.int32), head.to(tw.int32), split


def locate_rows(heads: tw.Scalar, tokens: tw.Scalar, height: int) -> tuple[tw.Scalar, tw.Scalar, tw.Scalar]:
    """This block's sequence, head and first row, in a grid with a block for each `height` of a head's `tokens`."""
    batch, head, part = locate(tw.block_id(0), heads, tw.cdiv(tokens, height))
    return batch, head, part.to(tw.int32) * height


class Span:
    """One sequence's part of tensors that are [batch, tokens, ...], or with `starts` [1, all tokens, ...]."""

    def __init__(self, like: tw.Tensor, batch: tw.Scalar, starts: Optional) -> None:
        self.index, self.start, self.is_whole = batch, _zero(), starts is None
        self.length = like.shape[1].to(tw.int32)
        if starts is not None:
            self.index, self.start = _zero(), starts[batch]
            self.length = min(starts[batch + 1], self.length) - self.start

    def of(self, tensor: tw.Tensor) -> tw.Tensor:
        return tensor[self.index] if self.is_whole else tensor[self.index, self.start : self.start + self.length]

    def rows(self, tensor: tw.Tensor, head: tw.Scalar, pack: int = 1) -> tw.Tensor:
        """A row for each token, or for each token and each of `pack` heads from this one on."""
        if pack == 1:
            return self.of(tensor)[:, head]
        return self.of(tensor)[:, head : head + pack].reshape(self.length * pack, *tensor.shape[3:])

    def statistics(self, tensor: tw.Tensor, head: tw.Scalar, pack: int = 1) -> tw.Tensor:
        """The same of a tensor that is [batch, heads, tokens]."""
        return self.rows(tensor.permute(0, 2, 1), head, pack)


class Keys(Span):
    """A sequence's keys. It has `lengths[batch] + added` of them, if either is given, less its left padding."""

    def __init__(
        self, k: tw.Tensor, batch: tw.Scalar, starts: Optional, lengths: Optional, added: tw.Scalar | None,
        cache_rows: Optional, padding: Optional, pages: Optional, variant: Variant,
    ) -> None:  # fmt: skip
        Span.__init__(self, k, batch, starts)
        self.page, self.pitch = variant.page, variant.pitch or variant.page
        self.evict = variant.evict
        self.pages = None if pages is None else pages[batch]
        if pages is not None:
            self.start, self.length = _zero(), (pages.shape[1] * self.page).to(tw.int32)
            if starts is not None:
                self.length = min(starts[batch + 1] - starts[batch], self.length)
        if cache_rows is not None:
            self.index = cache_rows[batch]
        if lengths is not None or added is not None:
            used = (0 if lengths is None else lengths[batch]) + (0 if added is None else added.to(tw.int32))
            self.length, self.is_whole = min(used, self.length), False
        if padding is not None:
            self.start, self.length, self.is_whole = padding[batch], self.length - padding[batch], False

    def load(
        self, tensor: tw.Tensor, head: tw.Scalar, first: tw.Scalar, shape: tuple[int, int], clipped: bool = True
    ) -> tw.Tile:
        """`first` is a multiple of the tile's height. Unless it is `clipped`, anything may follow the last key."""
        if self.pages is None and clipped:
            return tw.load(self.rows(tensor, head), (first, 0), shape, evict=self.evict)
        if self.pages is None:
            return tw.load(tensor[self.index, :, head], (self.start + first, 0), shape, evict=self.evict)
        if self.page % shape[0] == 0:
            number, offset = divmod(first, self.page)
            page = tensor[self.pages[number], :, head]
            page = page[: self.length - number * self.page] if clipped else page
            return tw.load(page, (offset, 0), shape, evict=self.evict)
        slots = self.slots(first + tw.arange(shape[0], dtype=tw.int32))
        return tw.load(self.flat(tensor, head), (slots, 0), shape, evict=self.evict)

    def flat(self, cache: tw.Tensor, head: tw.Scalar) -> tw.Tensor:
        """A head's rows in all pages."""
        return cache[:, :, head].reshape(len(cache) * cache.shape[1], cache.shape[3])

    def slots(self, keys: tw.Tile) -> tw.Tile:
        """Where these keys lie among `flat`'s rows, or -1."""
        slots = tw.load(self.pages, (keys // self.page,)) * self.pitch + keys % self.page
        return tw.where(keys < self.length, slots, -1)


def clear_padding(starts: tw.ArrayLike | None, *tensors: tw.ArrayLike | None) -> None:
    """Zeroes the tokens outside all sequences, which no other block writes, in two tensors of [1, tokens, ...]."""
    if starts is not None and any(each is not None for each in tensors):
        _clear_padding[_CLEARING_BLOCKS](starts, *tensors)


@tw.kernel(warps=4)
def _clear_padding(starts: tw.Tensor, first: Optional, second: Optional) -> None:
    for tensor in [each[0] for each in (first, second) if each is not None]:
        for outside in tensor[: starts[0]], tensor[starts[-1] :]:
            share = tw.cdiv(len(outside), _CLEARING_BLOCKS)
            tw.clear(outside[tw.block_id(0) * share : (tw.block_id(0) + 1) * share])
