"""The kernel that appends new keys and values to a cache."""

import tilewright as tw
from tilewright.ops.attention.scoring import Bound, positions
from tilewright.ops.attention.sequences import Keys, Optional, locate
from tilewright.ops.attention.variant import Variant

TOKENS = 16  # for each block


@tw.kernel(warps=4)
def append_to_cache(
    k_cache: tw.Tensor, v_cache: tw.Tensor, k: tw.Tensor, v: tw.Tensor, lengths: Optional, added: Bound,
    cache_rows: Optional, pages: Optional, variant: tw.Const[Variant],
) -> None:  # fmt: skip
    """`added` counts the new tokens too. Those for which the cache has no room are dropped."""
    batch, head, _ = locate(k.shape[2])
    keys = Keys(k_cache, batch, None, lengths, added, cache_rows, None, pages, variant)
    token = tw.block_id(1) * TOKENS
    place = ((0 if lengths is None else lengths[batch]) + added - k.shape[1] + token).to(tw.int32)
    for cache, new, width in (k_cache, k, variant.key_width), (v_cache, v, variant.value_width):
        tile = tw.load(new[batch, :, head], (token, 0), (TOKENS, width))
        if pages is None:
            tw.store(keys.rows(cache, head), (place, 0), tile)
        else:
            tw.store(keys.flat(cache, head), (keys.slots(positions(place, TOKENS)), 0), tile)
