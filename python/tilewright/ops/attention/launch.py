"""The launches of the forward pass."""

import functools
from dataclasses import replace
from typing import Any

import tilewright as tw
from tilewright.ops.attention import cache
from tilewright.ops.attention.forward import MAX_SPLITS, attention_forward, merge_splits
from tilewright.ops.attention.problem import Attention, Checked, checked
from tilewright.ops.attention.variant import Tiles, forward_tiles
from tilewright.ops.core.arguments import HALVES, integer
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tracing import traceable

_L2_BYTES = 32 << 20  # what the heads that run together may stream
_MOST_BLOCKS = 65535  # along a grid's second and third axes
_PACKED_QUERIES = 64  # up to this many in a sequence, the heads of a group share a tile
_SHORTEST_SPLIT = 256  # keys


def grid(lanes: int, blocks: int, lane_bytes: int = 0) -> tuple[int, int, int]:
    """For `blocks` tiles in each of `lanes` heads, each of which streams `lane_bytes`.

    Heads run in sections that fit the L2 cache, and tile by tile within one, so that long tiles can all start early.
    """
    if blocks > _MOST_BLOCKS:
        raise ValueError(f"a sequence needs {blocks} tiles and a launch has {_MOST_BLOCKS}; pass it in parts")
    most = min(lanes, _L2_BYTES // max(lane_bytes, 1)) if blocks > 1 else lanes
    section = _section(lanes, most)
    return section, blocks, lanes // section


@functools.lru_cache(maxsize=1024)
def _section(lanes: int, most: int) -> int:
    sizes = (*range(most, 0, -1), *range(most + 1, lanes + 1)) if most < lanes else (lanes,)
    return next((size for size in sizes if size and lanes % size == 0 and lanes // size <= _MOST_BLOCKS), 1)


def attention(*fields: Any) -> tuple[tw.ArrayLike, tw.ArrayLike]:
    """The result and the log-sum-exp, for the fields of an `Attention`."""
    given = Attention(*fields)
    problem = call, sizes, variant, dtype, where = checked(given)
    if sizes.queries <= _PACKED_QUERIES and call.key_lists is None:
        variant = replace(variant, pack=max(sizes.heads // sizes.kv_heads, 1))
    rows, q = sizes.queries * variant.pack, call.q
    tiles = forward_tiles(variant, rows, q.itemsize, call.qv is not None, where.target)
    lanes, blocks = sizes.batch * sizes.heads // variant.pack, tw.cdiv(rows, tiles.held)
    splits = integer("num_splits", call.num_splits, 0, MAX_SPLITS) or _splits(problem, tiles, lanes * blocks)
    head_bytes = sizes.keys * (variant.key_width + variant.value_width) * q.itemsize
    shape = grid(lanes * splits, blocks, head_bytes * sizes.kv_heads * variant.pack // max(sizes.heads * splits, 1))

    added = call.length
    if call.new_k is not None:
        added = (added or 0) + call.new_k.shape[1]
        cache.append_to_cache[grid(sizes.batch * sizes.kv_heads, tw.cdiv(call.new_k.shape[1], cache.TOKENS))](
            call.k, call.v, call.new_k, call.new_v, call.lengths, added, call.cache_batch_idx, call.block_table, variant
        )
    results = _results(call, 1, dtype if dtype in HALVES else "bfloat16")
    partial = results if splits == 1 else _results(call, splits, "float32")
    attention_forward.options(warps=tiles.warps)[shape](
        q, call.k, call.v, call.qv, *partial, call.cu_seqlens_q, call.cu_seqlens_k, call.lengths, added,
        call.cache_batch_idx, call.cache_leftpad, call.block_table, call.q_descale, call.k_descale, call.v_descale,
        call.learnable_sink, None if splits == 1 else splits, *problem.scoring, call.key_lists, *problem.aux,
        variant, tiles,
    )  # fmt: skip
    if splits > 1:
        with_early_start(merge_splits, where)[sizes.batch * sizes.queries * sizes.heads](
            *partial, *results, splits, variant.value_width
        )
    return results if given.cu_seqlens_q is None else (results[0][0], results[1][0])


def _results(call: Attention, copies: int, dtype: str) -> tuple[tw.ArrayLike, tw.ArrayLike]:
    batch, tokens, heads, _ = call.q.shape
    out = empty(call.q, (batch * copies, tokens, heads, call.v.shape[3]), dtype)
    return out, empty(call.q, (batch * copies, heads, tokens), "float32")


def _splits(problem: Checked, tiles: Tiles, blocks: int) -> int:
    """Lengths that only the GPU knows may be ragged, and then several rounds of blocks even out the load."""
    call, sizes = problem.call, problem.sizes
    keys = sizes.keys if call.length is None else call.length
    if call.left is not None:
        keys = min(keys, call.left + sizes.queries)
    resident = problem.where.sm_count * (2 if tiles.warps <= 4 else 1)
    rounds = 4 if call.lengths is not None and sizes.batch > 1 and tiles.warps <= 4 else 1
    return max(1, min(resident * rounds // max(blocks, 1), keys // _SHORTEST_SPLIT, MAX_SPLITS))


attend = traceable(attention)
