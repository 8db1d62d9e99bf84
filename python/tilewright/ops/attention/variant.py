"""What an attention kernel is compiled for, and the sizes of its tiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import tilewright as tw
from tilewright_dialect.targets import Feature, Target

MASK_BLOCK = 128  # queries and keys in a block of a BlockMask; the sides of its tiles divide it
_SPARE_BYTES = 3 << 10  # of shared memory, for barriers and reductions

_SHORT_WALK = 1 << 19  # values streamed past a tile, up to which its start and end are a large share of its time
_LONG_WALK = 4096  # rows, from which the backward pass gains nothing by loading the next tile early
_LEAST_FOR_THREE = 1024  # rows, from which a third warpgroup repays the ragged edges of its tiles; twice if causal

Function = Callable[..., tw.Tile]


class Functions(NamedTuple):
    """The user's own, as `flex_attention` takes them. torch 2.11 could not trace a dataclass as a field's default."""

    score_mod: Function | None = None
    score_grad: Function | None = None
    mask_mod: Function | None = None
    mask_tensors: int = 0  # the first so many of a call's `aux_tensors` are the mask's, and the rest the score's


@dataclass(frozen=True)
class Variant:
    key_width: int  # the head sizes, padded
    value_width: int
    is_plain: bool  # scores need only a factor in (0, 1], which can then wait for the exponential's FMA
    functions: Functions
    page: int = 0  # keys in a page of the cache
    pitch: int = 0  # if the cache comes as one long page, the rows from each real one to the next
    pack: int = 1  # query heads whose rows share a tile, token by token
    evict: str = "normal"  # keys and values that only one block reads are the first to leave the L2 cache


@dataclass(frozen=True)
class Tiles:
    held: int  # rows that a block keeps: queries, or keys when it computes their gradients
    streamed: int  # rows of the other side in each iteration
    stages: int
    warps: int
    is_persistent: bool = False  # a block takes many tiles, and loads each during the last
    is_even: bool = True  # all tiles cost about the same


class Shape(NamedTuple):
    """Of a call, as far as the choice of tiles goes."""

    held: int  # the most rows of a sequence that are cut into tiles, counting each packed head
    walk: int  # the most rows that stream past one tile
    is_ragged: bool  # only the GPU knows the tiles' costs, and so it deals them out, as its SMs fall idle
    is_even: bool

    def is_short(self, width: int) -> bool:
        return self.walk * width <= _SHORT_WALK and not self.is_ragged


def padded(head_size: int) -> int:
    step = 32 if head_size <= 128 else 64
    return tw.cdiv(head_size, step) * step


def forward_tiles(
    variant: Variant, shape: Shape, itemsize: int, has_qv: bool, has_slopes: bool, target: Target
) -> Tiles:
    rows, width, is_hopper = shape.held, variant.value_width, target.has(Feature.WGMMA)
    row_bytes = (variant.key_width + width) * itemsize
    query_bytes = row_bytes if has_qv else variant.key_width * itemsize
    is_short = shape.is_short(width)
    if width > 256:
        tiles = Tiles(64, 64, 2, 8) if rows > 32 and is_hopper else Tiles(16, 64, 2, 8)
    elif rows <= 64:  # bound by memory: two blocks on an SM cover each other's start and end
        tiles = Tiles(16 if rows <= 16 else 64, 64 if width <= 128 else 32, 3, 4)
    elif is_hopper and itemsize == 2 and _is_simple(variant, shape) and not (has_qv or has_slopes):
        tiles = _simple_tiles(width, shape)
    elif is_hopper:
        tiles = Tiles(128, 128 if width <= 128 else 64, 2, 8, is_short)
    else:
        tiles = Tiles(128, 64, 2, 8, is_short) if width <= 128 else Tiles(64, 32, 2, 4)
    return _fitted(replace(tiles, is_even=shape.is_even), query_bytes, row_bytes, target)


def _is_simple(variant: Variant, shape: Shape) -> bool:
    width = variant.value_width
    return variant == Variant(width, width, True, Functions()) and not shape.is_ragged


def _simple_tiles(width: int, shape: Shape) -> Tiles:
    """On Hopper. The largest divide neither pages nor a mask's blocks, and leave no registers to change the scores."""
    if width == 64 and min(shape.held, shape.walk) >= _LEAST_FOR_THREE * (1 if shape.is_even else 2):
        return Tiles(192, 128, 2, 12, is_persistent=True)
    if width == 128 and not shape.is_short(width):
        return Tiles(128, 176, 2, 8) if shape.is_even else Tiles(128, 160, 2, 8, is_persistent=True)
    return Tiles(128, 128 if width <= 128 else 64, 2, 8, is_persistent=True)


def backward_tiles(variant: Variant, shape: Shape, wanted: str, has_slopes: bool, target: Target) -> Tiles:
    """For the gradients that are `wanted`: "q", "kv", "k" or "v"."""
    width, row_bytes = max(variant.key_width, variant.value_width), (variant.key_width + variant.value_width) * 2
    if not target.has(Feature.WGMMA):
        tiles = Tiles(64, 32 if width > 64 else 64, 2, 4)
    elif width <= (128 if wanted == "q" else 64) and variant.is_plain and not has_slopes:
        tiles = Tiles(128, 128, 2, 8)
    elif wanted.startswith("qk"):
        tiles = Tiles(128, 64, 2, 8)
    else:
        widest = 128 if variant.functions.score_mod else 256  # the user's function needs registers of its own
        tiles = Tiles(128, 32 if variant.key_width + variant.value_width > widest and wanted == "kv" else 64, 3, 8)
    tiles = replace(tiles, is_persistent=width <= 128 and shape.walk < _LONG_WALK and not shape.is_ragged)
    return _fitted(
        replace(tiles, is_even=shape.is_even),
        variant.key_width * 2 if wanted == "v" else row_bytes,
        row_bytes + 8,
        target,
    )


def _fitted(tiles: Tiles, held_bytes: int, streamed_bytes: int, target: Target) -> Tiles:
    """Gives up stages and then rows, until shared memory holds both sides, whose rows have these sizes."""
    held, streamed, stages = tiles.held, tiles.streamed, tiles.stages
    while held * held_bytes + stages * streamed * streamed_bytes > target.shared_bytes - _SPARE_BYTES:
        if stages > 2:
            stages -= 1
        elif streamed > 16:
            streamed //= 2
        else:
            held //= 2
    return replace(tiles, held=held, streamed=streamed, stages=stages)
