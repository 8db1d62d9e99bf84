"""FlexAttention's calls: the user's own score and mask functions, compiled into the attention kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import tilewright as tw
from tilewright.ops.attention.captured import Captured
from tilewright.ops.attention.flash import Result
from tilewright.ops.attention.launch import attend
from tilewright.ops.attention.problem import MAX_TOKENS, Attention, aux_slots, check_aux
from tilewright.ops.attention.scoring import coordinates
from tilewright.ops.attention.sequences import Optional
from tilewright.ops.attention.variant import MASK_BLOCK, Function, Functions
from tilewright.ops.core.arguments import Arguments, integer

_HIDDEN, _WHOLE, _PARTLY = 0, 1, 2  # how much of a block is visible
_CHUNK = 128  # blocks that are listed at a time


class BlockMask(NamedTuple):
    """Which blocks of 128 x 128 scores a mask leaves, by rows of blocks and by columns.

    A list is its length, and then twice the number of each block, plus 1 if the mask hides a part of it.
    """

    key_lists: tw.ArrayLike  # [B, H, blocks of queries, 1 + blocks of keys]
    query_lists: tw.ArrayLike
    seq_lengths: tuple[int, int]
    mask_mod: Function
    aux_tensors: tuple[tw.ArrayLike, ...]


def flex_attention(
    query: tw.ArrayLike,
    key: tw.ArrayLike,
    value: tw.ArrayLike,
    score_mod: Function | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    *,
    aux_tensors: Sequence[tw.ArrayLike] = (),
    score_grad: Function | None = None,
) -> Result:
    """Attention over [batch, heads, tokens, head size], with scores `score_mod(score, b, h, q, kv, *aux_tensors)`.

    `score_grad` takes the same arguments and gives the derivative by `score`, which a backward pass needs.
    """
    for name, tensor in ("query", query), ("key", key), ("value", value):
        if getattr(tensor, "ndim", None) != 4:
            raise ValueError(f"argument '{name}' is no array of rank 4; pass [batch, heads, tokens, head size]")
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise ValueError(f"argument 'query' has {query.shape[1]} heads and 'key' {key.shape[1]}; pass enable_gqa=True")
    for name, function in ("score_mod", score_mod), ("score_grad", score_grad):
        if function is not None and not callable(function):
            raise TypeError(f"argument '{name}' is a {type(function).__name__}; pass a function")
    q, k, v = query.swapaxes(1, 2), key.swapaxes(1, 2), value.swapaxes(1, 2)
    call = Attention(
        q, k, v, aux_tensors=list(aux_tensors), softmax_scale=scale, functions=Functions(score_mod, score_grad)
    )
    out, lse = attend(*(call if block_mask is None else _with_mask(call, block_mask)))
    return (out.swapaxes(1, 2), lse) if return_lse else out.swapaxes(1, 2)


def _with_mask(call: Attention, mask: BlockMask) -> Attention:
    if not isinstance(mask, BlockMask):
        raise TypeError("argument 'block_mask' is not Tilewright's; make it with tilewright.ops.create_block_mask")
    if mask.seq_lengths != (call.q.shape[1], call.k.shape[1]):
        wanted = f"Q_LEN={call.q.shape[1]} and KV_LEN={call.k.shape[1]}"
        raise ValueError(f"argument 'block_mask' was made for lengths {mask.seq_lengths}; create it with {wanted}")
    return call._replace(
        key_lists=mask.key_lists,
        query_lists=mask.query_lists,
        aux_tensors=[*mask.aux_tensors, *call.aux_tensors],
        functions=Functions(call.functions.score_mod, call.functions.score_grad, mask.mask_mod, len(mask.aux_tensors)),
    )


def create_block_mask(
    mask_mod: Function,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: object = "cuda",
    *,
    aux_tensors: Sequence[tw.ArrayLike] = (),
) -> BlockMask:
    """For a query that sees a key where `mask_mod(b, h, q, kv, *aux_tensors)`. None is for an axis that it ignores."""
    import torch

    if not callable(mask_mod):
        raise TypeError(f"argument 'mask_mod' is a {type(mask_mod).__name__}; pass a function")
    check_aux(aux_tensors, Arguments())
    batch, heads = integer("B", 1 if B is None else B), integer("H", 1 if H is None else H)
    lengths = integer("Q_LEN", Q_LEN, 0, MAX_TOKENS), integer("KV_LEN", KV_LEN, 0, MAX_TOKENS)
    rows, columns = (tw.cdiv(length, MASK_BLOCK) for length in lengths)
    kinds, key_lists, query_lists = (
        torch.zeros((batch, heads, *shape), dtype=torch.int32, device=device)
        for shape in ((rows, columns), (rows, 1 + columns), (columns, 1 + rows))
    )
    classify_blocks[batch * heads, rows, columns](kinds, *lengths, *aux_slots(aux_tensors), mask_mod)
    for by_rows, lists in (kinds, key_lists), (kinds.mT, query_lists):
        list_blocks[batch * heads, lists.shape[2]](by_rows, lists)
    return BlockMask(key_lists, query_lists, lengths, mask_mod, tuple(aux_tensors))


@tw.kernel(warps=8)
def classify_blocks(
    kinds: tw.Tensor, queries: tw.Scalar, keys: tw.Scalar, aux0: Optional, aux1: Optional, aux2: Optional,
    aux3: Optional, mask_mod: tw.Const[Function],
) -> None:  # fmt: skip
    batch, head = divmod(tw.block_id(0).to(tw.int32), kinds.shape[1].to(tw.int32))
    row, column = tw.block_id(1).to(tw.int32), tw.block_id(2).to(tw.int32)
    _, query, key = coordinates(head, row * MASK_BLOCK, column * MASK_BLOCK, (MASK_BLOCK, MASK_BLOCK))
    aux = [Captured(tensor) for tensor in (aux0, aux1, aux2, aux3) if tensor is not None]
    visible, exists = mask_mod(batch, head, query, key, *aux), (query < queries) & (key < keys)
    shown, hidden = tw.any(tw.where(visible, exists, False)), tw.any(tw.where(visible, False, exists))
    kinds[batch, head, row, column] = tw.where(shown, tw.where(hidden, _PARTLY, _WHOLE), _HIDDEN).to(tw.int32)


@tw.kernel(warps=1)
def list_blocks(kinds: tw.Tensor, lists: tw.Tensor) -> None:
    batch, head = divmod(tw.block_id(0), kinds.shape[1])
    listed, count = lists[batch, head, tw.block_id(1)], tw.zeros((), tw.int64)
    for first in range(0, kinds.shape[3], _CHUNK):
        kind = tw.load(kinds[batch, head, tw.block_id(1)], (first,), (_CHUNK,), fill=_HIDDEN)
        places = tw.where(kind != _HIDDEN, count + tw.cumsum(kind != _HIDDEN, 0), -1)
        tw.store(listed, (places,), (2 * (first + tw.arange(_CHUNK)) + (kind == _PARTLY)).to(tw.int32))
        count += tw.sum(kind != _HIDDEN)
    listed[0] = count.to(tw.int32)
