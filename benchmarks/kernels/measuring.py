"""Compiles, checks, tunes and times one case."""

import os
import runpy
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from benchmarks.kernels.cases import Case, Config, Problem, blank, normal
from benchmarks.kernels.outcomes import Outcome, Side
from benchmarks.kernels.twins import compile_twin
from benchmarks.kernels.workers import Gpu
from benchmarks.timing import Runs, median_seconds
from triton import OutOfResources

import tilewright as tw

_TUNING_ROUNDS = 5
Compiler = Callable[[Case, Problem, Config], tuple[float, Callable[[], object]]]


def against_twin(case: Case, rounds: int, gpu: Gpu) -> Outcome:
    with gpu.held():
        problem = case.problem("cuda")
    sides = [_candidates(compiler, case, problem) for compiler in (_ours, _triton)]
    with gpu.held():
        for name, (runs, _) in zip(("ours", "the twin"), sides, strict=True):
            for config, run in runs.items():
                problem.check(run, f"{name}, with {config}")
    with gpu.held(alone=True):
        rough = [median_seconds(runs, _TUNING_ROUNDS) for runs, _ in sides]
        best = [min(times, key=times.__getitem__) for times in rough]
        seconds = median_seconds({"ours": sides[0][0][best[0]], "peer": sides[1][0][best[1]]}, rounds)
    ours, peer = Side(seconds["ours"], best[0], sides[0][1]), Side(seconds["peer"], best[1], sides[1][1])
    return Outcome(ours, peer, torch.cuda.get_device_name())


def readme_matmul(folder: str) -> Callable[..., None]:
    """The README's first kernel. Its source must stay in `folder` until it has been compiled."""
    block = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8").split("```python\n")[1]
    (source := Path(folder, "readme.py")).write_text(block.partition("\nmatmul(")[0], encoding="utf-8")
    return runpy.run_path(str(source))["matmul"]


def against_cublas(size: int, rounds: int, gpu: Gpu) -> Outcome:
    """The README's matmul as it is printed, with no tuning."""
    with gpu.held(), torch.device("cuda"), tempfile.TemporaryDirectory() as folder:
        matmul = readme_matmul(folder)
        a, b, c = normal(size, size), normal(size, size), blank(size, size)
        runs: Runs = {"ours": partial(matmul, a, b, c), "peer": partial(torch.matmul, a, b.T, out=c)}
        problem = Problem((), (a, b, c), {c: a.float() @ b.float().T})
        for name, run in runs.items():
            problem.check(run, name)
    with gpu.held(alone=True):
        seconds = median_seconds(runs, rounds)
    return Outcome(Side(seconds["ours"]), Side(seconds["peer"]), torch.cuda.get_device_name())


def _candidates(compiler: Compiler, case: Case, problem: Problem) -> tuple[Runs, float]:
    """A launch for each configuration that fits the card, and the median time that one took to compile."""
    runs, costs = {}, []
    for config in case.configs:
        label = " ".join(f"{name}={value}" for name, value in config.items())
        try:
            cost, runs[label] = compiler(case, problem, config)
            costs.append(cost)
        except (tw.CompileError, OutOfResources) as error:
            print(f"{case.name} drops {label}: {str(error).splitlines()[0]}", file=sys.stderr)
    if not runs:
        raise ValueError("no configuration fits")
    return runs, statistics.median(costs)


def _ours(case: Case, problem: Problem, config: Config) -> tuple[float, Callable[[], object]]:
    start = _cpu_seconds()
    built, run = case.compile(problem, config)
    assert built.cubin  # runs ptxas
    return _cpu_seconds() - start, run


def _triton(case: Case, problem: Problem, config: Config) -> tuple[float, Callable[[], object]]:
    start = _cpu_seconds()
    compiled, run = compile_twin(case, problem, config)
    cost = _cpu_seconds() - start
    compiled[1, 1, 1]  # builds its launcher, which is not counted, and finds whether it fits
    return cost, run


def _cpu_seconds() -> float:
    """With those of child processes, such as ptxas."""
    return sum(os.times()[:4])
