"""GEMMs whose groups follow one another along K and each give a matrix of D, as the experts' weight gradients do."""

from collections.abc import Sequence

import tilewright as tw
from tilewright.ops.core.arguments import FLOATS, FP8, Arguments, Scaled, integer, pair
from tilewright.ops.core.tiling import SCALE_BLOCK
from tilewright.ops.gemm import checks, schedulers, settings
from tilewright.ops.gemm.checks import check_hints
from tilewright.ops.gemm.launch import Form, run
from tilewright.runtime.arrays.arguments import MAX_EXTENT

_RECIPE = (1, 1, SCALE_BLOCK)
_ONE_GROUP = Form(schedulers.dense, "MK", "NK", "MN", 1)


def _check_recipe(recipe: object) -> None:
    if not isinstance(recipe, tuple | list) or tuple(recipe) != _RECIPE:
        raise ValueError(f"recipe={recipe!r} is not supported for groups along K; pass {_RECIPE}")


def _sizes(ks_cpu: object) -> list[int]:
    if not isinstance(ks_cpu, Sequence):
        raise TypeError(f"argument 'ks_cpu' is a {type(ks_cpu).__name__}; pass a list with each group's share of K")
    return [integer(f"ks_cpu[{g}]", k, 0, MAX_EXTENT) for g, k in enumerate(ks_cpu)]


def _extents(sizes: list[int]) -> dict[str, int]:
    return {"G": len(sizes), "K": sum(sizes), "S": sum(tw.cdiv(k, SCALE_BLOCK) for k in sizes)}


def _tn(span: int, ks_cpu: object, has_ends: bool) -> Form:
    sizes = [] if has_ends and ks_cpu is None else _sizes(ks_cpu)
    extents = {} if has_ends and not sizes else _extents(sizes)
    if has_ends:
        extents.pop("S", None)  # the sizes are padded, and the scales are not
    scheduler = schedulers.AlongK(settings.current.alignment if has_ends else None)
    return Form(scheduler, "KM", "KN", "GMN", span, ("grouped_layout", "G"), None, tuple(extents.items()))


def k_grouped_bf16_gemm_tn_contiguous(
    a: tw.ArrayLike,
    b: tw.ArrayLike,
    d: tw.ArrayLike,
    ks_cpu: Sequence[int] | None,
    grouped_layout: tw.ArrayLike,
    c: tw.ArrayLike | None = None,
    compiled_dims: str = "mn",
    use_psum_layout: bool = False,
    epilogue: None = None,
) -> None:
    """Writes `d[g] = c[g] + A_g^T B_g`, where A_g and B_g are group g's rows of A as [K, M] and B as [K, N].

    `grouped_layout` has the groups' sizes, and `ks_cpu` the same on the host. With `use_psum_layout` it has their ends,
    each starts on a multiple of `get_mk_alignment_for_contiguous_layout()`, and `ks_cpu` is padded likewise or None.
    """
    check_hints(compiled_dims, None, epilogue)
    run(_tn(0, ks_cpu, use_psum_layout), a, None, b, None, c, d, grouped_layout)


def k_grouped_fp8_gemm_tn_contiguous(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    ks_cpu: Sequence[int] | None,
    grouped_layout: tw.ArrayLike,
    c: tw.ArrayLike | None = None,
    recipe: tuple[int, int, int] = _RECIPE,
    compiled_dims: str = "mn",
    use_psum_layout: bool = False,
    epilogue: None = None,
) -> None:
    """As `k_grouped_bf16_gemm_tn_contiguous`, in FP8. Scales have a row for each 128 rows, or fewer, of a group."""
    check_hints(compiled_dims, None, epilogue)
    _check_recipe(recipe)
    run(_tn(1, ks_cpu, use_psum_layout), *pair("a", a), *pair("b", b), c, d, grouped_layout)


def k_grouped_fp8_gemm_nt_contiguous(
    a: Scaled,
    b: Scaled,
    d: tw.ArrayLike,
    ks_cpu: Sequence[int],
    grouped_layout: tw.ArrayLike,
    c: tw.ArrayLike | None = None,
    recipe: tuple[int, int, int] = _RECIPE,
    compiled_dims: str = "mn",
    use_psum_layout: bool = False,
    epilogue: None = None,
) -> None:
    """Writes `d[g] = c[g] + A_g B_g^T`. A is flat, with one row-major [M, ks_cpu[g]] after another, and B likewise.

    Their scales are [M, S] and [N, S], with a column for each 128 of a group, or less. Each group has strides of its
    own, and so a launch of its own: `ks_cpu` decides, and `grouped_layout`, the same on the device, is not read.
    """
    check_hints(compiled_dims, None, epilogue)
    _check_recipe(recipe)
    if use_psum_layout:
        raise ValueError("use_psum_layout is not supported for flat operands; use k_grouped_fp8_gemm_tn_contiguous")
    (a_data, a_scales), (b_data, b_scales), sizes = pair("a", a), pair("b", b), _sizes(ks_cpu)
    call = Arguments(_extents(sizes))
    _, m, n = call.check("d", d, FLOATS, "GMN").shape
    for name, data, scales, axis in (("a", a_data, a_scales, "M"), ("b", b_data, b_scales, "N")):
        call.extents[f"{axis} * K"] = call.extents[axis] * sum(sizes)
        call.check(name, data, FP8, [f"{axis} * K"])
        call.check(f"{name}_scales", scales, ("float32",), f"{axis}S")
    if c is not None:
        call.check("c", c, FLOATS, "GMN")
    call.check("grouped_layout", grouped_layout, checks.LAYOUT_TYPES, "G")
    call.destination()
    start = first = 0
    for g, k in enumerate(sizes):
        stop, last = start + k, first + tw.cdiv(k, SCALE_BLOCK)
        if k or c is not d:
            left = a_data[start * m : stop * m].reshape(m, k), a_scales[:, first:last]
            right = b_data[start * n : stop * n].reshape(n, k), b_scales[:, first:last]
            run(_ONE_GROUP, *left, *right, None if c is None else c[g], d[g], None)
        start, first = stop, last
