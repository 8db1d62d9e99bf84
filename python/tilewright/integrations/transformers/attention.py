"""`attn_implementation="tilewright"`. The kernels take no mask, so one is first reduced to sequences and a window.

That description is an int32 tensor with four axes, since transformers hands such a mask on untouched. What its shape
tells, no layer has to wait for the GPU to learn:

- `[batch, 1 + window, 0, keys]`: each row is one sequence of so many keys. With none, it is not causal.
- `[batch, 1 + window, 1, 1]`: each row is one sequence and then padding. This holds its length.
- `[batch, 1 + window, 1, 2]`: each row is one sequence in a cache. This holds where it starts and ends.
- `[batch, 1, 2, keys]`: see `packing`.

A window of 0 is none. The keys end with the last query's own.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from transformers import masking_utils

from tilewright import ops
from tilewright.integrations.transformers import packing

_WHOLE, _BOUNDED, _PACKED = range(3)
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

    def whole_rows(keys: int, window: int = 0) -> torch.Tensor:
        return torch.empty((batch_size, 1 + window, _WHOLE, keys), dtype=torch.int32, device=device)

    def bounded_rows(window: int, *bounds: torch.Tensor) -> torch.Tensor:
        return torch.stack(bounds, 1).int()[:, None, None].expand(-1, 1 + window, -1, -1)

    if mask_function is masking_utils.bidirectional_mask_function and (attention_mask is None or attention_mask.all()):
        return whole_rows(0)
    first, count = int(kv_offset), int(q_offset) + q_length - int(kv_offset)  # a static cache has room for more
    if mask_function is masking_utils.causal_mask_function and attention_mask is None and count == kv_length:
        return whole_rows(count)
    rows, places = torch.arange(batch_size, device=device)[:, None], torch.arange(count, device=device)[None]

    def sees(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
        return mask_function(rows, torch.zeros_like(rows), first + queries, first + keys).expand(batch_size, count - 1)

    # The other masks that transformers builds itself are causal within runs of tokens: packed sequences, or chunks.
    earlier, later = places[:, :-1], places[:, 1:]
    if use_vmap or mask_function is masking_utils.bidirectional_mask_function or sees(earlier, later).any():
        _refuse("a mask that is not causal, or that is the model's own")
    starts = torch.nn.functional.pad(~sees(later, earlier), (1, 0), value=True)
    window = local_size if local_size is not None and local_size < count else 0
    is_kept = torch.ones_like(starts)
    if attention_mask is not None:
        is_kept &= masking_utils.prepare_padding_mask(attention_mask, count, first)[:, first : first + count].bool()
    if not starts[:, 1:].any():
        lengths = is_kept.sum(1, keepdim=True)
        if count == kv_length and is_kept.all():
            return whole_rows(count, window)
        # A static cache's description keeps its shape, and so needs one CUDA graph. The call has no gradient.
        if not torch.is_grad_enabled() and (is_kept == (places >= count - lengths)).all():
            return bounded_rows(window, count - lengths[:, 0], torch.full_like(lengths[:, 0], count))
        if count == kv_length and (is_kept == (places < lengths)).all():
            return bounded_rows(window, lengths[:, 0])
    if window and (is_kept[:, 0] + (is_kept[:, 1:] & ~is_kept[:, :-1]).sum(1) > 1).any():
        _refuse("a sliding window over padding inside a sequence")
    return packing.describe(starts, is_kept, window, q_length)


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
    _, span, kind, width = attention_mask.shape
    if kind == _PACKED:
        return packing.attend(q, k, v, attention_mask, **options), None
    options.update(causal=kind == _BOUNDED or width > 0, window_size=(span - 2, -1))
    if kind == _WHOLE:
        return whole(q, k, v, **options), None
    bounds = [each.clone(memory_format=torch.contiguous_format) for each in attention_mask[:, 0, 0].unbind(1)]
    if width == 1:
        return ops.flash_attn_func(q, k, v, key_lengths=bounds[0], **options), None
    return ops.flash_attn_with_kvcache(q, k, v, cache_leftpad=bounds[0], cache_seqlens=bounds[1], **options), None


def is_causal_without_mask(module: torch.nn.Module, given: bool | None) -> bool:
    return getattr(module, "is_causal", False) if given is None else given


def whole(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    """The call for a cache shares long keys among blocks, and has no gradient."""
    is_decoding = q.shape[1] == 1 and not torch.is_grad_enabled()
    return (ops.flash_attn_with_kvcache if is_decoding else ops.flash_attn_func)(q, k, v, **options)


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f'attn_implementation="tilewright" does not support {what}; '
        'call model.set_attn_implementation with "sdpa", or with "eager" if the model lacks that'
    )
