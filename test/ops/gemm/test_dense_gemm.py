import numpy as np
import pytest
import torch
from gemm_problems import BF16, E4M3, E5M2, POISON, Output, Simulated, call, operand, operands

import tilewright as tw
from tilewright import ops
from tilewright.ops.core.tiling import Tiling

SMALL = Tiling(64, 64, 3, warps=4)
SHAPES = [(1, 8, 128), (64, 128, 256), (130, 200, 400), (67, 131, 144), (5, 16, 0), (0, 16, 128), (7, 0, 128)]


def dense(span):
    return ops.fp8_gemm_nt if span else ops.bf16_gemm_nt


@pytest.mark.sweep
@pytest.mark.parametrize("span", [128, 0])
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_any_size(backend, rng, m, n, k, span):
    (a, b), out = operands(rng, (m, k), (n, k), span), Output((m, n))
    call(backend, dense(span), a, b, out)
    out.check(a.exact @ b.exact.T)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("a_type", "b_type", "d_type"), [(E5M2, E4M3, np.float16), (E4M3, E5M2, np.float32), (np.float16,) * 3]
)
def test_other_types_with_row_major_scales(backend, rng, use_tiling, a_type, b_type, d_type):
    use_tiling(SMALL)
    span = 0 if a_type is np.float16 else 128
    a, b = operand(rng, (70, 272), min(span, 1), a_type), operand(rng, (136, 272), span, b_type)
    a.scales, out = span and np.ascontiguousarray(a.scales), Output((70, 136), d_type)
    call(backend, dense(span), a, b, out)
    out.check(a.exact @ b.exact.T)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [f"{kind}_gemm_{sides}" for kind in ("fp8", "bf16") for sides in ("nn", "tn", "tt")])
def test_transposed_operands(backend, rng, use_tiling, name):
    use_tiling(SMALL)
    (a, b), out = operands(rng, (48, 144), (144, 144), 128 * name.startswith("fp8")), Output((48, 144))
    given = a.transposed() if name[-2] == "t" else a, b.transposed() if name[-1] == "n" else b
    call(backend, getattr(ops, name), *given, out)
    out.check(a.exact @ b.exact.T)


@pytest.mark.sweep
@pytest.mark.parametrize("skipped", [16, 3])
def test_column_slices_among_nan(backend, rng, use_tiling, skipped):
    use_tiling(SMALL)
    (a, b), out = operands(rng, (33, 100), (40, 100), 128), Output((33, 40))
    for each in a, b:
        wide = np.full((len(each.data), 160), np.nan, E4M3)[:, skipped : skipped + 100]
        wide[...], each.data = each.data, wide
    call(backend, ops.fp8_gemm_nt, a, b, out)
    out.check(a.exact @ b.exact.T)


@pytest.mark.sweep
@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize(("span", "dtype", "k"), [(1, np.float32, 272), (0, BF16, 80), (0, BF16, 0)])
def test_c_is_added(backend, rng, use_tiling, span, dtype, k, in_place):
    use_tiling(SMALL)
    (a, b), out = operands(rng, (70, k), (76, k), span), Output((70, 76), dtype)
    c = out.d if in_place else np.empty((70, 76), dtype)
    c[...] = 16 * rng.standard_normal(c.shape)
    expected = c.astype(np.float64) + a.exact @ b.exact.T
    call(backend, dense(span), a, b, out, c=c, **({"recipe_a": (1, 128), "recipe_b": (1, 128)} if span else {}))
    out.check(expected)


@pytest.mark.sweep
@pytest.mark.parametrize("span", [128, 0])
@pytest.mark.parametrize("target", ["sm_89", "sm_100a", "sm_120a"])
def test_other_targets(rng, target, span):
    (a, b), out = operands(rng, (250, 272), (136, 272), span), Output((250, 136))
    call(Simulated(target), dense(span), a, b, out)
    out.check(a.exact @ b.exact.T)


def test_sm_80_has_bfloat16_but_no_fp8(rng):
    (a, b), out = operands(rng, (20, 128), (24, 128), 0), Output((20, 24))
    call(Simulated("sm_80"), ops.bf16_gemm_nt, a, b, out)
    out.check(a.exact @ b.exact.T)
    with pytest.raises(tw.CompileError, match="sm_80 does not support FP8"):
        call(Simulated("sm_80"), ops.fp8_gemm_nt, *operands(rng, (20, 128), (24, 128), 128), out)


def test_set_num_sms_limits_the_grid_and_set_pdl_changes_no_result(backend, rng, monkeypatch):
    (a, b), out, grids = operands(rng, (70, 128), (300, 128), 128), Output((70, 300)), []
    launcher = tw.Kernel.__getitem__
    monkeypatch.setattr(tw.Kernel, "__getitem__", lambda kernel, grid: grids.append(grid) or launcher(kernel, grid))

    def on_one_sm(*arguments):
        ops.set_num_sms(1)
        ops.set_pdl(True)
        assert (ops.get_num_sms(), ops.get_pdl()) == (1, True)
        ops.fp8_gemm_nt(*arguments)

    call(backend, on_one_sm, a, b, out)
    out.check(a.exact @ b.exact.T)
    assert grids == [1]


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("a", lambda a: a[0], TypeError, r"pass the pair \(a, a_scales\)"),
        ("a", lambda a: (a[0].astype(np.float16), a[1]), TypeError, "argument 'a' has dtype float16"),
        ("a", lambda a: (a[0], a[1][:, :1]), ValueError, r"'a_scales' has shape \(8, 1\).*must be \(8, 2\)"),
        ("a", lambda a: (a[0], None), TypeError, "argument 'a_scales' is a NoneType"),
        ("b", lambda b: (b[0][:, :128], b[1]), ValueError, r"'b' has shape \(16, 128\), but with K = 256 it must be"),
        ("b", lambda b: (b[0], b[1][0]), ValueError, r"'b_scales' .* as \[cdiv\(N, 128\), cdiv\(K, 128\)\]"),
        ("b", lambda b: (b[0], b[1].astype(BF16)), TypeError, "'b_scales' has dtype bfloat16; convert it to float32"),
        ("b", lambda b: (b[0], b[1].view(np.int32)), ValueError, r"'b_scales' has shape \(1, 2\).*must be \(16, 1\)"),
        ("d", lambda d: d.T, ValueError, r"argument 'd' has shape \(16, 8\), but with M = 8, N = 16"),
        ("d", lambda d: [], TypeError, "argument 'd' is a list"),
        ("c", lambda c: np.zeros((8, 8), BF16), ValueError, r"argument 'c' has shape \(8, 8\)"),
        ("recipe", lambda _: (1, 1, 128), ValueError, r"'b_scales' has shape \(1, 2\).*must be \(16, 2\)"),
        ("recipe", lambda _: (1, 1, 32), ValueError, r"recipe=\(1, 1, 32\) is not supported"),
        ("recipe_a", lambda _: (1, 128), ValueError, "recipe_a and recipe_b go together"),
        ("compiled_dims", lambda _: "nq", ValueError, "compiled_dims='nq'"),
        ("alpha", lambda _: 2.0, ValueError, "alpha is not supported"),
        ("epilogue", lambda _: "relu", ValueError, "epilogue is not supported"),
    ],
)
def test_wrong_arguments_are_named_before_anything_is_written(rng, name, change, error, message):
    (a, b), out = operands(rng, (8, 256), (16, 256), 128), Output((8, 16))
    arguments = {"a": a.argument, "b": b.argument, "d": out.d}
    with tw.simulate(), pytest.raises(error, match=message):
        ops.fp8_gemm_nt(**arguments | {name: change(arguments.get(name))})
    out.check(POISON)


@pytest.mark.parametrize("name", ["a", "b"])
def test_the_result_cannot_be_an_operand(name):
    arguments = dict(zip("abd", torch.ones(3, 16, 16, dtype=torch.bfloat16), strict=True))
    with tw.simulate():
        ops.bf16_gemm_nt(**arguments)
        with pytest.raises(ValueError, match=f"argument 'd' is also argument '{name}'"):
            ops.bf16_gemm_nt(**arguments | {"d": arguments[name]})
    assert (arguments[name] == 1).all()


def test_arrays_on_the_cpu_are_refused_even_after_a_simulated_call(rng):
    (a, b), out = operands(rng, (1, 128), (8, 128), 128), Output((1, 8))
    call(Simulated("sm_90a"), ops.fp8_gemm_nt, a, b, out)
    with pytest.raises(ValueError, match="argument 'a' is on the CPU"):
        ops.fp8_gemm_nt(a.argument, b.argument, out.d)


@pytest.mark.parametrize(
    ("setter", "value", "error", "message"),
    [
        (ops.set_num_sms, 1000, ValueError, "num_sms=1000 is more than the device has"),
        (ops.set_num_sms, -1, ValueError, "'num_sms' is -1; pass a number from 0"),
        (ops.set_num_sms, 1.5, TypeError, "'num_sms' is a float; pass an integer"),
        (ops.set_mk_alignment_for_contiguous_layout, 100, ValueError, "alignment=100 is not supported"),
    ],
)
def test_wrong_settings_are_named(setter, value, error, message):
    with tw.simulate(), pytest.raises(error, match=message):
        setter(value)
