"""Random weights in the layouts of quantised checkpoints."""

import torch

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def words(nibbles, order=range(8)):
    """Packs the last axis."""
    return (nibbles.unflatten(-1, (-1, 8))[..., list(order)] << 4 * torch.arange(8)).sum(-1).int()


def checkpoint(weight_format, experts, n, k, group):
    """Data, scales and zeros, and the `[experts, n, k]` values that they stand for."""
    q = torch.randint(16, (experts, n, k))
    if weight_format == "int8":
        q, scales = torch.randint(-128, 128, (experts, n, k)), torch.rand(experts, n, k // group) / 512
        return (q.to(torch.int8), scales, None), q * scales.repeat_interleave(group, -1)
    if weight_format == "mxfp4":
        scales = torch.randint(119, 124, (experts, n, k // 32), dtype=torch.uint8)
        blocks = (q[..., ::2] | q[..., 1::2] << 4).to(torch.uint8).view(experts, n, k // 32, 16)
        return (blocks, scales, None), torch.tensor(E2M1)[q] * 2.0 ** (scales.int() - 127).repeat_interleave(32, -1)
    zeros, scales = torch.randint(16, (experts, k // group, n)), (torch.rand(experts, k // group, n) / 32).half()
    values = (q.mT - zeros.repeat_interleave(group, 1)) * scales.float().repeat_interleave(group, 1)
    if weight_format == "awq":
        return (words(q.mT, AWQ_ORDER), scales, words(zeros, AWQ_ORDER)), values.mT
    return (words(q).mT.contiguous(), scales, words((zeros - int(weight_format == "gptq")) % 16)), values.mT
