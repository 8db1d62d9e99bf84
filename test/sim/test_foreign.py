"""PTX from Triton, which lives outside the repository with its launches and references."""

import re
import runpy
from pathlib import Path

import pytest

from tilewright import sim

FOREIGN = Path(__file__).parents[2].parent / "shared" / "foreign"
CORRECT = [
    "softmax_sm90",
    *(f"matmul_f16_sm{n}" for n in (80, 90, 100)),
    *(f"matmul_fp8_scaled_sm{n}" for n in (90, 100)),
]
MOE = ["moe_triton36", "moe_triton37", "moe_triton37_fenced"]

pytestmark = pytest.mark.skipif(not FOREIGN.is_dir(), reason="Triton's PTX is not beside this checkout")


def simulate(ptx, launch_file, seed=0):
    case = runpy.run_path(str(FOREIGN / f"{launch_file}.py"))
    launch = case["launch"]()
    report = sim.run(ptx, seed=seed, **launch)
    return report, case["error"](launch["args"]) <= case["TOLERANCE"]


@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize("name", CORRECT)
def test_correct_kernels_run_clean_and_within_tolerance(name, seed):
    report, is_accurate = simulate((FOREIGN / f"{name}.ptx").read_text(), name, seed)
    assert not report.hazards, report
    assert is_accurate


@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize("name", MOE)
def test_finds_both_moe_hazards(name, seed):
    ptx = (FOREIGN / f"{name}.ptx").read_text()
    lines = dict(enumerate(ptx.splitlines(), 1))
    prologue, loop = (number for number, line in lines.items() if "tcgen05.mma" in line)
    load = next(number for number, line in lines.items() if "tcgen05.ld" in line)
    hazards = simulate(ptx, "moe", seed)[0].hazards
    unfenced = {hazard.lines[1] for hazard in hazards if hazard.kind == "proxy"}
    assert unfenced == ({prologue} if name.endswith("fenced") else {prologue, loop})
    assert {frozenset(hazard.lines) for hazard in hazards if hazard.kind != "proxy"} == {frozenset((load, loop))}


@pytest.mark.parametrize("name", MOE)
def test_repaired_moe_is_clean(name):
    ptx = re.sub(
        r"(cp\.async\.wait_group\s+\d;)", r"\1 fence.proxy.async.shared::cta;", (FOREIGN / f"{name}.ptx").read_text()
    )
    report, is_accurate = simulate(re.sub(r"(tcgen05\.wait::ld\S*;)", r"\1 bar.sync 0;", ptx), "moe")
    assert not report.hazards, report
    assert is_accurate
