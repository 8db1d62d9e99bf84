"""Whole programs and test suites that were written for a GPU: `tilewright check` and `pytest --simulate`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from click.testing import CliRunner
from triton.backends.nvidia.compiler import CUDABackend

from tilewright.cli import main

KERNEL = """\
import torch, triton, triton.language as tl

@triton.jit
def shift(x, y):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(y + i, tl.load(x + i + 1))
"""
PROGRAM = f"""{KERNEL}
if __name__ == "__main__":
    import sys
    x = torch.arange(257, device="cuda")
    shift[(2,)](x, y := x if "--in-place" in sys.argv else torch.empty_like(x))
    assert y[255] == int(sys.argv[1])
"""
SUITE = f"""{KERNEL}
import contextlib, pytest
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

def test_right():
    x = torch.arange(257, device="cuda")
    shift[(2,)](x, y := torch.empty_like(x))
    assert y.is_cuda and torch.equal(y[:256], x[1:])

def test_racy_and_caught():
    with contextlib.suppress(Exception):
        shift[(2,)](x := torch.arange(257, device="cuda"), x)

def test_allowed_race():
    @triton.jit
    def last_wins(x):
        tl.store(x, tl.program_id(0))

    last_wins[(2,)](torch.zeros(1, device="cuda"))

def test_huge_grid_and_caught():
    with contextlib.suppress(BaseException):
        shift[(1 << 20,)](x := torch.arange(257, device="cuda"), x)

def test_huge_tensor():
    torch.randn(1 << 20, 1 << 20, device="cuda")

def test_graph():
    torch.cuda.CUDAGraph()
"""
ANY_KERNEL = """\
import numpy as np, pytest
from tilewright.runtime.simulation import active

PTX = ".version 8.0\\n.target sm_80\\n.address_size 64\\n.visible .entry k() { again: bra again; }"

@pytest.mark.skipif(active().target.name != "sm_80", reason="another target")
def test_on_one_target():
    assert False

def test_slow():
    active().run("k", PTX.replace("again: ", ".reg .b32 %r; again: add.s32 %r, %r, 1; "), grid=1, block=1, args=[])
"""


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def run_pytest(suite, *options):
    Path("test_it.py").write_text(suite)
    command = [sys.executable, "-m", "pytest", "-p", "tilewright_pytest", "--junitxml=report.xml", *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def outcomes(report):
    cases = ElementTree.parse(report).iter("testcase")
    return {
        case.get("name"): " ".join(f"{end.tag}: {end.get('message')}" for end in case if end.tag != "properties")
        for case in cases
    }


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["256"], 0, "no hazards in 1 launch"),
        (["256", "--in-place"], 1, "program.py:6"),
        (["0"], 2, "program.py:12: the program stopped before it was all checked, with AssertionError"),
    ],
)
def test_a_program_is_checked_by_one_command(arguments, status, text):
    Path("program.py").write_text(PROGRAM)
    result = CliRunner().invoke(main, ["check", "program.py", "--", *arguments], catch_exceptions=False)
    assert result.exit_code == status and text in result.output
    assert not torch.overrides.has_torch_function_unary(None) and torch.cuda.is_available.__module__ == "torch.cuda"


def test_triton_s_missing_proxy_fence_is_caught_from_python_source(tmp_path, monkeypatch):
    """Triton left the fence out until 3.7.1. Here it is deleted, so that any version will do."""
    program, make_ptx = Path(__file__).with_name("triton_moe.py"), CUDABackend.make_ptx
    monkeypatch.setattr(CUDABackend, "make_ptx", lambda *args: re.sub(r"fence.proxy.async.*;", "", make_ptx(*args)))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    result = CliRunner().invoke(main, ["check", str(program), "--target", "sm_100a", "--json"], catch_exceptions=False)
    hazards = json.loads(result.stdout)["hazards"]
    assert [hazard["kind"] for hazard in hazards] == ["proxy", "proxy"]  # one for each operand
    assert all("triton_moe.py:25" in hazard["message"] for hazard in hazards)


def test_a_program_that_launches_nothing_is_not_called_clean():
    Path("program.py").write_text(KERNEL)
    result = CliRunner().invoke(main, ["check", "program.py"], catch_exceptions=False)
    assert result.exit_code == 2 and "launched no kernel" in result.stderr


def test_hazards_fail_and_large_tests_are_skipped_whatever_they_catch():
    shutil.copy(Path(__file__).with_name("device_suite.py"), "test_device.py")
    finished, ends = run_pytest(SUITE, "--simulate=sm_100a", "--simulate-allow=test_it.py:23"), outcomes("report.xml")
    assert "1 failed, 8 passed, 3 skipped" in finished.stdout, finished.stdout
    assert finished.returncode == 1 and "launches simulated for sm_100a: 5" in finished.stdout
    assert "tests with an allowed hazard: 1" in finished.stdout
    assert ends["test_racy_and_caught"].startswith("failure: shift is not safe to run")
    assert ends["test_huge_grid_and_caught"].startswith("skipped: too large to simulate: shift: grid (1048576")
    assert ends["test_huge_tensor"].startswith("skipped: too large to simulate: it makes a tensor of 1,099,511,627,776")
    assert ends["test_graph"].startswith("skipped: CUDA graphs are not simulated")


def test_each_target_imports_the_tests_anew():
    assert run_pytest(ANY_KERNEL, "--simulate=sm_80,sm_100a", "--simulate-seconds=0.05").returncode == 1
    first, second = outcomes("report-sm_80.xml"), outcomes("report-sm_100a.xml")
    assert first["test_on_one_target"].startswith("failure") and second["test_on_one_target"].startswith("skipped")
    assert "skipped: too large to simulate: k would take it past --simulate-seconds" in second["test_slow"]


def test_without_the_option_nothing_is_loaded():
    suite = "import sys\ndef test_it(): assert not {'tilewright', 'torch', 'triton', 'numpy'} & sys.modules.keys()"
    finished = run_pytest(suite)
    assert finished.returncode == 0 and "simulated" not in finished.stdout
