"""The benchmark's own checks can fail, and its table says what was measured."""

import ast
import os
from pathlib import Path

import pytest
import torch
from benchmarks.kernels import catalogue
from benchmarks.kernels.cases import Problem, blank
from benchmarks.kernels.outcomes import ROWS, Outcome, Side, summary
from benchmarks.kernels.workers import run_all


def test_every_kernel_has_a_twin():
    twins = Path(catalogue.__file__).with_name("twins").glob("*.py")
    names = {(path.stem, getattr(node, "name", "")) for path in twins for node in ast.parse(path.read_text()).body}
    assert {(case.kernel.__module__.rpartition(".")[2], case.kernel.__name__) for case in catalogue.matching()} <= names


def test_one_unwritten_element_is_wrong_even_after_a_launch_that_wrote_it():
    out, expected = blank(64, 64), torch.ones(64, 64)
    problem = Problem((1,), (out,), {out: expected})
    problem.check(lambda: out.fill_(1))
    with pytest.raises(ArithmeticError, match="1 of result 0's 4096 elements"):
        problem.check(lambda: out.view(-1)[1:].fill_(1))


def test_the_summary():
    times = {"a/friendly": (1, 2), "a/awkward": (50, 9), "matmul 4096³": (4, 3)}
    outcomes = {name: Outcome(Side(ours, "", 4), Side(peer, "", 1), "") for name, (ours, peer) in times.items()}
    assert summary(ROWS, outcomes)[2:] == [
        "| Kernels that users write | Triton | 2 | 0.60 | 1 | 0.18, a/awkward |",
        "| Their friendly shapes | Triton | 1 | 2.00 | 0 | 2.00, a/friendly |",
        "| Their awkward shapes | Triton | 1 | 0.18 | 1 | 0.18, a/awkward |",
        "| The README's matmul | cuBLAS | 1 | 0.75 | 1 | 0.75, matmul 4096³ |",
        "| Compiling one of those kernels, median | Triton | 1 | 0.25 | 1 | 0.25, a |",
    ]


def test_a_job_that_fails_or_crashes_does_not_stop_the_rest(monkeypatch):
    def crash(gpu):
        with gpu.held(alone=True):
            os._exit(1)

    def succeed(gpu):
        with gpu.held(alone=True):
            return 7

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1})
    for name in ("synchronize", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    assert run_all({"crashes": crash, "raises": lambda gpu: [].pop(), "succeeds": succeed}) == {"succeeds": 7}
