"""The block-scaled FP8 GEMM at the value level. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def fp8_gemm_short(a, a_scales, b, b_scales, out, BM: tw.Const = None, STAGES: tw.Const = 3):
    """One scale covers 128 elements along K: of one row of `a`, or of 128 rows of `b`."""
    BM = BM or (256 if tw.shared_capacity() > STAGES * (256 + 128) * 128 else 128)
    for i, j in tw.tiles(tw.cdiv(out.shape[0], BM), tw.cdiv(out.shape[1], 128)):
        acc = tw.zeros((BM, 128), tw.float32)
        for k in tw.range(tw.cdiv(a.shape[1], 128), stages=STAGES):
            x = tw.load(a, (i * BM, k * 128), (BM, 128))
            y = tw.load(b, (j * 128, k * 128), (128, 128))
            scales = tw.load(a_scales, (i * BM, k), (BM, 1)) * tw.load(b_scales, (j, k))
            acc += tw.dot(x, y.T) * scales
        tw.store(out, (i * BM, j * 128), acc.to(out.dtype))


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b = (torch.randn(rows, 256, device=device).to(torch.float8_e4m3fn) for rows in (300, 128))
    a_scales, b_scales = torch.rand(2, 300, device=device).T, torch.rand(1, 2, device=device)
    out = torch.empty(300, 128, dtype=torch.bfloat16, device=device)
    with tw.simulate() if device == "cpu" else contextlib.nullcontext():
        fp8_gemm_short(a, a_scales, b, b_scales, out)
    expected = (a.float() * a_scales.repeat_interleave(128, 1)) @ (b.float() * b_scales.repeat_interleave(128, 1)).T
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=1e-2)
    print(f"fp8_gemm_short agrees with torch on {device}")
