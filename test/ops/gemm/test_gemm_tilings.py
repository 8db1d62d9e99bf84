"""The tilings of large problems, which the simulator's small ones would never be given, and the choice among them."""

import numpy as np
import pytest
import torch
from gemm_problems import Output, Simulated, call, operands

import tilewright as tw
from tilewright import ops
from tilewright.ops.gemm import launch, schedulers
from tilewright.ops.gemm.candidates import candidates
from tilewright.ops.gemm.cost_model import Workload, choose_tiling
from tilewright.ops.gemm.kernel import gemm_kernel
from tilewright.runtime.devices import Destination
from tilewright_dialect.targets import TARGETS

HOPPER = TARGETS["sm_90a"]


def candidate(target, span, rows, columns, cluster=(1, 1)):
    wanted = rows, columns, cluster
    return next(each for each in candidates(span, target) if (each.rows, each.columns, each.cluster) == wanted)


def test_every_kind_of_tile_gives_the_same_bits(backend, rng, use_tiling):
    """N takes the tiles that are 144 wide across two of B's scales, and gives a cluster an odd number of tiles."""
    (a, b), results = operands(rng, (140, 272), (300, 272), 128), []
    for shape in (128, 256, (2, 1)), (256, 128), (128, 144), (32, 128):
        use_tiling(candidate(HOPPER, 128, *shape))
        call(backend, ops.fp8_gemm_nt, a, b, out := Output((140, 300)))
        out.check(a.exact @ b.exact.T)
        results.append(out.d.view(np.uint16))
    assert all(np.array_equal(each, results[0]) for each in results)


def test_block_pairs(rng, use_tiling):
    use_tiling(candidate(TARGETS["sm_100a"], 128, 128, 128, (2, 1)))
    (a, b), out = operands(rng, (300, 272), (136, 272), 128), Output((300, 136))
    call(Simulated("sm_100a"), ops.fp8_gemm_nt, a, b, out)
    out.check(a.exact @ b.exact.T)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("sm_89", ["cp.async", "mma.sync"]),
        ("sm_90a", ["wgmma.mma_async", "setmaxnreg", "stmatrix", "tensor.2d.global.shared"]),
        ("sm_100a", ["tcgen05.mma.cta_group::2"]),
        ("sm_120a", ["cp.async.bulk.tensor", "mma.sync"]),
    ],
)
def test_a_large_problem_assembles_without_spills(target, instructions):
    m, n, k = 4096, 7168, 16384
    tiling = choose_tiling(Workload(m, n, k, 128), TARGETS[target], 132)
    a, b = (tw.spec((rows, k), tw.float8_e4m3fn) for rows in (m, n))
    scales = tw.spec((m, k // 128), tw.float32, (1, m)), tw.spec((n // 128, k // 128), tw.float32)
    kernel = gemm_kernel(schedulers.dense, tiling, 128, False).options(target=target)
    built = kernel.compile(a, scales[0], b, scales[1], None, tw.spec((m, n), tw.bfloat16), None)
    assert built.spill_bytes == 0
    assert [each for each in instructions if each not in built.ptx] == []


@pytest.mark.parametrize(("n", "area"), [(576, 128 * 144), (2112, 128 * 192), (4096, 128 * 256)])
def test_tiles_are_as_large_as_fills_the_last_wave(n, area):
    tiling = choose_tiling(Workload(4096, n, 7168, 128), HOPPER, 132)
    assert tiling.rows * tiling.columns == area


def test_few_rows_go_on_the_narrow_side_of_the_matrix_unit_and_stream_the_weights():
    few, many = (choose_tiling(Workload(m, 4096, 7168, 128), HOPPER, 132) for m in (1, 4096))
    assert (few.swapped, few.streams_b, many.swapped, many.streams_b) == (True, True, False, False)


@pytest.mark.parametrize(("m", "strides"), [(4096, (1, 4096)), (16, (12, 1))])
def test_row_major_scales_are_repacked_only_for_a_long_run(monkeypatch, m, strides):
    monkeypatch.setattr(launch, "destination", lambda arrays: Destination(0, HOPPER, 132))
    a, b = (torch.empty(rows, 1536, dtype=torch.float8_e4m3fn) for rows in (m, 24576))
    tensors = a, torch.rand(m, 12), b, torch.empty(192, 12), None, torch.empty(m, 24576, dtype=torch.bfloat16), None
    given = launch.make_plan(launch.Form(schedulers.dense, "MK", "NK", "MN", 128), tensors).arguments(tensors)
    assert given[1].stride() == strides
    assert torch.equal(given[1], tensors[1])


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_every_workload_has_a_tiling_that_fits(target):
    for span in 0, 1, 128:
        assert all(each.stages >= 2 for each in candidates(span, target))
        for alignment in range(16, 257, 16):
            tiling = choose_tiling(Workload(4096, 4096, 4096, span, groups=4, alignment=alignment), target, 1)
            assert (alignment % tiling.rows, tiling.blocks) == (0, 1)
