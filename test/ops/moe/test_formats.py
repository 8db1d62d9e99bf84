"""Weights in their checkpoints' layouts, against the same values in a plain layer."""

import re
from pathlib import Path

import pytest
import torch
from checkpoints import checkpoint
from moe_reference import BF16, E4M3, assert_rows_close, assert_same_bits, dequantised, layer, layer_problem, routing

import tilewright as tw
from tilewright.ops import fused_experts
from tilewright.ops.core.arguments import Arguments
from tilewright.ops.formats.weights import packed


@tw.kernel(warps=4)
def unpack(data, scales, zeros, packing: tw.Const, outs):
    column, k = tw.block_id(0) * 128, tw.block_id(1) * 64
    words = packing.words(data[0], column, k)
    for each in outs:
        tw.store(
            each,
            (column, k),
            packing.unpack(words, scales[0], zeros if zeros is None else zeros[0], column, k, each.dtype),
        )


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("weight_format", "group"), [("mxfp4", 32), ("awq", 32), ("gptq", 160), ("gptq_v2", 32), ("int8", 32)]
)
def test_unpacking_is_exact(device, weight_format, group):
    given, expected = checkpoint(weight_format, 1, 136, 160, group)
    if weight_format == "mxfp4":
        expected[0, :2, :32] *= 2.0 ** (127 - given[1][0, :2, :1].int())
        given[1][0, :2, 0] = torch.tensor([0, 255])
        expected[0, :2, :32] *= torch.tensor([[2.0**-127], [torch.nan]])
    outs = torch.empty(136, 160), torch.empty(136, 160, dtype=torch.float16)
    unpack[2, 3](*packed(Arguments({"E": 1}), weight_format, "w1", given, 136, 160), outs)
    for out in outs:
        torch.testing.assert_close(out, expected[0].to(out.dtype), rtol=0, atol=0, equal_nan=True)


def packed_problem(weight_format, tokens, hidden, width, group, experts=3):
    (w1, w1_scale, w1_zeros), plain_w1 = checkpoint(weight_format, experts, 2 * width, hidden, group)
    (w2, w2_scale, w2_zeros), plain_w2 = checkpoint(weight_format, experts, hidden, width, group)
    x, routes = torch.randn(tokens, hidden).to(BF16), (torch.rand(tokens, 2), routing("uniform", tokens, 2, experts))
    keywords = {"w1_scale": w1_scale, "w2_scale": w2_scale, "w1_zeros": w1_zeros, "w2_zeros": w2_zeros}
    plain = x, plain_w1.to(BF16).contiguous(), plain_w2.to(BF16).contiguous(), *routes
    return (x, w1, w2, *routes), keywords | {"weight_format": weight_format}, plain


def test_the_page_runs_mxfp4_experts(device):
    (x, w1, w2, weights, ids), keywords, plain = packed_problem("mxfp4", 5, 96, 64, 32)
    biases = {"w1_bias": torch.randn(3, 128).to(BF16), "w2_bias": torch.randn(3, 96).to(BF16)}
    tensors = {
        "gate_up_proj_blocks": w1, "gate_up_proj_scales": keywords["w1_scale"], "gate_up_proj_bias": biases["w1_bias"],
        "down_proj_blocks": w2, "down_proj_scales": keywords["w2_scale"], "down_proj_bias": biases["w2_bias"],
    }  # fmt: skip
    page = (Path(__file__).parents[3] / "docs/moe-formats.md").read_text()
    code, _ = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(code, names := {"x": x, "weights": weights, "ids": ids, "tensors": tensors})
    first = torch.einsum("th,tknh->tkn", x.double(), plain[1].double()[ids]) + biases["w1_bias"][ids]
    gate, up = first[..., ::2].clamp(max=7), first[..., 1::2].clamp(-7, 7)
    second = torch.einsum("tki,tkhi->tkh", gate * (1.702 * gate).sigmoid() * (up + 1), plain[2].double()[ids])
    assert_rows_close(names["out"], ((second + biases["w2_bias"][ids]) * weights[..., None]).sum(1), 0.015)


def test_int8_experts(device):
    arguments, keywords, plain = packed_problem("int8", 5, 64, 64, 64)
    assert_rows_close(fused_experts(*arguments, **keywords), layer(*plain), 0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [3, 40, 2000])
@pytest.mark.parametrize(("weight_format", "group"), [("mxfp4", 32), ("awq", 64), ("gptq", 32), ("gptq_v2", 64)])
def test_four_bits_give_the_bits_of_the_unpacked_layer(gpu, weight_format, group, tokens):
    arguments, keywords, plain = packed_problem(weight_format, tokens, 320, 192, group)
    assert_same_bits(fused_experts(*arguments, **keywords), fused_experts(*plain))


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [3, 2000])
def test_fp8_with_a_scale_for_each_channel_or_expert(gpu, tokens):
    (x, w1, w2, weights, ids), _ = layer_problem(tokens, 256, 144, E4M3)
    w1_scale, w2_scale = (torch.rand(4, 288, 1) + 0.5) / 16, (torch.rand(4) + 0.5) / 16
    exact = dequantised(w1, w1_scale, 1, 256), w2.double() * w2_scale[:, None, None]
    out = fused_experts(x, w1, w2, weights, ids, w1_scale=w1_scale, w2_scale=w2_scale)
    assert_rows_close(out, layer(x, *exact, weights, ids), 0.06)  # the activations between the GEMMs are quantised


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight_format": "nvfp4"}, ValueError, "'weight_format' is 'nvfp4'; pass None or one of mxfp4, awq"),
        ({"weight_format": "awq"}, ValueError, r"'w1' has shape \(3, 16, 256\)"),
        ({"w2_zeros": None}, TypeError, "'w2_zeros' is a NoneType"),
        ({"use_fp8": True}, TypeError, "gptq is multiplied in 16 bits"),
        ({"w1_scale": torch.ones(3, 8, 256), "w1_zeros": torch.ones(3, 8, 32).int()}, ValueError, "has 8 groups along"),
    ],
)
def test_other_layouts_are_refused_by_name(simulation, change, error, message):
    arguments, keywords, _ = packed_problem("gptq", 2, 128, 128, 64)
    with pytest.raises(error, match=message):
        fused_experts(*arguments, **keywords | change)


def test_no_gradient_passes_through_four_bits():
    with torch.device("meta"):
        (x, *others), keywords, _ = packed_problem("gptq", 2, 128, 128, 64)
    with pytest.raises(RuntimeError, match="fused_experts has no gradient"):
        fused_experts(x.requires_grad_(), *others, **keywords).sum().backward()
