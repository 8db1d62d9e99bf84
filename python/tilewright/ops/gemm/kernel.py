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
        layout: tw.Tensor,
    ) -> None:
        mainloop = Mainloop(tiling, a.dtype, b.dtype, span)

        def compute(problem: Problem, row: Index, column: Index) -> None:
            steps = tw.cdiv(problem.k, mainloop.k_step)
            with tw.role(warps=tiling.producer_warps):
                mainloop.produce(steps, lambda slot, step: _load(mainloop, problem, row, column, slot, step))
            with tw.role(warps=tiling.warps):
                for (top, left), acc in zip(tiling.subtile_origins, mainloop.consume(steps, column), strict=True):
                    _epilogue(problem, row + top, column + left, acc, in_place)

        scheduler(Problem(Operand(a, a_scales), Operand(b, b_scales), c, d, a.shape[-1]), layout, tiling, compute)

    return gemm


def _load(mainloop: Mainloop, problem: Problem, row: Index, column: Index, slot: Slot, step: Index) -> None:
    tiling, k = mainloop.tiling, step * mainloop.k_step
    evict_b = "first" if tiling.streams_b else "normal"
    tw.copy(problem.a.data, (row, k), slot.a, multicast=tiling.cluster[1] > 1)
    tw.copy(problem.b.data, (column, k), slot.b, multicast=tiling.cluster[0] > 1, evict=evict_b)
    if mainloop.span:
        tw.copy(problem.a.scales, (row, step * tiling.depth), slot.a_scales)
        tw.copy(problem.b.scales, (column // mainloop.span, step * tiling.depth), slot.b_scales)


def _epilogue(problem: Problem, row: Index, column: Index, acc: tw.Tile, in_place: bool) -> None:
    if problem.padded is not None:
        acc = problem.padded(row, acc)
    if problem.c is not None:
        acc += tw.load(problem.c, (row, column), acc.shape)
    if in_place:
        tw.atomic_add(problem.d, (row, column), acc.to(problem.d.dtype))
    else:
        tw.store(problem.d, (row, column), acc.to(problem.d.dtype))
