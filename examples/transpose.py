"""A matrix transpose. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def transpose_tile(x, out, SIDE: tw.Const = 64):
    """The compiler turns the tile in shared memory, so that both the loads and the stores are whole vectors."""
    row, column = tw.block_id(0) * SIDE, tw.block_id(1) * SIDE
    tw.store(out, (column, row), tw.load(x, (row, column), (SIDE, SIDE)).T)


def transpose(x, out):
    transpose_tile[tw.cdiv(x.shape[0], 64), tw.cdiv(x.shape[1], 64)](x, out)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, out = torch.randn(200, 72, device=device), torch.empty(72, 200, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        transpose(x, out)
    torch.testing.assert_close(out, x.T, rtol=0, atol=0)
    print(f"transpose agrees with torch on {device}")
