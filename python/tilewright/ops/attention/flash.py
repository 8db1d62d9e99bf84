"""FlashAttention's calls, and FlashMLA's. `torch.compile` traces these functions, so they only sort their arguments."""

import numbers
from collections.abc import Sequence
from typing import Any

import tilewright as tw
from tilewright.ops.attention.launch import attend
from tilewright.ops.attention.problem import MAX_TOKENS, Array, Attention

Window = Sequence[int | None]
Result = tw.ArrayLike | tuple[Array, ...]


def flash_attn_func(
    q: tw.ArrayLike,
    k: tw.ArrayLike,
    v: tw.ArrayLike,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Array = None,
    deterministic: bool = True,
    return_attn_probs: bool = False,
    *,
    key_lengths: Array = None,
    learnable_sink: Array = None,
    q_descale: Array = None,
    k_descale: Array = None,
    v_descale: Array = None,
    return_softmax_lse: bool = False,
) -> Result:
    """Attention over [batch, tokens, heads, head size]. `deterministic=False` allows atomics in the backward pass."""
    _refuse_dropout(dropout_p)
    call = Attention(
        q, k, v, learnable_sink, key_lengths=key_lengths, alibi_slopes=alibi_slopes, q_descale=q_descale,
        k_descale=k_descale, v_descale=v_descale, deterministic=bool(deterministic),
    )  # fmt: skip
    return _run(call, softmax_scale, causal, window_size, softcap, return_softmax_lse, return_attn_probs)


def flash_attn_varlen_func(
    q: tw.ArrayLike,
    k: tw.ArrayLike,
    v: tw.ArrayLike,
    cu_seqlens_q: tw.ArrayLike,
    cu_seqlens_k: Array,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Array = None,
    deterministic: bool = True,
    return_attn_probs: bool = False,
    block_table: Array = None,
    *,
    seqused_k: Array = None,
    learnable_sink: Array = None,
    q_descale: Array = None,
    k_descale: Array = None,
    v_descale: Array = None,
    return_softmax_lse: bool = False,
) -> Result:
    """Attention over sequences that lie end to end in [tokens, heads, head size], from `cu_seqlens[i]` on."""
    _refuse_dropout(dropout_p)
    if cu_seqlens_q is None:
        raise TypeError("argument 'cu_seqlens_q' is None; pass the sequences' bounds, or call flash_attn_func")
    call = Attention(
        q, k, v, learnable_sink, cu_seqlens_q=cu_seqlens_q, cu_seqlens_k=cu_seqlens_k, lengths=seqused_k,
        block_table=block_table, alibi_slopes=alibi_slopes, q_descale=q_descale, k_descale=k_descale,
        v_descale=v_descale, max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k, num_splits=1,
        deterministic=bool(deterministic),
    )  # fmt: skip
    return _run(call, softmax_scale, causal, window_size, softcap, return_softmax_lse, return_attn_probs)


def flash_attn_qkvpacked_func(qkv: tw.ArrayLike, *args: Any, **kwargs: Any) -> Result:
    """`flash_attn_func` of [batch, tokens, 3, heads, head size]."""
    q, k, v = _unpacked("qkv", qkv, 5, 3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: tw.ArrayLike, kv: tw.ArrayLike, *args: Any, **kwargs: Any) -> Result:
    """`flash_attn_func` with keys and values in [batch, tokens, 2, heads, head size]."""
    k, v = _unpacked("kv", kv, 5, 2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: tw.ArrayLike, cu_seqlens: tw.ArrayLike, max_seqlen: int, *args: Any, **kwargs: Any
) -> Result:
    """`flash_attn_varlen_func` of [tokens, 3, heads, head size]."""
    q, k, v = _unpacked("qkv", qkv, 4, 3)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: tw.ArrayLike, kv: tw.ArrayLike, *args: Any, **kwargs: Any) -> Result:
    """`flash_attn_varlen_func` with keys and values in [tokens, 2, heads, head size]."""
    k, v = _unpacked("kv", kv, 4, 2)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def _unpacked(name: str, packed: Any, rank: int, count: int) -> Sequence[tw.ArrayLike]:
    shape = tuple(getattr(packed, "shape", ()))
    if len(shape) != rank or shape[-3] != count:
        wanted = f"[{'batch, ' * (rank - 4)}tokens, {count}, heads, head size]"
        raise ValueError(f"argument '{name}' has shape {shape}; pass {wanted}")
    # torch joins the gradients of `unbind` in one pass, and those of indices in one each.
    return packed.unbind(-3) if hasattr(packed, "unbind") else [packed[..., n, :, :] for n in range(count)]


def flash_attn_with_kvcache(
    q: tw.ArrayLike,
    k_cache: tw.ArrayLike,
    v_cache: tw.ArrayLike,
    k: Array = None,
    v: Array = None,
    rotary_cos: Array = None,
    rotary_sin: Array = None,
    cache_seqlens: int | Array = None,
    cache_batch_idx: Array = None,
    cache_leftpad: Array = None,
    block_table: Array = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Array = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    qv: Array = None,
    learnable_sink: Array = None,
    q_descale: Array = None,
    k_descale: Array = None,
    v_descale: Array = None,
) -> Result:
    """Attention over the first `cache_seqlens` keys of a cache, and `k` and `v`, which it first writes after them."""
    seqlens: Any = cache_seqlens
    lengths, length = (seqlens, None) if getattr(seqlens, "ndim", 0) else (None, seqlens)
    call = Attention(
        q, k_cache, v_cache, learnable_sink, qv, k, v, rotary_cos, rotary_sin,
        rotary_interleaved=rotary_interleaved, lengths=lengths,
        cache_batch_idx=cache_batch_idx, cache_leftpad=cache_leftpad, block_table=block_table,
        alibi_slopes=alibi_slopes, q_descale=q_descale, k_descale=k_descale, v_descale=v_descale, is_cache=True,
        length=length, num_splits=num_splits,
    )  # fmt: skip
    return _run(call, softmax_scale, causal, window_size, softcap, return_softmax_lse)


def flash_mla_with_kvcache(
    q: tw.ArrayLike,
    k_cache: tw.ArrayLike,
    block_table: tw.ArrayLike,
    cache_seqlens: tw.ArrayLike,
    head_dim_v: int,
    tile_scheduler_metadata: object = None,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Result:
    """Multi-head latent attention, whose values are the first `head_dim_v` of each key: the result and log-sum-exp.

    FlashMLA's schedule, in `tile_scheduler_metadata` and `num_splits`, is not needed.
    """
    if not 0 < head_dim_v < q.shape[-1]:
        raise ValueError(f"argument 'head_dim_v' is {head_dim_v}; pass the latent part of q's {q.shape[-1]}, as 512")
    return flash_attn_with_kvcache(
        q[..., head_dim_v:], k_cache[..., head_dim_v:], k_cache[..., :head_dim_v], qv=q[..., :head_dim_v],
        cache_seqlens=cache_seqlens, block_table=block_table, softmax_scale=softmax_scale, causal=causal,
        return_softmax_lse=True,
    )  # fmt: skip


def _refuse_dropout(dropout_p: float) -> None:
    if dropout_p != 0:
        raise ValueError(f"argument 'dropout_p' is {dropout_p}, and dropout is not supported; pass 0.0")


def _side(keys: int | None) -> int | None:
    if keys is not None and not isinstance(keys, numbers.Integral):
        raise TypeError(f"argument 'window_size' holds a {type(keys).__name__}; pass integers, with -1 for no limit")
    return None if keys is None or keys < 0 else min(int(keys), MAX_TOKENS)


def _run(
    call: Attention, scale: float | None, causal: bool, window: Window, softcap: float, with_lse: bool,
    with_probabilities: bool = False,
) -> Result:  # fmt: skip
    window = window.tolist() if hasattr(window, "tolist") else window
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise TypeError(f"argument 'window_size' is {window!r}; pass the pair (left, right)")
    left, right = _side(window[0]), 0 if causal else _side(window[1])
    out, lse = attend(*call._replace(softmax_scale=scale, softcap=softcap, left=left, right=right))
    if with_probabilities:  # FlashAttention gives them only with dropout
        return out, lse, None
    return (out, lse) if with_lse else out
