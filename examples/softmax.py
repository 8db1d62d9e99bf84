"""Softmax along each row. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib
import math

import torch

import tilewright as tw


@tw.kernel
def softmax_row(x, out, WIDTH: tw.Const):
    """A block holds one whole row in its registers, so each element is read once."""
    row = tw.block_id(0)
    values = tw.load(x, (row, 0), (WIDTH,), fill=-math.inf).to(tw.float32)
    weights = tw.exp(values - tw.max(values))
    tw.store(out, (row, 0), (weights * (1 / tw.sum(weights))).to(out.dtype))


def softmax(x, out):
    softmax_row[len(x)](x, out, tw.cdiv(x.shape[1], 1024) * 1024)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, out = torch.randn(2, 5, 1000, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        softmax(x, out)
    torch.testing.assert_close(out, x.softmax(1))
    print(f"softmax agrees with torch on {device}")
