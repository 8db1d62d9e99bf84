"""The one GEMM kernel: how a tile is computed. Which tiles there are is the business of `walks`."""

import functools
import math
from typing import Any

import tilewright as tw
from tilewright.ops.gemm.tiling import BLOCK_BYTES, Tiling
from tilewright.ops.gemm.walks import Matrix, Product, Walk


@functools.cache
def gemm_kernel(walk: Walk, tiling: Tiling, span: int, in_place: bool) -> tw.Kernel:
    """D = C + A B^T. One of B's scales serves `span` rows; with `in_place`, D is also C."""
    shares_b, shares_a = (blocks > 1 for blocks in tiling.cluster)
    evict_b = "first" if tiling.streams_b else "normal"

    @tw.kernel(cluster=tiling.blocks)
    def gemm(a: Any, a_scales: Any, b: Any, b_scales: Any, c: Any, d: Any, layout: Any) -> None:
        depth = tiling.depth * BLOCK_BYTES // a.dtype.itemsize
        fields = {"a": ((tiling.rows, depth), a.dtype), "b": ((tiling.columns, depth), b.dtype)}
        if a_scales is not None:
            fields["a_scales"] = (tiling.rows, tiling.depth), tw.float32
            fields["b_scales"] = (tiling.scales_of_b(span), tiling.depth), tw.float32
        ring = tw.ring(tiling.stages, fields)

        def compute(product: Product, row: Any, column: Any) -> None:
            steps = tw.cdiv(product.k, depth)
            with tw.role(warps=tiling.loaders):
                for step in range(steps):
                    with ring.put() as slot:
                        tw.copy(product.a.data, (row, step * depth), slot.a, multicast=shares_a)
                        tw.copy(product.b.data, (column, step * depth), slot.b, multicast=shares_b, evict=evict_b)
                        if a_scales is not None:
                            tw.copy(product.a.scales, (row, step * tiling.depth), slot.a_scales)
                            tw.copy(product.b.scales, (column // span, step * tiling.depth), slot.b_scales)
            with tw.role(warps=tiling.warps):
                totals = [tw.zeros(tiling.band[::-1] if tiling.swapped else tiling.band) for _ in tiling.band_origins]
                for _ in range(steps):
                    with ring.take() as slot:
                        for n, origin in enumerate(tiling.band_origins):
                            if a_scales is None:
                                totals[n] = _dot(slot, tiling, origin, 0, depth, totals[n])
                            else:
                                totals[n] = _scaled_dot(slot, tiling, origin, column % span, span, totals[n])
                for (top, left), total in zip(tiling.band_origins, totals, strict=True):
                    _write(product, (row + top, column + left), total.T if tiling.swapped else total, in_place)

        walk(Product(Matrix(a, a_scales), Matrix(b, b_scales), c, d, a.shape[-1]), layout, tiling, compute)

    return gemm


def _dot(slot: Any, tiling: Tiling, origin: tuple[int, int], start: int, stop: int, total: Any = None) -> Any:
    (top, left), (height, width) = origin, tiling.band
    a, b = slot.a[top : top + height, start:stop], slot.b[left : left + width, start:stop]
    return tw.dot(b, a.T, total) if tiling.swapped else tw.dot(a, b.T, total)


def _scaled_dot(slot: Any, tiling: Tiling, origin: tuple[int, int], offset: Any, span: int, total: Any) -> Any:
    """Each block of K is scaled and added in float32. The tile starts `offset` columns into its first scale of B."""
    (top, left), (height, width), blocks = origin, tiling.band, tw.static_range(tiling.depth)
    scales = [
        tw.load(slot.a_scales, (top, k), (height, 1)) * _column_scales(slot, offset + left, k, width, span)
        for k in blocks
    ]
    products = [_dot(slot, tiling, origin, k * BLOCK_BYTES, (k + 1) * BLOCK_BYTES) for k in blocks]
    for product, scale in zip(products, scales, strict=True):
        total += product * (scale.T if tiling.swapped else scale)
    return total


def _column_scales(slot: Any, first: Any, k: int, width: int, span: int) -> Any:
    if span == 1:
        return tw.load(slot.b_scales, (first, k), (width, 1)).T
    run = math.gcd(width, span)  # so many neighbours are sure to share a scale
    scales = [tw.load(slot.b_scales, ((first + at) // span, k)) for at in tw.static_range(0, width, run)]
    return scales[0] if run == width else tw.concat([tw.full((1, run), scale) for scale in scales], axis=1)


def _write(product: Product, coords: tuple[Any, Any], total: Any, in_place: bool) -> None:
    if product.padded is not None:
        total = product.padded(coords[0], total)
    if product.c is not None:
        total += tw.load(product.c, coords, total.shape)
    (tw.atomic_add if in_place else tw.store)(product.d, coords, total.to(product.d.dtype))
