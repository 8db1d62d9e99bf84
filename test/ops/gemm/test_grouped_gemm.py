import itertools

import numpy as np
import pytest
from gemm_problems import POISON, Operand, Output, Simulated, call, operand, operands

import tilewright as tw
from tilewright import ops
from tilewright.ops.core.tiling import Tiling

N, K = 136, 144
COUNTS = {"mixed": [130, 0, 1, 64], "none": [0, 0, 0, 0], "all to one": [0, 0, 150, 0]}
SWAPPED = Tiling(16, 64, 3, warps=4, depth=2, swapped=True)
CLUSTERED = Tiling(128, 64, 3, cluster=(1, 2))


def function(span, form):
    return getattr(ops, f"m_grouped_{'fp8' if span else 'bf16'}_gemm_{form}")


def indices(values):
    return np.array(values, np.int32)


def contiguous_problem(rng, counts, span, alignment=128, tail=0):
    """Padding rows and their scales are NaN. Gives also each row's group, and the products with zeros for padding."""
    runs = [[g] * count + [-1] * (-count % alignment) for g, count in enumerate(counts)]
    groups = indices([*itertools.chain(*runs), *[-1] * tail])
    a, b = operands(rng, (len(groups), K), (len(counts), N, K), span)
    expected = np.zeros((len(groups), N))
    for g in range(len(counts)):
        expected[groups == g] = a.exact[groups == g] @ b.exact[g].T
    a.spoil(groups < 0)
    return a, b, groups, expected


def run_contiguous(backend, rng, counts, span, alignment=128, sides="nt"):
    a, b, groups, expected = contiguous_problem(rng, counts, span, alignment, tail=140 * any(counts))
    out = Output(expected.shape)
    call(backend, function(span, f"{sides}_contiguous"), a, b if sides == "nt" else b.transposed(), out, groups)
    out.check(expected)


def run_psum(backend, rng, counts, span, alignment=128, zeroes=True):
    a, b, groups, expected = contiguous_problem(rng, counts, span, alignment, tail=40)
    starts = np.cumsum([0, *(tw.cdiv(count, alignment) * alignment for count in counts)])
    expected[np.s_[starts[-1] :] if zeroes else groups < 0] = POISON
    out, options = Output(expected.shape), {"ensure_zero_padding": zeroes, "expected_m_for_psum_layout": 64}
    ends = indices(starts[:-1] + counts)
    call(backend, function(span, "nt_contiguous"), a, b, out, ends, use_psum_layout=True, **options)
    out.check(expected)


def run_masked(backend, rng, counts, span, most=150):
    (a, b), out = operands(rng, (len(counts), most, K), (len(counts), N, K), span), Output((len(counts), most, N))
    is_padding = np.arange(most) >= indices(counts)[:, None]
    expected = np.where(is_padding[..., None], POISON, a.exact @ b.exact.mT)
    a.spoil(is_padding)
    call(backend, function(span, "nt_masked"), a, b, out, indices(counts), 64)
    out.check(expected)


FORMS = [run_contiguous, run_psum, run_masked]


@pytest.mark.sweep
@pytest.mark.parametrize("span", [128, 0])
@pytest.mark.parametrize("counts", COUNTS)
@pytest.mark.parametrize("run", FORMS)
def test_groups_of_rows_with_nan_in_the_padding(backend, rng, run, counts, span):
    run(backend, rng, COUNTS[counts], span)


@pytest.mark.sweep
@pytest.mark.parametrize("tiling", [SWAPPED, CLUSTERED], ids=["swapped", "clustered"])
@pytest.mark.parametrize("run", FORMS)
def test_other_kinds_of_tile(backend, rng, use_tiling, run, tiling):
    use_tiling(tiling)
    run(backend, rng, [20, 0, 1], 128)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("run", "target"),
    [(run_contiguous, "sm_100a"), (run_psum, "sm_89"), (run_masked, "sm_100a"), (run_psum, "sm_120a")],
)
def test_other_targets(rng, run, target):
    run(Simulated(target), rng, [70, 0, 1], 128)


@pytest.mark.sweep
@pytest.mark.parametrize("run", [run_contiguous, run_psum])
def test_another_alignment(backend, rng, run):
    ops.set_mk_alignment_for_contiguous_layout(48)
    run(backend, rng, [50, 0, 1, 48], 0, alignment=48)


@pytest.mark.sweep
@pytest.mark.parametrize("span", [128, 0])
def test_b_transposed(backend, rng, use_tiling, span):
    use_tiling(Tiling(128, 64, 3))
    run_contiguous(backend, rng, [3, 100], span, sides="nn")


def test_gaps_may_be_left_alone(backend, rng):
    run_psum(backend, rng, COUNTS["mixed"], 128, zeroes=False)


def test_counts_beyond_a_group_are_clipped(backend, rng):
    run_masked(backend, rng, [1000, -5, 2, 150], 128)


def test_a_row_that_breaks_the_layout_is_nan_rather_than_wrong(backend, rng):
    a, b, groups, expected = contiguous_problem(rng, [100, 128], 128)
    groups[5], groups[6], groups[128:] = 1, -1, 2
    expected[5], expected[6], expected[128:] = np.nan, 0, np.nan
    call(backend, ops.m_grouped_fp8_gemm_nt_contiguous, a, b, out := Output(expected.shape), groups)
    out.check(expected)


def along_k(rng, sizes, span, m=72):
    """Each group's operands, an output that holds C, and what it should come to hold."""
    parts = [operands(rng, (m, k), (N, k), span) for k in sizes]
    out = Output((len(sizes), m, N), np.float32)
    out.d[...] = 16 * rng.standard_normal(out.d.shape)
    return list(zip(*parts, strict=True)), out, out.d + np.array([a.exact @ b.exact.T for a, b in parts])


def stacked(parts, alignment=1):
    """With K first, and NaN between the groups."""
    data = [
        np.pad(each.data.T, ((0, -each.data.shape[1] % alignment), (0, 0)), constant_values=np.nan) for each in parts
    ]
    scales = np.concatenate([each.scales.T for each in parts]).copy() if parts[0].span else None
    return Operand(np.concatenate(data).copy(), scales, parts[0].span)


@pytest.mark.sweep
@pytest.mark.parametrize("span", [1, 0])
@pytest.mark.parametrize("has_ends", [False, True])
def test_groups_along_k(backend, rng, span, has_ends):
    sizes = [128, 0, 150, 16]
    (a, b), out, expected = along_k(rng, sizes, span)
    gemm = ops.k_grouped_fp8_gemm_tn_contiguous if span else ops.k_grouped_bf16_gemm_tn_contiguous
    layouts = (None, indices([128, 128, 278, 400])) if has_ends else (sizes, indices(sizes))
    given = (stacked(each, 128 if has_ends else 1) for each in (a, b))
    call(backend, gemm, *given, out, *layouts, out.d, use_psum_layout=has_ends)
    out.check(expected)


@pytest.mark.sweep
@pytest.mark.parametrize("in_place", [True, False])
def test_flat_groups_along_k(backend, rng, use_tiling, in_place):
    use_tiling(Tiling(64, 64, 3, warps=4))
    sizes = [256, 0, 128, 48]
    parts, out, expected = along_k(rng, sizes, 1)
    a, b = ((np.concatenate([x.data.ravel() for x in each]), stacked(each).scales.T) for each in parts)
    c = out.d if in_place else out.d.copy()
    out.d[...] = c if in_place else POISON
    call(backend, ops.k_grouped_fp8_gemm_nt_contiguous, a, b, out, sizes, indices(sizes), c)
    out.check(expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"masked_m": indices([1, 2, 3])}, ValueError, r"'masked_m' has shape \(3,\), but with G = 2"),
        ({"masked_m": np.ones(2, np.float32)}, TypeError, "'masked_m' has dtype float32"),
        ({"masked_m": [1, 2]}, TypeError, "'masked_m' is a list"),
        ({"expected_m": 1.5}, TypeError, "'expected_m' is a float; pass an integer"),
        ({"expected_m": indices([1, 2])}, TypeError, "'expected_m' is a ndarray; pass an integer"),
        ({"b": np.zeros((2, 8, 16), np.float16)}, TypeError, "'b' has dtype float16; convert it to bfloat16"),
    ],
)
def test_wrong_masked_arguments_are_named(rng, change, error, message):
    (a, b), out = operands(rng, (2, 4, 16), (2, 8, 16), 0), Output((2, 4, 8))
    arguments = {"a": a.data, "b": b.data, "d": out.d, "masked_m": indices([1, 2]), "expected_m": 2}
    with tw.simulate(), pytest.raises(error, match=message):
        ops.m_grouped_bf16_gemm_nt_masked(**arguments | change)
    out.check(POISON)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"ks_cpu": [128, 256]}, ValueError, r"'a' has shape \(1024,\), but with M \* K = 1536"),
        ({"ks_cpu": [256]}, ValueError, r"'d' has shape \(2, 4, 8\), but with G = 1"),
        ({"ks_cpu": [384, -128]}, ValueError, r"'ks_cpu\[1\]' is -128; pass a number from 0"),
        ({"ks_cpu": None}, TypeError, "'ks_cpu' is a NoneType"),
        ({"recipe": (1, 128, 128)}, ValueError, r"recipe=\(1, 128, 128\) is not supported"),
        ({"use_psum_layout": True}, ValueError, "use_psum_layout is not supported"),
    ],
)
def test_wrong_arguments_along_k_are_named(rng, change, error, message):
    a, b = ((each.data.ravel(), each.scales) for each in (operand(rng, (rows, 256), 1) for rows in (4, 8)))
    out = Output((2, 4, 8), np.float32)
    arguments = {"a": a, "b": b, "d": out.d, "ks_cpu": [128, 128], "grouped_layout": indices([128, 128])}
    with tw.simulate(), pytest.raises(error, match=message):
        ops.k_grouped_fp8_gemm_nt_contiguous(**arguments | change)
    out.check(POISON)


@pytest.mark.parametrize("use_psum_layout", [False, True])
def test_an_array_in_place_of_the_list_of_sizes_is_named(use_psum_layout):
    a, out, sizes = np.zeros((256, 8), np.float16), Output((2, 8, 8), np.float32), indices([128, 128])
    with tw.simulate(), pytest.raises(TypeError, match="'ks_cpu' is a ndarray; pass a list"):
        ops.k_grouped_bf16_gemm_tn_contiguous(a, a, out.d, sizes, sizes, use_psum_layout=use_psum_layout)
    out.check(POISON)
