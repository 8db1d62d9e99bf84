"""The tilings that a target's registers and shared memory allow."""

import functools
from dataclasses import replace

from tilewright.ops.core.tiling import Tiling
from tilewright_dialect.targets import Feature, Target

_MAX_STAGES = 16


def _tile(rows: int, columns: int, warps: int = 8, subtiles: tuple[int, int] = (1, 1), depth: int = 1) -> Tiling:
    return Tiling(rows, columns, _MAX_STAGES, warps, subtiles, depth)


def _swapped(rows: int, columns: int, depth: int, stages: int = _MAX_STAGES) -> Tiling:
    return Tiling(rows, columns, stages, min(columns // 16, 8), depth=depth, swapped=True)


def _for_wgmma(span: int) -> list[Tiling]:
    shapes = [_tile(128, 128), _tile(128, 64, depth=2), _tile(64, 128, 4, depth=1 if span == 1 else 2)]
    shapes += [_tile(64, columns, 4, depth=depth) for columns, depth in ((64, 2), (48, 3), (32, 4), (16, 4))]
    if span > 1:
        return _for_block_scales(shapes)
    shapes += [_tile(128, 112), _swapped(32, 128, 2), _swapped(32, 64, 2), _swapped(16, 128, 2), _swapped(16, 64, 4)]
    if span == 1:  # a scale for each column takes registers too, and float32 gradients need room to be staged
        square = replace(shapes[0], stages=5)
        return [square, replace(square, cluster=(2, 1)), *shapes[1:]]
    wide = _tile(128, 256)
    return [wide, _tile(256, 128), replace(wide, cluster=(2, 1)), _tile(128, 192), _tile(128, 144), *shapes]


def _for_block_scales(common: list[Tiling]) -> list[Tiling]:
    # Three stages leave room to stage the whole result, so the epilogue need not wait for its stores.
    tall, wide = Tiling(256, 128, 3, subtiles=(2, 1)), Tiling(128, 256, 3, subtiles=(1, 2))
    large = [tall, wide, replace(wide, cluster=(2, 1)), _tile(128, 192), _tile(128, 144)]
    swapped = [_swapped(32, 128, 2, 4), _swapped(32, 64, 4), _swapped(16, 128, 2, 4), _swapped(8, 64, 8)]
    return [*large, *common, _tile(64, 96, 4, depth=2), *swapped, _swapped(16, 64, 4), _swapped(16, 64, 4, 3)]


def _for_tensor_memory(span: int) -> list[Tiling]:
    widest = [_tile(128, 256)] if span == 0 else []
    return [*widest, _tile(128, 128), _tile(128, 64), _swapped(64, 128, 1), _swapped(16, 128, 1), _swapped(16, 64, 1)]


def _for_mma_sync(span: int, target: Target) -> list[Tiling]:
    """Operands pass through registers too, so a large scaled tile needs those that the producer can give up."""
    shapes = [_tile(128, 64), _tile(64, 64, 4), _tile(16, 128, 4), _tile(16, 32, 4)]
    if span == 0:
        return [_tile(128, 128), *shapes]
    return [_tile(128, 128, subtiles=(1, 2)), *shapes] if target.has(Feature.SETMAXNREG) else shapes


@functools.cache
def candidates(span: int, target: Target) -> list[Tiling]:
    """`span` is how many rows of B one scale serves, or 0 without scales."""
    if target.has(Feature.TENSOR_MEMORY):
        shapes = _for_tensor_memory(span)
        shapes += [replace(each, cluster=(2, 1)) for each in shapes if each.rows == 128]  # these become block pairs
    elif target.has(Feature.WGMMA):
        shapes = _for_wgmma(span)
    else:
        shapes = [
            replace(each, producer_warps=1 if target.has(Feature.TMA) else 4) for each in _for_mma_sync(span, target)
        ]
    return [each.fitted(span, target, stages_output=target.has(Feature.TMA) and not each.swapped) for each in shapes]


@functools.cache
def dense_candidates(target: Target) -> list[Tiling]:
    """For dense 16-bit GEMMs on Hopper. Heights other than 128 fit the row counts at which that would waste a wave."""
    large = [_tile(128, columns) for columns in (256, 224, 192, 128)] + [_tile(192, 192, 12), _tile(192, 128, 12)]
    shapes = [*large, *(replace(each, cluster=(2, 1) if each.rows == 128 else (1, 2)) for each in large)]
    shapes += [replace(_tile(128, 128), cluster=(1, 2)), replace(_tile(128, 192), stages=4)]
    shapes += [_tile(320, 128), _tile(256, 128), _tile(192, 64, 12), _tile(128, 160), _tile(128, 112), _tile(128, 64)]
    shapes += [_tile(64, 256), _tile(64, 192, 4), _tile(64, 128, 4), *(_tile(64, n, 4, depth=2) for n in (64, 48, 32))]
    shapes += [_tile(128, 176), _tile(64, 96, 4), replace(_tile(64, 192, 4), cluster=(2, 1))]
    shapes += [replace(_tile(128, columns), cluster=(1, 2)) for columns in (256, 64)]
    shapes += [_swapped(32, 128, 2), _swapped(32, 64, 2), _swapped(16, 128, 2), _swapped(16, 64, 2), _swapped(8, 64, 4)]
    return [each.fitted(0, target, stages_output=not each.swapped) for each in shapes]


def has_room_for_chunks(tiling: Tiling) -> bool:
    """Whether a thread's registers hold its share of the tile twice."""
    return tiling.rows * tiling.columns // (32 * tiling.warps) <= (96 if tiling.warps <= 8 else 64)
