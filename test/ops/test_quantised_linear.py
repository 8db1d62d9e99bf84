"""`quantised_linear`, against the values that its weights stand for."""

import re
from pathlib import Path

import pytest
import torch
from checkpoints import checkpoint

import tilewright as tw
from tilewright import ops
from tilewright.integrations.torch import sort_gptq_groups


def problem(weight_format, shape, n, group):
    given, values = checkpoint(weight_format, 1, n, shape[-1], group)
    return torch.randn(shape).bfloat16(), [each if each is None else each[0] for each in given], values[0]


def check(out, x, values, bias=0, tolerance=4e-3):
    expected = x.double() @ values.double().T + bias
    assert (out.shape, out.dtype) == (expected.shape, x.dtype)
    assert ((out - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("weight_format", "shape", "group"),
    [("gptq", (3, 1152), 128), ("mxfp4", (2, 35, 96), 32), ("int8", (17, 80), 80), ("gptq", (0, 1152), 128)],
)
def test_packed_weights(device, weight_format, shape, group):
    (x, given, values), bias = problem(weight_format, shape, 136, group), torch.randn(136)
    with tw.simulate(sm_count=4) if device == "cpu" else torch.no_grad():  # with so few tiles, a long K is split
        out = ops.quantised_linear(x, *given, bias, weight_format=weight_format)
    check(out, x, values.bfloat16(), bias)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_100a"])
def test_the_page_runs_awq_on_other_targets(allocations, target):
    x, given, values = problem("awq", (5, 128), 72, 64)
    _, code = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/moe-formats.md").read_text(), re.S)
    with tw.simulate(target):
        exec(code, names := {"ops": ops, "x": x, **dict(zip(("qweight", "scales", "qzeros"), given, strict=True))})
    check(names["out"], x, values.bfloat16())


@pytest.mark.sweep
@pytest.mark.parametrize("shape", [(), (136, 1), (2, 3)], ids=["tensor", "channel", "block"])
def test_fp8_weights(device, shape):
    x, weight = torch.randint(-1, 2, (5, 272)).half(), torch.randn(136, 272).to(torch.float8_e4m3fn)
    scales, bias = torch.rand(shape) + 0.5, torch.randn(136).half()
    whole = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:136, :272] if shape == (2, 3) else scales
    check(ops.quantised_linear(x, weight, scales, bias=bias), x, weight.double() * whole, bias)


def test_gptq_groups_out_of_order_are_sorted():
    codes, g_idx = torch.randint(16, (128, 5), dtype=torch.int32), torch.randperm(128) // 32

    def packed(rows):
        return sum(rows[nibble::8] << 4 * nibble for nibble in range(8))

    qweight, order = sort_gptq_groups(packed(codes), g_idx)
    assert sorted(order.tolist()) == list(range(128)) and g_idx[order].equal(torch.arange(128) // 32)
    assert qweight.equal(packed(codes[order]))
    with pytest.raises(ValueError, match="'g_idx' has groups of different sizes"):
        sort_gptq_groups(qweight, g_idx.clamp(max=2))


def test_it_is_one_op_with_no_gradient():
    with torch.device("meta"):
        x, given, _ = problem("awq", (2, 3, 64), 72, 64)
    out = ops.quantised_linear(x.requires_grad_(), *given, weight_format="awq")
    assert out.shape == (2, 3, 72)
    with pytest.raises(RuntimeError, match="quantised_linear has no gradient"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight_format": "nvfp4"}, ValueError, "'weight_format' is 'nvfp4'; pass None or one of"),
        ({"weight_format": None}, TypeError, "'weight' has dtype int32; convert it to float8"),
        ({"x": torch.ones(2, 64).half()}, ValueError, r"'weight' has shape \(16, 8\), but it must be \(8, 8\)"),
        ({"x": torch.ones(2, 128)}, TypeError, "'x' has dtype float32"),
        ({"weight_zeros": None}, TypeError, "'weight_zeros' is a NoneType"),
        ({"bias": torch.ones(9)}, ValueError, r"'bias' has shape \(9,\)"),
    ],
)
def test_wrong_arguments_are_named(simulation, change, error, message):
    x, given, _ = problem("gptq", (2, 128), 8, 64)
    arguments = dict(zip(("x", "weight", "weight_scale", "weight_zeros"), (x, *given), strict=True))
    with pytest.raises(error, match=message):
        ops.quantised_linear(**arguments | {"weight_format": "gptq"} | change)
