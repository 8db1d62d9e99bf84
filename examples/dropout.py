"""Dropout that stores no mask: the backward pass draws the same numbers again.

Runs on a GPU if torch has one, and otherwise in the simulator.
"""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def drop(x, out, p, seed, BLOCK: tw.Const = 2048):
    """Element i takes number i % 4 of counter i // 4, whatever the size of a block."""
    first = tw.block_id(0) * BLOCK
    chances = tw.stack(tw.rand4x(seed, first // 4 + tw.arange(BLOCK // 4)), -1).reshape(BLOCK)
    values = tw.load(x, (first,), (BLOCK,))
    tw.store(out, (first,), tw.where(chances < p, 0, values * (1 / (1 - p))))


def dropout(x, out, p, seed, block=2048):
    drop[tw.cdiv(len(x), block)](x, out, p, seed, block)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, out, gradient, passed_back = torch.rand(4, 10_000, device=device) + 1
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        dropout(x, out, 0.25, seed=1234)
        dropout(gradient, passed_back, 0.25, seed=1234, block=512)
    is_kept = out != 0
    assert abs(is_kept.float().mean() - 0.75) < 0.02
    torch.testing.assert_close(out, x * is_kept / 0.75)
    torch.testing.assert_close(passed_back, gradient * is_kept / 0.75)
    print(f"dropout keeps the same elements in both passes on {device}")
