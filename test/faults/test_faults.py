"""Each kernel that invites a fault gives the exact result, on every target."""

import pytest
from target_sample import sampled_on_targets
from workloads import FAULTS, GPU_TARGETS, check_in_simulator, on_targets


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "target"), sampled_on_targets(FAULTS))
def test_in_the_simulator(name, target):
    check_in_simulator(name, target)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("matmul", "sm_86"),
        ("matmul", "sm_87"),
        ("matmul", "sm_89"),
        ("scales_rewritten", "sm_100f"),
        ("paired_dot", "sm_110f"),
        ("matmul", "sm_120f"),
    ],
)
def test_on_the_targets_that_share_the_features_of_another(name, target):
    check_in_simulator(name, target)


@pytest.mark.parametrize("backend", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize(("name", "target"), on_targets(FAULTS, GPU_TARGETS))
def test_on_the_gpu(backend, name, target):
    FAULTS[name].check(FAULTS[name].compile(target), backend.launch)
