"""Settings for every test: reproducible property tests, and GPU tests that skip without a GPU."""

import importlib.util

import pytest

if importlib.util.find_spec("hypothesis"):  # a host that only runs the GPU tests may lack it
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "tilewright", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("tilewright")


def pytest_collection_modifyitems(items):
    gpu_tests = [item for item in items if item.get_closest_marker("gpu")]
    if gpu_tests and not _has_gpu():
        for item in gpu_tests:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and a CUDA build of torch"))


def _has_gpu():
    import torch

    return torch.cuda.is_available()
