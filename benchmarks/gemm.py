"""Times `fp8_gemm_nt` beside DeepGEMM and cuBLAS on the GPU at hand.

All contestants run interleaved on the same random data, each call after the L2 cache has been flushed. Every result
is checked first, and the medians of device time are reported. A peer that is not available is left out.
"""

import argparse
import importlib.util
import statistics
import subprocess
import sys
from collections.abc import Callable

import torch

import tilewright as tw
from tilewright.ops.gemm.dense import compile_for

SHAPES = [(4096, 24576, 1536), (4096, 32768, 512), (4096, 7168, 16384), (4096, 4096, 7168), (4096, 7168, 2048)]
TOLERANCE = 3e-3
OURS = "Tilewright"

FIRST_CALL = """
import time, torch
a, b = (torch.zeros(rows, 2048, device="cuda").to(torch.float8_e4m3fn) for rows in (4096, 7168))
a_scales, b_scales = torch.ones(16, 4096, device="cuda").t(), torch.ones(56, 16, device="cuda")
out = torch.empty(4096, 7168, dtype=torch.bfloat16, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
import tilewright
tilewright.ops.fp8_gemm_nt((a, a_scales), (b, b_scales), out)
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""

Runs = dict[str, Callable[[], object]]


def median_seconds(runs: Runs, rounds: int) -> dict[str, float]:
    flush = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
    events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in runs}
    names = list(runs)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:  # no one always follows the same rival
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            flush.zero_()
            start.record()
            runs[name]()
            stop.record()
            events[name].append((start, stop))
    torch.cuda.synchronize()
    return {name: statistics.median(a.elapsed_time(b) for a, b in pairs) / 1e3 for name, pairs in events.items()}


def measure(m: int, n: int, k: int, rounds: int) -> str:
    a, b = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    blocks = tw.cdiv(k, 128)
    a_scales = (torch.rand(blocks, tw.cdiv(m, 4) * 4, device="cuda") + 0.5).t()[:m]
    b_scales = torch.rand(tw.cdiv(n, 128), blocks, device="cuda") + 0.5
    out = torch.empty(m, n, dtype=torch.bfloat16, device="cuda")
    lhs = a.float() * a_scales.repeat_interleave(128, 1)[:, :k]
    expected = lhs @ (b.float() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]).t()
    arguments = (a, a_scales), (b, b_scales), out
    runs: Runs = {OURS: lambda: tw.ops.fp8_gemm_nt(*arguments)}
    if importlib.util.find_spec("deep_gemm"):
        runs["DeepGEMM"] = lambda: importlib.import_module("deep_gemm").fp8_gemm_nt(*arguments, compiled_dims="nk")
    if torch.cuda.get_device_capability() == (9, 0) and m % 4 == 0 and n % 128 == 0 and k % 512 == 0:
        runs["cuBLAS"] = lambda: torch._scaled_mm(a, b.t(), a_scales, b_scales.t(), out_dtype=out.dtype, out=out)
    errors = {}
    for name, run in runs.items():
        out.fill_(float("nan"))
        run()
        errors[name] = ((out.float() - expected).norm() / expected.norm()).item()
        if not errors[name] < TOLERANCE:
            raise SystemExit(f"{name} is wrong at {m} x {n} x {k}: its relative error is {errors[name]:.2e}")
    seconds = median_seconds(runs, rounds)
    rates = [
        f"{2e-12 * m * n * k / seconds[name]:.0f}" if name in runs else "-" for name in (OURS, "DeepGEMM", "cuBLAS")
    ]
    ratio = f"{seconds['DeepGEMM'] / seconds[OURS]:.2f}" if "DeepGEMM" in runs else "-"
    cells = [f"{m}, {n}, {k}", *rates, ratio, f"{errors[OURS]:.1e}", str(compile_for(*arguments).spill_bytes)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs=3, type=int, action="append", metavar=("M", "N", "K"))
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a build of torch with CUDA")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; TFLOP/s, medians of {options.rounds}\n")
    print(f"| M, N, K | {OURS} | DeepGEMM | cuBLAS | Ratio to DeepGEMM | Relative error | Spilled bytes |")
    print("|---" * 7 + "|")
    for shape in options.shape or SHAPES:
        print(measure(*shape, options.rounds), flush=True)
    firsts = [float(subprocess.check_output([sys.executable, "-c", FIRST_CALL])) for _ in range(3)]
    print(f"\nFirst call in a new process, with imports and compilation: {', '.join(f'{t:.2f}' for t in firsts)} s")


if __name__ == "__main__":
    main()
