"""The block-scaled FP8 GEMM of DeepSeek-V3, under DeepGEMM's contract."""

from typing import Any

import tilewright as tw
from tilewright.ops.gemm_tiling import SCALE_BLOCK, choose_tiling
from tilewright.runtime.arrays import Array, describe_array
from tilewright.runtime.devices import destination

_FP8 = ("float8_e4m3fn", "float8_e5m2")
_OUTPUTS = ("bfloat16", "float16", "float32")


@tw.kernel
def block_scaled_gemm(a: Any, a_scales: Any, b: Any, b_scales: Any, out: Any, tiling: tw.Const) -> None:
    rows, columns, band = tiling.rows, tiling.columns, tiling.band_rows
    grid = tw.cdiv(out.shape[0], rows), tw.cdiv(out.shape[1], columns * tiling.cluster)
    steps = tw.cdiv(a.shape[1], SCALE_BLOCK)
    ring = tw.ring(
        tiling.stages,
        {
            "a": ((rows, SCALE_BLOCK), a.dtype),
            "b": ((columns, SCALE_BLOCK), b.dtype),
            "a_scales": ((rows, 1), tw.float32),
            "b_scale": ((1, 1), tw.float32),
        },
    )
    with tw.role(warps=1):
        for i, j in tw.tiles(*grid, group=8 // tiling.cluster, per_cluster=True):
            row, column = i * rows, (j * tiling.cluster + tw.cluster_rank()) * columns
            for k in tw.range(steps):
                with ring.put() as slot:
                    tw.copy(a, (row, k * SCALE_BLOCK), slot.a, multicast=True)
                    tw.copy(b, (column, k * SCALE_BLOCK), slot.b)
                    tw.copy(a_scales, (row, k), slot.a_scales)
                    tw.copy(b_scales, (column // SCALE_BLOCK, k), slot.b_scale)
    with tw.role(warps=tiling.warps):
        for i, j in tw.tiles(*grid, group=8 // tiling.cluster, per_cluster=True):
            row, column = i * rows, (j * tiling.cluster + tw.cluster_rank()) * columns
            totals = [tw.zeros((band, columns), tw.float32) for _ in range(tiling.bands)]
            for _ in tw.range(steps):
                with ring.take() as slot:
                    b_scale = tw.load(slot.b_scale, (0, 0))
                    for h in tw.static_range(tiling.bands):
                        scale = tw.load(slot.a_scales, (h * band, 0), (band, 1)) * b_scale
                        totals[h] += tw.dot(slot.a[h * band : (h + 1) * band], slot.b.T) * scale
            for h in tw.static_range(tiling.bands):
                tw.store(out, (row + h * band, column), totals[h].to(out.dtype))


_KERNELS = {size: block_scaled_gemm.options(cluster=size) for size in (1, 2)}


def fp8_gemm_nt(a: tuple[Any, Any], b: tuple[Any, Any], out: Any) -> None:
    """Writes `out[m, n] = sum over j of a_scales[m, j] * b_scales[n // 128, j] * (A[m, block j] @ B[n, block j])`.

    `a` is the pair (A, a_scales): FP8 `[M, K]` and float32 `[M, cdiv(K, 128)]`. `b` is (B, b_scales): FP8 `[N, K]`
    and float32 `[cdiv(N, 128), cdiv(K, 128)]`. `out` is `[M, N]` in bfloat16, float16 or float32. Blocks of K are
    128 long and are summed in float32, in order. Any sizes and strides are right; it is fastest when the rows of
    A, B and `out` are contiguous and start on 16-byte boundaries, and `a_scales` is column-major likewise.
    """
    kernel, arguments = _configured(a, b, out)
    kernel(*arguments)


def compile_for(a: tuple[Any, Any], b: tuple[Any, Any], out: Any) -> tw.Built:
    """The kernel that `fp8_gemm_nt` runs for these arguments."""
    kernel, arguments = _configured(a, b, out)
    return kernel.compile(*arguments)


def _configured(a: object, b: object, out: object) -> tuple[tw.Kernel, tuple[object, ...]]:
    tensors = {**_pair("a", a), **_pair("b", b), "out": out}
    arrays = {name: describe_array(f"argument '{name}'", tensor) for name, tensor in tensors.items()}
    m, n = _check(arrays)
    where = destination({f"argument '{name}'": array for name, array in arrays.items()})
    tiling = choose_tiling(m, n, where.target, where.sm_count)
    return _KERNELS[tiling.cluster], (*tensors.values(), tiling)


def _pair(name: str, pair: object) -> dict[str, object]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"argument '{name}' is a {type(pair).__name__}; pass the pair ({name}, {name}_scales)")
    return {name: pair[0], f"{name}_scales": pair[1]}


def _check(arrays: dict[str, Array]) -> tuple[int, int]:
    """Gives M and N."""
    for name, array in arrays.items():
        allowed = _OUTPUTS if name == "out" else ("float32",) if name.endswith("scales") else _FP8
        if array.dtype_name not in allowed:
            raise TypeError(f"argument '{name}' has dtype {array.dtype_name}; convert it to {' or '.join(allowed)}")
        if len(array.shape) != 2:
            raise ValueError(f"argument '{name}' has shape {array.shape}; pass a matrix")
    (m, k), (n, _) = arrays["a"].shape, arrays["b"].shape
    blocks = tw.cdiv(k, SCALE_BLOCK)
    expected = {"b": (n, k), "a_scales": (m, blocks), "b_scales": (tw.cdiv(n, SCALE_BLOCK), blocks), "out": (m, n)}
    for name, shape in expected.items():
        if arrays[name].shape != shape:
            raise ValueError(
                f"argument '{name}' has shape {arrays[name].shape}, but with M, N, K = {m}, {n}, {k} "
                f"it must be {shape}; pass A as [M, K] and B as [N, K], with one scale for each {SCALE_BLOCK} of K"
            )
    return m, n
