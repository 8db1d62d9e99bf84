"""Checkpoints that must be rearranged once, as they are loaded."""

import torch

from tilewright.ops.formats.packings import PER_WORD


def sort_gptq_groups(qweight: torch.Tensor, g_idx: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For a GPTQ layer with `desc_act`: `qweight` with each group's inputs together, and the order of those inputs.

    Pass that weight and `x[..., order]` to `ops.quantised_linear`, with the scales and zeros as they are.
    """
    if qweight.dtype != torch.int32 or qweight.ndim != 2:
        raise TypeError(f"argument 'qweight' is {qweight.dtype} {list(qweight.shape)}; pass int32 [K / 8, N]")
    if g_idx.shape != (k := len(qweight) * PER_WORD,):
        raise ValueError(f"argument 'g_idx' has shape {tuple(g_idx.shape)}; pass one group for each of K = {k} inputs")
    groups, order = g_idx.to(qweight.device).sort(stable=True)
    size = max(k // max(len(groups.unique()), 1), 1)
    if (groups != torch.arange(k, device=groups.device) // size).any():
        raise ValueError("argument 'g_idx' has groups of different sizes, or skips one; pass the whole layer's")
    shifts = 4 * torch.arange(PER_WORD, dtype=torch.int32, device=qweight.device)[:, None]
    codes = (qweight[:, None] >> shifts & 15).to(torch.uint8).flatten(0, 1)[order]
    return (codes.unflatten(0, (-1, PER_WORD)).int() << shifts).sum(1, dtype=torch.int32), order
