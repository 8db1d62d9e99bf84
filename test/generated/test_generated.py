"""A sample of generated kernels, and evidence that the comparison can fail. `run.py` does the long run."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from kernelgen.case import ArraySpec, Case
from kernelgen.check import check
from kernelgen.generator import TARGETS, generate
from kernelgen.model_values import Unspecified
from kernelgen.shrink import shrunk
from kernelgen.worker import Worker


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 30))])
def test_a_kernel_agrees_with_numpy_in_the_simulator(seed):
    case = generate(seed, TARGETS[seed % len(TARGETS)])
    outcome = check(case)
    assert outcome.verdict == "clean", f"{case}\n{outcome.details}"


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [seed for seed in range(30) if seed % len(TARGETS) < 3])
def test_a_kernel_agrees_with_numpy_on_the_gpu(seed):
    """Those of the simulator's sample that an H100 can run, so that none is refused here alone."""
    case = generate(seed, TARGETS[seed % len(TARGETS)])
    outcome = check(case, on_gpu=True)
    assert outcome.verdict == "clean", f"{case}\n{outcome.details}"


def written(*lines, blocks=1):
    source = "\n    ".join(["import tilewright as tw\n@tw.kernel()\ndef generated(x, out):", *lines]) + "\n"
    arrays = {"x": ArraySpec("int32", (8,), (1,), 0, "small"), "out": ArraySpec("int32", (8,), (2,), 0, "poison")}
    return Case(0, "sm_80", source, arrays, blocks, cluster=1)


def test_a_wrong_value_fails():
    case = written("tw.store(out, (0,), tw.load(x, (0,), (8,)))")
    case.expected = replace(case, source=case.source.replace("(8,)", "(7,)")).expected
    assert "1 in out, the first at [7]" in check(case).details


def test_a_hazard_fails():
    assert check(written("tw.store(out, (0,), tw.load(x, (tw.block_id(0),)))", blocks=2)).summary.startswith("hazard")


def test_a_compile_error_is_a_refusal():
    assert check(written("tw.store(out, (0, 0), 1)")).verdict == "refused"


@pytest.mark.parametrize(
    "line",
    ["tw.load(tw.shared((4,), tw.int32), (0,))", "tw.store(out, (tw.arange(4) // 2,), tw.load(x, (0,), (4,)))"],
)
def test_the_model_rejects_a_kernel_with_several_results(line):
    with pytest.raises(Unspecified):
        written(line).expected()


def test_shrinking_keeps_what_the_failure_needs():
    case = written("a = tw.load(x, (0,), (8,))", "b = a + 1", "tw.store(out, (0,), a)", "tw.store(out, (1,), b)")
    small = shrunk(case, lambda smaller: "b = " in smaller.source)
    assert small.source.endswith("def generated(x):\n    a = tw.load(x, (0,), (8,))\n    b = a + 1\n")


def test_a_worker_that_dies_is_replaced():
    worker, case = Worker(on_gpu=False, patience=600), written("tw.store(out, (0,), 1)")
    assert worker.check(case).verdict == "clean"
    os.kill(worker.process.pid, signal.SIGKILL)
    assert worker.check(case).summary == "the process died with status -9"
    assert worker.check(case).verdict == "clean"
    worker.stop()


def test_a_seed_gives_the_same_kernel_in_any_process():
    command = [sys.executable, Path(__file__).with_name("run.py"), "--show", "--count", "10"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert shown == "".join(f"{generate(seed, TARGETS[seed % len(TARGETS)])}\n" for seed in range(10))
