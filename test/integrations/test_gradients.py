"""No function gives a wrong gradient, or leaves one out: it has the right one, or the backward pass raises."""

import library_problems as problems
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch_checks import compiled, leaves

import tilewright as tw
from tilewright import ops
from tilewright.compat import deep_gemm
from tilewright.integrations.torch import FP8Linear, custom_op

PROBLEMS = {
    name: each for name, each in (problems.GEMMS | problems.OTHERS).items() if name not in ("parallel", "handle")
}


@custom_op
@tw.kernel
def double(x, out):
    tw.store(out, (0, 0), tw.load(x, (0, 0), (4, 64)) * 2)


def doubled(x):
    double[1](x, out := x.new_empty(x.shape))
    return out


def into_a_view(x):
    ops.silu_and_mul((out := x.new_zeros((4, 64)))[:, 32:], x)
    return out


def by_the_op(x):
    torch.ops.tilewright.silu_and_mul(out := x.new_empty((4, 32)), x)
    return out


def scales_of(x):
    return ops.per_token_group_quant_fp8(x, 32, column_major_scales=True)[1]


def after_waiting(x):
    return ops.permute(x, torch.zeros((4, 1), dtype=torch.int32, device=x.device), num_experts=1, do_cpu_sync=True)[0]


def modes(function, device):
    return function, compiled(function, device, fullgraph=function is not after_waiting)


def floats(value):
    return [each for each in leaves(value) if isinstance(each, torch.Tensor) and each.is_floating_point()]


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_function_takes_meta_tensors_and_refuses_a_backward_pass(name):
    function, arguments = PROBLEMS[name]
    given = pytree.tree_map_only(torch.Tensor, lambda each: each.to("meta"), arguments(16))
    assert all(each.is_meta and not each.requires_grad for each in floats(function(*given)))
    (given[1][1] if name == "layer" else floats(given)[0]).requires_grad_()  # the layer has none for its scales
    results = floats(function(*given)) or [given[2]]
    with pytest.raises(RuntimeError, match=r"tilewright\.ops\.\w+ has no gradient"):
        results[0].float().sum().backward()


@pytest.mark.parametrize("function", [into_a_view, by_the_op, scales_of, after_waiting, doubled])
def test_the_forward_pass_runs_and_the_backward_pass_raises(function, device):
    x = torch.randn(4, 64, device=device, requires_grad=True)
    for each in modes(function, device):
        out = each(x)
        assert torch.equal(out, function(x.detach()))
        with pytest.raises(RuntimeError, match="has no gradient"):
            (x.sum() + out.mul_(2).sum()).backward()


def test_a_result_that_the_loss_does_not_use_is_no_obstacle(device):
    def with_a_metric(x):
        return (x * x).sum(), into_a_view(x)

    for each in modes(with_a_metric, device):
        x = torch.randn(4, 64, device=device, requires_grad=True)
        each(x)[0].backward()
        assert torch.equal(x.grad, 2 * x)


def test_writes_follow_the_rules_of_in_place_ops(device):
    def write(out):
        ops.silu_and_mul(out, x)

    x, leaf = torch.ones(4, 64, device=device), torch.zeros(4, 32, device=device, requires_grad=True)
    for each in modes(write, device):
        for out in leaf, leaf[:]:
            with pytest.raises(RuntimeError, match="leaf"):
                each(out)
        assert not leaf.any()
        each(overwritten := leaf + 1)
        with pytest.raises(RuntimeError, match="has no gradient"):
            overwritten.sum().backward()
    with torch.no_grad():
        write(leaf)
    assert leaf.all() and leaf.is_leaf


def test_writing_what_the_backward_pass_needs_is_noticed(device):
    saved = torch.ones(4, 32, device=device)
    loss = (saved * torch.ones_like(saved, requires_grad=True)).sum()
    ops.silu_and_mul(saved, torch.ones(4, 64, device=device))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("function", [into_a_view, scales_of, doubled])
def test_under_torch_func(function, device):
    x = torch.randn(4, 64, device=device)
    frozen = function(x)
    assert torch.equal(torch.func.grad(lambda gain: (gain * function(x + 0)).sum())(torch.ones_like(frozen)), frozen)
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.func.grad(lambda x: function(x).sum())(x)
    with pytest.raises(RuntimeError, match="has no forward-mode gradient"):
        torch.func.jvp(function, (x,), (x,))
    with pytest.raises(RuntimeError, match="forward-mode gradient"), forward_ad.dual_level():
        function(forward_ad.make_dual(x, x))


def test_torch_func_cannot_follow_a_tensor_from_outside(device):
    out = torch.zeros(4, 32, device=device)
    with pytest.raises(RuntimeError, match="from outside the function"):
        torch.func.grad(lambda x: ops.silu_and_mul(out, x) or out.sum() + x.sum())(torch.ones(4, 64, device=device))


@pytest.mark.parametrize("function", [into_a_view, doubled])
def test_a_graph_made_before_dispatch_holds_the_op(function, simulated):
    x = torch.randn(4, 64)
    assert torch.equal(make_fx(function, pre_dispatch=True)(x * 0)(x), function(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("function", [into_a_view, scales_of, doubled])
def test_torch_jit_is_refused_by_name(function, simulated):
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot record"):
        torch.jit.trace(function, torch.randn(4, 64))


def test_laying_out_scales_passes_their_gradient_on(device):
    scales, grad = torch.rand(5, 3, device=device, requires_grad=True), torch.rand(5, 3, device=device)
    deep_gemm.transform_sf_into_required_layout(scales, 5, 384, (1, 128)).backward(grad)
    assert torch.equal(scales.grad, grad)


def test_a_second_derivative_of_the_linear_layer_raises(device):
    layer, x = FP8Linear(16, 16, device=device), torch.randn(4, 16, device=device, requires_grad=True)
    loss = layer(x).sum()
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(RuntimeError, match="the backward pass of FP8Linear has no gradient"):
        torch.autograd.grad(loss + slope.square().sum(), layer.weight)


def test_the_linear_layer_on_meta_tensors():
    layer = FP8Linear(136, 24, device="meta")
    (out := layer(torch.empty(2, 5, 136, device="meta"))).sum().backward()
    assert out.shape == (2, 5, 24) and layer.weight.grad.shape == (24, 136)
