"""The kernel of the dense and grouped GEMMs: a loader and an epilogue round the mainloop, under any tile scheduler."""

import functools

import tilewright as tw
from tilewright.ops.core.mainloop import Index, Mainloop, Slot
from tilewright.ops.core.tiling import Tiling
from tilewright.ops.gemm.schedulers import Operand, Problem, TileScheduler


@functools.cache
def gemm_kernel(scheduler: TileScheduler, tiling: Tiling, span: int, in_place: bool) -> tw.Kernel:
    """D = C + A B^T. One of B's scales serves `span` rows; with `in_place`, D is also C."""

    @tw.kernel(cluster=tiling.blocks)
    def gemm(
        a: tw.Tensor,
        a_scales: tw.Tensor | None,
        b: tw.Tensor,
        b_scales: tw.Tensor | None,
        c: tw.Tensor | None,
        d: tw.Tensor,
        layout: tw.Tensor | tuple[tw.Tensor, tw.Tensor] | tw.Scalar | None,
    ) -> None:
        mainloop = Mainloop(tiling, a.dtype, b.dtype, span)

        def compute(problem: Problem, row: Index, column: Index) -> None:
            steps, loader = (
                tw.cdiv(problem.k, mainloop.k_step),
                functools.partial(_load, mainloop, problem, row, column),
            )
            chunk = None if problem.chunk is None else problem.chunk // mainloop.k_step
            with tw.role(warps=tiling.producer_warps):
                if chunk is None:
                    mainloop.produce(steps, loader)
                else:
                    mainloop.produce_chunks(steps, chunk, loader)
            with tw.role(warps=tiling.warps):
                tiles = mainloop.consume(steps, column) if chunk is None else mainloop.consume_chunks(steps, chunk)
                for (top, left), acc in zip(tiling.subtile_origins, tiles, strict=True):
                    acc = acc if problem.padded is None else problem.padded(row + top, acc)
                    epilogue(problem.c, problem.d, (row + top, column + left), acc, in_place)
                if problem.stored is not None:
                    problem.stored(row, column)

        scheduler(Problem(Operand(a, a_scales), Operand(b, b_scales), c, d, a.shape[-1]), layout, tiling, compute)

    return gemm


def _load(mainloop: Mainloop, problem: Problem, row: Index, column: Index, slot: Slot, step: Index) -> None:
    tiling, k = mainloop.tiling, problem.first_k + step * mainloop.k_step
    evict_b = "first" if tiling.streams_b else "normal"
    tw.copy(problem.a.data, (row, k), slot.a, multicast=tiling.cluster[1] > 1)
    tw.copy(problem.b.data, (column, k), slot.b, multicast=tiling.cluster[0] > 1, evict=evict_b)
    if mainloop.span:
        tw.copy(problem.a.scales, (row, step * tiling.depth), slot.a_scales)
        tw.copy(problem.b.scales, (column // mainloop.span, step * tiling.depth), slot.b_scales)


def epilogue(c: tw.Tensor | None, d: tw.Tensor, coords: tuple[Index, Index], acc: tw.Tile, in_place: bool) -> None:
    if c is not None:
        acc += tw.load(c, coords, acc.shape)
    if in_place:
        tw.atomic_add(d, coords, acc.to(d.dtype))
    else:
        tw.store(d, coords, acc.to(d.dtype))
