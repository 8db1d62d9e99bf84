"""The launches of the forward pass."""

from dataclasses import replace
from typing import Any

import tilewright as tw
from tilewright.ops.attention import cache
from tilewright.ops.attention.forward import MAX_SPLITS, attention_forward, merge_splits
from tilewright.ops.attention.problem import Attention, Checked, checked
from tilewright.ops.attention.sequences import clear_padding
from tilewright.ops.attention.variant import Tiles, forward_tiles
from tilewright.ops.core.arguments import HALVES, MAX_INT32, integer
from tilewright.ops.core.arrays import empty
from tilewright.ops.core.dependent_launch import with_early_start
from tilewright.ops.core.tracing import traceable
from tilewright.runtime.arrays.descriptions import describe_array
from tilewright.runtime.launch.replay import replayed
from tilewright_dialect.targets import Feature

_PACKED_QUERIES = 64  # up to this many in a sequence, the heads of a group share a tile
_SHORTEST_SPLIT = 256  # keys
_MANY_WAVES = 8  # of tiles, over which the unknown costs of a block mask even out


@replayed
def attention(*fields: Any) -> tuple[tw.ArrayLike, tw.ArrayLike]:
    """The result and the log-sum-exp, for the fields of an `Attention`."""
    given = Attention(*fields)
    problem = call, sizes, variant, dtype, where = checked(given)
    if sizes.queries <= _PACKED_QUERIES and call.key_lists is None:
        variant = replace(variant, pack=max(sizes.heads // sizes.kv_heads, 1))
    rows, q = sizes.queries * variant.pack, call.q
    shape, has_slopes = problem.shape(rows, sizes.keys), call.alibi_slopes is not None
    tiles = forward_tiles(variant, shape, q.itemsize, call.qv is not None, has_slopes, where.target)
    lanes, blocks = sizes.batch * sizes.heads // variant.pack, tw.cdiv(rows, tiles.held)
    if call.key_lists is not None and not call.functions.score_mod and blocks * lanes >= _MANY_WAVES * where.sm_count:
        tiles = replace(tiles, is_persistent=where.target.has(Feature.WGMMA), is_even=True)
    if blocks == 1 and call.is_cache and lanes == sizes.batch * sizes.kv_heads:
        variant = replace(variant, evict="first")
    splits = integer("num_splits", call.num_splits, 0, MAX_SPLITS) or _splits(problem, tiles, lanes * blocks)
    work = problem.work(tiles, rows, lanes * splits)

    k, v, added = call.k, call.v, call.length
    if call.new_k is not None and call.new_v is not None:
        q, added = cache.append(problem, call.new_k, call.new_v), (added or 0) + call.new_k.shape[1]
    if variant.page % tiles.streamed and (pitch := _pitch(k, v)):
        k, v, variant = _as_one_page(k, pitch), _as_one_page(v, pitch), replace(variant, pitch=pitch)
    results = _results(call, 1, dtype if dtype in HALVES else "bfloat16")
    partial = results if splits == 1 else _results(call, splits, "float32")
    work.launch(
        attention_forward, variant, tiles,
        q, k, v, call.qv, partial[0], partial[1].reshape(-1), call.cu_seqlens_q, call.cu_seqlens_k, call.lengths, added,
        call.cache_batch_idx, call.cache_leftpad, call.block_table, call.q_descale, call.k_descale, call.v_descale,
        call.learnable_sink, None if splits == 1 else splits, *problem.scoring, call.key_lists, *problem.aux,
    )  # fmt: skip
    clear_padding(call.cu_seqlens_q, results[0], results[1].mT)
    if splits > 1:
        with_early_start(merge_splits, where)[sizes.batch * sizes.queries * sizes.heads](
            *partial, *results, splits, variant.value_width
        )
    return results if given.cu_seqlens_q is None else (results[0][0], results[1][0])


def _results(call: Attention, copies: int, dtype: str) -> tuple[tw.ArrayLike, tw.ArrayLike]:
    batch, tokens, heads, _ = call.q.shape
    out = empty(call.q, (batch * copies, tokens, heads, call.v.shape[3]), dtype)
    return out, empty(call.q, (batch * copies, heads, tokens), "float32")


def _pitch(k: tw.ArrayLike, v: tw.ArrayLike) -> int:
    """The rows from one page to the next if other data lies between, as when keys and values alternate; or 0."""
    (k_page, k_row, *_), (v_page, v_row, *_) = (describe_array("a cache", each).strides for each in (k, v))
    pitch = k_page // max(k_row, 1)
    is_regular = (k_page, v_page) == (pitch * k_row, pitch * v_row) and 0 < pitch * len(k) <= MAX_INT32
    return pitch if is_regular and pitch > k.shape[1] and hasattr(k, "as_strided") else 0


def _as_one_page(pages: Any, pitch: int) -> tw.ArrayLike:
    """A view in which a key is one row's number, so that a gather of keys needs no division."""
    return pages.as_strided((1, (len(pages) - 1) * pitch + pages.shape[1], *pages.shape[2:]), pages.stride())


def _splits(problem: Checked, tiles: Tiles, blocks: int) -> int:
    """Lengths that only the GPU knows may be ragged, and then several rounds of blocks even out the load."""
    call, sizes = problem.call, problem.sizes
    if sizes.queries > _PACKED_QUERIES and not call.is_cache:
        return 1
    keys = sizes.keys if call.length is None else call.length
    if call.left is not None:
        keys = min(keys, call.left + sizes.queries)
    resident = problem.where.sm_count * (2 if tiles.warps <= 4 else 1)
    rounds = 4 if call.lengths is not None and sizes.batch > 1 and tiles.warps <= 4 else 1
    return max(1, min(resident * rounds // max(blocks, 1), keys // _SHORTEST_SPLIT, MAX_SPLITS))


attend = traceable(attention)
