"""The gradients of `fused_experts`, against autograd in float64."""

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


def test_tall_tiles_with_ragged_edges(device):
    check(problem(150, hidden=72, width=136, experts=2))


def test_dropped_routes_idle_experts_and_biases(device):
    arguments = problem(9, kind="holes", experts=4, biased=True)
    arguments["topk_weights"][0] = torch.nan  # of routes that are dropped
    arguments |= {name: arguments[name][:3] for name in ("w1", "w2", "w1_bias", "w2_bias")}
    check(arguments | {"expert_map": torch.tensor([2, 1, -1, 0])})


def test_gpt_oss_experts_as_their_checkpoint_has_them(device):
    arguments = problem(9, activation="swigluoai", biased=True)
    ours = check(arguments | {name: arguments[name].mT.contiguous().mT for name in ("w1", "w2")})
    assert ours["w1"].mT.is_contiguous()


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh_no_mul", "relu2_no_mul"])
def test_other_activations_with_the_weights_on_the_input(device, activation):
    arguments = problem(5, activation=activation) | {"apply_router_weight_on_input": True}
    arguments["topk_weights"][0, 0] = 0
    check(arguments, 0.02, names=["w1", "topk_weights"])


def test_fp8_training_and_frozen_fp8_weights(device):
    arguments = problem(9, hidden=128, width=128)
    check(arguments, 0.12, use_fp8=True)  # each GEMM in FP8 is off by about 4%
    (w1, w1_scale), (w2, w2_scale) = weights(3, 256, 128, E4M3), weights(3, 128, 128, E4M3)
    exact = {"w1": dequantised(w1, w1_scale, 128), "w2": dequantised(w2, w2_scale, 128)}
    names = ["hidden_states", "topk_weights"]
    check(arguments | {"w1": w1, "w2": w2}, 0.1, names, exact, w1_scale=w1_scale, w2_scale=w2_scale)


def test_no_tokens_give_zero_gradients(device):
    ours = differentiate(ops.fused_experts, problem(0), torch.zeros(0, 64, dtype=BF16))
    assert not ours["w1"].any() and not ours["w2"].any() and ours["hidden_states"].shape == (0, 64)


def test_only_the_first_product_is_kept_beside_the_arguments():
    with torch.device("meta"):
        arguments = problem(4096, hidden=512, width=128, experts=8)
    arguments["w1"].requires_grad_()
    given = [each for each in arguments.values() if torch.is_tensor(each)]
    saved = [each for each in ops.fused_experts(**arguments).grad_fn.saved_tensors if each is not None]
    assert [each.shape for each in saved if all(each is not other for other in given)] == [(4096 * 2 + 8 * 15, 256)]


def test_any_schedule_and_a_compiled_graph_give_the_same_bits():
    arguments, grad = problem(9), torch.randn(9, 64).to(BF16)
    results = []
    compiled = torch.compile(ops.fused_experts, fullgraph=True, dynamic=True, backend="aot_eager")
    for seed, layer in enumerate([ops.fused_experts, compiled]):
        with tw.simulate(seed=seed, sm_count=2 + seed):
            results.append(differentiate(layer, arguments, grad))
    for name, expected in results[0].items():
        assert_same_bits(results[1][name], expected)


def test_a_second_derivative_is_refused(simulation):
    arguments = problem(9)
    out = ops.fused_experts(**arguments | {"w1": (w1 := arguments["w1"].requires_grad_())})
    [gradient] = torch.autograd.grad(out.sum(), w1, create_graph=True)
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
