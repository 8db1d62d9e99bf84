"""`out = x[index]`, with zeros for row -1. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def gather_rows(x, index, out, ROWS: tw.Const = 32, COLS: tw.Const = 128):
    first, col = tw.block_id(0) * ROWS, tw.block_id(1) * COLS
    rows = tw.load(index, (first,), (ROWS,), fill=-1)
    tw.store(out, (first, col), tw.load(x, (rows, col), (ROWS, COLS)))  # row -1 gives zeros


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(50, 200, device=device)
    index = torch.randint(-1, 50, (70,), device=device)
    out = torch.empty(70, 200, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        gather_rows[tw.cdiv(len(index), 32), tw.cdiv(x.shape[1], 128)](x, index, out)
    assert torch.equal(out, torch.where(index[:, None] < 0, 0, x[index]))
    print(f"gather_rows agrees with torch on {device}")
