"""Runs each test on CPU tensors in the simulator, and on the GPU."""

import contextlib
import sys
from pathlib import Path

import pytest
import torch

import tilewright as tw

sys.path.append(str(Path(__file__).parent))
pytest.register_assert_rewrite("torch_checks")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()
    # A graph from an earlier run would hide a change to an op's results.
    with torch._inductor.config.patch(fx_graph_cache=False, compile_threads=1):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with tw.simulate() if request.param == "cpu" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def simulated():
    with tw.simulate():
        yield
