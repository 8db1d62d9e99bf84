"""`tilewright doctor`. Its checks run in forks, which inherit what a test has replaced."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tilewright.cli import main
from tilewright.runtime import driver
from tilewright.runtime.driver_errors import NO_DRIVER
from tilewright_lowering.support import toolkit


@pytest.fixture
def run(monkeypatch):
    def doctor(version=None, capabilities=()):
        gpus = [
            SimpleNamespace(ordinal=n, name="Card", capability=c, sm_count=8, shared_bytes=232448)
            for n, c in enumerate(capabilities)
        ]
        monkeypatch.setattr(driver, "version", lambda: version)
        monkeypatch.setattr(driver, "start_failure", lambda: None if gpus else NO_DRIVER)
        monkeypatch.setattr(driver, "device_count", lambda: len(gpus))
        monkeypatch.setattr(driver, "device", gpus.__getitem__)
        result = CliRunner().invoke(main, ["doctor"], catch_exceptions=False)
        return result.exit_code, " ".join(result.output.split())

    return doctor


def test_having_no_gpu_is_only_a_note(run):
    status, report = run()
    assert status == 0 and re.search(r"ok MLIR .* ok ptxas 13\.\S+ at .* ok libdevice .* ok compiler built", report)
    assert "note driver not found remedy: install an NVIDIA driver" in report
    assert "note GPU none: no CUDA driver was found remedy: install version 580" in report


def test_each_gpu_has_its_target_and_an_old_driver_a_remedy(run):
    _, report = run((12, 4), [(9, 0), (8, 6), (7, 5), (13, 0)])
    assert "note driver for CUDA 12.4 remedy: install an NVIDIA driver for CUDA 13" in report
    assert "sm_90, 8 SMs, target sm_90a 1: Card, sm_86, 8 SMs, target sm_86 2: Card, sm_75, 8 SMs, too old" in report
    assert "sm_130, 8 SMs, unknown to this version, so target sm_89" in report


def test_missing_and_crashing_tools_are_errors(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlir", None)
    monkeypatch.setattr(toolkit, "ptxas_path", lambda: None)
    monkeypatch.setattr(toolkit, "libdevice_path", lambda: os._exit(3))
    status, report = run((13, 0), [(9, 0)])
    assert status == 1 and re.search("error MLIR .*mlir.* remedy: install Tilewright's checkout or wheel", report)
    assert "error ptxas ptxas was not found remedy: pip install 'nvidia-cuda-nvcc" in report
    assert "error libdevice the process was ended (exit status 3)" in report and "ok driver for CUDA 13.0" in report


def test_it_starts_without_mlir():
    script = "import sys; sys.modules.update(mlir=None, torch=None); from tilewright.cli import main; main(['doctor'])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "") and re.search("error +MLIR", result.stdout)


@pytest.mark.gpu
def test_on_a_gpu():
    result = subprocess.run([sys.executable, "-m", "tilewright.cli", "doctor"], capture_output=True, text=True)
    assert result.returncode == 0, result
    assert re.search(r"ok +driver +for CUDA .*\nok +GPU +0: .*target sm_", result.stdout)
