"""Runs each test on both back ends, with everything that the library allocates poisoned and between guard bands."""

import math
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import is_fake

import tilewright as tw

sys.path.append(str(Path(__file__).parent))

GUARD_BYTES = 512


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def allocations(monkeypatch):
    """The bytes behind each `new_empty`. Floats start as NaN, and integers as a number that is no index."""
    made, usual = [], torch.Tensor.new_empty

    def poisoned(like, shape, dtype=None):
        if is_fake(like):  # while torch.compile traces
            return usual(like, shape, dtype=dtype)
        dtype = dtype or like.dtype
        poison, size = 0xFF if dtype.is_floating_point else 0x7B, math.prod(shape) * dtype.itemsize
        block = torch.full((size + 2 * GUARD_BYTES,), poison, dtype=torch.uint8, device=like.device)
        made.append((block, poison))
        return block[GUARD_BYTES : GUARD_BYTES + size].view(dtype).view(shape)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)
    yield made
    for block, poison in made:
        assert (block[:GUARD_BYTES] == poison).all() and (block[-GUARD_BYTES:] == poison).all()


@pytest.fixture
def simulation(allocations):
    with tw.simulate() as running:
        yield running
    assert not [warning for report in running.reports for warning in report.warnings]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, allocations):
    """Where new tensors are made. On the CPU, kernels run in the simulator."""
    if request.param == "cpu":
        request.getfixturevalue("simulation")
    with torch.device(request.param):
        yield request.param


@pytest.fixture
def gpu():
    with torch.device("cuda"):
        yield
    torch.cuda.empty_cache()
