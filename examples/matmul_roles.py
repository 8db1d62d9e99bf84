"""`c = a @ b.T` at the explicit level: one warp copies and eight multiply, with no synchronisation in sight."""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def matmul_roles(a, b, c, BM: tw.Const = 128, BN: tw.Const = 128, BK: tw.Const = 64):
    for i, j in tw.tiles(tw.cdiv(c.shape[0], BM), tw.cdiv(c.shape[1], BN)):
        row, col = i * BM, j * BN
        ring = tw.ring(3, dict(x=((BM, BK), a.dtype), y=((BN, BK), b.dtype)))
        with tw.role(warps=1):
            for k in tw.range(0, a.shape[1], BK):
                with ring.put() as slot:
                    tw.copy(a, (row, k), slot.x)
                    tw.copy(b, (col, k), slot.y)
        with tw.role(warps=8):
            acc = tw.zeros((BM, BN), tw.float32)
            for k in tw.range(0, a.shape[1], BK):
                with ring.take() as slot:
                    acc = tw.dot(slot.x, slot.y.T, acc)
            tw.store(c, (row, col), acc.to(c.dtype))


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b = (torch.randn(rows, 264, dtype=torch.bfloat16, device=device) for rows in (260, 200))
    c = torch.empty(260, 200, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        matmul_roles(a, b, c)
    torch.testing.assert_close(c, a.float() @ b.float().T, rtol=1e-4, atol=1e-3)
    print(f"matmul_roles agrees with torch on {device}")
