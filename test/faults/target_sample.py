"""Which pairs of a workload and a target `make test` runs."""

import pytest
from workloads import on_targets


def sampled_on_targets(workloads):
    """sm_89 is sm_80 with FP8, so there only the workloads that need FP8 are more than a repeat."""
    pairs = on_targets(workloads)
    return [
        pytest.param(name, target, marks=[pytest.mark.slow] if target == "sm_89" and (name, "sm_80") in pairs else [])
        for name, target in pairs
    ]
