"""GEMMs in which each group of A's rows has a B of its own, as the experts of a layer do."""

import tilewright as tw
from tilewright.ops.core.arguments import INT32, Arguments, Scaled, integer, pair
from tilewright.ops.gemm import schedulers, settings
from tilewright.ops.gemm.checks import check_hints, span_of_b
from tilewright.ops.gemm.launch import Form, plan_for, run

_SIGNALLED_ROWS = 64  # the fewest that may share a counter, as DeepEP allots one for each so many


def _contiguous(b_axes: str, span: int, has_ends: bool, zeroes_gaps: bool, expected_m: int | None) -> Form:
    if not has_ends:
        if expected_m is not None:
            raise ValueError("expected_m_for_psum_layout is given without use_psum_layout=True; pass both or neither")
        return Form(schedulers.contiguous, "MK", b_axes, "MN", span, ("grouped_layout", "M"))
    if expected_m is not None:
        expected_m = integer("expected_m_for_psum_layout", expected_m, 0)
    scheduler = schedulers.RowEnds(settings.current.alignment, bool(zeroes_gaps))
    return Form(scheduler, "MK", b_axes, "MN", span, ("grouped_layout", "G"), expected_m)


def _masked(span: int, expected_m: int) -> Form:
    rows = max(integer("expected_m", expected_m, 0), 1)
    return Form(schedulers.masked, "GMK", "GNK", "GMN", span, ("masked_m", "G"), rows)


def m_grouped_fp8_gemm_nt_contiguous(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    grouped_layout: tw.ArrayLike,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
    epilogue: None = None,
) -> None:
    """Writes `d[r] = A[r] B[grouped_layout[r]]^T` for A as [M, K] and B as [G, N, K], and zeros where that is -1.

    Each group starts on a multiple of `get_mk_alignment_for_contiguous_layout()`. With `use_psum_layout`,
    `grouped_layout` has the row at which each group ends; the rows up to the next such multiple are zeroed if
    `ensure_zero_padding`, and no others are written. Scales are as for `fp8_gemm_nt`.
    """
    check_hints(compiled_dims, None, epilogue)
    span = span_of_b(recipe, recipe_a, recipe_b)
    form = _contiguous("GNK", span, use_psum_layout, ensure_zero_padding, expected_m_for_psum_layout)
    run(form, *pair("a", a), *pair("b", b), None, d, grouped_layout)


def m_grouped_fp8_gemm_nn_contiguous(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    grouped_layout: tw.ArrayLike,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    epilogue: None = None,
) -> None:
    """As `m_grouped_fp8_gemm_nt_contiguous`, for B as [G, K, N]."""
    check_hints(compiled_dims, None, epilogue)
    form = _contiguous("GKN", span_of_b(recipe, recipe_a, recipe_b), use_psum_layout, ensure_zero_padding, None)
    run(form, *pair("a", a), *pair("b", b), None, d, grouped_layout)


def m_grouped_fp8_gemm_nt_masked(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    masked_m: tw.ArrayLike,
    expected_m: int,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    epilogue: None = None,
) -> None:
    """Writes `d[g, r] = A[g, r] B[g]^T` for each r below `masked_m[g]`, and no other row.

    A is [G, M, K] and B [G, N, K], with scales as for `fp8_gemm_nt`. `expected_m`, a typical count, only steers speed.
    """
    check_hints(compiled_dims, None, epilogue)
    run(_masked(span_of_b(recipe, recipe_a, recipe_b), expected_m), *pair("a", a), *pair("b", b), None, d, masked_m)


def signalling_masked_gemm(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    masked_m: tw.ArrayLike,
    expected_m: int,
    span: int,
    signal: object,
    max_block_n: int,
) -> tuple[int, int]:
    """`m_grouped_fp8_gemm_nt_masked`, which counts its tiles in `signal`. Gives their height, and a row's count."""
    scheduler = schedulers.Signalling(_SIGNALLED_ROWS, integer("max_block_n", max_block_n, _SIGNALLED_ROWS))
    tensors = *pair("a", a), *pair("b", b), None, d, masked_m
    plan = plan_for(_masked(span, expected_m)._replace(scheduler=scheduler), tensors)
    (groups, m, n), (size,) = d.shape, Arguments().check("signal", signal, INT32, "S").shape
    if size < (needed := groups * tw.cdiv(m, _SIGNALLED_ROWS)):
        raise ValueError(f"argument 'signal' has {size} counters; pass {needed}, one for each 64 rows of each group")
    plan.launch(*plan.arguments(tensors)[:-1], (masked_m, signal))
    return plan.tiling.rows, tw.cdiv(n, plan.tiling.columns)


def m_grouped_bf16_gemm_nt_contiguous(
    a: tw.ArrayLike,
    b: tw.ArrayLike,
    d: tw.ArrayLike,
    grouped_layout: tw.ArrayLike,
    compiled_dims: str = "nk",
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
    epilogue: None = None,
) -> None:
    """As `m_grouped_fp8_gemm_nt_contiguous`, for bfloat16 or float16 operands without scales."""
    check_hints(compiled_dims, None, epilogue)
    form = _contiguous("GNK", 0, use_psum_layout, ensure_zero_padding, expected_m_for_psum_layout)
    run(form, a, None, b, None, None, d, grouped_layout)


def m_grouped_bf16_gemm_nn_contiguous(
    a: tw.ArrayLike,
    b: tw.ArrayLike,
    d: tw.ArrayLike,
    grouped_layout: tw.ArrayLike,
    compiled_dims: str = "nk",
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    epilogue: None = None,
) -> None:
    """As `m_grouped_bf16_gemm_nt_contiguous`, for B as [G, K, N]."""
    check_hints(compiled_dims, None, epilogue)
    run(_contiguous("GKN", 0, use_psum_layout, ensure_zero_padding, None), a, None, b, None, None, d, grouped_layout)


def m_grouped_bf16_gemm_nt_masked(
    a: tw.ArrayLike,
    b: tw.ArrayLike,
    d: tw.ArrayLike,
    masked_m: tw.ArrayLike,
    expected_m: int,
    compiled_dims: str = "nk",
    epilogue: None = None,
) -> None:
    """As `m_grouped_fp8_gemm_nt_masked`, for bfloat16 or float16 operands without scales."""
    check_hints(compiled_dims, None, epilogue)
    run(_masked(0, expected_m), a, None, b, None, None, d, masked_m)
