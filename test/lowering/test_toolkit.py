"""`ptxas` and libdevice are found in the places that `cuda.pathfinder` does not search."""

import sys

from cuda import pathfinder

import tilewright as tw
from tilewright_lowering.support import toolkit


def install(root):
    files = root / "bin/ptxas", root / "nvvm/libdevice/libdevice.10.bc"
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch(0o755)
    return tuple(map(str, files))


def found():
    return toolkit.ptxas_path(), toolkit.libdevice_path()


def test_wheels_on_the_module_path_come_before_a_toolkit_on_the_path(tmp_path, monkeypatch):
    def not_found(name):
        raise RuntimeError(name)

    monkeypatch.setattr(pathfinder, "find_nvidia_binary_utility", lambda name: None)
    monkeypatch.setattr(pathfinder, "find_bitcode_lib", not_found)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path / "target")])
    monkeypatch.setenv("PATH", str(tmp_path / "cuda/bin"))
    assert found() == (None, None)
    assert install(tmp_path / "cuda") == found()
    assert install(tmp_path / "target/nvidia/cu13") == found()


def test_a_kernel_that_needs_a_missing_libdevice(monkeypatch, refusal):
    def smooth(x):  # here
        tw.store(x, (0,), tw.erf(tw.load(x, (0,), (32,))))

    monkeypatch.setattr(toolkit, "libdevice_path", lambda: None)
    message = refusal(tw.kernel(smooth), tw.spec(32, tw.float32))
    assert message.startswith("libdevice was not found") and "pip install 'nvidia-cuda-nvcc" in message
