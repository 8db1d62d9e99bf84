import pytest
import torch
from moe_reference import BF16, E4M3, assert_same_bits, is_untouched_around, padded, quantised

import tilewright as tw
from tilewright.ops.moe import per_token_group_quant_fp8, silu_and_mul


def of_every_size(*shape, dtype=BF16):
    return (torch.randn(shape) * 10.0 ** torch.randint(-4, 4, (*shape[:-1], 1))).to(dtype)


@pytest.mark.parametrize("shape", [(40, 512), (1, 384), (0, 256), (19, 300), (3, 0)])
def test_quantising_is_exact(device, shape):
    x = padded(of_every_size(*shape))
    x[:1, :128], x[:1, 130:131] = 0, -0.0
    for actual, expected in zip(per_token_group_quant_fp8(x, 128), quantised(x), strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(("is_aligned", "stride"), [(False, 7), (True, 8)])
def test_column_major_powers_of_two(device, is_aligned, stride):
    x = of_every_size(7, 256)
    x[0], x[1, :128], x[1, 5] = 0, 1, 448
    q, scales = per_token_group_quant_fp8(x, 128, 1e-10, None, True, is_aligned, use_ue8m0=True)
    assert scales.stride() == (1, stride)
    assert (scales[0, 0], scales[1, 0]) == (2.0**-33, 1)
    for actual, expected in zip((q, scales), quantised(x, ue8m0=True), strict=True):
        assert_same_bits(actual, expected)


def test_another_group_type_and_floor_into_a_given_array(device):
    x, dtype = of_every_size(3, 5, 192, dtype=torch.float32), torch.float8_e5m2
    rows = padded(torch.full((15, 192), torch.nan).to(dtype))
    q, scales = per_token_group_quant_fp8(x, 48, 0.5, dtype, out_q=rows.unflatten(0, (3, 5)))
    for actual, expected in zip((q, scales), quantised(x, 48, 0.5, dtype), strict=True):
        assert_same_bits(actual, expected)
    assert q.data_ptr() == rows.data_ptr()
    assert is_untouched_around(rows)


@pytest.mark.parametrize(
    ("shape", "is_aligned", "strides"),
    [((2, 3, 19, 300), True, (180, 60, 1, 20)), ((3, 2, 256), False, (4, 1, 2)), ((256,), False, (1,))],
)
def test_a_batch_with_column_major_scales(device, shape, is_aligned, strides):
    x = of_every_size(*shape)
    q, scales = per_token_group_quant_fp8(x, 128, column_major_scales=True, tma_aligned_scales=is_aligned)
    assert scales.stride() == strides
    for actual, expected in zip((q, scales), quantised(x), strict=True):
        assert_same_bits(actual, expected)


def test_codes_are_those_of_a_true_division(device):
    """Every mantissa of a bfloat16 over every other, among which are the ties that a reciprocal breaks wrongly."""
    mantissas = (1 + torch.arange(128) / 128).to(BF16)
    x = torch.cat([2 * mantissas[:, None], mantissas.expand(128, -1)], 1)
    (q, scales), (expected, _) = per_token_group_quant_fp8(x, 129), quantised(x, 129)
    assert_same_bits(q, expected)
    assert ((x * (1 / scales)).to(E4M3).float() != q.float()).any()


@pytest.mark.parametrize("use_ue8m0", [False, True])
def test_what_is_not_finite_stays_so_and_in_its_group(device, use_ue8m0):
    x = of_every_size(4, 256)
    values, scales = quantised(x, ue8m0=use_ue8m0)
    x[2, 130], x[3, 5], values = torch.nan, -torch.inf, values.float()
    values[2, 128:], values[3, :128], values[3, 5] = torch.nan, 0, torch.nan
    scales[2, 1], scales[3, 0] = torch.nan, torch.inf
    q, our_scales = per_token_group_quant_fp8(x, 128, use_ue8m0=use_ue8m0)
    torch.testing.assert_close((q.float(), our_scales), (values, scales), rtol=0, atol=0, equal_nan=True)


def check_silu(out, x):
    """The sigmoid is good to a few units in the last place of a float32, so roundings nearly always agree."""
    gate, up = x.double().split(out.shape[-1], -1)
    exact = torch.nn.functional.silu(gate)
    info = torch.finfo(x.dtype)
    torch.testing.assert_close(out.double(), exact * up, rtol=max(info.eps, 4e-6), atol=max(info.tiny, 1e-30))
    if x.itemsize == 2:
        assert (out != exact.to(x.dtype) * up.to(x.dtype)).sum() <= 2e-3 * out.numel()


@pytest.mark.parametrize(
    ("rows", "width", "dtype"),
    [(37, 520, BF16), (1, 131, BF16), (0, 64, BF16), (5, 64, torch.float16), (5, 64, torch.float32)],
)
def test_silu_and_mul(device, rows, width, dtype):
    x, out = (
        padded(4 * torch.randn(rows, 2 * width).to(dtype)),
        padded(torch.full((rows, width), torch.nan, dtype=dtype)),
    )
    x[:1, :3] = torch.tensor([-200, 200, 0])
    silu_and_mul(out, x)
    check_silu(out, x)
    assert is_untouched_around(out)


def test_silu_and_mul_with_leading_axes(device):
    x = torch.randn(3, 2, 128).to(BF16).transpose(0, 1)
    silu_and_mul(out := x.new_empty((2, 3, 64)), x)
    check_silu(out, x)


X = torch.zeros(4, 256, dtype=BF16)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: per_token_group_quant_fp8(X.int(), 128), TypeError, "'x' has dtype int32"),
        (lambda: per_token_group_quant_fp8(X, 0), ValueError, "'group_size' is 0"),
        (lambda: per_token_group_quant_fp8(X, 128, 0), ValueError, "'eps' is 0"),
        (lambda: per_token_group_quant_fp8(X, 128, dtype=torch.int8), TypeError, "'dtype' is torch.int8"),
        (lambda: per_token_group_quant_fp8(X, 128, out_q=X.to(E4M3).T), ValueError, r"'out_q'.*\[4, 256\]"),
        (lambda: silu_and_mul(X, X), ValueError, r"'out' has shape \(4, 256\), but it must be \(4, 128\)"),
        (lambda: silu_and_mul(X[:, :128].half(), X), TypeError, "'out' has dtype float16; convert it to bfloat16"),
        (lambda: silu_and_mul(X[:, :2], X[:, :5]), ValueError, "two equal halves"),
        (lambda: silu_and_mul(X[:, :128], X), ValueError, "'out'.*'x'|'x'.*'out'"),
    ],
)
def test_wrong_arguments_are_named_before_anything_is_launched(simulation, call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not simulation.reports


def test_a_target_without_fp8_is_refused():
    with tw.simulate(target="sm_80"), pytest.raises(TypeError, match="sm_80 has no FP8"):
        per_token_group_quant_fp8(X, 128)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements(gpu):
    x = torch.randn((1 << 19) + 70, 8192, dtype=BF16)
    out = torch.full((len(x), 4096), torch.nan, dtype=BF16)
    silu_and_mul(out, x)
    q, scales = per_token_group_quant_fp8(x, 128)
    for rows in (slice(2000), slice(-2000, None)):
        check_silu(out[rows], x[rows])
        for actual, expected in zip((q[rows], scales[rows]), quantised(x[rows]), strict=True):
            assert_same_bits(actual, expected)
