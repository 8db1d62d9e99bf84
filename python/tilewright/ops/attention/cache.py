"""What a call with a cache does first: it appends the new keys and values, and applies the rotary embedding."""

import tilewright as tw
from tilewright.ops.attention.problem import Checked
from tilewright.ops.attention.scoring import positions
from tilewright.ops.attention.sequences import Keys, Optional, locate_rows
from tilewright.ops.attention.variant import Variant
from tilewright.ops.core.arrays import empty

_TOKENS = 16  # for each block


def append(problem: Checked, k: tw.ArrayLike, v: tw.ArrayLike) -> tw.ArrayLike:
    """Gives the queries, rotated if the keys are."""
    call, sizes, variant, dtype, _ = problem
    places = call.lengths, call.length or 0, call.rotary_cos, call.rotary_sin, call.rotary_interleaved
    append_to_cache[sizes.batch * sizes.kv_heads * tw.cdiv(k.shape[1], _TOKENS)](
        call.k, call.v, k, v, call.cache_batch_idx, call.block_table, *places, variant
    )
    if call.rotary_cos is None:
        return call.q
    out, is_ordered = empty(call.q, call.q.shape, dtype), call.left is not None or call.right is not None
    rotate_queries[sizes.batch * sizes.heads * tw.cdiv(sizes.queries, _TOKENS)](
        call.q, out, int(is_ordered), *places, variant.key_width
    )
    return out


@tw.kernel(warps=4)
def append_to_cache(
    k_cache: tw.Tensor, v_cache: tw.Tensor, k: tw.Tensor, v: tw.Tensor, cache_rows: Optional, pages: Optional,
    lengths: Optional, length: tw.Scalar, cos: Optional, sin: Optional, interleaved: tw.Const[bool],
    variant: tw.Const[Variant],
) -> None:  # fmt: skip
    """Tokens for which the cache has no room are dropped."""
    batch, head, token = locate_rows(k.shape[2], k.shape[1], _TOKENS)
    keys = Keys(k_cache, batch, None, lengths, length + k.shape[1], cache_rows, None, pages, variant)
    place = ((length if lengths is None else lengths[batch]) + token).to(tw.int32)
    key = _rotated(k[batch, :, head], token, variant.key_width, positions(place, _TOKENS), cos, sin, interleaved)
    value = tw.load(v[batch, :, head], (token, 0), (_TOKENS, variant.value_width))
    for cache, tile in (k_cache, key), (v_cache, value):
        if pages is None:
            tw.store(keys.rows(cache, head), (place, 0), tile)
        else:
            tw.store(keys.flat(cache, head), (keys.slots(positions(place, _TOKENS)), 0), tile)


@tw.kernel(warps=4)
def rotate_queries(
    q: tw.Tensor, out: tw.Tensor, step: tw.Scalar, lengths: Optional, length: tw.Scalar, cos: tw.Tensor,
    sin: tw.Tensor, interleaved: tw.Const[bool], width: tw.Const[int],
) -> None:  # fmt: skip
    """The queries stand `step` apart, from the first new key on."""
    batch, head, token = locate_rows(q.shape[2], q.shape[1], _TOKENS)
    places = (length if lengths is None else lengths[batch]) + (token + tw.arange(_TOKENS)) * step
    tw.store(out[batch, :, head], (token, 0), _rotated(q[batch, :, head], token, width, places, cos, sin, interleaved))


def _rotated(
    x: tw.Tensor, first: tw.Scalar, width: int, places: tw.Tile, cos: Optional, sin: Optional, interleaved: bool
) -> tw.Tile:
    """Rows of `x`, with each pair of their leading columns turned by its angle at that row's place."""
    tile = tw.load(x, (first, 0), (_TOKENS, width))
    if cos is None:
        return tile
    column, pairs = tw.arange(width, dtype=tw.int32), cos.shape[1].to(tw.int32)
    is_first = column % 2 == 0 if interleaved else column < pairs
    other = column + tw.where(is_first, 1, -1) * (1 if interleaved else pairs)
    angle = column // 2 if interleaved else tw.minimum(column, other)
    cosine, sine = [tw.load(table, (places, angle)).to(tw.float32) for table in (cos, sin)]
    partner = tw.load(x, (first, other), (_TOKENS, width)).to(tw.float32)
    turned = tile.to(tw.float32) * cosine + partner * tw.where(is_first, -sine, sine)
    return tw.where(column < 2 * pairs, turned.to(x.dtype), tile)
