"""Compiles the block-scaled FP8 GEMM and checks it: on the GPU if there is one, and otherwise in the simulator."""

import contextlib

import torch

import tilewright as tw
from tilewright.ops.gemm.dense import compile_for

device = "cuda" if torch.cuda.is_available() else "cpu"
m, n, k = (4096, 7168, 2048) if device == "cuda" else (300, 200, 400)
torch.manual_seed(0)
a, b = (torch.randn(rows, k, device=device).to(torch.float8_e4m3fn) for rows in (m, n))
a_scales = (torch.rand(tw.cdiv(k, 128), m, device=device) + 0.5).t()
b_scales = torch.rand(tw.cdiv(n, 128), tw.cdiv(k, 128), device=device) + 0.5
out = torch.full((m, n), torch.nan, dtype=torch.bfloat16, device=device)

with tw.simulate() if device == "cpu" else contextlib.nullcontext():
    built = compile_for((a, a_scales), (b, b_scales), out)
    print(f"Assembled {len(built.cubin)} bytes of machine code, with {built.spill_bytes} bytes of spills.")
    tw.ops.fp8_gemm_nt((a, a_scales), (b, b_scales), out)

lhs = a.double() * a_scales.repeat_interleave(128, 1)[:, :k]
rhs = b.double() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
expected = lhs @ rhs.t()
error = ((out.double() - expected).norm() / expected.norm()).item()
where = torch.cuda.get_device_name() if device == "cuda" else "the CPU simulator (no GPU was found), with no hazard"
print(f"Ran {m} x {n} x {k} on {where}: relative error {error:.1e}.")
if not error < 3e-3:
    raise SystemExit("That is too large: the limit is 3e-3.")
