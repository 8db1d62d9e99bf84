"""CUDA C++ in the simulator, from Python and from `tilewright check`."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.integrations import cuda

REVERSE = """\
#include <stdint.h>
#include "mirror.cuh"

template <int N> __global__ void reverse(uint32_t* x) {
  __shared__ uint32_t tile[N];
  tile[threadIdx.x] = x[threadIdx.x];
#ifndef HASTY
  __syncthreads();
#endif
  x[threadIdx.x] = tile[mirror<N>(threadIdx.x)];
}
"""
LAUNCH = "--grid 1 --block 64 --arg u32[64]"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.cu").write_text(REVERSE, encoding="utf-8-sig", newline="\r\n")
    Path("lib").mkdir()
    Path("lib/mirror.cuh").write_text("template <int N> __device__ int mirror(int i) { return N - 1 - i; }")
    return lambda line: CliRunner().invoke(main, ["check", *line.split()], catch_exceptions=False)


def test_a_template_runs_from_python(check):
    x = np.arange(64, dtype=np.uint32)
    kernel = cuda.compile_file("k.cu", "reverse<64>", target="sm_80", include=["lib"])
    assert not kernel.run(grid=1, block=64, args=[x]).hazards
    assert x.tolist() == list(range(63, -1, -1)) and ".target sm_80" in kernel.ptx


def test_a_missing_barrier_is_reported_at_its_lines(check):
    result = check(f"k.cu --kernel reverse<64> -I lib -D HASTY {LAUNCH}")
    assert result.exit_code == 1 and all(text in result.stdout for text in ("race", "k.cu:6", "k.cu:10"))


def test_host_code_needs_nvcc(check):
    Path("k.cu").write_text(REVERSE + "int main() { uint32_t* x; cudaMalloc(&x, 256); reverse<32><<<1, 32>>>(x); }")
    result = check(f"k.cu --kernel reverse<64> -I lib {LAUNCH}")
    assert result.exit_code == 2 and "k.cu(12)" in result.stderr and "add --nvcc" in result.stderr
    assert check(f"k.cu --kernel reverse<64> -I lib {LAUNCH} --nvcc --save .").stdout == "no hazards\n"
    assert np.load("arg0.npy").tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"k.cu {LAUNCH}", 'cannot open source file "mirror.cuh"'),
        (f"k.cu -I lob {LAUNCH}", "there is no folder lob"),
        (f"k.cu -I lib {LAUNCH}", "has no kernel that is not a template"),
        (f"k.cu -I lib --kernel revert {LAUNCH}", '"revert" is undefined'),
        ("k.cu -I lib --grid 1", "give --block"),
    ],
)
def test_what_cannot_run_says_why(check, line, message):
    result = check(line)
    assert result.exit_code == 2 and message in result.stderr
