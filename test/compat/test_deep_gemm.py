import contextlib
import inspect

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
import tilewright.compat.deep_gemm as deep_gemm
from tilewright.ops.gemm import settings

RECIPES = "recipe recipe_a recipe_b compiled_dims disable_ue8m0_cast"
PSUM = "use_psum_layout ensure_zero_padding"
OVERLAP = "enable_overlap max_block_n signal"


@pytest.fixture(autouse=True)
def _seeded_with_default_settings(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(settings, "current", settings.Settings())


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("fp8_fp4_gemm_tn", f"a b d c {RECIPES} alpha epilogue"),
        ("bf16_gemm_nn", "a b d c compiled_dims alpha epilogue"),
        (
            "m_grouped_fp8_gemm_nt_contiguous",
            f"a b d grouped_layout {RECIPES} {PSUM} expected_m_for_psum_layout epilogue",
        ),
        ("m_grouped_bf16_gemm_nn_contiguous", f"a b d grouped_layout compiled_dims {PSUM} epilogue"),
        ("fp8_m_grouped_gemm_nt_masked", f"a b d masked_m expected_m {RECIPES} epilogue {OVERLAP}"),
        ("bf16_m_grouped_gemm_nt_masked", "a b d masked_m expected_m compiled_dims epilogue"),
        (
            "k_grouped_fp8_gemm_nt_contiguous",
            "a b d ks_cpu grouped_layout c recipe compiled_dims use_psum_layout epilogue",
        ),
        ("k_grouped_bf16_gemm_tn_contiguous", "a b d ks_cpu grouped_layout c compiled_dims use_psum_layout epilogue"),
    ],
)
def test_parameters_have_the_peers_names_and_order(name, parameters):
    assert list(inspect.signature(getattr(deep_gemm, name)).parameters) == parameters.split()


def test_all_that_is_listed_exists():
    assert [name for name in deep_gemm.__all__ if not hasattr(deep_gemm, name)] == []


def test_from_casts_to_a_product_under_an_old_keyword():
    """The weights are transposed in memory and their rows are odd, so they are repacked."""
    x, w = torch.randn(20, 200), torch.randn(72, 200)
    a, (b, b_scales) = deep_gemm.per_token_cast_to_fp8(x, False), deep_gemm.per_block_cast_to_fp8(w, True)
    a, b = (a[0], deep_gemm.get_mn_major_tma_aligned_tensor(a[1])), (b.T.contiguous()[None], b_scales.T[None])
    d, groups = torch.full((20, 72), torch.nan, dtype=torch.bfloat16), torch.zeros(20, dtype=torch.int32)
    with tw.simulate():
        deep_gemm.m_grouped_fp8_gemm_nn_contiguous(a, b, d, m_indices=groups)
        with pytest.raises(TypeError, match="both 'grouped_layout' and its old name 'm_indices'"):
            deep_gemm.m_grouped_fp8_gemm_nn_contiguous(a, b, d, m_indices=groups, grouped_layout=groups)
    lhs = a[0].double() * a[1].repeat_interleave(128, 1)[:, :200]
    expected = lhs @ (b[0][0].double() * b[1][0].repeat_interleave(128, 0)[:200])
    assert (d - expected).norm() < 3e-3 * expected.norm()
    assert (d - x @ w.T).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("use_ue8m0", [False, True])
@pytest.mark.parametrize("shape", [(130, 300), (0, 128)])
@pytest.mark.parametrize(("name", "block"), [("token", (1, 128)), ("channel", (128, 1)), ("block", (128, 128))])
def test_casts(name, block, shape, use_ue8m0):
    x = torch.randn(shape, dtype=torch.bfloat16) * 10
    x[:128, :128] = 0
    data, scales = getattr(deep_gemm, f"per_{name}_cast_to_fp8")(x, use_ue8m0)
    assert (data.shape, scales.shape) == (shape, tuple(map(tw.cdiv, shape, block)))
    values, data = x.float().numpy(), data.float().numpy()
    for i, j in np.ndindex(*scales.shape):
        where = np.s_[i * block[0] : (i + 1) * block[0], j * block[1] : (j + 1) * block[1]]
        scale = max(np.abs(values[where].astype(np.float64)).max(), 1e-4) / 448
        assert scales[i, j] == pytest.approx(2 ** np.ceil(np.log2(scale)) if use_ue8m0 else scale, rel=2e-7)
        expected = (values[where] * (1 / scales[i, j].numpy())).astype(ml_dtypes.float8_e4m3fn)
        np.testing.assert_array_equal(data[where], expected.astype(np.float32))


@pytest.mark.parametrize("use_ue8m0", [False, True])
@pytest.mark.parametrize("fault", [torch.nan, -torch.nan, -torch.inf])
@pytest.mark.parametrize("name", ["token", "channel", "block"])
def test_what_is_not_finite_shows_in_the_data_and_in_its_scale(name, fault, use_ue8m0):
    x = torch.ones(130, 256)
    x[3, 5] = fault
    data, scales = getattr(deep_gemm, f"per_{name}_cast_to_fp8")(x, use_ue8m0)
    assert data[3, 5].float().isnan() and data[128:].float().isfinite().all()
    torch.testing.assert_close(scales[~scales.isfinite()], torch.tensor([abs(fault)]), equal_nan=True)


def test_a_packed_scale_can_be_nan():
    x = torch.ones(1, 512)
    x[0, 130], x[0, 300] = torch.nan, torch.inf
    _, packed = deep_gemm.per_token_cast_to_fp8(x, True, use_packed_ue8m0=True)
    assert deep_gemm.unpack_ue8m0_from_int(packed).isnan().tolist() == [[False, True, True, False]]


def test_a_cast_along_chosen_axes():
    x = torch.randn(3, 5, 7)
    data, scales = deep_gemm.per_custom_dims_cast_to_fp8(x, (1,), False)
    torch.testing.assert_close(scales, x.abs().amax((0, 2)) / 448)
    torch.testing.assert_close(data.float() * scales[:, None], x, rtol=2**-4, atol=1e-4)


def test_rounding_up_to_powers_of_two():
    given = torch.tensor([0.0, 1e-45, 0.75, 1.0, -1.0000001, 3e38, torch.inf])
    assert deep_gemm.ceil_to_ue8m0(given).tolist() == [2.0**-126, 2.0**-126, 1, 1, 2, 2.0**127, 2.0**127]


@pytest.mark.parametrize("setting", [contextlib.nullcontext, tw.simulate])
@pytest.mark.parametrize(("shape", "strides"), [((37, 35), (1, 40)), ((2, 9, 3), (36, 1, 12))])
def test_scales_go_into_aligned_columns_and_are_copied_only_once(shape, strides, setting):
    scales = torch.rand(shape)
    with setting():
        aligned = deep_gemm.get_mn_major_tma_aligned_tensor(scales)
    assert aligned.stride() == strides
    assert torch.equal(aligned, scales)
    assert deep_gemm.get_mn_major_tma_aligned_tensor(aligned) is aligned


def test_exponents_are_packed_lowest_first_with_zeros_in_the_gaps():
    scales = (2.0 ** torch.arange(5.0)).repeat(35, 1)
    deep_gemm.set_mk_alignment_for_contiguous_layout(16)
    packed = deep_gemm.get_mn_major_tma_aligned_packed_ue8m0_tensor(
        scales, torch.tensor([3, 16, 18], dtype=torch.int32)
    )
    assert (packed.dtype, packed.stride()) == (torch.int32, (1, 36))
    real = [0x8281807F - (1 << 32), 0x83]
    assert packed.tolist() == [real if row in (0, 1, 2, 16, 17) else [0, 0] for row in range(35)]
    assert deep_gemm.unpack_ue8m0_from_int(packed)[0].tolist() == [1, 2, 4, 8, 16, 0, 0, 0]


def test_the_required_layout_depends_on_the_operand():
    rows, blocks = torch.rand(2, 130, 2), torch.rand(2, 2)
    assert deep_gemm.transform_sf_into_required_layout(rows, 130, 200, (1, 128, 128), 2, True).stride() == (264, 1, 132)
    assert deep_gemm.transform_sf_into_required_layout(blocks, 130, 200, (128, 128)) is blocks


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: deep_gemm.fp8_mqa_logits, AttributeError, "no 'fp8_mqa_logits', as it leaves out the attention"),
        (lambda: deep_gemm.per_token_cast_to_fp4, AttributeError, "leaves out FP4"),
        (lambda: deep_gemm.fp8_gem_nt, AttributeError, "has no attribute 'fp8_gem_nt'"),
        (lambda: deep_gemm.set_tc_util(80), ValueError, r"set_tc_util\(80\) is not supported"),
        (lambda: deep_gemm.set_block_size_multiple_of((1, 64)), ValueError, "set_block_size_multiple_of"),
        (lambda: deep_gemm.get_tma_aligned_size(5, 3), ValueError, "element_size=3"),
        (lambda: deep_gemm.per_token_cast_to_fp8(torch.ones(4), False), ValueError, r"'x' has shape \(4,\)"),
        (lambda: deep_gemm.per_custom_dims_cast_to_fp8([1.0], (0,), False), TypeError, "'x' is a list"),
        (lambda: deep_gemm.per_custom_dims_cast_to_fp8(torch.ones(4), (1,), False), ValueError, r"'dims' is \(1,\)"),
        (lambda: deep_gemm.per_token_cast_to_fp8(torch.ones(4, 512), False, 128, True), ValueError, "use_packed_ue8m0"),
        (
            lambda: deep_gemm.get_mn_major_tma_aligned_tensor(torch.ones(4, 4).half()),
            TypeError,
            "'sf' is a torch.float16",
        ),
        (
            lambda: deep_gemm.transform_sf_into_required_layout(torch.ones(4, 1), 4, 128, (1, 1, 128)),
            ValueError,
            "is_sfa",
        ),
        (
            lambda: deep_gemm.transform_sf_into_required_layout(torch.ones(4, 1), 4, 256, (1, 128)),
            ValueError,
            "must be",
        ),
        (lambda: deep_gemm.transform_sf_into_required_layout(torch.ones(4, 4), 4, 128, (1, 32)), ValueError, "recipe="),
    ],
)
def test_refusals_name_what_is_refused(action, error, message):
    with pytest.raises(error, match=message):
        action()
