"""A GEMM for decoding: a few tokens by 4-bit weights, which are unpacked in registers on their way to the MMA."""

import contextlib

import torch

import tilewright as tw

GROUP = 128


@tw.kernel(warps=4)
def multiply(x, w, scales, parts, arrived, out, BM: tw.Const = 16, BN: tw.Const = 64):
    """A byte of `w` holds two weights along K, each plus 8. Blocks share K, and the last one adds up their `parts`."""
    column, part, count = tw.block_id(0) * BN, tw.block_id(1), tw.num_blocks(1)
    acc = tw.zeros((BN, BM))
    for group in range(part, scales.shape[1], count):
        levels = tw.unpack(tw.load(w, (column, group * GROUP // 2), (BN, GROUP // 2)), tw.uint4, x.dtype) - 8
        tokens = tw.load(x, (0, group * GROUP), (BM, GROUP))
        acc += tw.dot(levels, tokens.T) * tw.load(scales, (column, group), (BN, 1))
    tw.store(parts, (part, 0, column), acc.T)
    if tw.arrive(arrived, (tw.block_id(0),), count):
        total = tw.zeros((BM, BN))
        for each in range(count):
            total += tw.load(parts, (each, 0, column), (BM, BN))
        tw.store(out, (0, column), total.to(out.dtype))


def int4_gemm(x, w, scales, splits=None, columns=64):
    """For up to 64 tokens. `scales` is [N, K / 128], and is fastest in columns."""
    rows, tiles = max(tw.cdiv(len(x), 8), 1) * 8, tw.cdiv(len(w), columns)
    splits = splits or min(max((512 if rows <= 32 else 256) // tiles, 1), 4)  # as many blocks as a GPU runs at once
    out = x.new_empty(len(x), len(w))
    parts, arrived = x.new_empty(splits, *out.shape, dtype=torch.float32), x.new_zeros(tiles, dtype=torch.int32)
    multiply[tiles, splits](x, w, scales, parts, arrived, out, rows, columns)
    return out


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.device(device):
        x, levels, scales = torch.randn(3, 1024).half(), torch.randint(16, (200, 1024)), torch.rand(8, 200).T / 64
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        out = int4_gemm(x, (levels[:, ::2] | levels[:, 1::2] << 4).to(torch.uint8), scales)
    expected = x.float() @ ((levels - 8) * scales.repeat_interleave(GROUP, 1)).T
    torch.testing.assert_close(out.float(), expected, rtol=1e-3, atol=1e-3)
    print(f"the 4-bit GEMM matches torch on {device}")
