"""Measures the simulator's time and memory on the block-scaled FP8 GEMM. It needs no GPU.

Each row runs in a fresh process, so that it includes parsing the PTX and has a peak of memory of its own. Compiling
the kernel is left out. Every result is checked against float64, and the exit status is 1 if a target is missed.
"""

import argparse
import mmap
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.ops.gemm.dense import compile_for

CUBE = (512, 512, 512)
DEEPER = [(256, 256, k) for k in (2048, 4096, 8192, 16384)]
WIDER = [(n, n, 256) for n in (512, 1024, 1536, 2048)]
HUGE_STRIDE = 1 << 24  # bytes between the rows of the output, so that 512 rows span 8 GiB
TIME_LIMIT = 10.0
LINEAR_WITHIN = 1.5  # how much dearer a step of the largest run may be than one of the smallest
TOLERANCE = 3e-3


class Measurement(NamedTuple):
    steps: int
    cpu_seconds: float
    wall_seconds: float
    added_bytes: int  # growth of the peak resident memory
    global_bytes: int

    @property
    def microseconds_per_step(self) -> float:
        return 1e6 * self.cpu_seconds / self.steps


def output(m: int, n: int, row_stride: int | None) -> np.ndarray:
    if row_stride is None:
        return np.full((m, n), np.nan, ml_dtypes.bfloat16)
    with tempfile.TemporaryFile() as sparse:
        sparse.truncate(m * row_stride)
        memory = mmap.mmap(sparse.fileno(), 0)
    memory.madvise(mmap.MADV_RANDOM)
    out = np.ndarray((m, n), ml_dtypes.bfloat16, memory, strides=(row_stride, 2))
    out[:] = np.nan
    return out


def peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(target: str, m: int, n: int, k: int, row_stride: int | None = None) -> Measurement:
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, k), np.float32).astype(ml_dtypes.float8_e4m3fn) for rows in (m, n))
    a_scales = rng.uniform(0.5, 1.5, (k // 128, m)).astype(np.float32).T
    b_scales = rng.uniform(0.5, 1.5, (n // 128, k // 128)).astype(np.float32)
    out = output(m, n, row_stride)
    with tw.simulate(target) as simulation:
        compile_for((a, a_scales), (b, b_scales), out)
        peak, cpu, wall = peak_bytes(), time.process_time(), time.perf_counter()
        tw.ops.fp8_gemm_nt((a, a_scales), (b, b_scales), out)
        cpu, wall, peak = time.process_time() - cpu, time.perf_counter() - wall, peak_bytes() - peak

    expected = (a.astype(float) * a_scales.repeat(128, 1)) @ (
        b.astype(float) * np.kron(b_scales, np.ones((128, 128)))
    ).T
    error = np.linalg.norm(out.astype(float) - expected) / np.linalg.norm(expected)
    if not error < TOLERANCE:
        raise SystemExit(f"{m} x {n} x {k} has a relative error of {error:.1e}; the limit is {TOLERANCE}")
    return Measurement(simulation.reports[0].steps, cpu, wall, peak, a.nbytes + b.nbytes + out.nbytes)


def row(target: str, shape: tuple[int, int, int], row_stride: int | None = None) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(measure, target, *shape, row_stride).result()
    name = " x ".join(map(str, shape)) + (f", over {shape[0] * row_stride >> 30} GiB" if row_stride else "")
    times = f"{result.cpu_seconds:.2f} | {result.wall_seconds:.2f} | {result.microseconds_per_step:.1f}"
    sizes = f"{result.global_bytes / 2**20:.1f} | {result.added_bytes / 2**20:.0f}"
    print(f"| {name} | {result.steps} | {times} | {sizes} |", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="sm_90a")
    target = parser.parse_args().target
    print("| M x N x K | Steps | CPU s | Wall s | CPU us a step | Arrays, MiB | Added peak, MiB |")
    print("|---|---|---|---|---|---|---|")
    missed = []
    if (seconds := row(target, CUBE).cpu_seconds) >= TIME_LIMIT:
        missed.append(f"{CUBE} took {seconds:.1f} s, over {TIME_LIMIT} s")
    row(target, CUBE, HUGE_STRIDE)
    for series in (DEEPER, WIDER):
        first, *_, last = (row(target, shape).microseconds_per_step for shape in series)
        if last > LINEAR_WITHIN * first:
            missed.append(f"a step of {series[-1]} costs {last / first:.1f} times one of {series[0]}")
    raise SystemExit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
