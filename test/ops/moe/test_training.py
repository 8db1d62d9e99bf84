"""The gradients of `fused_experts`, against autograd in float64."""

import re
from pathlib import Path

import pytest
import torch
from moe_reference import (
    ACTIVATIONS,
    BF16,
    E4M3,
    assert_rows_close,
    assert_same_bits,
    dequantised,
    routing,
    weights,
)

import tilewright as tw
from tilewright import ops
from tilewright.ops.moe.activations import activation_named

TRAINED = ("hidden_states", "w1", "w2", "topk_weights", "w1_bias", "w2_bias")


def problem(tokens, hidden=64, width=64, activation="silu", kind="uniform", experts=3, biased=False, dtype=BF16):
    first_width = width if activation.endswith("_no_mul") else 2 * width
    arguments = {
        "hidden_states": torch.randn(tokens, hidden).to(dtype) * (4 if activation == "swigluoai" else 1),
        "w1": weights(experts, first_width, hidden, dtype)[0],
        "w2": weights(experts, hidden, width, dtype)[0],
        "topk_weights": torch.rand(tokens, 2) + 0.1,
        "topk_ids": routing(kind, tokens, 2, experts),
        "activation": activation,
    }
    if biased:
        arguments |= {"w1_bias": torch.randn(experts, first_width).to(dtype), "w2_bias": torch.randn(experts, hidden)}
    return arguments


def exact_layer(
    hidden_states, w1, w2, topk_weights, topk_ids, activation, dtype,
    apply_router_weight_on_input=False, expert_map=None, w1_bias=None, w2_bias=None,
):  # fmt: skip
    """Only the first product is rounded, so that a clamp cuts the same elements as in the layer."""
    out = hidden_states * 0
    for name, expert in enumerate(range(len(w1)) if expert_map is None else expert_map.tolist()):
        if expert < 0:
            continue
        tokens, choices = (topk_ids == name).nonzero(as_tuple=True)
        weight = topk_weights[tokens, choices, None]
        before, after = (weight, 1) if apply_router_weight_on_input else (1, weight)
        first = (hidden_states[tokens] @ w1[expert].T + (0 if w1_bias is None else w1_bias[expert])) * before
        first = first + (first.to(dtype) - first).detach()
        if activation == "swigluoai":
            gate, up = first[:, ::2].clamp(max=7), first[:, 1::2].clamp(-7, 7)
            middle = gate * (1.702 * gate).sigmoid() * (up + 1)
        else:
            gate, up = (first, 1) if activation.endswith("_no_mul") else first.chunk(2, 1)
            middle = ACTIVATIONS[activation.removesuffix("_no_mul")](gate) * up
        out = out.index_add(0, tokens, (middle @ w2[expert].T + (0 if w2_bias is None else w2_bias[expert])) * after)
    return out


def differentiate(layer, arguments, grad, names=TRAINED, convert=torch.Tensor.detach):
    """The result, and the gradient of each of `names` that is given."""
    floats = {name: convert(arguments[name]) for name in TRAINED if name in arguments}
    leaves = {name: floats[name].requires_grad_() for name in names if name in floats}
    out = layer(**arguments | floats)
    return {"out": out.detach(), **dict(zip(leaves, torch.autograd.grad(out, [*leaves.values()], grad), strict=True))}


def check(arguments, tolerance=0.015, names=TRAINED, exact=None, **keywords):
    grad = torch.randn_like(arguments["hidden_states"])
    ours = differentiate(ops.fused_experts, arguments | keywords, grad, names)
    exact = arguments | (exact or {}) | {"dtype": grad.dtype}
    expected = differentiate(exact_layer, exact, grad.double(), names, lambda tensor: tensor.detach().double())
    for name, actual in ours.items():
        assert actual.dtype == arguments.get(name, grad).dtype
        if name == "topk_weights":  # one of these may cancel to nearly nothing
            assert ((actual == 0) == (expected[name] == 0)).all()
            assert_rows_close(actual.flatten(), expected[name].flatten(), tolerance)
        else:  # by token or by expert
            assert_rows_close(actual.flatten(1), expected[name].flatten(1), tolerance)
    return ours


def sparse_problem(tokens=9):
    """With dropped routes, an idle expert, one that is elsewhere, and biases. Tests share it, and so its kernels."""
    arguments = problem(tokens, hidden=72, width=136, kind="holes", experts=4, biased=True)
    arguments["topk_weights"][:1] = torch.nan  # of routes that are dropped
    arguments |= {name: arguments[name][:3] for name in ("w1", "w2", "w1_bias", "w2_bias")}
    return arguments | {"expert_map": torch.tensor([2, 1, -1, 0])}


def test_every_gradient_of_a_ragged_and_sparse_layer(device):
    check(sparse_problem())


@pytest.mark.gpu
def test_fp8_training_in_tall_tiles(gpu):
    check(problem(60, 128, 128, experts=2), 0.12, ["hidden_states", "w2"], use_fp8=True)  # each FP8 GEMM is 4% off


def test_the_slope_of_each_activation(device):
    @tw.kernel(warps=1)
    def slopes(x, out):
        for row, name in enumerate(ACTIVATIONS):
            [slope] = activation_named(f"{name}_no_mul").slopes(tw.load(x, (0,), (32,)))
            tw.store(out, (row, 0), slope)

    x, out = torch.cat([torch.linspace(-6, 6, 30), torch.tensor([-1e4, 1e4])]), torch.empty(len(ACTIVATIONS), 32)
    slopes[1](x, out)
    expected = [torch.func.vmap(torch.func.grad(function))(x.double()) for function in ACTIVATIONS.values()]
    torch.testing.assert_close(out.double(), torch.stack(expected), rtol=1e-4, atol=1e-5)


def test_no_tokens_give_zero_gradients(device):
    ours = differentiate(ops.fused_experts, sparse_problem(0), torch.zeros(0, 72, dtype=BF16), ["w2"])
    assert not ours["w2"].any()


def test_only_the_first_product_is_kept_beside_the_arguments():
    with torch.device("meta"):
        arguments = problem(4096, hidden=512, width=128, experts=8)
    arguments["w1"].requires_grad_()
    given = [each for each in arguments.values() if torch.is_tensor(each)]
    out = ops.fused_experts(**arguments)  # what is saved lives only as long as this
    saved = [each for each in out.grad_fn.saved_tensors if each is not None]
    assert [each.shape for each in saved if all(each is not other for other in given)] == [(4096 * 2 + 8 * 15, 256)]


def test_any_schedule_and_a_compiled_graph_give_the_same_bits():
    arguments, grad = sparse_problem(), torch.randn(9, 72).to(BF16)
    results = []
    compiled = torch.compile(ops.fused_experts, fullgraph=True, dynamic=True, backend="aot_eager")
    for seed, layer in enumerate([ops.fused_experts, compiled]):
        with tw.simulate(seed=seed, sm_count=2 + seed):
            results.append(differentiate(layer, arguments, grad))
    for name, expected in results[0].items():
        assert_same_bits(results[1][name], expected)


def test_the_page_trains_its_router(device):
    [code] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/moe-training.md").read_text(), re.S)
    exec(code.replace('"cuda"', repr(device)), names := {})
    for trained in names["x"], names["w1"], names["w2"], names["router"].weight:
        assert trained.grad.isfinite().all() and trained.grad.any()


def test_a_second_derivative_is_refused(simulation):
    arguments = sparse_problem()
    out = ops.fused_experts(**arguments | {"w2": (w2 := arguments["w2"].requires_grad_())})
    [gradient] = torch.autograd.grad(out.sum(), w2, create_graph=True)
    with pytest.raises(RuntimeError, match="the backward pass of fused_experts has no gradient"):
        gradient.sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize(("keywords", "tolerance"), [({}, 0.015), ({"use_fp8": True}, 0.1)])
@pytest.mark.parametrize("activation", ["silu", "swigluoai"])
def test_a_large_layer_is_right_and_reproducible(gpu, activation, keywords, tolerance):
    arguments = problem(8192, hidden=1536, width=512, activation=activation, experts=64)
    arguments["hidden_states"].normal_()  # short of the clamps, across which any rounding would move a value
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append(check(arguments, tolerance, **keywords))
    for name, expected in runs[0].items():
        assert_same_bits(runs[1][name], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [5, 40, 70, 300])
@pytest.mark.parametrize(("activation", "on_input"), [("silu", False), ("gelu", True), ("relu2_no_mul", True)])
def test_each_tile_height_with_ragged_edges(gpu, tokens, activation, on_input):
    arguments = problem(tokens, hidden=72, width=136, activation=activation, biased=True)
    check(arguments | {"apply_router_weight_on_input": on_input}, 0.025)


@pytest.mark.gpu
def test_frozen_fp8_weights(gpu):
    (w1, w1_scale), (w2, w2_scale) = weights(3, 256, 128, E4M3), weights(3, 128, 128, E4M3)
    exact = {"w1": dequantised(w1, w1_scale, 128), "w2": dequantised(w2, w2_scale, 128)}
    arguments = problem(9, hidden=128, width=128) | {"w1": w1, "w2": w2}
    check(arguments, 0.1, ["hidden_states", "topk_weights"], exact, w1_scale=w1_scale, w2_scale=w2_scale)
