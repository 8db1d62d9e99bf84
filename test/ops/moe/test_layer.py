import enum
from types import SimpleNamespace

import pytest
import torch
from moe_reference import BF16, E4M3, assert_rows_close, assert_same_bits, layer, layer_problem, padded

import tilewright as tw
from tilewright.ops import moe
from tilewright.ops.moe import fused_experts

# The second product and the sum are each rounded to the tokens' type, and float32 is multiplied as tf32.
TOLERANCES = {BF16: 6e-3, torch.float16: 1e-3, torch.float32: 3e-3}


def check(arguments, keywords, out=None):
    out = fused_experts(*arguments, **keywords) if out is None else out
    assert out.dtype == arguments[0].dtype
    assert_rows_close(out, layer(*arguments, **keywords), TOLERANCES[out.dtype])
    return out


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [E4M3, BF16])
@pytest.mark.parametrize(("tokens", "kind"), [(0, "uniform"), (1, "uniform"), (19, "holes"), (20, "one expert")])
def test_with_nan_around_every_operand(device, dtype, tokens, kind):
    arguments, scales = layer_problem(tokens, 272, 256, dtype, kind)
    arguments[:3] = map(padded, arguments[:3])
    arguments[3][(arguments[4] < 0) | (arguments[4] > 3)] = torch.nan
    check(arguments, {name: padded(each) for name, each in scales.items()})


def test_the_largest_tiles(device):
    check(*layer_problem(160, 512, 128, E4M3, "one expert", experts=3))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [E4M3, BF16])
@pytest.mark.parametrize("tokens", [40, 100, 5000])
def test_every_height_of_tile(gpu, allocations, dtype, tokens):
    check(*layer_problem(tokens, 2048, 384, dtype, "holes"))


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "hidden", "width"), [(E4M3, 144, 200), (BF16, 131, 36)])
def test_sizes_that_are_no_multiple_of_a_block(device, dtype, hidden, width):
    check(*layer_problem(30, hidden, width, dtype))


def test_a_nan_token_spoils_no_other(device):
    arguments, scales = layer_problem(19, 272, 256, E4M3)
    arguments[:3], scales = map(padded, arguments[:3]), {name: padded(each) for name, each in scales.items()}
    clean = fused_experts(*arguments, **scales)
    arguments[0][4] = torch.nan
    out, others = fused_experts(*arguments, **scales), torch.arange(19) != 4
    assert out[4].isnan().all()
    assert_same_bits(out[others], clean[others])


def test_vllms_own_arguments(device):
    (x, w1, w2, p, _), keywords = layer_problem(12, 128, 128, E4M3, experts=3)
    keywords |= {"w1_bias": torch.randn(3, 256).to(BF16), "w2_bias": torch.randn(3, 128).to(BF16)}
    config = SimpleNamespace(**keywords, use_fp8_w8a8=True, block_shape=[128, 128], per_act_token_quant=False)
    ids, expert_map = torch.randint(-1, 6, (12, 2)), torch.tensor([-1, 2, 0, -1, -1, 1], dtype=torch.int32)
    gelu = enum.Enum("MoEActivation", {"GELU": "gelu"}).GELU
    out = fused_experts(x, w1, w2, p, ids, gelu, True, 6, expert_map, config, use_ue8m0=True)
    check([x, w1, w2, p, ids, "gelu", True], keywords | {"expert_map": expert_map, "use_ue8m0": True}, out)


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "activation"), [(torch.float16, "gelu_tanh"), (torch.float32, "relu2_no_mul")])
def test_other_types_and_activations(device, dtype, activation):
    arguments, _ = layer_problem(50, 64, 72, dtype, gated="no_mul" not in activation)
    check([*arguments, activation], {})


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "dtype"),
    [("sm_80", BF16), ("sm_100a", E4M3), ("sm_120a", E4M3), pytest.param("sm_89", E4M3, marks=pytest.mark.slow)],
)
def test_other_targets(allocations, target, dtype):
    with tw.simulate(target=target) as simulation:
        check(*layer_problem(120 if target == "sm_100a" else 50, 256, 128, dtype, "holes"))
    assert not any(report.warnings for report in simulation.reports)


def test_scratch_is_smaller_than_vllms_two_caches(simulation, allocations):
    arguments, scales = layer_problem(1, 272, 256, E4M3)
    arguments[:3], scales = map(padded, arguments[:3]), {name: padded(each) for name, each in scales.items()}
    out = fused_experts(*arguments, **scales)
    scratch = sum(len(block) - 1024 for block, _ in allocations) - out.nbytes
    assert 0 < scratch <= 2 * (512 + 256) * BF16.itemsize


def test_the_names_are_exported():
    assert all(getattr(tw.ops, name) is getattr(moe, name) for name in moe.__all__)


def config(**settings):
    return {"quant_config": SimpleNamespace(w1_scale=None, **settings), "w1_scale": None, "w2_scale": None}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"hidden_states": torch.zeros(4, 128).int()}, TypeError, "'hidden_states' has dtype int32"),
        ({"hidden_states": torch.zeros(4, 128, device="meta")}, TypeError, "'hidden_states' has no memory"),
        ({"hidden_states": torch.zeros(4, 64)}, ValueError, r"'w2' has shape \(4, 128, 128\).*H = 64.*\[E, H, I\]"),
        ({"w1": torch.zeros(4, 128, 128).to(E4M3)}, ValueError, r"'w1' has shape.*must be \(4, 256, 128\)"),
        ({"w1": torch.zeros(4, 256, 128).to(BF16)}, TypeError, "'w1' has dtype bfloat16"),
        ({"topk_ids": torch.zeros(5, 2).int()}, ValueError, r"'topk_ids' has shape \(5, 2\), but with T = 4"),
        ({"topk_weights": torch.zeros(4, 3)}, ValueError, r"'topk_weights' has shape.*T = 4, k = 2"),
        ({"w2_scale": None}, TypeError, "'w2_scale' is a NoneType"),
        ({"w1_scale": torch.ones(4, 2)}, ValueError, r"'w1_scale' has shape \(4, 2\).*\[E, 2, 1\]"),
        ({"w2_bias": torch.ones(4, 3)}, ValueError, r"'w2_bias' has shape \(4, 3\)"),
        ({"block_shape": [64, 64]}, ValueError, r"'block_shape' is \[64, 64\], which is not supported"),
        ({"activation": "swiglustep"}, ValueError, "'activation' is 'swiglustep', which is not supported"),
        ({"global_num_experts": 8}, ValueError, "'global_num_experts' is 8, and w1 has 4"),
        ({"global_num_experts": 8, "expert_map": torch.zeros(4).int()}, ValueError, r"'expert_map'.*\[8\]"),
        ({"quant_config": SimpleNamespace(w1_scale=None)}, TypeError, "'w1_scale' is given together with"),
        ({"quant_config": "fp8"}, TypeError, "'quant_config' is a str"),
        (config(use_int8_w8a8=True), ValueError, "quant_config.use_int8_w8a8 is not supported"),
        (config(a1_scale=torch.ones(2)), ValueError, "quant_config.a1_scale is not supported"),
    ],
)
def test_wrong_arguments_are_named_before_anything_is_launched(simulation, change, error, message):
    arguments, scales = layer_problem(4, 128, 128, E4M3)
    call = dict(zip(("hidden_states", "w1", "w2", "topk_weights", "topk_ids"), arguments, strict=True)) | scales
    with pytest.raises(error, match=message):
        fused_experts(**call | change)
    assert not simulation.reports


def test_the_simulator_is_no_silent_fallback():
    with pytest.raises(ValueError, match="'hidden_states' is on the CPU"):
        fused_experts(*layer_problem(4, 128, 128, BF16)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [E4M3, BF16])
@pytest.mark.parametrize("tokens", [16, 1958])
def test_a_graph_replays_with_new_routing_and_the_same_bits(gpu, dtype, tokens):
    arguments, scales = layer_problem(tokens, 2048, 768, dtype, "hot", top_k=8, experts=128)
    check(arguments, scales)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = fused_experts(*arguments, **scales)
    arguments[4].copy_(torch.rand(tokens, 128).topk(8).indices)
    eager = check(arguments, scales)
    for _ in range(20):
        out.fill_(torch.nan)
        graph.replay()
        assert_same_bits(out, eager)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements_in_the_weights_and_in_the_scratch(gpu):
    (x, w1, w2, p, ids), scales = layer_problem(140_000, 2048, 768, E4M3, top_k=8, experts=8)
    spread = torch.empty(8, 1 << 29, dtype=E4M3)[:, : w1[0].numel()].view(w1.shape).copy_(w1)
    out = fused_experts(x, spread, w2, p, ids, **scales)
    for rows in (slice(500), slice(-500, None)):
        check([x[rows], w1, w2, p[rows], ids[rows]], scales, out[rows])
