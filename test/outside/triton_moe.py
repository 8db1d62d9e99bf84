"""An FP8 mixture-of-experts GEMM in Triton, as a GPU user would write and test it.

For sm_100a, Triton 3.6 and 3.7.0 leave out a proxy fence:

    tilewright check test/outside/triton_moe.py --target sm_100a
"""

import torch
import triton
import triton.language as tl


@triton.jit
def experts_gemm(x, x_scale, w, w_scale, out, tokens, experts, N, K, BM: tl.constexpr, BN: tl.constexpr):
    """Each block multiplies BM gathered tokens by one expert's weights. Scales cover 128 of K."""
    slots = tl.program_id(0) * BM + tl.arange(0, BM)
    rows, expert = tl.load(tokens + slots), tl.load(experts + tl.program_id(0))
    columns, groups = tl.program_id(1) * BN + tl.arange(0, BN), tl.cdiv(K, 128)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, 32):
        k = start + tl.arange(0, 32)
        a = tl.load(x + rows[:, None] * K + k[None, :])
        b = tl.load(w + (expert * N + columns[None, :]) * K + k[:, None])
        scale = tl.load(x_scale + rows * groups + start // 128) * tl.load(w_scale + expert * groups + start // 128)
        total += tl.dot(a, b) * scale[:, None]
    tl.store(out + slots[:, None] * N + columns[None, :], total)


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.device("cuda"):
        x, w = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((40, 256), (2, 64, 256)))
        x_scale, w_scale = torch.rand(40, 2), torch.rand(2, 2)
        tokens, experts = torch.randint(40, (128,), dtype=torch.int32), torch.tensor([1, 0], dtype=torch.int32)
        out = torch.empty(128, 64)
    experts_gemm[2, 1](x, x_scale, w, w_scale, out, tokens, experts, 64, 256, BM=64, BN=64, num_stages=3)

    a = (x.float() * x_scale.repeat_interleave(128, 1))[tokens].view(2, 64, 256)
    b = (w.float() * w_scale.repeat_interleave(128, 1)[:, None])[experts]
    torch.testing.assert_close(out.view(2, 64, 64), a @ b.mT, rtol=1e-2, atol=1e-2)
