"""A gathering FP8 GEMM for a mixture of experts. Runs on a GPU if torch has one, and otherwise in the simulator."""

import contextlib

import torch

import tilewright as tw


@tw.kernel
def moe_gemm(a, a_scales, b, b_scales, routes, experts, out, TOP_K: tw.Const, BM: tw.Const = 64):
    """Each block of `BM` routes has one expert, and is padded with `len(out)`. Route r belongs to token r // TOP_K."""
    for i, j in tw.tiles(len(experts), tw.cdiv(out.shape[1], 128)):
        rows, expert = tw.load(routes, (i * BM,), (BM,)), tw.load(experts, (i,))
        acc = tw.zeros((BM, 128), tw.float32)
        for k in tw.range(tw.cdiv(a.shape[1], 128), stages=3):
            x = tw.load(a, (rows // TOP_K, k * 128), (BM, 128))
            w = tw.load(b[expert], (j * 128, k * 128), (128, 128))
            scales = tw.load(a_scales, (rows // TOP_K, k), (BM, 1)) * tw.load(b_scales, (expert, j, k))
            acc += tw.dot(x, w.T) * scales
        tw.store(out, (rows, j * 128), acc.to(out.dtype))


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    a, b = (torch.randn(shape, device=device).to(torch.float8_e4m3fn) for shape in ((50, 128), (2, 128, 128)))
    a_scales, b_scales = torch.rand(50, 1, device=device), torch.rand(2, 1, 1, device=device)
    routes = torch.arange(128, device=device).view(64, 2).T.flatten().clamp(max=100)  # each token visits both experts
    out = torch.empty(100, 128, dtype=torch.bfloat16, device=device)
    with tw.simulate(target="sm_100a") if device == "cpu" else contextlib.nullcontext():
        moe_gemm(a, a_scales, b, b_scales, routes, torch.arange(2, device=device), out, 2)
    expected = torch.einsum("tk,enk->ten", a.float() * a_scales, b.float() * b_scales).reshape(100, 128)
    torch.testing.assert_close(out.float(), expected, rtol=1e-2, atol=1e-2)
    print(f"moe_gemm agrees with torch on {device}")
