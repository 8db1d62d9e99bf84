"""However PTX is damaged, the simulator runs it or refuses it: it never crashes, and the step limit ends it."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sim_families import CASES
from sim_kernels import SHARED, kernel
from sim_pipelines import PIPELINES
from sim_snippets import intact

from tilewright import sim

SAMPLES = [path.read_text() for path in sorted((Path(__file__).parents[1] / "cases").glob("*.good.ptx"))]
SAMPLES += [kernel(case.body) for case in CASES.values() if len(case.body) < 2000][::3]
SAMPLES += [kernel(intact(body), launch.get("target", "sm_90a")) for body, launch in PIPELINES.values()]
TOKEN = re.compile(r"[\w%$:]+|\s+|.")
WORDS = sorted({token for sample in SAMPLES for token in TOKEN.findall(sample)} | {"-1", "9" * 30, "1e999", '"', "/*"})


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_mutated_ptx_runs_or_is_refused(seed):
    chance = random.Random(seed)
    sample = re.sub(r"//.*", "", chance.choice(SAMPLES))
    tokens = TOKEN.findall(sample)
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(tokens))
        alike = [word for word in WORDS if word[0] == tokens[at][:1] or (word + tokens[at]).isdecimal()] or WORDS
        tokens[at : at + chance.choice([0, 1, 1, 1, 3, 999])] = [chance.choice(chance.choice([alike, WORDS, [""]]))]
    declared = re.findall(r"\.param (\.\w+)", sample)
    args = [{".u64": np.zeros(16384, np.uint32), ".u32": np.uint32(400)}.get(kind) for kind in declared]
    try:
        report = sim.run("".join(tokens), grid=1, block=128, shared=SHARED, args=args, max_steps=2000)
    except sim.SimulationError as error:
        assert "; " in str(error), "a refusal ends with a remedy"
    else:
        assert report.steps > 0


@pytest.mark.parametrize("filler", [" ", "1", "[9]", '"\\', "(", ".a"])
@pytest.mark.parametrize(
    "where", [".entry", ".entry k()", ".entry k() { @", ".entry k() { .reg .b32 a", ".entry k() { mov.b32 r"]
)
def test_a_long_run_of_one_thing_is_refused_briefly(where, filler):
    with pytest.raises(sim.SimulationError) as caught:
        sim.run(f".version 8.0 .target sm_90 {where}{filler * 100_000}?, 1; {{", grid=1, block=1, args=[])
    assert len(str(caught.value)) < 500
