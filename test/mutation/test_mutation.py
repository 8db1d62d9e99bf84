"""A sample of the mutants, and evidence that a survivor would be noticed. `run.py` does them all."""

import random
from dataclasses import replace

import pytest
from mutants import judge, subject

from tilewright import sim

# Between them, these have every kind of step.
SAMPLED = [
    ("matmul", "sm_80"),
    ("matmul", "sm_90a"),
    ("matmul_roles", "sm_89"),
    ("fp8_gemm_cluster", "sm_90a"),
    ("store_then_reload", "sm_120a"),
    ("around_the_roles", "sm_80"),
    ("dot_after_dot", "sm_100a"),
    ("paired_dot", "sm_100a"),
    ("counted_wait", "sm_80"),
    ("neighbour_rows", "sm_90a"),
]


@pytest.mark.parametrize(("name", "target"), SAMPLED)
def test_the_kernel_itself_is_clean_on_every_path(name, target):
    assert subject(name, target).findings() == []


def test_one_mutant_of_each_kind_is_caught():
    by_kind = {}
    for mutant in (mutant for pair in SAMPLED for mutant in subject(*pair).mutants()):
        by_kind.setdefault(mutant.kind, []).append(mutant)
    assert len(by_kind) >= 30
    choose = random.Random(0).choice
    outcomes = [judge(choose(mutants)) for mutants in by_kind.values()]
    assert [outcome for outcome in outcomes if not outcome.is_caught] == []


def test_a_harmless_change_is_not_caught():
    wait = next(mutant for mutant in subject("matmul", "sm_80").mutants() if mutant.change == ("pending", 2))
    outcome = judge(replace(wait, change=("pending", 0)))
    assert (outcome.is_rejected, outcome.simulator) == (False, "survived")


def test_a_failure_is_no_catch(monkeypatch):
    [mutant, *_] = subject("matmul", "sm_80").mutants()
    monkeypatch.setattr(sim, "run", lambda *args, **launch: 1 / 0)
    assert not judge(mutant).is_caught
