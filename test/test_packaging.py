"""The built wheel works by itself: outside the checkout, and with no CUDA toolkit on the PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

COMPILE_MATMUL = """
import sys

import tilewright as tw
import tilewright_dialect, tilewright_lowering
from matmul import matmul

import numpy as np

for package in tw, tilewright_lowering, tilewright_dialect:
    assert package.__file__.startswith(sys.argv[1]), package.__file__
a = np.zeros((256, 256), np.float16)
sys.stdout.buffer.write(matmul.options(target="sm_90a").compile(a, a.copy(), a.copy()).cubin)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, check=False, **options)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def test_the_wheel_compiles_a_kernel(pytestconfig, tmp_path):
    root, source, site = pytestconfig.rootpath, tmp_path / "source", tmp_path / "site"
    # Building from a copy keeps stale files under build/ out of the wheel, and the checkout clean.
    for folder in "python", "dialect", "lowering":
        shutil.copytree(root / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for file in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(root / file, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "--target", site, wheel)

    # An editable install would supply any module that the wheel lacks, so compare the files themselves.
    files = [path for path in source.glob("*/tilewright*/**/*") if path.is_file()]  # templates among them
    installed = [
        path for path in site.glob("tilewright*/**/*") if path.is_file() and "dist-info" not in str(path.parent)
    ]
    assert {path.relative_to(site) for path in installed} == {
        Path(*path.relative_to(source).parts[1:]) for path in files
    }

    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    outside = {"cwd": tmp_path, "env": {"PATH": str(site / "bin"), "PYTHONPATH": search_path}}
    outside["env"]["TILEWRIGHT_CACHE_DIR"] = str(tmp_path / "cache")
    assert b"--tile-verify" in run("tilewright-opt", "--help", **outside)
    assert b"compile" in run("tilewright", "--help", **outside)
    shutil.copy(root / "examples" / "matmul.py", tmp_path)
    assert run(sys.executable, "-c", COMPILE_MATMUL, site, **outside).startswith(b"\x7fELF")
