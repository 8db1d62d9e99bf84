"""Settings for every test: reproducible property tests, a private disk cache, and GPU tests that skip without a GPU."""

import gc
import os
import random
import tempfile
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

NO_GPU = "needs an NVIDIA GPU and a CUDA build of torch"
SHARING_KERNELS = ("test/ops/", "test/integrations/", "test/compat/", "test/docs/", "test/blackwell/")

settings.register_profile(
    "tilewright", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("tilewright")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip GPU tests, without a GPU")


def pytest_configure(config):
    # No test can reach the user's cache. Those of the cache turn on one of their own.
    if not hasattr(config, "workerinput"):  # xdist's workers inherit these
        folder = tempfile.TemporaryDirectory(prefix="tilewright-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ.update(TILEWRIGHT_CACHE_DIR=folder.name, TILEWRIGHT_CACHE_MIB="0")
    if config.getoption("--require-gpu") and not _has_gpu():
        raise pytest.UsageError(f"--require-gpu {NO_GPU}; `make test` runs everything else")


@pytest.fixture(autouse=True)
def _shared_kernels(request, monkeypatch):
    """Tests of the library share what this run has compiled. All others really compile, as some alter the compiler."""
    if request.node.nodeid.startswith(SHARING_KERNELS):
        monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "1024")


@pytest.hookimpl(tryfirst=True)  # before `-m` looks at the marks
def pytest_collection_modifyitems(items):
    _sample_sweeps(items)
    gpu_tests = [item for item in items if item.get_closest_marker("gpu")]
    if gpu_tests and not _has_gpu():
        for item in gpu_tests:
            item.add_marker(pytest.mark.skip(reason=NO_GPU))


def _sample_sweeps(items):
    """Marks all but a seeded third of each sweep as slow. Every nth case would keep missing the same parameter."""
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep") and not any(map(item.get_closest_marker, ("gpu", "slow"))):
            sweeps[item.nodeid.partition("[")[0]].append(item)
    for name, cases in sweeps.items():
        for item in random.Random(name).sample(cases, len(cases) * 2 // 3):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would scan all of torch and of the tests again
    gc.set_threshold(50_000)  # a compilation makes many objects and few cycles


def _has_gpu():
    import torch

    return torch.cuda.is_available()
