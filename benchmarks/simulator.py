"""Measures the simulator's time and memory on large launches. It needs no GPU.

Each row runs in a fresh process, so that it includes parsing the PTX and has a peak of memory of its own. Compiling
the kernel is left out. Every result is checked against NumPy, and a wrong one or a hazard ends the run.
"""

import argparse
import mmap
import multiprocessing
import resource
import runpy
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright import sim

EXAMPLES = Path(__file__).parents[1] / "examples"
HUGE_STRIDE = 1 << 24  # bytes between the rows of an output, so that 512 rows span 8 GiB
TOLERANCE = 4e-3  # rounding a result to bfloat16 alone costs 1.7e-3

rng = np.random.default_rng(0)


class Workload(NamedTuple):
    launch: Callable[[], object]
    out: np.ndarray
    expected: Callable[[], np.ndarray]


def normal(dtype: type, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32).astype(dtype)


def example(file: str, name: str) -> Callable[..., object]:
    return runpy.run_path(str(EXAMPLES / file))[name]


def row_softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def gemm(size: int = 2048) -> Workload:
    matmul, (a, b, c) = example("matmul.py", "matmul"), normal(np.float16, 3, size, size)
    return Workload(lambda: matmul(a, b, c), c, lambda: a.astype(np.float32) @ b.astype(np.float32).T)


def attention(heads: int = 8, length: int = 4096, width: int = 64) -> Workload:
    attend, (q, k, v, out) = example("attention.py", "attention"), normal(ml_dtypes.bfloat16, 4, heads, length, width)

    def head(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
        return row_softmax(np.where(np.tri(length, dtype=bool), q @ k.T / width**0.5, -np.inf)) @ v

    return Workload(lambda: attend(q, k, v, out), out, lambda: np.array([*map(head, *np.float32([q, k, v]))]))


def softmax(rows: int = 10_000, columns: int = 1000) -> Workload:
    normalise, (x, out) = example("softmax.py", "softmax"), normal(np.float32, 2, rows, columns)
    return Workload(lambda: normalise(x, out), out, lambda: row_softmax(x))


def fp8_gemm(size: int = 2048, row_stride: int | None = None) -> Workload:
    a, b = normal(ml_dtypes.float8_e4m3fn, 2, size, size)
    a_scales = rng.uniform(0.5, 1.5, (size // 128, size)).astype(np.float32).T
    b_scales = rng.uniform(0.5, 1.5, (size // 128, size // 128)).astype(np.float32)
    out = np.zeros((size, size), ml_dtypes.bfloat16) if row_stride is None else sparse_matrix(size, row_stride)

    def expected() -> np.ndarray:
        left, right = a.astype(np.float32) * a_scales.repeat(128, 1), b_scales.repeat(128, 0).repeat(128, 1)
        return left @ (b.astype(np.float32) * right).T

    return Workload(lambda: tw.ops.fp8_gemm_nt((a, a_scales), (b, b_scales), out), out, expected)


def sparse_matrix(size: int, row_stride: int) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        file.truncate(size * row_stride)
        memory = mmap.mmap(file.fileno(), 0)
    memory.madvise(mmap.MADV_RANDOM)
    return np.ndarray((size, size), ml_dtypes.bfloat16, memory, strides=(row_stride, 2))


WORKLOADS: dict[str, tuple[str, Callable[[], Workload]]] = {
    "gemm": ("GEMM, 2048 cubed, float16", gemm),
    "attention": ("Causal attention, 8 heads of 4096 x 64", attention),
    "softmax": ("Softmax, 10,000 x 1000", softmax),
    "fp8": ("Block-scaled FP8 GEMM, 2048 cubed", fp8_gemm),
    "sparse": ("The same, 512 cubed, with rows over 8 GiB", lambda: fp8_gemm(512, HUGE_STRIDE)),
}


def usage() -> np.ndarray:
    """CPU seconds, wall seconds, and the peak of resident memory in MiB."""
    return np.array(
        [time.process_time(), time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]
    )


def measure(name: str, target: str) -> str:
    title, make = WORKLOADS[name]
    workload, used, run = make(), np.zeros(3), sim.run

    def timed_run(ptx: str, **launch: object) -> sim.Report:
        before, report = usage(), run(ptx, **launch)
        used[:] += usage() - before
        return report

    with mock.patch.object(sim, "run", timed_run), tw.simulate(target) as simulation:
        workload.launch()
    expected = workload.expected()
    error = np.linalg.norm(workload.out.astype(np.float32) - expected) / np.linalg.norm(expected)
    if not error < TOLERANCE:
        raise SystemExit(f"{title} has a relative error of {error:.1e}; the limit is {TOLERANCE}")
    (cpu, wall, peak), steps = used, sum(report.steps for report in simulation.reports)
    return f"| {title} | {steps} | {cpu:.2f} | {wall:.2f} | {1e6 * cpu / steps:.1f} | {peak:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    print("| Launch | Steps | CPU s | Wall s | CPU us a step | Added peak, MiB |\n|---|---|---|---|---|---|")
    for name in options.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, name, options.target).result(), flush=True)


if __name__ == "__main__":
    main()
