"""Runs a seeded sample of another project's GPU tests under `pytest --simulate`, and counts how they end.

    python benchmarks/outside_suites.py triton-core --sample 1000

The sources are downloaded into --folder, which is outside this project. Each outcome is kept there too, so a run goes
on from where the last one stopped. Liger-Kernel's tests also need `transformers`, and Triton's tutorials `tabulate`.
"""

import argparse
import importlib.metadata
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

import pytest

LIGER = "0.8.7"
TRITON = importlib.metadata.version("triton")
NO_KERNELS = ("monkey_patch", "auto_model", "trainer_integration", "flex_attention")  # tests of the models around them
SUITES = {  # the project, and what pytest collects in it
    "triton-core": ("triton", ["python/test/unit/language/test_core.py"]),
    "triton-tutorials": ("triton", ["test_tutorials.py"]),
    "gluon-tutorials": ("triton", ["python/tutorials/gluon", "-o", "python_files=[0-9]*.py"]),
    "liger": ("liger", ["test/transformers", *(f"--ignore=test/transformers/test_{name}.py" for name in NO_KERNELS)]),
}

# Some tutorials make a cuBLAS handle to compare with, which needs a GPU.
CONFTEST = """
import types
from triton._C.libtriton import nvidia

def matmul(a, b, out):
    out.copy_(a.float() @ b.float().T)

nvidia.cublas.CublasLt = lambda workspace: types.SimpleNamespace(matmul=matmul)
"""

# The tutorials are programs, which print their verdicts and then run benchmarks. Three have their checks called on
# smaller sizes than their own.
TUTORIALS = """
import pathlib, re, runpy, sys, pytest, torch, triton.testing

CHECKS = {
    "06": ("test_op", [(1, 2, 128, 64, True, False, "bwd", "triton-fp16")]),
    "09": ("validate", [(256, 256, 256, torch.float16)]),
    "10": ("validate_block_scaled", [(256, 256, 512, kind) for kind in ("nvfp4", "mxfp4", "mxfp8", "mixed")]),
}

@pytest.mark.parametrize("name", sorted(path.name for path in pathlib.Path("python/tutorials").glob("[0-9]*.py")))
def test_tutorial(name, monkeypatch, capsys):
    monkeypatch.setattr(triton.testing.Mark, "run", lambda *args, **kwargs: None)
    monkeypatch.setattr(sys, "argv", [name])
    check, calls = CHECKS.get(name[:2], (None, []))
    names = runpy.run_path(f"python/tutorials/{name}", run_name="tutorial" if check else "__main__")
    if name[:2] == "10" and not names["supports_block_scaling"]():
        pytest.skip("needs Blackwell")
    for arguments in calls:
        names[check].__globals__["cublas"] = None  # the check against torch remains
        names[check](*arguments)
    printed = capsys.readouterr().out
    print(printed)
    assert "\\N{CROSS MARK}" not in printed
    assert all(float(error) < 1e-6 for error in re.findall(r"maximum difference .* is (.*)", printed))
"""


def fetched(project, folder):
    home = folder / (f"triton-{TRITON}" if project == "triton" else f"liger_kernel-{LIGER}")
    archive = folder / f"{home.name}.tar.gz"
    if not home.exists():
        if project == "triton":
            urllib.request.urlretrieve(f"https://github.com/triton-lang/triton/archive/v{TRITON}.tar.gz", archive)
        else:
            download = ["download", "--no-deps", "--no-binary=liger-kernel", f"liger-kernel=={LIGER}", "-d", folder]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
    if project == "triton":
        (home / "conftest.py").write_text(CONFTEST)
        (home / "test_tutorials.py").write_text(TUTORIALS)
    return home


def verdict(report):
    if report.passed and "allowed_hazard" in dict(report.user_properties):
        return "right values, with a hazard"
    if report.passed:
        return "passed" if dict(report.user_properties)["simulated_launches"] else "passed with no launch"
    if report.skipped:
        return "too large" if "too large to simulate" in report.longreprtext else "skipped"
    has_hazard = "allowed_hazard" in dict(report.user_properties) or "is not safe to run" in report.longreprtext
    return "stopped or wrong, with a hazard" if has_hazard else "failed"


class Sample:
    """A pytest plugin that runs the cases of the sample that have no outcome yet."""

    def __init__(self, options, record):
        self.options, self.record = options, record
        self.outcomes = json.loads(record.read_text()) if record.exists() else {}
        self.names, self.cases = [], 0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        self.cases = len(items)
        items.sort(key=lambda item: item.nodeid)
        random.Random(self.options.seed).shuffle(items)
        if self.options.one_of_each:
            items[:] = {item.nodeid.partition("[")[0]: item for item in reversed(items)}.values()
        self.names = [item.nodeid for item in items[: self.options.sample]]
        done = {name for name, (kind, _) in self.outcomes.items() if kind not in self.options.again}
        items[:] = [item for item in items[: self.options.sample] if item.nodeid not in done]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            hazards = [text for name, text in report.user_properties if name == "allowed_hazard"]
            self.outcomes[report.nodeid] = verdict(report), "\n".join([report.longreprtext[-3000:], *hazards])
            self.record.write_text(json.dumps(self.outcomes, indent=1))

    def pytest_runtest_teardown(self, item):
        if time.process_time() > self.options.stop_after:
            item.session.shouldstop = "--stop-after"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--sample", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--one-of-each", action="store_true", help="one case of each test function")
    parser.add_argument("--again", action="append", default=[], metavar="VERDICT", help="rerun the cases that ended so")
    parser.add_argument("--stop-after", type=float, default=float("inf"), metavar="CPU_SECONDS")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "tilewright-outside"))
    options, for_pytest = parser.parse_known_args()

    (folder := options.folder.resolve()).mkdir(parents=True, exist_ok=True)
    project, paths = SUITES[options.suite]
    os.chdir(home := fetched(project, folder))
    sys.path[:1] = [str(home / "src"), str(home)] if project == "liger" else []  # in place of this file's folder
    sample = Sample(options, folder / f"{options.suite}-{TRITON}-{options.target}.json")
    settings = ["-p", "tilewright_pytest", f"--simulate={options.target}", "--simulate-allow="]
    settings += ["-o", "addopts=", "-o", "log_cli=false", "--tb=short", "-q"]
    pytest.main([*paths, *settings, "--continue-on-collection-errors", *for_pytest], plugins=[sample])

    counts = Counter(sample.outcomes[name][0] if name in sample.outcomes else "not run" for name in sample.names)
    print(f"{options.suite}, Triton {TRITON}, {options.target}: {len(sample.names)} of {sample.cases} cases")
    print(*(f"{count:6} {kind}" for kind, count in counts.most_common()), f"Causes are in {sample.record}", sep="\n")


if __name__ == "__main__":
    main()
