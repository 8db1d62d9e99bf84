import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.ops.fp8_gemm import block_scaled_gemm
from tilewright.ops.gemm_tiling import Tiling, choose_tiling
from tilewright_dialect.targets import TARGETS

E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
GUARD = 8
LARGEST = Tiling(band_rows=128, bands=2, columns=128, stages=4, cluster=2)


def problem(rng, m, n, k, column_major=True, dtypes=(E4M3, E4M3, BF16)):
    blocks = tw.cdiv(k, 128)
    a, b = (rng.standard_normal((rows, k), np.float32).astype(t) for rows, t in zip((m, n), dtypes, strict=False))
    a_scales = (rng.random((blocks, tw.cdiv(m, 4) * 4), np.float32) + 0.5).T[:m]
    b_scales = rng.random((tw.cdiv(n, 128), blocks), np.float32) + 0.5
    guarded = np.full((m + 2 * GUARD, tw.cdiv(n, 8) * 8 + 2 * GUARD), np.nan, dtypes[2])
    out = guarded[GUARD : GUARD + m, GUARD : GUARD + n]
    return [a, a_scales if column_major else np.ascontiguousarray(a_scales), b, b_scales, out]


def check(a, a_scales, b, b_scales, out):
    (m, k), n = a.shape, len(b)
    lhs = a.astype(np.float64) * a_scales.repeat(128, 1)[:, :k]
    expected = lhs @ (b.astype(np.float64) * b_scales.repeat(128, 0).repeat(128, 1)[:n, :k]).T
    assert np.linalg.norm(out.astype(np.float64) - expected) <= 3e-3 * np.linalg.norm(expected)
    assert np.isnan(out.base.astype(np.float32)).sum() == out.base.size - m * n


def gemm(a, a_scales, b, b_scales, out):
    tw.ops.fp8_gemm_nt((a, a_scales), (b, b_scales), out)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 8, 128),
        (64, 128, 256),
        (130, 200, 400),
        (257, 131, 144),
        (33, 40, 100),
        (5, 16, 0),
        (0, 16, 128),
        (7, 0, 128),
    ],
)
def test_any_size(backend, rng, m, n, k):
    arguments = problem(rng, m, n, k)
    backend.launch(gemm, *arguments)
    check(*arguments)


@pytest.mark.parametrize("dtypes", [(E5M2, E4M3, np.float16), (E4M3, E5M2, np.float32)])
def test_other_types_with_row_major_scales(backend, rng, dtypes):
    arguments = problem(rng, 100, 136, 272, column_major=False, dtypes=dtypes)
    backend.launch(gemm, *arguments)
    check(*arguments)


def test_largest_tile_with_multicast_and_an_odd_number_of_tiles(backend, rng):
    arguments = problem(rng, 520, 300, 640)
    backend.launch(block_scaled_gemm.options(cluster=2), *arguments, LARGEST)
    check(*arguments)


def test_b_with_n_contiguous(backend, rng):
    arguments = problem(rng, 40, 48, 128)
    arguments[2] = np.asfortranarray(arguments[2])
    backend.launch(gemm, *arguments)
    check(*arguments)


@pytest.mark.parametrize("target", ["sm_89", "sm_100a", "sm_120a"])
def test_other_targets_in_the_simulator(rng, target):
    arguments = problem(rng, 150, 136, 400)
    with tw.simulate(target=target):
        gemm(*arguments)
    check(*arguments)


@pytest.mark.parametrize("target", ["sm_89", "sm_90a", "sm_100a", "sm_120a"])
def test_a_large_problem_assembles_without_spills(target):
    m, n, k = 4096, 7168, 2048
    tiling = choose_tiling(m, n, TARGETS[target], 132)
    a, b = (tw.spec((rows, k), tw.float8_e4m3fn) for rows in (m, n))
    scales = tw.spec((m, k // 128), tw.float32, (1, m)), tw.spec((n // 128, k // 128), tw.float32)
    kernel = block_scaled_gemm.options(target=target, cluster=tiling.cluster)
    built = kernel.compile(a, scales[0], b, scales[1], tw.spec((m, n), tw.bfloat16), tiling)
    assert built.cubin
    assert built.spill_bytes == 0
    if target == "sm_90a":
        assert tiling == LARGEST
        for instruction in (
            "wgmma.mma_async",
            "multicast::cluster",
            "setmaxnreg",
            "stmatrix",
            "tensor.2d.global.shared",
        ):
            assert instruction in built.ptx


def test_a_target_without_fp8_is_refused(rng):
    with tw.simulate(target="sm_80"), pytest.raises(tw.CompileError, match="sm_80 does not support FP8"):
        gemm(*problem(rng, 8, 8, 128))


@pytest.mark.parametrize(
    ("index", "change", "error", "message"),
    [
        (0, lambda a: a.astype(np.float16), TypeError, "argument 'a' has dtype float16"),
        (1, lambda scales: scales[:, :1], ValueError, r"argument 'a_scales' has shape \(8, 1\).*must be \(8, 2\)"),
        (2, lambda b: b[:, :128], ValueError, r"argument 'b' has shape \(16, 128\).*must be \(16, 256\)"),
        (3, lambda scales: scales[0], ValueError, "argument 'b_scales' has shape .* pass a matrix"),
        (4, lambda out: out.T, ValueError, r"argument 'out' has shape \(16, 8\)"),
        (4, lambda out: None, TypeError, "argument 'out' is a NoneType"),
    ],
)
def test_wrong_arguments_are_named_before_anything_is_written(rng, index, change, error, message):
    arguments = problem(rng, 8, 16, 256)
    guarded = arguments[4].base
    arguments[index] = change(arguments[index])
    with tw.simulate(), pytest.raises(error, match=message):
        gemm(*arguments)
    assert np.isnan(guarded.astype(np.float32)).all()


def test_an_operand_without_scales_is_refused(rng):
    a, _, b, b_scales, out = problem(rng, 8, 16, 256)
    with pytest.raises(TypeError, match=r"pass the pair \(a, a_scales\)"):
        tw.ops.fp8_gemm_nt(a, (b, b_scales), out)


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), [(4096, 7168, 2048), (4001, 2120, 7184), (128, 4096, 7168)])
def test_ten_large_runs_are_right_and_bit_identical(m, n, k):
    import torch

    torch.manual_seed(0)
    a, b = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    a_scales = torch.rand(m, tw.cdiv(k, 128), device="cuda") + 0.5
    b_scales = torch.rand(tw.cdiv(n, 128), tw.cdiv(k, 128), device="cuda") + 0.5
    outs = torch.full((10, m, n), torch.nan, dtype=torch.bfloat16, device="cuda")
    column_major = torch.empty(a_scales.shape[1], tw.cdiv(m, 4) * 4, device="cuda").t()[:m].copy_(a_scales)
    for run, out in enumerate(outs):
        gemm(a, column_major if run % 2 else a_scales, b, b_scales, out)
    lhs = a.double() * a_scales.repeat_interleave(128, 1)[:, :k]
    expected = lhs @ (b.double() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]).t()
    assert (outs[0].double() - expected).norm() < 3e-3 * expected.norm()
    assert all(torch.equal(out.view(torch.int16), outs[0].view(torch.int16)) for out in outs)
