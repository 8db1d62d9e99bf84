"""Times the dense GEMMs beside DeepGEMM and cuBLAS on the GPU at hand, on DeepSeek-V3's shapes.

All contestants run interleaved on the same random data, each call after the L2 cache has been flushed. Every result
is checked first, and the medians of device time are reported. A peer that is not available is left out.
"""

import functools
import importlib.util
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from gemm_cases import OURS, Case, exact, main, operand, products, runs_of
from results import Result

SHAPES = [(4096, 24576, 1536), (4096, 32768, 512), (4096, 7168, 16384), (4096, 4096, 7168), (4096, 7168, 2048)]
WEIGHTS = [(2112, 7168), (576, 7168), *(shape[1:] for shape in SHAPES)]

SHORT_SOURCE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fp8_gemm_short.py"))["fp8_gemm_short"]

FIRST_CALL = """
import importlib, sys, time, torch
a, b = (torch.zeros(rows, 2048, device="cuda").to(torch.float8_e4m3fn) for rows in (4096, 7168))
a_scales, b_scales = torch.ones(16, 4096, device="cuda").t(), torch.ones(56, 16, device="cuda")
out = torch.empty(4096, 7168, dtype=torch.bfloat16, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
importlib.import_module(sys.argv[1]).fp8_gemm_nt((a, a_scales), (b, b_scales), out)
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def fp8(m: int, n: int, k: int, row_major: bool = False) -> Case:
    a, b, d = operand((m, k), 1), operand((n, k), 128), torch.empty(m, n, dtype=torch.bfloat16, device="cuda")
    runs = runs_of("fp8_gemm_nt", (a[0], a[1].contiguous()) if row_major else a, b, d, compiled_dims="nk")
    if torch.cuda.get_device_capability() == (9, 0) and m % 4 == 0 and n % 128 == 0 and k % 512 == 0:
        runs["cuBLAS"] = lambda: torch._scaled_mm(a[0], b[0].t(), a[1], b[1].t(), out_dtype=d.dtype, out=d)
    return Case(f"FP8{', row-major scales' * row_major}", products(m, n, k, 1), runs, d, lambda: exact(a) @ exact(b).T)


def short_source(m: int, n: int, k: int) -> Case:
    a, b, d = operand((m, k), 1), operand((n, k), 128), torch.empty(m, n, dtype=torch.bfloat16, device="cuda")
    runs = runs_of("fp8_gemm_nt", a, b, d, compiled_dims="nk") | {OURS: functools.partial(SHORT_SOURCE, *a, *b, d)}
    return Case("FP8, short source", products(m, n, k, 1), runs, d, lambda: exact(a) @ exact(b).T)


def weight_gradient(m: int, n: int, k: int) -> Case:
    a, b, d = operand((m, k), 1), operand((n, k), 1), torch.empty(m, n, device="cuda")
    runs = runs_of("fp8_gemm_nt", a, b, d, c=d, recipe=(1, 1, 128), compiled_dims="mn")
    work = products(m, n, k, 1, output_size=8)
    return Case("FP8, (1, 1, 128), adding", work, runs, d, lambda: exact(a) @ exact(b).T + 1, initial=1)


def bf16(m: int, n: int, k: int, sides: str = "nt") -> Case:
    a, b = operand((m, k) if sides[0] == "n" else (k, m), 0), operand((k, n) if sides[1] == "n" else (n, k), 0)
    left, right, d = a if sides[0] == "n" else a.T, b if sides[1] == "n" else b.T, a.new_empty(m, n)
    runs = runs_of(f"bf16_gemm_{sides}", a, b, d, compiled_dims="nk")
    runs["cuBLAS"] = lambda: torch.mm(left, right, out=d)
    return Case(f"bf16 {sides}", products(m, n, k, 2), runs, d, lambda: left.float() @ right.float())


def first_call(rounds: int = 3) -> Result:
    """In a new process that has torch and its tensors, with an empty disk cache: imports, compiling and one run."""

    def seconds(module: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"TILEWRIGHT_CACHE_DIR": empty, "DG_JIT_CACHE_DIR": empty}
            return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL, module], env=environment))

    modules = {OURS: "tilewright.ops"} | ({"DeepGEMM": "deep_gemm"} if importlib.util.find_spec("deep_gemm") else {})
    medians = {name: statistics.median(seconds(module) for _ in range(rounds)) for name, module in modules.items()}
    for name, median in medians.items():
        print(f"First call of {name}: {median:.2f} s", flush=True)
    return Result(medians.pop(OURS), medians)


def host_time(calls: int = 500) -> None:
    for name, run in fp8(128, 7168, 2048).runs.items():
        samples = []
        for _ in range(9):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            samples.append((time.perf_counter() - start) / calls)
        print(f"Host time for a repeated call of {name}: {1e6 * sorted(samples)[4]:.1f} us")


SUITES = {
    "large": [(fp8, shape) for shape in SHAPES],
    "short": [(short_source, shape) for shape in SHAPES],
    "waves": [(fp8, (4096, n, k)) for n, k in WEIGHTS[:2]],
    "small": [(fp8, (m, n, k)) for m in (1, 16, 64, 128) for n, k in WEIGHTS],
    "scales": [
        *((functools.partial(fp8, row_major=True), (m, 4096, 7168)) for m in (128, 4096)),
        *((weight_gradient, shape) for shape in [(7168, 4096, 2048), (4096, 4096, 7168)]),
    ],
    "bf16": [
        *((bf16, shape) for shape in [(4096,) * 3, (8192,) * 3, (1, 4096, 7168), (128, 4096, 7168)]),
        *((functools.partial(bf16, sides=sides), (4096,) * 3) for sides in ("nn", "tn", "tt")),
    ],
}

if __name__ == "__main__":
    main(__doc__, "M, N, K", SUITES, {"host": host_time, "first": first_call})
