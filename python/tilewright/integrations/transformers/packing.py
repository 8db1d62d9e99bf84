"""Attention over a batch whose rows hold several sequences, or have gaps. It lays the sequences end to end.

The mask is `[batch, 1, 2, keys]`: the number of each key's sequence, and below it the window.
"""

from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tilewright import ops

_PADDING = -1


class _Tokens(NamedTuple):
    """The queries or the keys."""

    places: tuple[torch.Tensor, ...] | None  # their rows and columns, if there is padding between them
    bounds: torch.Tensor
    longest: int

    @classmethod
    def of(cls, sequences: torch.Tensor, count: int) -> "_Tokens":
        places = (sequences != _PADDING).nonzero(as_tuple=True)
        lengths = sequences[places].bincount(minlength=count)
        bounds = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
        return cls(places if len(places[0]) < sequences.numel() else None, bounds, max(int(lengths.max()), 1))

    def gather(self, x: torch.Tensor) -> torch.Tensor:
        return x.flatten(0, 1) if self.places is None else x[self.places]


_layouts = WeakIdKeyDictionary()  # by mask: reading one waits for the GPU, and all layers get the same


def _layout(mask: torch.Tensor, queries: int) -> tuple[_Tokens, _Tokens, int]:
    """The queries are the last tokens."""
    if queries not in (known := _layouts.setdefault(mask, {})):
        sequences, window = mask[:, 0, 0], int(mask[0, 0, 1, 0])
        count = max(int(sequences.max()) + 1, 1)
        keys, has_cache = _Tokens.of(sequences, count), queries < sequences.shape[1]
        known[queries] = _Tokens.of(sequences[:, -queries:], count) if has_cache else keys, keys, window
    return known[queries]


_waits = torch.compiler.disable(reason="packed sequences and gaps are read from the mask; pass fullgraph=False")


@_waits
def describe(starts: torch.Tensor, is_kept: torch.Tensor, window: int, queries: int) -> torch.Tensor:
    """From which keys start a sequence, and which are not padding."""
    sequences = torch.where(is_kept, starts.flatten().cumsum(0).view_as(starts) - 1, _PADDING)
    mask = torch.stack([sequences, torch.full_like(sequences, window)], 1)[:, None].int()
    _layout(mask, queries)  # here, since a checkpointed layer must run the same ops both times
    return mask


@_waits
def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, **options: Any) -> torch.Tensor:
    """Queries that are padding get zeros."""
    (queries, keys, window), shape = _layout(mask, q.shape[1]), (*q.shape[:3], v.shape[3])
    k, v = (keys.gather(each[:, : mask.shape[3]]) for each in (k, v))
    options.update(causal=True, window_size=(window - 1, -1))
    rows: torch.Tensor = ops.flash_attn_varlen_func(
        queries.gather(q), k, v, queries.bounds, keys.bounds, queries.longest, keys.longest, **options
    )
    return rows.view(shape) if queries.places is None else q.new_zeros(shape).index_put(queries.places, rows)
