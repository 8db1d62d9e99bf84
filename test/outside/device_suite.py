"""The "cuda" device that lives on the CPU. test_programs.py runs these under `pytest --simulate=sm_100a`."""

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

import tilewright as tw

GPU = torch.device("cuda", 0)


def test_the_gpu_is_the_target():
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (10, 0)
    assert torch.cuda.get_device_properties(GPU).multi_processor_count == 132


def test_every_way_to_the_gpu_copies_once():
    there = torch.ones(2, device="cuda")
    moves = [
        torch.Tensor.cuda,
        lambda x: x.to("cuda"),
        lambda x: x.to(0, torch.float32),
        lambda x: x.to(device=GPU, non_blocking=True),
        lambda x: x.to(there),
        lambda x: x.type_as(there),
        lambda x: torch.as_tensor(x, device="cuda"),
    ]
    for host in torch.zeros(2) * 2, torch.from_numpy(np.zeros(2, np.float32)), torch.zeros(2).pin_memory():
        for move in moves:
            moved = move(host).add_(1)
            assert (moved.device, moved.is_cuda, host.device.type, host.sum()) == (GPU, True, "cpu", 0)
            assert move(moved).data_ptr() == moved.data_ptr()
    back = there.cpu()
    there.zero_()
    assert back.is_cpu and back.numpy().tolist() == [1, 1] and (there[:1] + torch.tensor(1)).is_cuda


def test_default_devices_generators_and_autocast():
    with torch.device("cuda"):
        layer = torch.nn.Linear(2, 2)
    draws = [torch.rand(2, device="cuda", generator=torch.Generator("cuda").manual_seed(1)) for _ in range(2)]
    assert layer.weight.is_cuda and torch.equal(*draws) and torch.nn.Linear(2, 2).to(GPU).bias.is_cuda
    with torch.autocast("cuda"):
        assert layer(draws[0]).dtype == torch.float16
    half = torch.full((1, 1), 300, dtype=torch.float16, device=GPU)
    assert torch.mm(half, half, out_dtype=torch.float32).item() == 90000
    assert (half @ (half / 300)).dtype == torch.float16 and torch.addmm(half, half, half / 300).item() == 600
    logits, labels = torch.randn(64, 32000, device="cuda").bfloat16(), torch.arange(64, device="cuda")
    gradients = [
        torch.autograd.grad(torch.nn.functional.cross_entropy(each.requires_grad_(), labels), each)[0]
        for each in (logits.double(), logits)
    ]
    torch.testing.assert_close(gradients[1].double(), gradients[0], rtol=2**-7, atol=0)
    rows, bias = torch.randn(4096, 8, device="cuda").half(), torch.zeros(8, device="cuda").half().requires_grad_()
    torch.nn.functional.layer_norm(rows, (8,), bias=bias).sum().backward()
    assert bias.grad.tolist() == [4096] * 8


def test_backward_passes_and_custom_ops_see_the_gpu():
    @torch.library.custom_op("simulated_cuda_test::double", mutates_args=(), device_types="cuda")
    def double(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x * torch.full((), 2, device="cuda")

    double.register_kernel("cpu")(lambda x: x + 7)
    assert double(torch.ones(1)).item() == 8
    with torch.profiler.record_function("an op that is not the dispatcher's"):
        assert torch.ops.simulated_cuda_test.double(x=torch.ones(1, device="cuda")).item() == 2

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: double(x))
        backward = staticmethod(lambda context, gradient: double(gradient) + torch.zeros(2, device="cuda"))

    x = torch.ones(2, device="cuda", requires_grad=True)
    checkpoint(lambda x: Double.apply(x).square(), x, use_reentrant=False).sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [8, 8]


def test_a_python_type_is_a_dtype():
    assert torch.ones(1, device="cuda").to(bool).is_cuda


def test_our_own_kernels_take_its_tensors():
    @tw.kernel
    def negate(x):
        tw.store(x, (0,), -tw.load(x, (0,), (8,)))

    negate[1](x := torch.ones(8, device="cuda"))
    assert x.tolist() == [-1] * 8
    with torch.device("cuda"):
        negate[1](x)
    assert x.tolist() == [1] * 8
