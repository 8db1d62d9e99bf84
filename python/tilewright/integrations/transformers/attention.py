"""`attn_implementation="tilewright"`. The kernels take no mask, so one is first reduced to sequences and a window.

That description is an int32 tensor with four axes, since transformers hands such a mask on untouched. What its shape
tells, no layer has to wait for the GPU to learn:

- `[batch, 1 + window, 0, keys]`: each row is one sequence of so many keys. With none, it is not causal.
- `[batch, 1 + window, 1, 1]`: each row is one sequence after padding, whose length this holds.
- `[batch, 1, 2, keys]`: the number of each key's sequence, and below it the window.

A window of 0 is none. The keys end with the last query's own.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from transformers import masking_utils

from tilewright import ops

_WHOLE, _LEFT_PADDED, _PACKED = range(3)
_PADDING = -1
_UNSUPPORTED = "position_bias", "head_mask", "indices", "block_indices", "cache"


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., torch.Tensor] = masking_utils.causal_mask_function,
    attention_mask: torch.Tensor | None = None,
    local_size: int | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    **_: object,
) -> torch.Tensor:
    """Never None, which would leave causality to `module.is_causal`: some models have that wrong."""

    def unpadded(keys: int, window: int = 0) -> torch.Tensor:
        return torch.empty((batch_size, 1 + window, _WHOLE, keys), dtype=torch.int32, device=device)

    if mask_function is masking_utils.bidirectional_mask_function and (attention_mask is None or attention_mask.all()):
        return unpadded(0)
    first, count = int(kv_offset), int(q_offset) + q_length - int(kv_offset)  # a static cache has room for more
    if mask_function is masking_utils.causal_mask_function and attention_mask is None:
        return unpadded(count)
    rows, positions = torch.arange(batch_size, device=device)[:, None], first + torch.arange(count, device=device)[None]

    def sees(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        return mask_function(rows, torch.zeros_like(rows), queries, keys).expand(batch_size, count - 1)

    # The other masks that transformers builds itself are causal within runs of tokens: packed sequences, or chunks.
    earlier, later = positions[:, :-1], positions[:, 1:]
    if use_vmap or mask_function is masking_utils.bidirectional_mask_function or sees(earlier, later).any():
        _refuse("a mask that is not causal, or that is the model's own")
    starts = torch.nn.functional.pad(~sees(later, earlier), (1, 0), value=True)
    sequences = starts.flatten().cumsum(0).view_as(starts) - 1
    window = local_size if local_size is not None and local_size < count else 0
    if attention_mask is not None:
        is_kept = masking_utils.prepare_padding_mask(attention_mask, count, first)[:, first : first + count].bool()
        sequences = torch.where(is_kept, sequences, _PADDING)
        runs = is_kept[:, 0] + (is_kept[:, 1:] & ~is_kept[:, :-1]).sum(1)
        if window and (runs > 1).any():
            _refuse("a sliding window over padding inside a sequence")
    if (sequences == rows).all():
        return unpadded(count, window)
    if count == kv_length and not torch.is_grad_enabled():  # the call for a cache has no gradient
        padding = (sequences == _PADDING).sum(1, keepdim=True)
        if (sequences == torch.where(positions - first < padding, _PADDING, rows)).all():
            return padding.int()[:, None, None].expand(-1, 1 + window, -1, -1)
    return torch.stack([sequences, torch.full_like(sequences, window)], 1)[:, None].int()


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    s_aux: torch.Tensor | None = None,
    **others: object,
) -> tuple[torch.Tensor, None]:
    """Takes `[batch, heads, tokens, size]`, and gives `[batch, tokens, heads, size]`."""
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            _refuse(f"the argument '{name}'")
    if dropout:
        _refuse("dropout")
    q, k, v = (each.transpose(1, 2) for each in (query, key, value))
    if not q.is_meta and torch.is_autocast_enabled(q.device.type):
        q, k, v = (each.to(torch.get_autocast_dtype(q.device.type)) for each in (q, k, v))
    if q.dtype == torch.float32:
        _refuse("float32, without autocast or dtype=torch.bfloat16")
    options: dict[str, Any] = {"softmax_scale": scaling, "softcap": softcap or 0.0, "learnable_sink": s_aux}
    if attention_mask is None:  # the model has built none
        return whole(q, k, v, causal=is_causal_without_mask(module, is_causal), **options), None
    if attention_mask.dtype != torch.int32 or attention_mask.ndim != 4 or attention_mask.shape[2] > _PACKED:
        _refuse("a mask that is given element by element")
    _, span, kind, keys = attention_mask.shape
    if kind == _WHOLE and not keys:
        return whole(q, k, v, causal=False, **options), None
    window = int(attention_mask[0, 0, 1, 0]) if kind == _PACKED else span - 1
    options.update(causal=True, window_size=(window - 1, -1))
    if kind == _LEFT_PADDED:
        padding = attention_mask[:, 0, 0, 0].contiguous()
        return ops.flash_attn_with_kvcache(q, k, v, cache_leftpad=padding, **options), None
    if keys < k.shape[1]:
        k, v = k[:, :keys], v[:, :keys]
    if kind == _WHOLE:
        return whole(q, k, v, **options), None
    return _packed(q, k, v, attention_mask[:, 0, 0], **options), None


def is_causal_without_mask(module: torch.nn.Module, given: bool | None) -> bool:
    return getattr(module, "is_causal", False) if given is None else given


def whole(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    """The call for a cache shares long keys among blocks, and has no gradient."""
    is_decoding = q.shape[1] == 1 and not torch.is_grad_enabled()
    return (ops.flash_attn_with_kvcache if is_decoding else ops.flash_attn_func)(q, k, v, **options)


def _packed(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, sequences: torch.Tensor, **options: Any) -> torch.Tensor:
    """Lays the sequences end to end. The queries are the last tokens, and those that are padding get zeros."""
    count = int(sequences.max()) + 1

    def layout(numbers: torch.Tensor) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
        places = (numbers != _PADDING).nonzero(as_tuple=True)
        return places, torch.nn.functional.pad(numbers[places].bincount(minlength=count).cumsum(0), (1, 0)).int()

    (queries, q_bounds), (keys, k_bounds) = layout(sequences[:, -q.shape[1] :]), layout(sequences)
    rows = ops.flash_attn_varlen_func(
        q[queries], k[keys], v[keys], q_bounds, k_bounds, q.shape[1], k.shape[1], **options
    )
    return q.new_zeros((*q.shape[:3], v.shape[3])).index_put(queries, rows)


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f'attn_implementation="tilewright" does not support {what}; call model.set_attn_implementation("sdpa")'
    )
