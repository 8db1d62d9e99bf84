"""The dense GEMMs. Their last two letters say how A and B are given: n as in D = A B, t transposed."""

from collections.abc import Callable

import tilewright as tw
from tilewright.ops.core.arguments import Scaled, pair
from tilewright.ops.core.tiling import SCALE_BLOCK
from tilewright.ops.gemm import schedulers
from tilewright.ops.gemm.checks import check_hints, span_of_b
from tilewright.ops.gemm.launch import Form, make_plan, run

_FP8_DOC = """Writes `d = c + A B` for A as [{a}] and B as [{b}], each given as a pair of FP8 data and float32 scales.

    Scales have their data's axes, with one for each 128 of K and each row of A. Those of B serve 128 of N, or with
    `recipe=(1, 1, 128)` one. Blocks of K are summed in float32, in order. `c` may be `d`.
    """
_BF16_DOC = """Writes `d = c + A B` for A as [{a}] and B as [{b}] in bfloat16 or float16. `c` may be `d`."""


def _named(function: Callable[..., None], name: str, doc: str, a: str, b: str) -> Callable[..., None]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc.format(a=", ".join(a), b=", ".join(b))
    return function


def _fp8(name: str, a_axes: str, b_axes: str, default_dims: str) -> Callable[..., None]:
    forms = {span: Form(schedulers.dense, a_axes, b_axes, "MN", span) for span in (1, SCALE_BLOCK)}

    def gemm(
        a: Scaled,
        b: Scaled,
        d: tw.ArrayLike,
        c: tw.ArrayLike | None = None,
        recipe: tuple[int, int, int] | None = None,
        recipe_a: tuple[int, int] | None = None,
        recipe_b: tuple[int, int] | None = None,
        compiled_dims: str = default_dims,
        disable_ue8m0_cast: bool = False,
        alpha: None = None,
        epilogue: None = None,
    ) -> None:
        if compiled_dims is not default_dims or alpha is not None or epilogue is not None:
            check_hints(compiled_dims, alpha, epilogue)
        run(forms[span_of_b(recipe, recipe_a, recipe_b)], *pair("a", a), *pair("b", b), c, d, None)

    return _named(gemm, name, _FP8_DOC, a_axes, b_axes)


def _bf16(name: str, a_axes: str, b_axes: str, default_dims: str) -> Callable[..., None]:
    form = Form(schedulers.dense, a_axes, b_axes, "MN", 0)

    def gemm(
        a: tw.ArrayLike,
        b: tw.ArrayLike,
        d: tw.ArrayLike,
        c: tw.ArrayLike | None = None,
        compiled_dims: str = default_dims,
        alpha: None = None,
        epilogue: None = None,
    ) -> None:
        check_hints(compiled_dims, alpha, epilogue)
        run(form, a, None, b, None, c, d, None)

    return _named(gemm, name, _BF16_DOC, a_axes, b_axes)


fp8_gemm_nt = _fp8("fp8_gemm_nt", "MK", "NK", "nk")
fp8_gemm_nn = _fp8("fp8_gemm_nn", "MK", "KN", "nk")
fp8_gemm_tn = _fp8("fp8_gemm_tn", "KM", "KN", "mn")
fp8_gemm_tt = _fp8("fp8_gemm_tt", "KM", "NK", "mn")
bf16_gemm_nt = _bf16("bf16_gemm_nt", "MK", "NK", "nk")
bf16_gemm_nn = _bf16("bf16_gemm_nn", "MK", "KN", "nk")
bf16_gemm_tn = _bf16("bf16_gemm_tn", "KM", "KN", "mn")
bf16_gemm_tt = _bf16("bf16_gemm_tt", "KM", "NK", "mn")


def compile_for(a: Scaled, b: Scaled, d: tw.ArrayLike) -> tw.Built:
    """The kernel that `fp8_gemm_nt` runs for these arguments."""
    tensors = *pair("a", a), *pair("b", b), None, d, None
    plan = make_plan(Form(schedulers.dense, "MK", "NK", "MN", SCALE_BLOCK), tensors)
    return plan.kernel.compile(*plan.arguments(tensors))
