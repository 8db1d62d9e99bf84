"""The library's functions as custom ops."""

import gc
import pickle
import subprocess
import sys

import library_problems as problems
import numpy as np
import pytest
import torch
from torch import distributed
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch_checks import Recorder, assert_same, check_compiles_once, check_replays, compiled, leaves, made, opcheck

import tilewright.integrations.torch  # noqa: F401
from tilewright import ops
from tilewright.compat import deep_gemm

PROBLEMS = problems.GEMMS | problems.OTHERS
SIZES = 6, 3
# The GEMMs' ops differ only in their schemas, so the simulator runs one of each kind of schema.
SIMULATED = ["accumulate", "m_grouped_bf16_gemm_nt_masked", "k_grouped_fp8_gemm_nt_contiguous"]
SIMULATED += ["gate", "quantise", "align", "permute", "layer"]
CASES = [(name, "cpu") for name in SIMULATED] + [pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in PROBLEMS]


@pytest.fixture
def problem(request, monkeypatch):
    if request.param == "parallel":
        monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
        backend = "nccl" if request.node.get_closest_marker("gpu") else "gloo"
        distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
        request.addfinalizer(end_process_group)
    return PROBLEMS[request.param]


def end_process_group():
    """NCCL does not shut down while a CUDA graph holds its work."""
    torch.compiler.reset()
    gc.collect()
    distributed.destroy_process_group()


def test_every_function_but_the_switches_is_an_op():
    others = ("get_", "set_", "PermuteHandle", *ops.attention.__all__)  # attention's calls share their ops
    names = [name for name in ops.__all__ if not name.startswith(others)]
    assert len(names) > 20
    for name in names:
        assert getattr(torch.ops.tilewright, name).default.name() == f"tilewright::{name}"
        assert pickle.loads(pickle.dumps(getattr(ops, name))) is getattr(ops, name)


@pytest.mark.parametrize("name", problems.GEMMS)
def test_each_gemm_is_traced_as_one_op_that_writes_d(name):
    function, arguments = PROBLEMS[name]
    graph = make_fx(lambda *args: function(*args), tracing_mode="fake")(*arguments(16)).graph
    [schema] = [node.target._schema for node in graph.nodes if node.op == "call_function"]
    assert (schema.name, [each.name for each in schema.arguments if each.is_write]) == (f"tilewright::{name}", ["d"])


@pytest.mark.sweep
@pytest.mark.parametrize(("problem", "device"), CASES, indirect=True)
def test_passes_opcheck_and_compiles_once_for_every_size(problem, device):
    function, arguments = problem
    assert opcheck(function, *made(arguments, 2, device))
    check_compiles_once(function, arguments, SIZES if device == "cpu" else (16, 80, 112), device)


@pytest.mark.sweep
@pytest.mark.parametrize("problem", ["parallel", "handle"], indirect=True)
def test_a_process_group_and_a_handle_pass_through_the_op(problem, simulated):
    check_compiles_once(*problem, [2], "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("problem", PROBLEMS, indirect=True)
def test_cuda_graphs(problem):
    check_replays(*problem, 16)


@pytest.mark.sweep
@pytest.mark.parametrize("tokens", [1, 7])
def test_traced_results_have_the_shapes_of_real_ones(tokens, simulated):
    """For the sizes and the padding that leave some elements unwritten, which opcheck would compare."""

    def results(x, ids):
        return (
            ops.permute(x, ids, num_experts=5, expert_alignment=4),
            [ops.moe_align_block_size(ids, 16, 5, pad_sorted_ids=padded) for padded in (False, True)],
        )

    x, ids = problems.whole(tokens, 64), problems.routes(tokens)
    with FakeTensorMode() as mode:
        traced = results(mode.from_tensor(x), mode.from_tensor(ids))
    ours, theirs = ([getattr(leaf, "shape", leaf) for leaf in leaves(each)] for each in (traced, results(x, ids)))
    assert ours == theirs


def test_deep_gemm_compiles_with_its_casts(device):
    def multiply(x, w):
        data, scales = deep_gemm.per_token_cast_to_fp8(x, use_ue8m0=True)
        scales = deep_gemm.transform_sf_into_required_layout(scales, *x.shape, recipe=(1, 128))
        d = x.new_empty((x.shape[0], problems.N), dtype=torch.float32)
        deep_gemm.gemm_fp8_fp8_bf16_nt((data, scales), rhs=w, out=d)
        return d

    def arguments(tokens):
        return problems.whole(tokens, problems.K), problems.operand("fp8", problems.N, problems.K, rows=128)

    check_compiles_once(multiply, arguments, (6, 19), device)


def test_autograd_sees_what_it_does_in_an_eager_call(device):
    def arguments(tokens):
        return (problems.whole(tokens, 64).requires_grad_(),)

    check_compiles_once(problems.gate, arguments, SIZES[:1], device)


def test_a_fault_is_reported_as_in_an_eager_call(simulated):
    a, b, d = problems.dense("bf16_gemm_nt", 16)
    with pytest.raises(ValueError, match=r"argument 'd' has shape \(15, 48\), but with M = 16"):
        compiled(ops.bf16_gemm_nt, "cpu")(a, b, d[1:])


def test_waiting_for_the_gpu_breaks_the_graph(simulated):
    def exact(x, ids):
        return ops.permute(x + 1, ids, num_experts=problems.EXPERTS, do_cpu_sync=True)

    arguments = problems.whole(6, 64), problems.routes(6)
    with pytest.raises(Exception, match="do_cpu_sync=True waits for the GPU"):
        compiled(exact, "cpu")(*arguments)
    assert_same(compiled(exact, "cpu", fullgraph=False)(*arguments), exact(*arguments))


def test_only_tensors_that_something_traces_go_through_the_op(simulated):
    x, out = np.ones((2, 64), np.float32), np.zeros((2, 32), np.float32)
    with Recorder() as recorder:
        ops.silu_and_mul(out, x)
    with torch.profiler.profile() as profile:
        ops.silu_and_mul(torch.zeros(2, 32), torch.ones(2, 64))
    assert out.all() and not recorder.calls and not any("tilewright" in event.name for event in profile.events())


FIRST_USE = """
import sys
import tilewright as tw
import tilewright.ops

assert not {"torch", "jax", "cupy", "mlir"} & set(sys.modules)
import torch

@torch.compile(fullgraph=True, backend="eager")
def gate(out, x):
    tw.ops.silu_and_mul(out, x)

with tw.simulate():
    gate(out := torch.zeros(2, 8), torch.ones(2, 16))
assert out.all()
"""


def test_torch_is_imported_by_the_user_and_the_ops_by_the_first_trace():
    subprocess.run([sys.executable, "-c", FIRST_USE], check=True, timeout=300)
